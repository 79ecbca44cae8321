"""How settings are read, what they refuse, and the id that they give."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest

import monna
from monna.config import choice, registry
from tests.released.old_defaults import OLD

# Stored runs are found by these. A change here orphans them, unless a migration comes with it.
PINNED = json.loads(Path(__file__).with_name("pinned.json").read_text())
FEDAVG = {"name": "fedavg", "clients_per_round": 5}


@pytest.mark.parametrize("trial_id", PINNED["ids"])
def test_ids_are_pinned(trial_id):
    assert monna.Trial(**PINNED["ids"][trial_id]).id == trial_id


@pytest.fixture(params=PINNED["ids"])
def trial(request):
    return monna.Trial(**PINNED["ids"][request.param])


def test_its_settings_as_json_give_the_same_trial(trial):
    assert monna.Trial(**json.loads(json.dumps(trial.settings()))) == trial


def test_a_trial_survives_pickling(trial):
    assert pickle.loads(pickle.dumps(trial)) == trial


def test_flat_holds_only_scalars(trial):
    assert all(value is None or isinstance(value, int | float | str) for value in trial.flat().values())


def test_defaults_are_pinned():
    """New settings, options and components may appear, and a default that changes has its upgrade step."""
    assert PINNED["settings"].items() <= monna.Trial().flat().items()
    for kind, entries in PINNED["options"].items():
        for name, defaults in entries.items():
            actual = choice.defaults(registry.KINDS[kind].entries[name]) | OLD.get(name, {})
            assert {option: actual[option] for option in defaults} == defaults


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"rounds": 7, "momentum": 0.99, "aggregator": "nna", "f_declared": 0, "uplink": [], "privacy": None}),
        ({}, {"attack": "alie", "protocol": {"name": "MoNNA", "reach": "All"}, "pre_aggregators": "none"}),
        ({"lr": 1, "n": 10.0}, {"lr": "1.0", "n": 10}),
        ({"f": 2, "attack": "Sign-Flip"}, {"f": 2, "f_declared": 2, "attack": {"name": "sign_flip", "scale": 1}}),
        ({"f": 2, "attack": {"name": "alie", "z": 1}}, {"f": 2, "attack": {"z": 1.0, "name": "alie"}}),
        ({"uplink": "linear"}, {"uplink": [{"name": "linear", "bits": 8}]}),
        ({"protocol": "fedavg"}, {"protocol": {"name": "fedavg", "local_epochs": 1, "selection": "uniform"}}),
        ({"protocol": "adaptive_fedavg"}, {"protocol": {"name": "adaptive_fedavg", "server_schedule": "plateau"}}),
    ],
)
def test_the_same_trial_however_it_is_written(one, other):
    assert monna.Trial(**one).id == monna.Trial(**other).id


def test_whatever_decides_the_result_changes_the_id():
    changes = [
        {},
        {"seed": 1},
        {"eval_every": 7},
        {"f_declared": 1},
        {"f": 1, "attack": "none"},
        {"aggregator": "mean"},
    ]
    changes += [{"pre_aggregators": chain} for chain in (["nnm", "arc"], ["arc", "nnm"])]
    changes += [{"protocol": {"name": "adaptive_fedavg", "server_schedule": {"factor": f}}} for f in (0.1, 0.9)]
    assert len({monna.Trial(**change).id for change in changes}) == len(changes)


def revise(monkeypatch, kind, name):
    entry = kind.entries[name]
    monkeypatch.setitem(kind.built_ins, name, replace(entry, spec=replace(entry.spec, revision=1)))


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        (registry.server_optimizer, "sgd", {"protocol": {"name": "fedavg", "local_steps": 2}}),
        (registry.server_optimizer, "sgd", {"protocol": {"name": "scaffold", "local_steps": 2}}),
        (registry.selection, "uniform", {"protocol": {"name": "fedavg", "local_steps": 2}}),
        (
            registry.lr_schedule,
            "plateau",
            {"protocol": {"name": "adaptive_fedavg", "local_steps": 2}, "lr_schedule": "constant"},
        ),
        (registry.task, "classification", {}),
        (registry.aggregator, "nna", {}),
    ],
)
def test_a_revision_of_a_default_counts_however_deep_it_lies(kind, name, settings, monkeypatch):
    before = monna.Trial(**settings).id
    revise(monkeypatch, kind, name)
    assert monna.Trial(**settings).id != before


def test_a_revision_leaves_the_ids_of_trials_without_that_component(monkeypatch):
    before = monna.Trial(aggregator="median").id
    revise(monkeypatch, registry.aggregator, "nna")
    assert monna.Trial(aggregator="median").id == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"momentun": 0.9}, r"momentun: unknown setting \(set to 0.9\). Did you mean 'momentum'"),
        ({"aggregator": "trimed_mean"}, "aggregator: unknown aggregator 'trimed_mean'. Did you mean 'trimmed_mean'"),
        ({"partition": {"name": "dirichlet", "alfa": 1}}, "partition.alfa: .*Did you mean 'alpha'"),
        ({"attack": {"name": "alie", "z": "serch"}}, "attack.z: 'serch' is not valid.*Did you mean 'search'"),
        ({"lr": "0,1"}, "lr: '0,1' .*decimal point"),
        ({"lr": -1}, "lr: -1 is not valid"),
        ({"lr": float("nan")}, "lr: nan .*finite"),
        ({"n": True}, "n: True is not valid"),
        ({"n": 2.5}, "n: 2.5 is not valid"),
        ({"f": -1}, "^f: -1 is not valid"),
        ({"model": ["mlp"]}, "model: .*expected a name"),
        ({"f": 2}, "attack: f is 2, so name an attack"),
        ({"protocol": "fedavg", "momentum": 0.9}, "momentum: the protocol fedavg would ignore it"),
        ({"downlink": "linear"}, "downlink: the protocol monna would ignore it"),
        ({"n": 2000}, "too many for the 1293 training examples"),
        ({"model": "resnet18", "batch_size": 1}, "batch_size: .*BatchNorm"),
        ({"partition": "shards", "n": 4}, "cannot hold all"),
        ({"protocol": FEDAVG, "n": 4}, "5 seats are more than the 4 eligible"),
        ({"protocol": FEDAVG | {"selection": {"name": "attacker_share", "after": 0.5}}}, "only 0 are eligible"),
        ({"protocol": FEDAVG | {"selection": "attackers_from"}}, "protocol.selection.round: this option is required"),
        ({"protocol": FEDAVG | {"local_epochs": 1, "local_steps": 3}}, "either local_epochs or local_steps"),
        ({"protocol": {"name": "scaffold", "client_momentum": 0.5}}, "client_momentum: .*plain SGD"),
        ({"f": 1, "attack": {"name": "label_flip", "source": 1, "target": 10}}, "attack.target: .*no label 10"),
        ({"f": 1, "attack": {"name": "label_flip", "source": 1}}, "source and target go together"),
        ({"f": 1, "attack": {"name": "coordinate", "index": 7510}}, "not among the model's 7510"),
        ({"uplink": {"name": "linear", "bits": 0}}, "uplink.bits: 0 is not valid"),
        ({"uplink": {"name": "qsgd", "bits": 33}}, "uplink.bits: 33 is not valid"),
        ({"uplink": ["linear", "top_k"]}, "must be the last stage"),
        ({"protocol": "fedavg", "downlink": "lattice"}, "no reference to decode against"),
        ({"protocol": "dsgd", "uplink": "lattice"}, "no reference to decode against"),
        ({"privacy": {"clip": 1}}, "give a noise_multiplier, or an epsilon"),
        ({"privacy": {"clip": 1, "epsilon": 1e-4}}, "cannot be reached"),
        ({"privacy": {"clip": 1, "epsilon": 1, "where": "server"}}, "monna has no server"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(monna.SettingError, match=message) as error:
        monna.Trial(**settings).check()
    assert not isinstance(error.value, monna.BoundError)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 10, "f": 5}, "monna needs n > 2f"),
        ({"n": 15, "f": 5, "aggregator": "trimmed_mean"}, "needs k > 2f, but gets k = 10 vectors with f = 5"),
        ({"n": 4, "f": 4, "protocol": "dsgd"}, "none of the n = 4 nodes honest"),
        ({"n": 100, "f": 20, "aggregator": "mda"}, "more than 100,000 subsets"),
        ({"n": 10, "f": 3, "aggregator": {"name": "nna", "num_closest": 8}}, "more than the k = 7"),
    ],
)
def test_bounds(settings, message):
    with pytest.raises(monna.BoundError, match=message):
        monna.Trial(attack="sign_flip", **settings)


@pytest.mark.parametrize("protocol", ["monna", "dsgd", "fedavg", "scaffold", "quafl", "fedbuff"])
def test_the_checkpoint_estimate_is_close(protocol):
    trial = monna.Trial(protocol=protocol, f=2, attack="alie", uplink={"name": "top_k", "error_feedback": True})
    actual = sum(tensor.nbytes for tensor in monna.Simulation(trial).state_dict().values())
    assert trial.footprint().checkpoint_bytes == pytest.approx(actual, rel=0.05)


@pytest.fixture
def flat():
    protocol = FEDAVG | {"local_steps": 2, "server_optimizer": "adam"}
    return monna.Trial(protocol=protocol, uplink=["top_k", "linear"]).flat()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("aggregator", "mean"),
        ("protocol.server_optimizer", "adam"),
        ("protocol.server_optimizer.beta2", 0.99),
        ("uplink", "top_k+linear"),
        ("uplink.1.bits", 8),
    ],
)
def test_flat_shows_options_under_their_component(key, value, flat):
    assert flat[key] == value


@pytest.mark.parametrize("key", ["momentum", "protocol.local_epochs"])
def test_flat_leaves_out_what_the_trial_does_not_read(key, flat):
    assert key not in flat
