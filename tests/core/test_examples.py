"""The methods in examples/, which use nothing but the public interface."""

from pathlib import Path

import numpy as np
import pytest
import torch

import monna
from tests.core.plain import Plain, assert_close, narrow_cnn
from tests.core.protocols.test_every_protocol import EVERY_EXCHANGE, PROTOCOLS, assert_resumes, trial_of

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = {"model": "linear", "trusted": 40, "eval_every": 2}


@pytest.fixture(autouse=True)
def _examples():
    monna.plugins.use(EXAMPLES / f"{name}.py" for name in ("reputation", "sleeper", "gradient_tracking"))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*EVERY_EXCHANGE, "gradient_tracking"])
def test_reputation_under_the_sleeper_resumes_in_every_kind_of_exchange(name):
    attack = {"name": "sleeper", "patience": 3}
    state = assert_resumes(trial_of(name, aggregator="reputation", attack=attack, **SMALL), lengths=(2, 2))
    assert state["aggregator.trust"].any()
    assert state["attack.progress"].any()


@pytest.mark.parametrize("name", PROTOCOLS)
def test_reputation_finds_the_attackers_under_every_protocol(name):
    trial = trial_of(name, aggregator="reputation", attack={"name": "gaussian", "std": 30}, rounds=15, **SMALL)
    simulation = monna.Simulation(trial)
    simulation.run()
    trust = simulation.state_dict()["aggregator.trust"][0, simulation.sender_ids]
    assert trust[11:].max() < 0.5 * trust[:11].median()


def test_reputation_equals_a_plain_loop():
    settings = {"protocol": "dsgd", "n": 6, "f": 2, "attack": "sign_flip", "momentum": 0, "lr": 0.5, "trusted": 40}
    simulation = monna.Simulation(monna.Trial(aggregator="reputation", **settings))
    plain, trusted = Plain(simulation), simulation._nodes.trusted
    model, trust = plain.start, np.zeros(6)
    for t in range(5):
        gradients = [plain.gradient(model, plain.start_statistics, plain.nodes.batches.draw(i, t))[0] for i in range(4)]
        models = model - 0.5 * torch.stack(gradients + [-sum(gradients) / 4] * 2)
        outputs = [plain.node(each, plain.start_statistics)(trusted.x.double()).detach() for each in models]
        losses = [torch.nn.functional.cross_entropy(each, trusted.y) for each in outputs]
        trust = 0.9 * trust + 0.1 * np.isin(np.arange(6), np.argsort(losses)[:4])
        model = models[np.argsort(-trust)[:4]].mean(0)
        assert_close(simulation.step().mixed[0], model)
    assert_close(simulation.state_dict()["aggregator.trust"][0, simulation.sender_ids], torch.tensor(trust))


@pytest.mark.parametrize("protocol", ["monna", "dsgd", {"name": "fedavg", "local_steps": 1}], ids=str)
def test_the_sleeper_is_harmless_for_50_rounds_and_then_strikes(protocol):
    momentum = {} if isinstance(protocol, dict) else {"momentum": 0}
    trial = monna.Trial(protocol=protocol, n=8, f=2, attack="sleeper", aggregator="mean", lr=0.3, **momentum)
    simulation = monna.Simulation(trial)
    simulation.run(50)
    assert simulation.evaluate()["final_test_accuracy"] > 0.9
    simulation.run(3)
    assert simulation.evaluate()["final_test_accuracy"] < 0.2


@pytest.mark.parametrize("attack", ["alie", "label_flip"])
def test_gradient_tracking_resumes(attack):
    monna.model(narrow_cnn)
    trial = trial_of("gradient_tracking", attack=attack, aggregator="median", model="narrow_cnn", eval_every=2)
    assert assert_resumes(trial, lengths=(2, 2))["trackers"].any()


def test_gradient_tracking_equals_a_plain_loop():
    settings = {"n": 5, "f": 1, "attack": "sign_flip", "aggregator": "nna", "partition": "dirichlet"}
    simulation = monna.Simulation(monna.Trial(protocol="gradient_tracking", **settings))
    plain = Plain(simulation)

    def mixed(rows):
        held = torch.cat([rows, -rows.mean(0, keepdim=True)])
        return torch.stack([held[(held - own).norm(dim=1).argsort()[:4]].mean(0) for own in rows])

    models, trackers, last = plain.start.repeat(4, 1), 0, 0
    for t in range(4):
        batches = [plain.nodes.batches.draw(i, t) for i in range(4)]
        gradients = torch.stack([plain.gradient(models[i], plain.start_statistics, batches[i])[0] for i in range(4)])
        trackers, last = mixed(trackers + gradients - last), gradients
        models = mixed(models - 0.1 * trackers)
        assert_close(simulation.step().mixed, models)
