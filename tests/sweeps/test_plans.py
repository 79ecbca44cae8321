"""`run` stores a sweep's plan. Readers use it, without torch or the user's code, for just as long as it holds."""

import gzip
import json
import shutil
import subprocess
import sys

import pytest

import monna
from monna.config import registry
from monna_sweeps import spec
from monna_sweeps.search.standing import look_up
from monna_sweeps.store import plans
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location
from tests.sweeps.project import ROOT, Project

PLUGIN = """\
import os
from pathlib import Path

import monna
from factor import HALF

Path(__file__).with_name("has-run").touch()


@monna.aggregator
def halved(vectors, *, notes: Path = Path(os.environ.get("NOTES", "notes"))):
    return HALF * vectors.median(0).values
"""
EVERYTHING = """
plugins: [rule.py]
trial: {dataset: {name: csv, path: wards.csv, label: outcome}, n: 3, f: 1, attack: sign_flip, model: linear, rounds: 9}
methods:
  Own: {protocol: dsgd, aggregator: halved, grid: {lr: [0.1, 0.3]}}
  Ring: {protocol: gossip, topology: ring, n: 4, f: 1}
search: {widen: 1, breakdown: {within: 0.5}}
"""
SHORTER = "trial.rounds=1"
COMMANDS = [["status"], ["results"], ["results", "--format", "csv"], ["results", "--history"], ["report", "--out"]]
READER = """
import contextlib, io, json, sys
import monna_sweeps
from monna_sweeps.commands import execute

commands, file, store, override = json.loads(sys.argv[1])
texts = []
for command in commands:
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), contextlib.suppress(SystemExit):
        execute([*command, file, "--store", store, "--set", override])
    texts.append([out.getvalue(), err.getvalue()])
monna_sweeps.results(file, store=store, overrides=[override])
print(json.dumps({"texts": texts, "modules": list(sys.modules)}))
"""


@pytest.fixture(autouse=True)
def _no_components_of_other_tests(monkeypatch):
    """A process that has components of its own never uses a stored plan."""
    monna.plugins.use([])
    for kind in registry.KINDS.values():
        monkeypatch.setattr(kind, "own", {})


def furnish(project):
    (project.folder / "rule.py").write_text(PLUGIN)
    (project.folder / "factor.py").write_text("HALF = 0.5\n")
    (project.folder / "notes").mkdir()
    shutil.copy(ROOT / "examples" / "wards.csv", project.folder)
    project.write(EVERYTHING)


def files_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def plan_files(project):
    return list(project.store.rglob("plans/*"))


@pytest.fixture(scope="module")
def read_twice(tmp_path_factory):
    """What the readers give by the stored plan in a new process, and then by loading the file in this one."""
    project = Project(tmp_path_factory.mktemp("planned"))
    furnish(project)
    while project.train(SHORTER):  # each call takes one step of the search
        pass
    (project.folder / "has-run").unlink()
    out = project.folder / "report"
    commands = [[*command, str(out)] if "--out" in command else command for command in COMMANDS]

    arguments = json.dumps([commands, str(project.file), str(project.store), SHORTER])
    done = subprocess.run([sys.executable, "-c", READER, arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    stored = json.loads(done.stdout) | {"report": files_in(out), "has_run": (project.folder / "has-run").exists()}

    for file in plan_files(project):
        file.unlink()
    answers = [project.ask(*command, "--set", SHORTER) for command in commands]
    loaded = {"texts": [[answer.out, answer.err] for answer in answers], "report": files_in(out)}
    monna.plugins.use([])
    return stored, loaded


@pytest.mark.slow
def test_readers_import_neither_torch_nor_ray(read_twice):
    assert not {"torch", "ray"} & set(read_twice[0]["modules"])


@pytest.mark.slow
def test_readers_run_no_plug_in(read_twice):
    assert not read_twice[0]["has_run"]


@pytest.mark.slow
def test_they_print_what_they_would_by_loading_the_file(read_twice):
    stored, loaded = read_twice
    assert stored["texts"] == loaded["texts"]


@pytest.mark.slow
def test_the_report_is_the_same_to_the_byte(read_twice):
    stored, loaded = read_twice
    assert stored["report"] == loaded["report"]


@pytest.mark.slow
def test_the_search_that_they_replayed_had_widened_and_bisected(read_twice):
    page = next(content for file, content in read_twice[0]["report"].items() if file.name == "report.html")
    assert b"The search widened lr" in page
    assert b"The largest f" in page


@pytest.mark.slow
def test_the_report_that_they_wrote_shows_the_graph(read_twice):
    names = {file.name for file in read_twice[0]["report"]}
    assert {"graphs.csv", "graph-f-1.png", "test-accuracy-by-f.png"} <= names


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """Copying one is quicker than making one."""
    folder = tmp_path_factory.mktemp("empty") / "monna-runs"
    Experiment.open(Location(folder), "other")
    return folder


@pytest.fixture
def project(project, empty_store):
    shutil.copytree(empty_store, project.store)
    return project


def keep(project, *overrides):
    """As `run` does before it trains anything."""
    sweep, experiment = spec.load(project.file, overrides), project.experiment()
    plans.keep(sweep, experiment)
    return sweep


def found(project, *overrides):
    monna.plugins.use([])
    return plans.find(project.file, overrides, Location(project.store))


@pytest.fixture
def kept(project):
    furnish(project)
    keep(project)
    assert found(project)
    return project


@pytest.mark.slow
def test_status_needs_neither_torch_nor_the_plug_in(project):
    furnish(project)
    project.write("plugins: [rule.py]\ntrial: {aggregator: halved}")
    keep(project, SHORTER)
    (project.folder / "has-run").unlink()
    arguments = json.dumps([[["status"]], str(project.file), str(project.store), SHORTER])
    done = subprocess.run([sys.executable, "-c", READER, arguments], capture_output=True, text=True, check=True)
    assert "torch" not in json.loads(done.stdout)["modules"]
    assert not (project.folder / "has-run").exists()


def append(file, text):
    with file.open("a") as stream:
        stream.write(text)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("sweep.yaml", "checkpoint: {keep: none}"),
        ("rule.py", "# A comment, which changes the ids."),
        ("factor.py", "HALF = 0.4"),
        ("wards.csv", "\n"),
        ("notes/new.txt", ""),
    ],
)
def test_an_edit_of_anything_that_it_rests_on_ends_it(kept, file, text):
    append(kept.folder / file, text)
    assert found(kept) is None


def test_a_comment_in_the_sweep_file_does_not(kept):
    append(kept.file, "# A comment.")
    assert found(kept)


def test_an_edit_while_the_sweep_ran_ends_it(project):
    furnish(project)
    sweep, experiment = spec.load(project.file), project.experiment()
    append(project.folder / "factor.py", "HALF = 0.4")
    plans.keep(sweep, experiment)
    assert found(project) is None


def test_a_variable_of_the_environment_that_a_plug_in_reads_ends_it(kept, monkeypatch):
    monkeypatch.setenv("NOTES", "wards.csv")
    assert found(kept) is None


def test_a_module_that_python_now_finds_first_ends_it(kept, tmp_path_factory, monkeypatch):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "factor.py").write_text("HALF = 0.4\n")
    monkeypatch.syspath_prepend(elsewhere)
    assert found(kept) is None


def test_another_monna_does_not_use_it(kept, monkeypatch):
    monkeypatch.setattr(plans, "_program", lambda: "another")
    assert found(kept) is None


def test_a_copy_of_the_project_shows_its_own_paths(kept, tmp_path_factory):
    copy = shutil.copytree(kept.folder, tmp_path_factory.mktemp("moved") / "copy")
    monna.plugins.use([])
    standing = look_up(copy / "sweep.yaml", [], Location(copy / "monna-runs"))
    assert {planned.settings["dataset.path"] for planned in standing.plan.trials} == {str(copy / "wards.csv")}


def test_each_set_of_overrides_has_its_own(project):
    project.write("trial: {rounds: 5}")
    keep(project)
    assert found(project, "trial.rounds=7") is None
    keep(project, "trial.rounds=7")
    assert [found(project, *overrides).trials[0].rounds for overrides in ([], ["trial.rounds=7"])] == [5, 7]


def test_files_that_share_a_name_have_their_own(project):
    files = {seed: project.folder / f"{seed}.yaml" for seed in (1, 2)}
    for seed, project.file in files.items():
        project.write(f"name: shared\ntrial: {{seed: {seed}}}")
        keep(project)
    for seed, project.file in files.items():
        assert found(project).trials[0].seed == seed


def test_a_sweep_of_a_scripts_component_keeps_none(project):
    monna.aggregator("scripted")(lambda vectors: vectors.mean(0))
    project.write("trial: {aggregator: scripted}")
    keep(project)
    assert plan_files(project) == []


def test_a_script_whose_component_hides_a_built_in_does_not_use_it(project):
    project.write("trial: {aggregator: median}")
    keep(project)
    monna.aggregator("median")(lambda vectors: vectors.mean(0))
    assert found(project) is None


def test_a_scripts_rule_that_the_sweep_does_not_use_leaves_no_trace(project):
    monna.aggregator("scripted", rho=3)(lambda vectors: vectors.mean(0))
    project.write("trial: {protocol: gossip}")
    assert "scripted" not in spec.load(project.file).rhos


def with_a_changed_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[:-20], with_a_changed_bit, lambda content: gzip.compress(b"[1]")],
    ids=["empty", "cut short", "one bit", "other JSON"],
)
def test_a_damaged_plan_is_passed_over_and_left_as_it_is(project, damage):
    project.write("grid: {seed: [0, 1]}")
    keep(project)
    (file,) = plan_files(project)
    file.write_bytes(damaged := damage(file.read_bytes()))
    assert found(project) is None
    assert project.statuses() == ["pending"] * 2
    assert file.read_bytes() == damaged


def test_a_search_that_needs_a_cell_which_the_plan_lacks_loads_the_file(project):
    project.write("trial: {n: 5, attack: foe}\nsearch: {breakdown: {within: 0.1}}")
    keep(project)  # with no replay of the search, so it knows none of the bisection's cells
    assert found(project).moves == {}
    assert [row["f"] for row in project.rows()] == [0, 1]


def test_a_stored_plan_equals_the_one_that_was_kept(project):
    project.write("trial: {protocol: gossip, n: 7}\ngrid: {f: [1, 7], attack: suite_1, clip_norm: [null, 1e-3]}")
    sweep, plan = keep(project), found(project)
    assert vars(plan).items() <= vars(sweep).items()


def test_a_link_that_leads_to_another_plug_in_now_ends_it(project):
    furnish(project)
    link = project.folder / "rule.py"
    shutil.copy(link.rename(project.folder / "first.py"), project.folder / "second.py")
    link.symlink_to("first.py")
    keep(project)
    assert found(project)
    link.unlink()
    link.symlink_to("second.py")
    assert found(project) is None


def test_a_process_that_is_older_than_monnas_files_keeps_none(project, monkeypatch):
    project.write("trial: {rounds: 5}")
    monkeypatch.setattr(plans, "own_files", lambda: [project.file])
    keep(project)
    assert plan_files(project) == []
