"""A store that 73b3b95 made opens whole, though defaults have changed since."""

import shutil

import pytest
import safetensors.torch

from monna_sweeps.spec.document import dumped
from monna_sweeps.spec.file import read
from tests.released import store
from tests.released.at_73b3b95.recorded_files import ARCHIVE, recorded
from tests.released.old_defaults import spelt_out
from tests.released.outcome import differences, summary

SWEEP, SEARCH = recorded("store")["sweep"], recorded("store")["search"]
SEARCH_SPELT_OUT = "grid.attack=[sign_flip, {name: alie, z: search, aim: distance}]"


@pytest.fixture
def project(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    project = store.project_in(tmp_path)
    yield project
    project.close()


def spell_out(project):
    content = read(project.file, []).content
    content["methods"] = {label: spelt_out(method) for label, method in content["methods"].items()}
    project.file.write_bytes(dumped(content))


def stored_work(project, run_ids):
    """Each run's params, points and files."""
    client, work = project.client, {}
    for run_id in run_ids:
        run = client.get_run(run_id)
        assert run.info.lifecycle_stage == "active"
        points = [(m.key, m.step, m.value) for key in run.data.metrics for m in client.get_metric_history(run_id, key)]
        files = {file: file.read_bytes() for file in project.store.glob(f"artifacts/*/{run_id}/**/*.*")}
        work[run_id] = run.data.params, sorted(points), files
    return work


def test_a_file_that_spells_the_old_defaults_out_finds_every_digit(project):
    spell_out(project)
    assert store.as_recorded(project.rows(), SWEEP["rows"]) == SWEEP["rows"]
    assert store.histories(project) == SWEEP["histories"]


def test_the_unchanged_file_shows_no_old_run_as_a_new_default_s_result(project):
    statuses = {(row["method"], row["status"]) for row in project.rows()}
    changed = {(method, "pending") for method in ("ALIE", "Coded", "Counting", "Buffered", "Stalled")}
    assert statuses == {("Plain", "finished"), *changed}


def test_a_search_makes_the_choice_that_it_made(project):
    project.file = project.folder / "search.yaml"
    assert store.as_recorded(project.rows("--set", SEARCH_SPELT_OUT), SEARCH["rows"]) == SEARCH["rows"]


def test_new_defaults_train_beside_the_old_runs(project):
    run_ids = [row["run_id"] for row in SWEEP["rows"]]
    before = stored_work(project, run_ids)
    project.train("grid.seed=[1]")
    assert set(project.statuses("--set", "grid.seed=[1]")) == {"finished"}
    assert stored_work(project, run_ids) == before


def test_the_interrupted_trial_resumes_to_the_recorded_end(project, shared_ray):
    run_ids = {row["trial_id"]: row["run_id"] for row in SWEEP["rows"]}
    ((interrupted, undisturbed),) = SWEEP["undisturbed"].items()
    spell_out(project)
    ended = shared_ray.serve(project).ask("run")
    assert ended.code == 0, ended.err

    assert {row["trial_id"]: row["run_id"] for row in project.rows()} == run_ids
    assert project.client.get_run(run_ids[interrupted]).data.tags["monna.resumed_from"] == "5"
    (file,) = project.checkpoints(run_ids[interrupted])
    state = {name: summary(tensor) for name, tensor in safetensors.torch.load_file(file).items()}
    assert differences(state, undisturbed["state"]) == []
    # A sweep adds these two shares. With a radius of 100, every message keeps its weight.
    finals = undisturbed["final"] | {"final_attackers_kept": 1.0, "final_honest_dropped": 0.0}
    curves = undisturbed["curves"] | {"12": undisturbed["curves"]["12"] | finals}
    assert differences(store.histories(project), SWEEP["histories"] | {interrupted: curves}) == []
