"""Later versions may add names, parameters and flags, but remove none."""

import importlib

import numpy as np
import pytest

import monna
from monna.protocols.dsgd import Dsgd
from monna.protocols.fedavg import FedAvg
from tests.released import interface
from tests.released.outcome import recorded

NAMES = recorded("names")


@pytest.mark.parametrize("module", NAMES["defined"])
def test_a_module_keeps_its_names(module):
    imported = importlib.import_module(module)
    assert [name for name in NAMES["defined"][module] if not hasattr(imported, name)] == []


@pytest.mark.parametrize("name", NAMES["parameters"])
def test_an_export_takes_what_it_took(name):
    then, now = NAMES["parameters"][name], interface.parameters(name)
    # The test below shows that the released keyword still works.
    now = {kind: ["world" if each == "nodes" else each for each in names] for kind, names in now.items()}
    assert now["positional"][: len(then["positional"])] == then["positional"]
    assert set(now["keyword"]) >= set(then["keyword"])
    assert set(now["required"]) <= set(then["required"])


def test_a_protocol_may_pass_its_arguments_by_their_released_names():
    @monna.protocol
    class ByKeyword(Dsgd):
        def start(self, world):
            super().start(world=world)

        def step(self, world, round, lr):
            state, out = world.state, world.empty(1)
            world.gradients(
                models=state["models"], statistics=state["statistics"], batch=world.batch(1, round), out=out
            )
            return super().step(world=world, round=round, lr=lr)

    ours, theirs = (monna.Simulation(monna.Trial(protocol=name)).step().mixed for name in ("by_keyword", "dsgd"))
    assert ours.equal(theirs)


@pytest.mark.parametrize("command", NAMES["flags"])
def test_a_command_keeps_its_flags(command):
    assert set(interface.flags()[command]) >= set(NAMES["flags"][command])


def test_a_subclass_of_fedavg_finds_its_mailbox():
    @monna.protocol
    class Halving(FedAvg):
        def before_sending(self, world, cohort, key, steps, lr):
            assert (cohort.stand_ins, self.downlink.direction) == (0, "downlink")
            self.mailbox.messages(cohort).div_(2)

    ours, theirs = (monna.Trial(protocol=each) for each in ("halving", {"name": "fedavg", "server_lr": 0.5}))
    assert monna.Simulation(ours).step().mixed.equal(monna.Simulation(theirs).step().mixed)


def test_the_shared_trim_takes_its_released_arguments():
    trim_shared = importlib.import_module("monna.engine.kernels.sorting").trim_shared
    columns = np.array([[9, 1, 4, 2, 30]], np.float32)
    sums = trim_shared(columns, columns.argsort(), np.ones((5, 16), np.float32), trim=1, k=5)
    assert sums.tolist() == [[15] * 16]


def test_the_dense_step_takes_its_released_arguments():
    train, zero = importlib.import_module("monna.engine.kernels.dense").train, np.float32(0)
    models, gradients, none = np.zeros((1, 4), np.float32), np.zeros((1, 4), np.float32), np.empty((0, 0), np.float32)
    x, y = np.full((1, 1, 1), 3, np.float32), np.array([[0]])
    losses = train(models, np.array([1, 2]), x, y, np.array([1]), np.zeros(1, np.float32), gradients, none, zero, zero)
    assert losses.tolist() == pytest.approx([np.log(2)])
    assert gradients.tolist() == [[-1.5, 1.5, -0.5, 0.5]]


def test_the_gathered_product_takes_one_matrix():
    gathered_product = importlib.import_module("monna.engine.kernels.products").gathered_product
    right, out = np.array([[1] * 16, [10] * 16], np.float32), np.empty((2, 16), np.float32)
    gathered_product(np.arange(5, dtype=np.float32), np.array([0, 1]), np.array([1, 3]), right, out)
    assert out.tolist() == [[31] * 16, [42] * 16]


def test_pooling_names_a_winner_that_relu_stops_and_goes_back_from_padded_errors():
    pooling = importlib.import_module("monna.engine.kernels.pooling")
    images = np.zeros((2, 2, 2, 16), np.float32)
    images[0] = np.array([[-4, -3], [-1, -2]])[..., None]
    pooled, winners = pooling.pool(images[:1], np.ones(16, np.float32), np.zeros(16, np.float32))
    assert (pooled.ravel().tolist(), winners.ravel().tolist()) == ([0] * 16, [2] * 16)

    errors, below = np.zeros((1, 1, 1, 16), np.float32), np.zeros_like(images)
    errors[..., :2] = 3, 5
    gradient = pooling.sparse_backward(errors, winners, images[:1], np.ones((2, 1, 16), np.float32), below[:1])
    assert gradient.tolist() == [[[-3] * 16], [[-5] * 16]]
    assert below[0, :, :, 0].tolist() == [[0, 0], [8, 0]]
