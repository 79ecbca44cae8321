"""Plug-ins of every kind that draw from the global generators give the same bits on a rerun and a resume."""

import random

import numpy as np
import pytest
import torch

import monna
from monna.components.protocols.selection import Selection
from tests.core.protocols.test_every_protocol import assert_resumes


def draw():
    return float(torch.rand(())) + np.random.random() + random.random()


@pytest.fixture(autouse=True)
def _drawing_components():
    @monna.aggregator("drawing")
    def rule(vectors):
        point = vectors[torch.randperm(len(vectors))[:2]].mean(0).requires_grad_()
        (vectors - point).square().mean().backward()
        return point - draw() * point.grad

    monna.pre_aggregator("drawing")(lambda inbox: inbox.scaled(inbox.ones() + 1e-3 * draw()))
    monna.attack("drawing")(lambda view: view.mean * draw())
    monna.attack("relabelling", poisons=True)(lambda classes: [int(draw() * 1000) % classes for _ in range(classes)])

    @monna.attack
    class Jitter(monna.DataAttack):
        def init(self, context):
            self.offset = draw()
            return {}

        def poison(self, batch):
            return batch.x * draw() + self.offset, batch.y

        def test_sets(self, x, y):
            return {"jittered": (x + 9 * draw(), y)}

    @monna.codec("drawing")
    class Codec(monna.Codec):
        def transmit(self, values, wire):
            return values + 1e-3 * draw()

        def cost(self, size):
            return size

    @monna.protocol("drawing")
    class Protocol(monna.Protocol):
        def start(self, nodes):
            self.model, self.scale = nodes.keep_models(), draw()

        def step(self, nodes, round, lr):
            gradients, loss = nodes.local_gradients(self.model)
            self.model -= lr * self.scale * draw() * gradients.mean(0)
            return loss

        def metrics(self, nodes):
            return {"drawn": draw()}

    @monna.model("drawing")
    class Model(torch.nn.Linear):
        def __init__(self, shape, classes):
            super().__init__(64, classes)

        def forward(self, x):
            return super().forward(x.flatten(1)) * draw()

    @monna.task("drawing")
    class Task(monna.Task):
        def loss(self, outputs, y):
            return super().loss(outputs, y) * draw()

    @monna.lr_schedule("drawing")
    class Schedule(monna.Schedule):
        def rate(self, lr, round, memory):
            return lr * draw()

    @monna.selection("drawing")
    class Drawing(Selection):
        def draw(self, settings, seats, round, rng):
            return np.random.permutation(settings.senders)[:seats]


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregator": "drawing", "attack": "alie", "protocol": "dsgd"},
        {"pre_aggregators": "drawing", "attack": "alie"},
        {"attack": "drawing"},
        {"attack": "relabelling"},
        {"attack": "jitter"},
        {"uplink": "drawing"},
        {"downlink": "drawing", "protocol": "dsgd"},
        {"protocol": "drawing"},
        {"model": "drawing"},
        {"task": "drawing"},
        {"lr_schedule": "drawing"},
        {"protocol": {"name": "fedavg", "selection": "drawing", "clients_per_round": 2, "local_steps": 1}},
    ],
    ids=str,
)
def test_the_draws_follow_from_the_seed(settings):
    common = {"n": 5, "f": 1, "attack": "sign_flip", "model": "linear", "eval_every": 2}
    state = assert_resumes(monna.Trial(**common | settings), lengths=(3, 2))
    assert state["models"].isfinite().all()


def test_the_caller_s_generators_are_left_alone():
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    monna.Simulation(monna.Trial(f=1, attack="relabelling", uplink="drawing", task="drawing", rounds=1)).advance()
    assert states() == before


def test_the_selected_clients_on_record_are_those_that_trained():
    trained = []

    @monna.attack
    class Noting(monna.DataAttack):
        def poison(self, batch):
            trained.append((batch.round, batch.attacker + 1))
            return batch.x, batch.y

    protocol = {"name": "fedavg", "selection": "drawing", "clients_per_round": 2, "local_steps": 1}
    simulation = monna.Simulation(monna.Trial(protocol=protocol, n=8, f=7, attack="noting", rounds=4))
    simulation.run()
    rounds = enumerate(simulation.artifacts()["selected_clients"])
    assert trained == [(round, client) for round, clients in rounds for client in clients if client]


def test_aggregate_is_seeded_and_has_autograd():
    vectors = torch.randn(9, 3, generator=torch.manual_seed(0))
    with torch.no_grad():
        first, again, other = (monna.aggregate("drawing", vectors, seed=seed) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
