import json
import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import monna
from monna import probes
from monna.config import registry
from monna_sweeps.audit import frozen, leaderboard, summary
from monna_sweeps.audit.auditing import _write_sweep_file
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.audit.verdict import _is_at_limit
from monna_sweeps.store.record import Point
from tests.sweeps.project import NO_RAY, ROOT, ask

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
        (["balance"], "cannot run in the setting `server`"),
        (["median", "--suite", "quick"], "Did you mean 'quick_1'"),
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
    assert _is_at_limit([Point(1, *metric) for metric in monna.Simulation(trial).advance().items()]) is expected


def test_a_search_at_its_limit_shows_in_the_round_that_diverges():
    simulation = monna.Simulation(
        monna.Trial(protocol="dsgd", f=2, attack="ascent", lr=0.3, momentum=0.9, eval_every=100)
    )
    while not (metrics := simulation.advance()):
        pass
    assert simulation.diverged
    assert metrics["search_at_limit"] == 1


@pytest.mark.parametrize("audit", frozen.AUDITS)
def test_the_leaderboard_has_every_built_in_rule(audit):
    built_in = {name for name, entry in registry.aggregator.entries.items() if entry.built_in}
    assert built_in - {entry.rule for entry in leaderboard.entries(audit)} == {"balance"}  # which no server can run


@pytest.mark.parametrize("audit", frozen.AUDITS)
def test_the_docs_show_the_leaderboard(audit):
    page = (ROOT / "docs" / "audit.md").read_text()
    for entry in leaderboard.entries(audit):
        assert f"| `{entry.rule}` | {100 * entry.clean:.1f} | {100 * entry.worst_case:.1f} |" in page


def test_a_built_in_is_placed_among_the_others():
    first, second, third, *_ = entries = leaderboard.entries("quick_1")
    assert f"1 of {len(entries)}, ahead of {second.rule} (" in summary.as_text(first)
    neighbours = f"behind {first.rule} ({100 * first.worst_case:.1f}) and ahead of {third.rule} ("
    assert f"2 of {len(entries)}, {neighbours}" in summary.as_text(second)


@pytest.fixture(scope="module")
def audited(shared_ray, tmp_path_factory):
    """A whole audit of a rule that gives every vector the same score."""
    folder = tmp_path_factory.mktemp("audit")
    (folder / "blind.py").write_text(BLIND)
    command = "audit", "{name: constant, score: 1}", "--plugins", folder / "blind.py", "--out", folder / "my audit"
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
    assert f"worst case  {100 * verdict['worst_case']:.1f}, under {verdict['worst_attack']}" in again.out


@pytest.mark.slow
def test_an_audits_sweep_is_read_as_any_other(audited):
    (file,) = audited.out.glob("*.yaml")
    rows = json.loads(ask("results", file, "--store", audited.out / "monna-runs", "--format", "json").out)
    assert len(rows) == 44
    assert {row["status"] for row in rows} == {"finished", "diverged"}
