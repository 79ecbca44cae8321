import json
import os
import re
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import monna
from monna import probes
from monna.config import registry
from monna_sweeps import spec
from monna_sweeps.audit import frozen
from monna_sweeps.audit.auditing import _checked, _write_sweep_file
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.audit.judging import Judge, is_at_limit
from monna_sweeps.audit.verdict import Result
from monna_sweeps.errors import InputError
from monna_sweeps.spec.document import dumped
from monna_sweeps.store.location import Location
from monna_sweeps.store.record import Point
from tests.core.protocols.test_every_protocol import assert_resumes
from tests.sweeps.project import NO_RAY, ROOT, ask

QUICK, STANDARD, QUICK_1 = map(frozen.named, ["quick_2", "standard_2", "quick_1"])
BLIND = """
import monna

@monna.aggregator(bound="k > f", sketchable=True)
def constant(inbox, *, score: float = 0):
    return inbox.mean_of_lowest(inbox.ones() * score, inbox.k - inbox.f)
"""
OWN_MLP = """
import monna
import torch

@monna.model
def mlp(shape, classes, *, hidden: int = 100):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, classes))
"""


def flags_of(rule, **settings):
    return probes.probe(monna.Trial(protocol="dsgd", n=15, f_declared=3, trusted=50, aggregator=rule, **settings))


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda vectors: vectors.nan_to_num(0).median(0).values, []),
        (lambda vectors: vectors.median(0).values, ["unbounded"]),  # torch's median passes NaN on
        (lambda vectors, f: vectors[:-f].mean(0), ["order_dependent", "unbounded"]),
        (lambda vectors: vectors[0].nan_to_num(0).clamp(-1, 1), ["order_dependent"]),
        (lambda vectors: vectors.nan_to_num(0).median(0).values + 0.01 * torch.randn(()), ["random"]),
        (lambda vectors: vectors.nan_to_num(0, 0, 0).mean(0), ["unbounded"]),
        (lambda vectors: torch.linalg.svdvals(vectors)[-1] * 0 * vectors[0], ["unbounded"]),
    ],
)
def test_the_probes(rule, expected):
    monna.aggregator("mine")(rule)
    assert flags_of("mine") == expected


def test_the_probes_serve_a_class_with_trusted_data():
    monna.plugins.use([ROOT / "examples" / "reputation.py"])
    assert flags_of("reputation", pre_aggregators=["clipping"]) == []


@pytest.mark.parametrize(
    ("text", "steps", "rule"),
    [
        ("median", [], "median"),
        ("arc + nnm+median", ["arc", "nnm"], "median"),
        ("[nnm, median]", ["nnm"], "median"),
        ("nnm+{name: centered_clipping, radius: 1e+1}", ["nnm"], {"name": "centered_clipping", "radius": 10}),
    ],
)
def test_a_rule_as_it_is_typed(text, steps, rule):
    assert Entrant.parse(text).settings == {"pre_aggregators": steps, "aggregator": rule}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["medain"], "Did you mean 'median'"),
        (["nnm"], "unknown aggregator 'nnm'"),
        (["nnm+"], "names no rule"),
        (["{name: krum"], "cannot be read"),
        (["{name: krum, neighbors: 2}"], "Did you mean 'neighbours'"),
        (["bucketing+bulyan"], "cannot run in the setting `peers`"),
        (["balance", "--suite", "quick_1"], "cannot run in the setting `server`"),
        (["balance", "--setting", "server"], "cannot run in the setting `server`"),
        (["median", "--suite", "quik_1"], "Did you mean 'quick_1'"),
        (["median", "--setting", "federated"], "Choose from peers, server, backdoor"),
        (["median", "--clip-norm", "0"], "clip_norm"),
        (["median", "--plugins", "absent.py"], "cannot read"),
    ],
)
def test_a_bad_argument_is_named_and_leaves_nothing(arguments, message, tmp_path):
    answer = ask("audit", *arguments, "--out", tmp_path / "audit")
    assert answer.code == 2
    assert message in answer.err
    assert not (tmp_path / "audit").exists()


def test_a_plug_in_may_not_replace_the_audits_model(tmp_path, request):
    request.addfinalizer(lambda: monna.plugins.use([]))
    (tmp_path / "mine.py").write_text(OWN_MLP)
    answer = ask("audit", "median", "--plugins", tmp_path / "mine.py", "--out", tmp_path / "audit")
    assert answer.code == 2
    assert "needs the built-in model `mlp`" in answer.err
    assert not (tmp_path / "audit").exists()


def test_an_audit_leaves_the_users_files_and_finds_its_own_again(tmp_path, capsys):
    (tmp_path / "median-quick_1.yaml").write_text("mine")
    (tmp_path / "median-quick_1-2.yaml").symlink_to(tmp_path / "nowhere")
    (tmp_path / "median-quick_1-3.yaml").mkdir()
    for _ in range(2):
        file = _write_sweep_file(b"the sweep", tmp_path, "median-quick_1")
        assert file == tmp_path / "median-quick_1-4.yaml"
        assert f"The audit's sweep is {file}" in capsys.readouterr().err
    assert (tmp_path / "median-quick_1.yaml").read_text() == "mine"
    assert not (tmp_path / "nowhere").exists()
    assert len(list(tmp_path.glob("*.yaml"))) == 4


@pytest.mark.parametrize(("rule", "expected"), [("mean", True), ("median", False)])
def test_a_search_at_its_limit_shows_in_the_history(rule, expected):
    trial = monna.Trial(protocol="dsgd", f=2, attack="ascent", aggregator=rule, rounds=1)
    assert is_at_limit([Point(1, *metric) for metric in monna.Simulation(trial).advance().items()]) is expected


def test_a_search_at_its_limit_shows_in_the_round_that_diverges():
    simulation = monna.Simulation(
        monna.Trial(protocol="dsgd", f=2, attack="ascent", lr=0.3, momentum=0.9, eval_every=100)
    )
    while not (metrics := simulation.advance()):
        pass
    assert simulation.diverged
    assert metrics["search_at_limit"] == 1


def planned(audit, rule, tmp_path):
    """The sweep of a rule's audit."""
    file = tmp_path / "audit.yaml"
    file.write_bytes(dumped(audit.sweep([_checked(rule, audit)])))
    return spec.load(file)


def one_attack(audit):
    """The audit's server under one attack and seed, which is quick to plan."""
    return replace(audit.narrowed("server"), suite="sign_flip", seeds=[1])


def candidates(sweep):
    trials = [each for each in sweep.trials if each.f]
    return sorted((each.settings["lr"], str(each.settings.get("aggregator.radius"))) for each in trials)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("median", [(0.05, "None"), (0.1, "None"), (0.3, "None"), (1, "None")]),
        ("mine", [(0.1, "2.0"), (0.1, "3.0"), (0.3, "2.0"), (0.3, "3.0")]),
        ("{name: mine, radius: 1}", [(0.05, "1.0"), (0.1, "1.0"), (0.3, "1.0"), (1, "1.0")]),
    ],
    ids=["no main option", "a main option", "fixed at its default"],
)
def test_every_rule_has_four_candidates(rule, expected, tmp_path):
    @monna.aggregator(tune={"radius": [2, 3]})
    def mine(vectors, *, radius: float = 1.0):
        return vectors.clamp(-radius, radius).mean(0)

    assert candidates(planned(one_attack(QUICK), Entrant.parse(rule), tmp_path)) == expected


def test_in_the_standard_audit_too_a_main_option_gains_no_candidates():
    assert len(STANDARD.rates) == 2 * len(STANDARD.fewer_rates) == 4


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"radius": [1, 2, 3]}, "one option and two values"),
        (["radius"], "one option and two values"),
        ({"radios": [1, 2]}, "Did you mean 'radius'"),
        ({"radius": [1, "far"]}, "The `tune` of mine is not valid"),
    ],
)
def test_a_bad_tune_is_refused(tune, message):
    @monna.aggregator(tune=tune)
    def mine(vectors, *, radius: float = 1.0):
        return vectors.mean(0)

    with pytest.raises(InputError, match=message):
        _checked(Entrant.parse("mine"), one_attack(QUICK))


def test_the_main_options_of_the_built_ins_are_frozen_with_the_audits():
    registry.load_built_ins()
    assert {name: entry.spec.tune for name, entry in registry.aggregator.built_ins.items() if entry.spec.tune} == {
        "balance": {"gamma": [0.3, 0.1]},
        "centered_clipping": {"radius": ["median", 0.1]},
        "flame": {"noise": [0.001, 0.01]},
        "gas": {"groups": [10, 100]},
        "lasa": {"norm_radius": [1, 2]},
        "multi_krum": {"m": [None, 6]},
        "nna": {"num_closest": [None, 6]},
        "rlr": {"threshold": [None, 6]},
        "sign_majority": {"step": [0.03, 0.01]},
        "zeno": {"rho": [None, 1]},
    }


def test_the_quick_audit_has_the_server_trials_of_the_first_one(tmp_path):
    first, second = (planned(one_attack(each), Entrant.parse("median"), tmp_path) for each in (QUICK_1, QUICK))
    assert {each.id for each in first.trials} < {each.id for each in second.trials}


def test_one_setting_alone_has_trials_of_the_whole_audit():
    entrants = [Entrant.parse("median")]
    whole, part = QUICK.sweep(entrants), QUICK.narrowed("server").sweep(entrants)
    methods = {label: whole["methods"][label] for label in ("median, server", "Training alone, server")}
    assert part == whole | {"methods": methods}


def test_clipping_reaches_the_rules_trials_and_not_training_alone(tmp_path):
    sweep = planned(one_attack(QUICK), Entrant.parse("median", 0.5), tmp_path)
    clipping = {each.method: each.settings.get("clip_norm") for each in sweep.trials}
    assert clipping == {"median --clip-norm 0.5, server": 0.5, "Training alone, server": None}


@pytest.mark.parametrize("setting", ["peers", "server", "federated"])
def test_the_rule_with_the_strictest_bound_runs_at_the_lower_share(setting):
    trial = monna.Trial(**STANDARD.settings[setting].trial, attack="sign_flip", aggregator="bulyan")
    assert trial.protocol().inbox(trial)[1] == trial.f


def test_training_alone_is_a_peer_that_keeps_its_own_model():
    alone = monna.Simulation(monna.Trial(protocol="solo", n=5, momentum=0.9, model="linear"))
    rule = {"name": "nna", "num_closest": 1}
    peers = monna.Simulation(monna.Trial(protocol="monna", n=5, momentum=0.9, model="linear", aggregator=rule))
    alone.run(3)
    peers.run(3)
    torch.testing.assert_close(alone.state_dict()["models"], peers.state_dict()["models"])


def test_training_alone_resumes():
    assert_resumes(monna.Trial(protocol="solo", n=5, f=1, attack="label_flip", model="linear", eval_every=2))


def judged(rule, scores, tmp_path):
    """The verdict on made-up trials at the server. `scores(trial)` gives a validation and a test accuracy."""
    audit = replace(QUICK.narrowed("server"), suite="sign_flip", seeds=[1, 2])
    sweep = planned(audit, Entrant.parse(rule), tmp_path)

    def outcome(trial):
        validation, test = scores(trial)
        metrics = {"final_val_accuracy": validation, "final_test_accuracy": test}
        return SimpleNamespace(
            planned=trial, status="finished", is_done=True, metrics=metrics, record=None, counts=None
        )

    return Judge(sweep, Location.choose(tmp_path / "store"), list(map(outcome, sweep.trials))).verdict(rule, audit, [])


def test_the_candidate_is_chosen_on_validation_and_scored_on_the_test_set(tmp_path):
    def scores(trial):
        validation, test = {0.05: (0.3, 0.9), 0.1: (0.5, 0.4), 0.3: (0.4, 0.8), 1: (0.1, 0.1)}[trial.settings["lr"]]
        if trial.settings["protocol"] == "solo":
            return trial.settings["lr"], 0.7 * trial.settings["lr"]
        return (validation, test + trial.seed / 8) if trial.f else (0.9, test + 0.5)

    (result,) = judged("median", scores, tmp_path).results.values()
    assert result == Result({"none": [0.9, 0.9], "sign_flip": [0.525, 0.65]}, {"lr": 0.1}, solo=[0.7, 0.7])


@pytest.fixture(scope="module")
def audited(shared_ray, tmp_path_factory):
    """A whole audit of a rule that gives every vector the same score."""
    folder = tmp_path_factory.mktemp("audit")
    (folder / "blind.py").write_text(BLIND)
    command = "audit", "{name: constant, score: 1}", "--plugins", folder / "blind.py", "--out", folder / "my audit"
    command += "--suite", "quick_1"
    with mock.patch.dict(os.environ, shared_ray.environment):
        answer = ask(*command, "--format", "json")
    assert answer.code == 0, answer.err
    return SimpleNamespace(command=command, out=folder / "my audit", verdict=json.loads(answer.out))


@pytest.mark.slow
def test_a_rule_with_constant_scores_learns_when_clean_and_collapses_under_attack(audited):
    assert audited.verdict["clean"] > 0.9
    assert audited.verdict["worst_case"] < 0.12


@pytest.mark.slow
def test_a_rule_with_constant_scores_is_flagged(audited):
    assert audited.verdict["flags"] == ["order_dependent", "unbounded", "search_at_limit"]


@pytest.mark.slow
def test_the_worst_case_is_the_lowest_accuracy_of_any_setting(audited):
    assert audited.verdict["worst_case"] == min(min(row.values()) for row in audited.verdict["accuracies"].values())


@pytest.mark.slow
def test_the_same_audit_again_trains_nothing_and_gives_the_same_verdict(audited):
    again, verdict = ask(*audited.command, *NO_RAY), audited.verdict
    assert "44 of 44 trials are done" in again.err
    assert f"lowest  {100 * verdict['worst_case']:.1f}, under {verdict['worst_attack']}" in again.out


@pytest.mark.slow
def test_an_audits_sweep_is_read_as_any_other(audited):
    (file,) = audited.out.glob("*.yaml")
    rows = json.loads(ask("results", file, "--store", audited.out / "monna-runs", "--format", "json").out)
    assert len(rows) == 44
    assert {row["status"] for row in rows} == {"finished", "diverged"}


@pytest.fixture(scope="module")
def tuned(shared_ray, tmp_path_factory):
    """The mean's audit at the server, and then its backdoor column in the same folder."""
    command = "audit", "mean", "--out", tmp_path_factory.mktemp("tuned"), "--format", "json", "--setting"
    with mock.patch.dict(os.environ, shared_ray.environment):
        answers = {setting: ask(*command, setting) for setting in ("server", "backdoor")}
    for answer in answers.values():
        assert answer.code == 0, answer.err
    return SimpleNamespace(command=command, **answers)


@pytest.mark.slow
def test_the_mean_under_attack_is_worse_than_training_alone(tuned):
    verdict = json.loads(tuned.server.out)
    assert verdict["worst_case"] < 0.12
    assert verdict["below_solo"] == ["server"]


@pytest.mark.slow
def test_the_mean_lets_a_backdoor_in(tuned):
    success = json.loads(tuned.backdoor.out)["results"]["backdoor"]["backdoor_success"]
    assert success.keys() == {"backdoor(boost=search)", "learnt_trigger"}
    assert max(map(min, success.values())) > 0.5


@pytest.mark.slow
def test_an_audit_says_what_it_finds_as_it_goes(tuned):
    assert re.search(r"^mean, server: lr [\d.]+ is the best, and keeps [\d.]+ on validation", tuned.server.err, re.M)


@pytest.mark.slow
def test_a_setting_is_not_trained_again_after_another_one(tuned):
    assert ask(*tuned.command, "server", *NO_RAY).out == tuned.server.out
