"""The search that aims at harm, against dense scans with the rules' plain definitions."""

import numpy as np
import pytest
import torch

import monna
from monna.attackers import rehearsal
from monna.keys import Key
from tests.core.definitions import RULES

SCAN = np.geomspace(0.05, 1e3, 150)


def searched(rule, protocol="monna", options=(), rounds=3, **settings):
    """The last round, and the direction of an attack that searched along a gradient."""
    seen = {}

    @monna.attack
    def noting(view):
        seen["gradient"] = view.gradient(view.mean_model)
        return view.most_harmful(seen["gradient"], seen["gradient"], **dict(options))

    common = {"n": 11, "f": 2, "momentum": 0.9, "partition": "dirichlet", "model": {"name": "mlp", "hidden": 8}}
    simulation = monna.Simulation(monna.Trial(protocol=protocol, attack="noting", aggregator=rule, **common | settings))
    simulation.run(rounds)
    return simulation, simulation.step(), seen["gradient"].double().numpy()


@pytest.mark.slow
@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("rule", ["nna", "trimmed_mean", "multi_krum", "aksel"])
def test_peers_loss_rises_nearly_as_much_as_by_a_dense_scan(rule, apart, either_path):
    simulation, snapshot, gradient = searched(rule, options={"apart": apart})
    honest, trial = snapshot.local.double().numpy(), simulation.trial
    mean, received = honest.mean(0), trial.protocol().received(trial, Key("0")(3, "mixing", 0))
    step = gradient * np.sqrt(((honest - mean) ** 2).sum(1).mean() / (gradient @ gradient))

    def rises(forged):
        pools = [np.vstack([honest, each, each]) for each in np.broadcast_to(forged, honest.shape)]
        return (
            np.array([RULES[rule](pools[i][held], 2, honest[i]) - mean for i, held in enumerate(received)]) @ gradient
        )

    scan = np.stack([rises((honest if apart else mean) + z * step) for z in SCAN])
    best = scan.max(0).sum() if apart else scan.sum(1).max()
    assert rises(snapshot.byzantine[..., 0, :].double().numpy()).sum() >= 0.9 * best


def test_the_better_of_two_directions_and_signs_is_taken():
    @monna.attack
    def choosing(view):
        gradient = view.gradient(view.mean_model)
        return view.most_harmful(torch.stack([view.std, -gradient]), gradient, either_sign=True)

    trial = monna.Trial(f=3, attack="choosing")
    ours, theirs = (monna.Simulation(each).step() for each in (trial, monna.Trial(f=3, attack="ascent")))
    torch.testing.assert_close(ours.byzantine, theirs.byzantine)


def test_the_search_sees_the_uplink():
    """The codec halves what attackers send but not what the honest do, so they must send twice as much."""

    @monna.codec
    class Damping(monna.Codec):
        def transmit(self, values, wire):
            wire.memory.add_(1)
            return values if len(values) == 9 else values / 2

        def cost(self, size):
            return size

        def remembers(self):
            return True

    aimed = {
        "protocol": "dsgd",
        "n": 11,
        "f": 2,
        "aggregator": "multi_krum",
        "attack": {"name": "alie", "aim": "direction"},
    }
    simulation = monna.Simulation(monna.Trial(uplink="damping", **aimed))
    snapshot = simulation.step()
    mean, std, arrived = snapshot.momentum.mean(0), snapshot.momentum.std(0), snapshot.byzantine[0] / 2
    held = torch.cat([snapshot.momentum, arrived.expand(2, -1)]).double().numpy()

    def move(z):
        held[9:] = ((mean + z * std) / 2).numpy()
        return RULES["multi_krum"](held, 2, None) @ std.numpy()

    baseline, found = float(mean @ std), float(simulation.state_dict()["aggregate"][0] @ std)
    assert found - baseline >= 0.9 * (max(map(move, SCAN)) - baseline)
    assert simulation.state_dict()["uplink.memory0"].unique().tolist() == [1]


def test_a_random_plug_in_is_tried_on_several_draws():
    calls = []
    monna.aggregator("fixed")(lambda vectors: (calls.append(0), np.median(vectors.numpy(), axis=0))[1])
    monna.aggregator("drawing")(lambda vectors: (calls.append(1), vectors[torch.randperm(11)[:5]].median(0).values)[1])
    for rule in ("fixed", "drawing"):
        searched(rule, "dsgd", rounds=0)
    # One call that `vmap` cannot follow, two tries to tell, 27 candidates, and the real round.
    assert calls.count(0) == 1 + 2 + 27 + 1
    assert calls.count(1) == 1 + 2 + 4 * 27 + 1


@pytest.mark.parametrize(("rule", "expected"), [("mean", 1), ("median", 0), ("nna", 0), ("geometric_median", 0)])
def test_a_search_that_would_go_on_says_so(rule, expected):
    trial = monna.Trial(protocol="dsgd", f=2, attack="ascent", aggregator=rule, rounds=1)
    assert monna.Simulation(trial).advance()["search_at_limit"] == expected


@pytest.mark.parametrize("attack", ["alie", {"name": "ascent", "apart": True}], ids=str)
def test_candidates_tried_one_at_a_time_give_the_same(attack, monkeypatch):
    monna.aggregator("plain")(lambda vectors, f, pivot: monna.aggregate("nna", vectors, f, pivot))
    trial = monna.Trial(n=7, f=2, attack=attack, aggregator="plain", model="linear")
    together = monna.Simulation(trial).step().byzantine
    monkeypatch.setattr(rehearsal, "_WHOLE_ELEMENTS", 1)
    torch.testing.assert_close(monna.Simulation(trial).step().byzantine, together)


@pytest.mark.parametrize("protocol", ["monna", "dsgd"])
@pytest.mark.parametrize("name", ["alie", "foe", "coordinate"])
def test_the_released_attacks_can_aim(name, protocol):
    def offset(aim):
        trial = monna.Trial(protocol=protocol, f=3, attack={"name": name, "aim": aim}, aggregator="multi_krum")
        snapshot = monna.Simulation(trial).step()
        return snapshot.byzantine[0] - (snapshot.local if protocol == "monna" else snapshot.momentum).mean(0)

    released = offset("distance")
    for aim in ("direction", "loss"):
        assert torch.cosine_similarity(offset(aim), released, dim=0).abs() > 0.999
