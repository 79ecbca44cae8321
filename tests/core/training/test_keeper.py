"""Memory that no checkpoint would hold is refused."""

import pytest
import torch

import monna
from monna.components.protocols.optimizers import Sgd
from monna.config import registry
from tests.core.protocols.test_every_protocol import PROTOCOLS, assert_resumes, trial_of


def subclass_of(name, count):
    """Takes the built-in's options, and calls `count(self)` in each step."""

    class Counting(registry.protocol.entries[name].target):
        def start(self, nodes):
            super().start(nodes)
            self.t, self.kept = 0, nodes.keep("t", torch.tensor(0))

        def step(self, nodes, round, lr):
            count(self)
            return super().step(nodes, round, lr / (1 + self.t + int(self.kept)))

    monna.protocol("counting")(Counting)
    return trial_of("counting", n=11, f=0)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_subclass_of_a_built_in_protocol_cannot_count_in_an_attribute(name):
    simulation = monna.Simulation(subclass_of(name, lambda self: setattr(self, "t", self.t + 1)))
    with pytest.raises(ValueError, match=r"protocol counting changed self\.t, which a resume would lose"):
        simulation.step()


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_subclass_of_a_built_in_protocol_can_count_in_the_state(name):
    assert assert_resumes(subclass_of(name, lambda self: setattr(self, "kept", self.kept + 1)))["t"] == 8


def test_a_protocol_that_fills_the_state_itself_cannot_count_in_an_attribute_either():
    @monna.protocol
    class Bare(monna.Protocol):
        def start(self, nodes):
            nodes.state |= nodes.initial(1)
            self.model, self.t = nodes.state["models"], 0

        def step(self, nodes, round, lr):
            self.t += round
            return self.model.mul_(0.5).sum()

    simulation = monna.Simulation(monna.Trial(protocol="bare"))
    simulation.step()
    with pytest.raises(ValueError, match=r"changed self\.t,"):
        simulation.step()


@pytest.mark.parametrize(
    "settings",
    [
        {"lr_schedule": "counting"},
        {"uplink": "counting"},
        {"protocol": {"name": "fedavg", "server_optimizer": "counting"}},
    ],
    ids=["schedule", "codec", "server optimizer"],
)
def test_a_protocol_s_helpers_cannot_count_in_an_attribute(settings):
    class Counting:
        t = 0

        def counted(self, value):
            self.t += 1
            return value / self.t

    @monna.lr_schedule("counting")
    class Schedule(Counting, monna.Schedule):
        def rate(self, lr, round, memory):
            return self.counted(lr)

    @monna.codec("counting")
    class Codec(Counting, monna.Codec):
        def transmit(self, values, wire):
            return self.counted(values)

        def cost(self, size):
            return size

    @monna.server_optimizer("counting")
    class Optimizer(Counting, Sgd):
        def direction(self, change, state):
            return self.counted(change)

    with pytest.raises(ValueError, match=r"changed self\.t, which a resume would lose"):
        monna.Simulation(monna.Trial(n=2, **settings)).run(2)


def test_a_codec_may_set_itself_up_in_its_first_round():
    @monna.codec
    class Masking(monna.Codec):
        masks = {}  # noqa: RUF012

        def transmit(self, values, wire):
            size = values.shape[1]
            return values * self.masks.setdefault(size, torch.arange(size) % 2)

        def cost(self, size):
            return 16 * size

    assert_resumes(monna.Trial(protocol="dsgd", uplink="masking"))
