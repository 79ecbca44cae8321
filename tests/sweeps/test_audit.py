import json

import pytest
import torch

import monna
from monna import probes
from monna.config import registry
from monna_sweeps.audit import frozen, leaderboard
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.audit.verdict import _is_at_limit
from monna_sweeps.store.record import Point
from tests.sweeps.project import ROOT, ask

BLIND = """
import monna

@monna.aggregator(bound="k > f", sketchable=True)
def constant(inbox, *, score: float = 0):
    return inbox.mean_of_lowest(inbox.ones() * score, inbox.k - inbox.f)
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
    assert (answer.code, message in answer.err) == (2, True), answer.err
    assert not (tmp_path / "audit").exists()


def test_an_audit_leaves_the_users_files_and_finds_its_own_again(tmp_path):
    (tmp_path / "median-quick_1.yaml").write_text("mine")
    (tmp_path / "median-quick_1-2.yaml").symlink_to(tmp_path / "nowhere")
    (tmp_path / "median-quick_1-3.yaml").mkdir()
    for _ in range(2):
        # An address that is refused ends it before any training.
        answer = ask("audit", "median", "--out", tmp_path, "--address", "ray://")
        assert f"The audit's sweep is {tmp_path / 'median-quick_1-4.yaml'}" in answer.err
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
    assert (simulation.diverged, metrics["search_at_limit"]) == (True, 1)


@pytest.mark.parametrize("audit", frozen.AUDITS)
def test_the_leaderboard_has_every_built_in_rule_and_the_docs_show_it(audit):
    entries, page = leaderboard.entries(audit), (ROOT / "docs" / "audit.md").read_text()
    built_in = {name for name, entry in registry.aggregator.entries.items() if entry.built_in}
    assert built_in - {entry.rule for entry in entries} == {"balance"}  # which no server can run
    for entry in entries:
        assert f"| `{entry.rule}` | {100 * entry.clean:.1f} | {100 * entry.worst_case:.1f} |" in page
    assert [leaderboard.place(entry) for entry in entries[:2]] == [1, 2]


@pytest.mark.slow
def test_a_rule_with_constant_scores_is_flagged_and_collapses(tmp_path):
    (tmp_path / "blind.py").write_text(BLIND)
    command = [
        "audit",
        "{name: constant, score: 1}",
        "--plugins",
        tmp_path / "blind.py",
        "--out",
        tmp_path / "my audit",
    ]
    answer = ask(*command, "--format", "json")
    assert answer.code == 0, answer.err
    verdict = json.loads(answer.out)
    assert verdict["clean"] > 0.9 > 0.12 > verdict["worst_case"]
    assert verdict["flags"] == ["order_dependent", "unbounded", "search_at_limit"]
    assert verdict["worst_case"] == min(min(row.values()) for row in verdict["accuracies"].values())

    again = ask(*command)
    assert "44 of 44 trials are done" in again.err
    assert f"worst case  {100 * verdict['worst_case']:.1f}, under {verdict['worst_attack']}" in again.out
    (file,) = (tmp_path / "my audit").glob("*.yaml")
    rows = json.loads(ask("results", file, "--store", tmp_path / "my audit" / "monna-runs", "--format", "json").out)
    assert (len(rows), {row["status"] for row in rows}) == (44, {"finished", "diverged"})
