"""A sweep that release 0.1 began is finished now."""

import pytest
import safetensors.torch

from tests.released import store
from tests.released.outcome import differences, recorded, summary

STORED = recorded("store")
RUN_IDS = {row["trial_id"]: row["run_id"] for row in STORED["rows"]}


class Resumed:
    """The release's store after its unfinished trials have been trained, with what it held before."""

    def __init__(self, project):
        statuses = {row["trial_id"]: row["status"] for row in project.rows()}
        self.project = project
        self.corrected = {trial_id for trial_id, status in statuses.items() if status == "pending"}
        (self.trial_id,) = (trial_id for trial_id, status in statuses.items() if status == "interrupted")
        self.run_id = RUN_IDS[self.trial_id]
        self.saved_at = store.checkpoint_round(project.checkpoints(self.run_id)[-1])
        self.other_runs = [run_id for run_id in RUN_IDS.values() if run_id != self.run_id]
        self.earlier_traces = traces_of_training(project, self.other_runs)
        project.train()


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    return Resumed(store.unpacked(tmp_path_factory.mktemp("released")))


def test_every_trial_ends(resumed):
    expected = {row["trial_id"]: "diverged" if row["status"] == "diverged" else "finished" for row in STORED["rows"]}
    assert {row["trial_id"]: row["status"] for row in resumed.project.rows()} == expected


def test_only_trials_that_predate_a_correction_get_new_runs(resumed):
    rows = resumed.project.rows()
    assert {row["trial_id"] for row in rows if row["run_id"] != RUN_IDS[row["trial_id"]]} == resumed.corrected
    assert len(resumed.project.runs()) == len(RUN_IDS) + len(resumed.corrected)


def test_the_other_runs_are_not_trained_again(resumed):
    assert traces_of_training(resumed.project, resumed.other_runs) == resumed.earlier_traces


def test_the_interrupted_trial_starts_from_its_checkpoint(resumed):
    assert 0 < resumed.saved_at < 12
    assert resumed.project.client.get_run(resumed.run_id).data.tags["monna.resumed_from"] == str(resumed.saved_at)


def test_the_interrupted_trial_ends_in_the_state_of_an_undisturbed_one(resumed):
    (file,) = resumed.project.checkpoints(resumed.run_id)
    state = {name: summary(tensor) for name, tensor in safetensors.torch.load_file(file).items()}
    assert differences(state, STORED["undisturbed"][resumed.trial_id]["state"]) == []


def test_the_curves_are_those_of_an_undisturbed_sweep(resumed):
    undisturbed = STORED["undisturbed"][resumed.trial_id]
    expected = {key: curves for key, curves in STORED["histories"].items() if key not in resumed.corrected}
    expected[resumed.trial_id] = undisturbed["curves"] | {"12": undisturbed["curves"]["12"] | undisturbed["final"]}
    shown = store.histories(resumed.project)
    assert differences({trial_id: shown[trial_id] for trial_id in expected}, expected) == []


def traces_of_training(project, run_ids):
    """What another attempt would change, even if it came to the same numbers."""
    runs = {run.info.run_id: run for run in project.runs()}
    return [
        (
            runs[run_id].info.end_time,
            runs[run_id].data.tags["monna.pid"],
            [(file.name, file.stat().st_mtime_ns) for file in project.checkpoints(run_id)],
        )
        for run_id in run_ids
    ]
