"""Who was trusted, and the PCA view."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import monna

FLIP = {"name": "label_flip", "source": 3, "target": 8}
SMALL = {"protocol": "dsgd", "model": "linear", "n": 7, "f": 2}


def run(rounds, **settings):
    simulation = monna.Simulation(monna.Trial(**SMALL | settings))
    simulation.run(rounds)
    return simulation


def test_each_senders_weight_is_that_of_a_plain_selection():
    simulation, expected = run(0, aggregator="cge", attack={"name": "gaussian", "std": 0.03}, momentum=0), []
    for _ in range(12):
        seen = simulation.step()
        lengths = torch.cat([seen.momentum, seen.byzantine]).norm(dim=1)
        expected.append((lengths <= lengths.sort().values[4]).double())
    kept, found = torch.stack(expected).T, simulation.records()["sender_weights"]
    np.testing.assert_allclose(found["weights"], kept * 7 / 5)
    assert found["rounds"] == 12
    assert found["width"] == 1
    assert found["attackers"] == [5, 6]
    assert found["attackers_kept"] == pytest.approx(kept[5:].mean().item(), abs=1e-6)
    assert found["honest_dropped"] == pytest.approx(1 - kept[:5].mean().item(), abs=1e-6)
    assert 0 < found["honest_dropped"] < 1


@pytest.mark.parametrize(
    ("pre", "weights", "kept"), [([], [0, 7], 0.5), ([{"name": "clipping", "radius": 2}], [3.5, 3.5], 1)]
)
def test_one_of_two_equal_messages_is_told_from_the_other_unless_they_were_pre_aggregated(pre, weights, kept):
    simulation = run(1, aggregator="krum", attack={"name": "foe", "z": 0}, pre_aggregators=pre)
    found = simulation.records()["sender_weights"]
    assert sorted(weight for (weight,) in found["weights"][5:]) == weights
    assert found["attackers_kept"] == kept
    assert found["honest_dropped"] == 1


def test_a_message_that_is_clipped_from_afar_is_kept():
    found = run(1, pre_aggregators=["arc"], attack={"name": "sign_flip", "scale": 1e12}).records()["sender_weights"]
    assert found["attackers_kept"] == 1
    assert 0 < found["weights"][6][0] < 1e-10


@pytest.mark.parametrize(
    "settings",
    [
        {"protocol": "monna"},
        {"protocol": "monna", "uplink": "lattice"},
        {"protocol": "gossip", "topology": "ring", "n": 80, "f": 1},
        {"protocol": "learn", "pre_aggregators": ["nnm"]},
        {"protocol": {"name": "fedbuff", "buffer_size": 12, "assumed_bad": 6, "staleness_scaling": True}},
    ],
    ids=["peers", "decoded apart", "sparse", "pre-aggregated", "buffered"],
)
def test_far_attackers_have_no_weight_wherever_they_are_heard(settings):
    found = run(2, aggregator="nna", attack={"name": "gaussian", "std": 100}, **settings).records()["sender_weights"]
    assert found["attackers_kept"] == 0
    if settings["protocol"] in ("monna", "gossip"):
        assert found["honest_dropped"] == 0


def test_a_sender_that_was_not_heard_has_no_weight_and_a_rule_without_weights_no_record():
    protocol = {"name": "fedavg", "clients_per_round": 3, "weighting": "uniform"}
    simulation = run(4, protocol=protocol, attack="sign_flip")
    weights = simulation.records()["sender_weights"]["weights"]
    for round, clients in enumerate(simulation.artifacts()["selected_clients"]):
        assert [row[round] for row in weights] == [1 if node in clients else None for node in range(7)]
    assert run(2, aggregator="median", attack="sign_flip").records() == {}


def test_a_long_run_is_kept_in_wider_slots_of_the_same_size():
    @monna.attack
    def from_round_200(view):
        return view.mean * (0 if view.round < 200 else 1e3)

    simulation = run(1, aggregator="cge", attack="from_round_200")
    size = len(safetensors.torch.save(simulation.state_dict(records=True)))
    simulation.run(301)
    found = simulation.records()["sender_weights"]
    assert found["width"] == 4
    assert found["weights"][6] == [1.4] * 50 + [0] * 26
    assert found["attackers_kept"] == pytest.approx(200 / 302, abs=1e-6)
    assert len(safetensors.torch.save(simulation.state_dict(records=True))) == size


def test_a_state_without_records_resumes_to_the_same_models_and_records_the_rest():
    straight, resumed = run(2, attack=FLIP), run(3, attack=FLIP)
    resumed.load_state_dict(straight.state_dict())
    assert resumed.records() == {}
    assert torch.equal(resumed.step().mixed, straight.step().mixed)
    assert resumed.records()["sender_weights"]["weights"][0] == [None, None, 1]
    resumed.load_state_dict(resumed.state_dict(records=True))
    assert resumed.records()["sender_weights"]["missed"] == 2
    assert straight.records()["sender_weights"]["missed"] == 0
    assert set(resumed.records()["update_pca"]["round"]) == {3}


@pytest.mark.parametrize("protocol", ["fedavg", "monna"])
def test_the_pca_view_is_scikit_learns_of_the_source_classes_row(protocol):
    simulation, updates = run(0, protocol=protocol, attack=FLIP, aggregator="median"), []
    for _ in range(6):
        before, seen = simulation.state_dict()["models"], simulation.step()
        sent = (
            seen.updates if protocol == "fedavg" else torch.cat([seen.local - before, seen.byzantine - before.mean(0)])
        )
        updates.append(sent[:, 3 * 64 : 4 * 64])
    analysis = PCA(2)
    expected = analysis.fit_transform(StandardScaler().fit_transform(torch.cat(updates).double().numpy()))
    found = simulation.records()["update_pca"]
    # The record keeps three digits.
    np.testing.assert_allclose(np.array([found["x"], found["y"]]).T, expected, atol=0.1)
    np.testing.assert_allclose(found["explained"], analysis.explained_variance_ratio_, atol=2e-3)
    assert found["class"] == 3
    assert found["node"] == list(range(7)) * 6
    assert found["round"] == np.repeat(range(1, 7), 7).tolist()
    assert found["is_attacker"] == ([False] * 5 + [True] * 2) * 6


def test_the_pca_view_stays_small_and_resumes_across_a_thinning():
    settings = {"attack": "backdoor", "n": 70, "model": {"name": "mlp", "hidden": 150}, "batch_size": 2}
    straight, resumed = run(13, **settings), run(0, **settings)
    resumed.load_state_dict(straight.state_dict(records=True))
    straight.run(22)
    resumed.run(22)
    found = straight.records()["update_pca"]
    assert found == resumed.records()["update_pca"]
    assert found["round"] == np.repeat(range(1, 35, 4), 64).tolist()
    kept = [tensor.nbytes for name, tensor in straight.state_dict(records=True).items() if name.startswith("records/")]
    assert sum(kept) < 400_000
    assert len(json.dumps(found)) < 30_000


def test_a_diverged_trial_and_a_model_with_no_row_for_a_class():
    monna.model("doubled")(
        lambda shape, classes: torch.nn.Sequential(
            torch.nn.Flatten(), torch.nn.Linear(64, 2 * classes), torch.nn.MaxPool1d(2)
        )
    )
    assert "update_pca" not in run(2, attack=FLIP, model="doubled").records()
    diverged = run(5, attack={"name": "backdoor", "boost": 1e38}, lr=1e4, momentum=0)
    assert diverged.diverged
    assert json.loads(json.dumps(diverged.records(), allow_nan=False))["sender_weights"]["rounds"] == diverged.round
