"""What a component may declare, to be spared copies and checks. Built-ins get nothing that a plug-in cannot."""

import pytest
import torch

import monna
from monna.components.protocols.dsgd import Dsgd
from monna.config import registry


def after_two_rounds(**settings):
    simulation = monna.Simulation(monna.Trial(n=7, f=2, model="linear", **settings))
    simulation.run(2)
    return simulation.state_dict()["models"]


def test_every_built_in_is_pure():
    assert [entry.name for entry in registry.catalogue() if entry.built_in and not entry.spec.pure] == []


@pytest.mark.parametrize("protocol", ["monna", "dsgd"])
def test_the_traits_change_no_result(protocol):
    monna.attack("plain")(lambda view: view.honest.amax(0))
    monna.attack("spared", pure=True, looks_back=False)(lambda view: view.honest.amax(0))
    monna.aggregator("plain")(lambda inbox: inbox.median())
    monna.aggregator("spared", pure=True)(lambda inbox: inbox.median())
    plain, spared = (after_two_rounds(protocol=protocol, attack=name, aggregator=name) for name in ("plain", "spared"))
    assert torch.equal(plain, spared)


def test_an_attack_that_looks_back_after_all_is_told_why_it_cannot():
    monna.attack("forgetful", looks_back=False)(lambda view: view.previous)
    with pytest.raises(ValueError, match="without `looks_back=False`"):
        after_two_rounds(attack="forgetful")


def test_a_subclass_of_a_pure_protocol_is_watched():
    @monna.protocol
    class Counting(Dsgd):
        def step(self, nodes, round, lr):
            self.rounds_seen = round
            return super().step(nodes, round, lr)

    with pytest.raises(ValueError, match=r"changed self\.rounds_seen"):
        after_two_rounds(protocol="counting", attack="sign_flip")


def test_a_privacy_of_one_s_own_needs_only_the_method_that_it_changes():
    @monna.privacy
    class Muting(monna.Privacy):
        def at_client(self, updates, key):
            updates.zero_()

    simulation = monna.Simulation(monna.Trial(protocol="dsgd", privacy="muting", model="linear"))
    start = simulation.state_dict()["models"]
    assert torch.equal(simulation.step().mixed, start)
