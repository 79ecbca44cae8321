"""One round of each server protocol on a model with two parameters.

The model is a pair of logits, both 0 at first, so a client with a share q of label 0 has the gradient
(σ(a - b) - q) x (1, -1). Client 0 holds the labels 0 0 0 1, and client 1 holds 0 1. Only the first logit is listed.
"""

import numpy as np
import pytest
import torch

import monna


class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(2))

    def forward(self, x):
        return self.logits.expand(len(x), 2)


@pytest.fixture
def after_a_round():
    x, y = torch.zeros(6, 1), torch.tensor([0, 0, 0, 1, 0, 1])
    monna.model("logits")(lambda shape, classes: Logits())
    monna.dataset("six")(lambda: monna.Data(x, y, x, y))
    monna.partition("fixed")(lambda labels, n, rng: [np.arange(4), np.arange(4, 6)])

    def run(name, settings=(), **options):
        task = {"model": "logits", "dataset": "six", "partition": "fixed", "n": 2, "validation": 0, "lr": 1}
        simulation = monna.Simulation(monna.Trial(protocol={"name": name, **options}, **task | dict(settings)))
        metrics = simulation.advance()
        return {
            key: value.flatten()[0].item() for key, value in simulation.state_dict().items() if value.numel()
        } | metrics

    return run


# Client 0 steps to 0.25, and then by 0.75 - σ(0.5) = 0.127541 to 0.377541. Client 1 stays at 0.
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("fedavg", {}, 0.25 * 4 / 6),
        ("fedavg", {"local_steps": 2}, 0.377541 * 4 / 6),
        ("fedavg", {"local_epochs": 2, "weighting": "uniform", "server_lr": 0.5}, 0.377541 / 4),
        ("fedavg", {"local_steps": 2, "prox_mu": 0.4}, (0.377541 - 0.4 * 0.25) * 4 / 6),
        ("fedavg", {"local_steps": 2, "client_momentum": 0.5}, (0.377541 + 0.5 * 0.25) * 4 / 6),
        # Δ = 1/6 and tau = 0.1, so v starts at 0.01.
        ("fedavg", {"server_optimizer": {"name": "adagrad", "tau": 0.1}}, 0.566190),  # v = 0.037778
        ("fedavg", {"server_optimizer": {"name": "adam", "tau": 0.1}}, 0.082966),  # v = 0.010178, m = 1/60
        ("fedavg", {"server_optimizer": {"name": "yogi", "tau": 0.1}}, 0.082763),  # v = 0.010278
        ("scaffold", {"local_steps": 2}, 0.377541 / 2),
        ("adaptive_fedavg", {"local_steps": 2, "server_lr": 0.5}, 0.5 * 0.377541 * 4 / 6),
    ],
)
def test_the_server_s_model(after_a_round, name, options, expected):
    assert after_a_round(name, **options)["models"] == pytest.approx(expected, abs=2e-6)


def test_dsgd(after_a_round):
    state = after_a_round("dsgd", {"momentum": 0.6, "lr": 0.5})
    assert state["momentum"] == pytest.approx(-0.1)
    assert state["models"] == pytest.approx(0.025)


def test_scaffold_s_control_variates(after_a_round):
    state = after_a_round("scaffold", local_steps=2)
    assert state["client_controls"] == pytest.approx(-0.188771, abs=1e-6)
    assert state["control"] == pytest.approx(-0.094385, abs=1e-6)


def test_adaptive_fedavg_sums_gradients_and_logs_both_losses(after_a_round):
    state = after_a_round("adaptive_fedavg", {"lr": 0, "rounds": 1}, local_steps=3)
    assert state["models"] == pytest.approx(3 * 0.25 * 4 / 6)
    state = after_a_round("adaptive_fedavg", {"rounds": 1}, local_steps=2)
    assert state["loss_before_training"] == pytest.approx(0.693147)
    # Client 0's second loss is 0.599077, and the three others are ln 2.
    assert state["train_loss"] == pytest.approx((3 * 0.693147 + 0.599077) / 4)
