import dp_accounting as dp
import pytest
import torch

import monna
from monna.components.privacy import accounting

UNIFORM = {"name": "fedavg", "clients_per_round": 4, "weighting": "uniform", "local_steps": 1}


def accountant(event, rounds, delta=1e-5):
    replace_one = dp.rdp.RdpAccountant(neighboring_relation=dp.NeighboringRelation.REPLACE_ONE)
    return replace_one.compose(event, rounds).get_epsilon(delta)


def last_metrics(**settings):
    simulation = monna.Simulation(monna.Trial(**{"rounds": 5, "model": "linear"} | settings))
    return [simulation.advance() for _ in range(simulation.trial.rounds)][-1]


def first_change(**settings):
    simulation = monna.Simulation(monna.Trial(**settings))
    before, snapshot = simulation.state_dict()["models"], simulation.step()
    return (snapshot.mixed if snapshot.local is None else snapshot.local) - before


@pytest.mark.parametrize(
    ("protocol", "where", "deviation"),
    [
        (UNIFORM, "client", 6 / 2),
        (UNIFORM, "server", 6 / 4),
        (UNIFORM, "both", (9 + 2.25) ** 0.5),
        ("monna", "client", 6),
    ],
)
def test_noise_has_the_stated_deviation(protocol, where, deviation):
    change = first_change(protocol=protocol, lr=0, privacy={"clip": 2, "noise_multiplier": 3, "where": where})
    assert change.std().item() == pytest.approx(deviation, rel=0.03)
    assert abs(change.mean()) < 0.05 * deviation


@pytest.mark.parametrize("protocol", ["monna", "dsgd", "fedavg", "scaffold", "adaptive_fedavg"])
def test_clipping_bounds_the_whole_update(protocol):
    settings = {"protocol": protocol, "n": 1, "lr": 1} | ({"momentum": 0} if protocol in ("monna", "dsgd") else {})
    clipped, whole = first_change(privacy={"clip": 0.05, "noise_multiplier": 0}, **settings), first_change(**settings)
    assert whole.norm() > 0.5
    torch.testing.assert_close(clipped, whole * 0.05 / whole.norm(), atol=1e-7, rtol=1e-4)


def test_client_noise_claims_no_amplification():
    metrics = last_metrics(protocol=UNIFORM, privacy={"clip": 1, "noise_multiplier": 8, "delta": 1e-6})
    assert metrics["epsilon"] == pytest.approx(accountant(dp.GaussianDpEvent(4), 5, 1e-6))


def test_server_noise_claims_amplification_only_for_uniform_draws():
    privacy, release = {"clip": 1, "noise_multiplier": 4, "where": "server"}, dp.GaussianDpEvent(2)
    sampled = last_metrics(protocol=UNIFORM, n=100, privacy=privacy)["epsilon"]
    assert sampled == pytest.approx(accountant(dp.SampledWithoutReplacementDpEvent(100, 4, release), 5))
    timed = UNIFORM | {"selection": {"name": "attackers_from", "round": 2}}
    assert last_metrics(protocol=timed, n=100, privacy=privacy)["epsilon"] == pytest.approx(accountant(release, 5))


@pytest.mark.parametrize(("noise", "sampled", "rounds"), [(0.7, 5, 1000), (4, 200, 100), (30, 200, 3), (8, 4000, 50)])
def test_skipping_high_orders_leaves_epsilon_as_it_is(noise, sampled, rounds):
    release = dp.GaussianDpEvent(noise / 2)
    bounds = (
        accountant(release, rounds),
        accountant(dp.SampledWithoutReplacementDpEvent(5000, sampled, release), rounds),
    )
    assert accounting.epsilon(noise, rounds, 1e-5, 5000, sampled) == pytest.approx(min(bounds), rel=1e-12)


def test_a_plug_in_that_has_taken_the_name_mean_gets_no_epsilon_for_server_noise():
    monna.aggregator("mean")(lambda vectors: vectors[0])
    with pytest.raises(monna.SettingError, match=r"cannot be guaranteed.*plain mean"):
        monna.Trial(protocol=UNIFORM, aggregator="mean", privacy={"clip": 1, "epsilon": 1, "where": "server"}).check()


def test_a_budget_is_spent_over_the_whole_run_and_survives_a_resume():
    trial = monna.Trial(rounds=6, privacy={"clip": 1, "epsilon": 3})
    first, second = monna.Simulation(trial), monna.Simulation(trial)
    first.run(5)
    second.load_state_dict(first.state_dict())
    metrics = second.advance()
    assert 2.99 < metrics["epsilon"] <= 3
    assert metrics["epsilon"] == pytest.approx(accountant(dp.GaussianDpEvent(metrics["noise_multiplier"] / 2), 6))


def test_under_a_budget_more_rounds_make_a_new_trial():
    shorter, longer = (monna.Trial(rounds=rounds, privacy={"clip": 1, "epsilon": 3}) for rounds in (6, 7))
    assert shorter.id != longer.id


@pytest.mark.parametrize(
    ("where", "settings", "why"),
    [
        ("server", {"aggregator": "median"}, "plain mean"),
        ("server", {"pre_aggregators": ["nnm"]}, "plain mean"),
        ("server", {"protocol": "fedavg"}, "weighs clients"),
        ("server", {"protocol": "scaffold"}, "control variates"),
        ("server", {"uplink": "rand_k"}, "codec"),
        ("server", {"f": 2, "attack": "sign_flip"}, "attackers"),
        ("client", {"model": "cnn_bn"}, "BatchNorm"),
        ("client", {"lr_schedule": "plateau"}, "losses"),
        ("client", {"protocol": {"name": "adaptive_fedavg"}, "lr_schedule": "constant"}, "losses"),
    ],
)
def test_no_epsilon_without_a_guarantee(where, settings, why):
    settings, privacy = {"protocol": UNIFORM, "rounds": 1} | settings, {"clip": 1, "where": where}
    assert "epsilon" not in last_metrics(privacy=privacy | {"noise_multiplier": 1}, **settings)
    (note,) = monna.Trial(privacy=privacy | {"noise_multiplier": 1}, **settings).notes()
    assert why in note
    with pytest.raises(monna.SettingError, match=f"cannot be guaranteed.*{why}"):
        monna.Trial(privacy=privacy | {"epsilon": 1}, **settings).check()
