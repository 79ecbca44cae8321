import numpy as np
import pytest
import torch

import monna
from monna.keys import Key
from tests.core.definitions import RULES
from tests.core.plain import Plain, assert_close

FORGED = {
    "sign_flip": lambda honest: -honest.mean(0),
    "alie": lambda honest: honest.mean(0) + 0.7 * honest.std(0),
    "foe": lambda honest: (1 - 0.01) * honest.mean(0),
}


@pytest.mark.parametrize("reach", ["all", "sampled"])
@pytest.mark.parametrize(
    "settings",
    [
        {"attack": "sign_flip"},
        {"attack": {"name": "alie", "z": 0.7}, "weight_decay": 0.01, "norm_penalty": 0.02, "clip_norm": 1.2},
        {"attack": {"name": "foe", "z": 0.01}, "aggregator": "trimmed_mean", "mixing_rounds": 2},
        {
            "attack": "sign_flip",
            "f_declared": 3,
            "model": "cnn_bn",
            "lr_schedule": {"name": "inverse_time", "every": 2},
        },
        {"attack": "label_flip", "aggregator": "mean", "partition": {"name": "dirichlet", "alpha": 0.05}},
        {"attack": "none", "aggregator": "median", "batch_size": 200, "partition": "dirichlet"},
    ],
    ids=lambda settings: str(settings["attack"]),
)
def test_equals_a_plain_loop_over_the_nodes(reach, settings, either_path):
    settings = dict(settings)
    mixing_rounds = settings.pop("mixing_rounds", 1)
    protocol = {"name": "monna", "reach": reach, "mixing_rounds": mixing_rounds}
    trial = monna.Trial(protocol=protocol, n=9, f=2, lr=0.2, momentum=0.8, **settings)
    simulation, attack = monna.Simulation(trial), trial.attack.name
    plain = Plain(simulation)
    models, statistics, momenta = [plain.start] * 7, [plain.start_statistics] * 9, [0] * 9
    for t in range(4):
        lr = 0.2 / (1 + t // 2) if "lr_schedule" in settings else 0.2
        starts = models + [torch.stack(models).mean(0)] * 2 * (attack == "label_flip")
        local, gradients, losses = [], [], []
        for node, model in enumerate(starts):
            examples = plain.nodes.batches.draw(node, t)
            gradient, statistics[node], loss = plain.gradient(model, statistics[node], examples, flipped=node >= 7)
            momenta[node] = 0.8 * momenta[node] + 0.2 * gradient
            local.append(model - lr * momenta[node])
            gradients.append(gradient)
            losses.append(loss)
        models = local[:7]
        for mixing in range(mixing_rounds):
            forged = [FORGED[attack](torch.stack(models))] * 2 if attack in FORGED else local[7:]
            pool = torch.stack(models + forged).numpy()
            received = trial.protocol().received(trial, Key("0")(t, "mixing", mixing))
            rule = RULES[trial.aggregator.name]
            models = [torch.tensor(rule(pool[held], trial.f_declared, pool[i])) for i, held in enumerate(received)]

        snapshot = simulation.step()
        assert snapshot.round == t + 1
        expected = {"gradients": gradients, "momentum": momenta, "local": local, "mixed": models, "losses": losses}
        for name, rows in expected.items():
            assert_close(getattr(snapshot, name), torch.stack(rows[:7]))
    assert_close(simulation.state_dict()["statistics"], torch.stack(statistics[:7]))


@pytest.mark.parametrize(("reach", "attacker_rate", "honest_rate"), [("all", 1, 4 / 7), ("sampled", 0.7, 0.7)])
def test_who_is_delivered(reach, attacker_rate, honest_rate):
    trial = monna.Trial(protocol={"name": "monna", "reach": reach}, n=11, f=3, attack="sign_flip")
    rounds = np.stack([trial.protocol().received(trial, Key(str(t))) for t in range(2000)])
    assert rounds.shape == (2000, 8, 8)
    assert (rounds[:, :, 0] == np.arange(8)).all()
    assert (np.diff(np.sort(rounds), axis=2) > 0).all()
    rates = np.bincount(rounds[:, 0, 1:].ravel()) / 2000
    np.testing.assert_allclose(rates, [0] + [honest_rate] * 7 + [attacker_rate] * 3, atol=0.04)


def test_without_attackers_it_is_exact_averaging():
    snapshot = monna.Simulation(monna.Trial(n=8, momentum=0)).step()
    torch.testing.assert_close(snapshot.mixed, snapshot.local.mean(0).expand(8, -1))


def test_nna_holds_where_the_mean_breaks():
    accuracy = {}
    for rule in ("nna", "mean"):
        simulation = monna.Simulation(monna.Trial(f=3, attack="sign_flip", aggregator=rule, momentum=0.9, lr=0.3))
        simulation.run()
        accuracy[rule] = simulation.evaluate()["final_test_accuracy"]
    assert accuracy["nna"] > 0.93
    assert accuracy["mean"] < 0.15
