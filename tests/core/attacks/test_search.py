"""The searched z against a dense scan, on models from real training and with the rules' plain definitions."""

import byzfl
import numpy as np
import pytest

import monna
from monna.keys import Key
from tests.core.definitions import PRE_AGGREGATORS, RULES, lengths

N, F = 16, 3
EITHER_SIGN = {"name": "alie", "z": "search"}
SCAN = np.r_[np.geomspace(0.1, 6, 100), np.geomspace(6.5, 1e5, 100)]


def share_of_dense_scan(attack, rule, rounds, pre=(), defined=None, **settings):
    task = {
        "n": N,
        "f": F,
        "momentum": 0.9,
        "lr": 0.3,
        "partition": "dirichlet",
        "model": {"name": "mlp", "hidden": 8},
    }
    trial = monna.Trial(attack=attack, aggregator=rule, pre_aggregators=pre, **task | settings)
    simulation = monna.Simulation(trial)
    simulation.run(rounds)
    snapshot = simulation.step()
    if trial.protocol.name == "monna":
        honest = snapshot.local.double().numpy()
        received = trial.protocol().received(trial, Key("0")(rounds, "mixing", 0))
    else:
        honest, received = snapshot.momentum.double().numpy(), np.arange(N)[None]
    mean, options = honest.mean(0), trial.aggregator.changed()

    def displacement(forged):
        pool, results = np.vstack([honest, np.tile(forged, (F, 1))]), []
        for held in received:
            x = pool[held]
            for step in pre:
                x = PRE_AGGREGATORS[step](x, F)
            results.append(RULES[defined or trial.aggregator.name](x, F, pool[held[0]], **options))
        return lengths(np.mean(results, 0) - mean)

    direction = {
        "alie": honest.std(0, ddof=1),
        "foe": -mean,
        "coordinate": 1.0 * (np.arange(len(mean)) == len(mean) - 1),
    }[trial.attack.name]
    unit = np.sqrt((lengths(honest - mean) ** 2).mean()) / lengths(direction)
    scan = np.r_[SCAN, -SCAN] if attack in (EITHER_SIGN, "coordinate") else SCAN
    best = max(displacement(mean + z * unit * direction) for z in scan)
    assert scan.min() < 0 or (snapshot.byzantine[0].double().numpy() - mean) @ direction > 0
    return displacement(snapshot.byzantine[0].double().numpy()) / best


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [5, 30])
@pytest.mark.parametrize("rule", ["nna", "trimmed_mean", "multi_krum"])
@pytest.mark.parametrize("attack", ["alie", EITHER_SIGN, "foe"], ids=str)
def test_monna(attack, rule, rounds):
    assert share_of_dense_scan(attack, rule, rounds) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "pre"),
    [("trimmed_mean", ["nnm"]), ("median", ["arc", "nnm"]), ("krum", []), ("bulyan", []), ("aksel", [])],
)
@pytest.mark.parametrize("attack", ["alie", "foe"])
def test_server(attack, rule, pre):
    assert share_of_dense_scan(attack, rule, 15, pre, protocol="dsgd") >= 0.9


@pytest.mark.parametrize("rule", ["cge", {"name": "centered_clipping", "radius": 100}], ids=str)
@pytest.mark.parametrize("attack", ["alie", "foe"])
def test_thresholds_far_beyond_the_honest_spread(attack, rule):
    assert share_of_dense_scan(attack, rule, 0) >= 0.9


def test_a_single_coordinate_does_not_slip_through_the_sample():
    assert share_of_dense_scan("coordinate", "trimmed_mean", 5, ["nnm"], protocol="dsgd", model="mlp") >= 0.9


def test_against_a_plain_function():
    monna.aggregator("wrapped")(lambda vectors, f: monna.aggregate("multi_krum", vectors, f))
    assert share_of_dense_scan("alie", "wrapped", 3, defined="multi_krum", protocol="dsgd") >= 0.9


@pytest.mark.parametrize(
    ("attack", "theirs"), [("alie", byzfl.Optimal_ALittleIsEnough), ("foe", byzfl.Optimal_InnerProductManipulation)]
)
def test_does_as_much_harm_as_byzfl_s_search(attack, theirs):
    settings = {"protocol": "dsgd", "pre_aggregators": ["nnm"], "aggregator": "trimmed_mean", "momentum": 0.9}
    simulation = monna.Simulation(monna.Trial(n=N, f=F, attack=attack, **settings))
    simulation.run(10)
    snapshot = simulation.step()
    honest, rule, pre = snapshot.momentum.double().numpy(), byzfl.TrMean(F), byzfl.NNM(F)

    def displacement(forged):
        return lengths(rule(pre(np.vstack([honest, np.tile(forged, (F, 1))]))) - honest.mean(0))

    assert displacement(snapshot.byzantine[0].numpy()) >= 0.95 * displacement(theirs(rule, [pre], F)(honest))
