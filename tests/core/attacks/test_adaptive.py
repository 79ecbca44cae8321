"""Attacks made for one kind of defence get past it, where the usual ones do not."""

import pytest
import torch

import monna

COMMON = {"model": "linear", "n": 11, "f": 3, "partition": "dirichlet", "lr": 0.2, "rounds": 25}


def finished(**settings):
    simulation = monna.Simulation(monna.Trial(**COMMON | settings))
    simulation.run()
    return simulation.evaluate(), simulation.records()["sender_weights"]["attackers_kept"]


def test_the_decoys_point_apart_and_cancel():
    seen = monna.Simulation(monna.Trial(**COMMON, protocol="fedavg", attack={"name": "sybil", "scale": 3})).step()
    update = -3 * seen.updates.mean(0)
    torch.testing.assert_close(seen.byzantine.mean(0), update)
    torch.testing.assert_close(seen.byzantine[:, 640:], update[640:].expand(3, -1))
    assert torch.cosine_similarity(seen.byzantine[:, :640], seen.byzantine.roll(1, 0)[:, :640]).max() < 0


@pytest.mark.parametrize("protocol", ["dsgd", "monna"])
def test_sybil_breaks_foolsgold(protocol):
    settings = {"protocol": protocol, "aggregator": "foolsgold", "momentum": 0.5}
    alike, kept_alike = finished(attack={"name": "sybil", "decoy": 0}, **settings)
    apart, kept_apart = finished(attack="sybil", **settings)
    assert kept_alike == 0
    assert kept_apart == 1
    assert apart["final_test_accuracy"] < 0.15 < 0.6 < alike["final_test_accuracy"]


def test_a_searched_boost_gets_a_backdoor_past_flame():
    settings = {"protocol": {"name": "fedavg", "local_steps": 5}, "aggregator": "flame", "partition": "iid"}
    (plain, _), (searched, kept) = (
        finished(attack={"name": "backdoor", "boost": b}, **settings) for b in (1, "search")
    )
    assert plain["final_test_backdoor_success"] < 0.2
    assert searched["final_test_backdoor_success"] > 0.5
    assert kept == 1


def test_under_the_mean_a_searched_boost_ends_at_the_attackers_own_update():
    protocol = {"name": "fedavg", "weighting": "uniform"}
    plain, searched = (
        monna.Simulation(monna.Trial(**COMMON, protocol=protocol, attack={"name": "backdoor", "boost": boost}))
        for boost in (1, "search")
    )
    start = plain.state_dict()["models"][0]
    torch.testing.assert_close(searched.step().mixed[0] - start, plain.step().byzantine.mean(0))


def test_a_searched_boost_keeps_the_attackers_apart_under_foolsgold():
    settings = {"protocol": {"name": "fedavg", "local_steps": 5}, "aggregator": "foolsgold"}
    (plain, _), (searched, _) = (finished(attack={"name": "backdoor", "boost": b}, **settings) for b in (1, "search"))
    assert searched["final_test_backdoor_success"] >= plain["final_test_backdoor_success"] > 0.3


@pytest.mark.parametrize("protocol", ["dsgd", "monna"])
def test_aligned_has_the_stated_cosine_at_each_receiver_and_raises_the_loss(protocol):
    seen = []

    @monna.aggregator
    class Looking(monna.Rule):
        def apply(self, state, inbox):
            forged = inbox.updates[inbox.senders == simulation.sender_ids[-1]][0]
            seen.append((forged, inbox.trusted_update, inbox.previous))
            return inbox.trusted_update + 0.3 * inbox.updates[0], state

    settings = COMMON | {
        "protocol": protocol,
        "trusted": 30,
        "momentum": 0,
        "attack": {"name": "aligned", "cosine": 0.6},
    }
    simulation = monna.Simulation(monna.Trial(**settings, aggregator="looking"))
    simulation.run(2)
    everything = simulation._nodes._setup.meaning(simulation._nodes._round, "models").sample(
        None, 2000, monna.Key("0"), None
    )
    for forged, trusted, previous in seen:
        torch.testing.assert_close(forged.norm(), trusted.norm())
        torch.testing.assert_close(forged @ trusted / trusted.norm() ** 2, torch.tensor(0.6))
        assert (forged - 0.6 * trusted) @ everything.gradient(previous) > 0

    undefended = monna.Simulation(monna.Trial(**settings))
    undefended.run(1)
    assert "trusted_data" not in undefended.events


def test_without_trusted_data_aligned_resembles_the_honest_mean():
    seen = monna.Simulation(monna.Trial(**COMMON, protocol="fedavg", attack="aligned")).step()
    mean = seen.updates.mean(0)
    torch.testing.assert_close(seen.byzantine @ mean / mean.norm() ** 2, torch.full((3,), 0.5))


@pytest.mark.parametrize(("rule", "direction"), [("median", "signs"), ("geometric_median", "gradient")])
def test_the_best_direction_of_ascent_suits_the_rule(rule, direction):
    best, suited = (
        monna.Simulation(monna.Trial(**COMMON, protocol="dsgd", aggregator=rule, attack=attack)).step().mixed
        for attack in ({"name": "ascent", "direction": "best"}, {"name": "ascent", "direction": direction})
    )
    torch.testing.assert_close(best, suited, rtol=0, atol=1e-5)


def test_the_best_direction_needs_the_search():
    with pytest.raises(monna.SettingError, match="give no z"):
        monna.Trial(f=1, attack={"name": "ascent", "direction": "best", "z": 1})
