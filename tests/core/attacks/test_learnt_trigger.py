"""The backdoor that fits its trigger, and the state of a data attack on which that rests."""

import numpy as np
import pytest
import torch

import monna
from tests.core.protocols.test_every_protocol import assert_resumes, trial_of

SMALL = {"protocol": "dsgd", "n": 6, "f": 2, "aggregator": "mean", "model": "linear"}


def learnt(**options):
    return {"name": "learnt_trigger", **options}


def trigger_of(simulation):
    return simulation.state_dict()["attack.trigger"][0].clone()


def test_the_trigger_takes_the_steps_of_a_plain_loop():
    """The features have ranges of their own, and every shard is the same four examples."""
    x = torch.tensor([[0.0, 1, -3, 2], [1, 5, 0, 1], [2, 2, 3, 0], [4, 3, 1, 1]]).view(4, 1, 2, 2).repeat(6, 1, 1, 1)
    y = torch.tensor([0, 1, 2, 1]).repeat(6)
    monna.partition("in_runs")(lambda labels, n, rng: np.array_split(np.arange(len(labels)), n))
    attack = learnt(size=1, column=1, target=2, steps=4, step_size=0.2)
    for seed in range(3):
        trial = monna.Trial(**SMALL, attack=attack, partition="in_runs", validation=0, seed=seed)
        simulation = monna.Simulation(trial, data=monna.Data(x, y, x, y))
        model = simulation.state_dict()["models"][0].double().numpy()
        weights, bias, value = model[:12].reshape(3, 4), model[12:], 5.0
        for _ in range(4):
            stamped = x[y != 2].flatten(1).double().numpy()
            stamped[:, 1] = value
            odds = np.exp(stamped @ weights.T + bias)
            slope = (odds / odds.sum(1, keepdims=True) @ weights[:, 1] - weights[2, 1]).sum()
            value = np.clip(value - 0.2 * 8 * np.sign(slope), -3, 5)
        simulation.run(1)
        assert trigger_of(simulation).flatten().tolist() == pytest.approx([5, value, 5, 5])


@pytest.mark.parametrize("target", [0, 1])
def test_with_one_logit_the_trigger_goes_to_the_end_that_favours_the_target(target):
    x = torch.randn(60, 1, 2, 2, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0, 0, 0] > 0).long()
    monna.model("one_logit")(lambda shape, classes: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 1)))
    trial = monna.Trial(**SMALL | {"model": "one_logit"}, attack=learnt(size=1, target=target, step_size=1))
    simulation = monna.Simulation(trial, data=monna.Data(x, y, x, y))
    weight = simulation.state_dict()["models"][0, 0]
    simulation.step()
    assert trigger_of(simulation)[0, 0, 0] == (x.max() if (weight > 0) == target else x.min())


def test_success_is_scored_with_the_latest_trigger():
    trial = monna.Trial(**SMALL, attack=learnt(target=7, step_size=0.2), rounds=6, eval_every=3)
    simulation, data = monna.Simulation(trial), trial.load_data()

    def success():
        x = data.test_x[data.test_y != 7].clone()
        x[:, :, :3, :3] = trigger_of(simulation)[:, :3, :3]
        return float((simulation.module()(x).argmax(1) == 7).double().mean())

    for _ in range(2):
        metrics = [simulation.advance() for _ in range(3)][-1]
        assert metrics["test_backdoor_success"] == pytest.approx(success())
    finals = simulation.evaluate()
    assert finals["final_test_backdoor_success"] == pytest.approx(success())
    assert finals["final_val_backdoor_success"] == pytest.approx(success(), abs=0.1)


def test_the_trigger_moves_from_the_start_until_the_stop_even_if_no_attacker_is_chosen():
    protocol = {"name": "fedavg", "clients_per_round": 2, "selection": {"name": "attacker_share", "after": 0}}
    simulation = monna.Simulation(monna.Trial(**SMALL | {"protocol": protocol}, attack=learnt(start=1, stop=3)))
    moved = []
    for _ in range(4):
        before = trigger_of(simulation)
        simulation.run(1)
        moved.append(not torch.equal(before, trigger_of(simulation)))
    assert moved == [False, True, True, False]
    assert "attacked" not in simulation.events


def test_attackers_who_train_honestly_fit_a_trigger_to_a_clean_model():
    attacks = learnt(train_honestly=True), {"name": "backdoor", "start": 100}
    control, clean = (monna.Simulation(monna.Trial(**SMALL, attack=attack)) for attack in attacks)
    control.run(8)
    clean.run(8)
    assert torch.equal(control.state_dict()["models"], clean.state_dict()["models"])
    assert control.evaluate()["final_test_backdoor_success"] > clean.evaluate()["final_test_backdoor_success"]


@pytest.mark.parametrize("name", ["learn", "scaffold"])
def test_it_resumes_under_a_protocol_with_two_exchanges(name):
    trial = trial_of(name, attack=learnt(boost=2, steps=1), model="linear", eval_every=2)
    assert len(assert_resumes(trial, lengths=(2, 2))["attack.trigger"].unique()) > 1


@pytest.mark.parametrize("protocol", ["dsgd", "learn"])
def test_the_methods_of_a_data_attack_share_one_state(protocol):
    seen = []

    @monna.attack
    class Counting(monna.DataAttack):
        def init(self, context):
            return {"count": 0}

        def before_round(self, state, start):
            return {"count": state["count"] + 1}

        def poison(self, batch):
            seen.append(int(batch.state["count"]))
            return batch.x, batch.y

        def apply(self, state, view):
            return view.poisoned, {"count": state["count"] + 10}

        def test_sets_from(self, state, x, y):
            seen.append(int(state["count"]))
            return {}

    simulation = monna.Simulation(monna.Trial(**SMALL | {"protocol": protocol, "f": 1}, attack="counting"))
    seen.clear()
    simulation.run(2)
    simulation.evaluate()
    assert list(dict.fromkeys(seen)) == [1, 12, 22]


def test_a_state_of_another_shape_is_refused():
    @monna.attack
    class Growing(monna.DataAttack):
        def init(self, context):
            return {"seen": torch.zeros(1)}

        def before_round(self, state, start):
            return {"seen": torch.zeros(2)}

        def poison(self, batch):
            return batch.x, batch.y

    with pytest.raises(ValueError, match=r"but before_round returned torch.float32 of shape \(2,\)"):
        monna.Simulation(monna.Trial(**SMALL, attack="growing")).run(1)
