"""Attacks that remember, use the loss, or change their data."""

import numpy as np
import pytest
import torch

import monna
from tests.core.protocols.test_every_protocol import PROTOCOLS, trial_of


@pytest.fixture
def stamp():
    @monna.attack
    class Stamp(monna.DataAttack):
        boost: float = 1.0

        def poison(self, batch):
            x, y = self.stamped(batch.x[::2])
            batch.x[::2], batch.y[::2] = x, y
            return batch.x, batch.y

        def stamped(self, x):
            x[..., :2, :2] = 3
            return x, torch.full((len(x),), 7)

        def test_sets(self, x, y):
            return {"backdoor_success": self.stamped(x[y != 7])}

        def apply(self, state, view):
            return view.to_message(self.boost * view.to_update(view.poisoned)), state


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_data_attack_that_flips_labels_is_label_flip(name):
    @monna.attack
    class Flip(monna.DataAttack):
        def poison(self, batch):
            return batch.x, batch.classes - 1 - batch.y

    @monna.attack
    class FlipAndSend(Flip):
        def apply(self, state, view):
            return view.poisoned, state

    states = {}
    for attack in ("label_flip", "flip", "flip_and_send"):
        simulation = monna.Simulation(trial_of(name, attack=attack, model="linear"))
        simulation.run(4)
        states[attack] = simulation.state_dict()
    torch.testing.assert_close(states["flip"], states["label_flip"], rtol=0, atol=0)
    torch.testing.assert_close(states["flip_and_send"], states["label_flip"])


@pytest.mark.parametrize("protocol", ["monna", "dsgd"])
def test_a_backdoor_sees_inputs_and_adds_a_scored_set(protocol, stamp):
    trial = monna.Trial(protocol=protocol, n=8, f=2, attack="stamp", aggregator="mean", momentum=0, lr=0.3, rounds=60)
    data = trial.load_data()
    before = data.train_x.clone(), data.test_x.clone()
    simulation = monna.Simulation(trial)
    curves, final = [simulation.advance() for _ in range(60)][-1], simulation.evaluate()
    assert (
        min(curves["test_backdoor_success"], final["final_test_backdoor_success"], final["final_test_accuracy"]) > 0.9
    )
    torch.testing.assert_close((data.train_x, data.test_x), before, rtol=0, atol=0)


@pytest.mark.parametrize("selection", ["uniform", {"name": "attacker_share", "after": 1}], ids=["mixed", "alone"])
def test_a_data_attack_reshapes_its_message(selection, stamp):
    protocol = {"name": "fedavg", "selection": selection, "clients_per_round": 4 if selection == "uniform" else 2}
    trial = monna.Trial(protocol=protocol, n=4, f=2, attack={"name": "stamp", "boost": 5})
    snapshot = monna.Simulation(trial).step()
    torch.testing.assert_close(snapshot.byzantine, 5 * snapshot.updates[-2:])


def test_a_poisoner_is_told_who_it_is_and_what_it_holds():
    batches = []
    monna.attack("noting")(
        type("Noting", (monna.DataAttack,), {"poison": lambda self, b: (batches.append(b), (b.x, b.y))[1]})
    )
    simulation = monna.Simulation(monna.Trial(n=5, f=2, attack="noting"))
    simulation.run(2)
    assert [(batch.round, batch.attacker, batch.f) for batch in batches] == [(0, 0, 2), (0, 1, 2), (1, 0, 2), (1, 1, 2)]
    assert all(torch.equal(batch.x, simulation.trial.load_data().train_x[batch.examples]) for batch in batches)


@pytest.mark.parametrize(
    ("poison", "message"),
    [(lambda batch: batch.x, "inputs and labels"), (lambda batch: (batch.x, batch.y + 10), "labels from 0 to 9")],
)
def test_a_poisoner_s_slip_is_named(poison, message):
    monna.attack("slipping")(type("Slipping", (monna.DataAttack,), {"poison": lambda self, batch: poison(batch)}))
    with pytest.raises(ValueError, match=f"attack slipping: poison must return {message}"):
        monna.Simulation(monna.Trial(f=1, attack="slipping")).step()


@pytest.mark.parametrize("name", PROTOCOLS)
def test_pushing_along_the_gradient_raises_the_loss_under_every_protocol(name):
    rises = []

    @monna.attack
    def uphill(view):
        model = view.models.mean(0)
        torch.testing.assert_close(view.to_message(view.updates), view.honest)
        gradient = view.gradient(model)
        message = view.push(gradient)
        result = view.previous + view.to_update(view.defend(message)).mean(0)
        rises.append(view.loss(result) - view.loss(view.previous + view.to_update(view.defend(view.mean)).mean(0)))
        return message

    monna.Simulation(trial_of(name, attack="uphill", aggregator="nna")).run(3)
    assert min(rises[-2:]) > 0


def test_attackers_sample_shards_and_nothing_that_is_held_out():
    samples = []
    monna.attack("sampling")(
        lambda view: (samples.append([view.examples(9999, own) for own in (False, True)]), view.mean)[1]
    )
    simulation = monna.Simulation(monna.Trial(f=2, attack="sampling", trusted=50))
    simulation.run(1)
    x, shards = simulation.trial.load_data().train_x, simulation._nodes.batches.shards
    for sample, held in zip(samples[0], (shards, shards[14:]), strict=True):
        assert torch.equal(sample.x.unique(dim=0), x[np.concatenate(held)].unique(dim=0))
    assert simulation.events == {"attacked"}


@pytest.mark.parametrize("protocol", ["monna", "dsgd"])
def test_an_attack_may_overwrite_what_it_sees(protocol):
    monna.attack("careless")(lambda view: (view.mean.zero_(), view.previous.zero_(), view.honest.mul_(-1).mean(0))[2])
    ours, theirs = (monna.Trial(protocol=protocol, f=2, attack=name) for name in ("careless", "sign_flip"))
    torch.testing.assert_close(monna.Simulation(ours).step().mixed, monna.Simulation(theirs).step().mixed)


@pytest.mark.parametrize(
    ("base", "methods", "message"),
    [
        (monna.DataAttack, ["poision"], "Did you mean 'poison'"),
        (monna.DataAttack, ["poison", "test_set"], "Did you mean 'test_sets'"),
        (monna.DataAttack, [], "must define poison or apply"),
        (monna.Attack, ["poison"], "as a monna.Attack, must define apply"),
    ],
)
def test_a_method_that_would_never_run_is_refused(base, methods, message):
    monna.attack("slipping")(type("Slipping", (base,), {name: lambda self: None for name in methods}))
    with pytest.raises(monna.SettingError, match=message):
        monna.Trial(f=1, attack="slipping")
