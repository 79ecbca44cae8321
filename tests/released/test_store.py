"""A store that the release made opens whole. Rows and tables may gain columns."""

import pytest
import safetensors.torch

import monna
from monna import corrections
from monna_sweeps import spec
from tests.released import store
from tests.released.outcome import differences, recorded

STORED = recorded("store")


@pytest.fixture
def uncorrected(project, monkeypatch):
    """The store as if no correction had come since, so that every run is shown."""
    monkeypatch.setattr(corrections, "CORRECTIONS", ())


def numeric(row):
    def number(text):
        try:
            return float(text)
        except ValueError:
            return text

    return {column: number(text) for column, text in row.items()}


def test_the_rows_are_those_recorded(project, uncorrected):
    rows = project.rows()
    assert {row["status"] for row in rows} == {"finished", "interrupted", "failed", "diverged"}
    assert differences(store.as_recorded(rows, STORED["rows"]), STORED["rows"]) == []


def test_the_histories_are_those_recorded(project, uncorrected):
    assert differences(store.histories(project), STORED["histories"]) == []


def test_status_shows_why_a_trial_failed(project, uncorrected):
    answer = project.ask("status")
    assert answer.code == 0, answer.err
    assert "ArithmeticError: ordered to fail" in answer.out


def test_the_report_has_the_recorded_table(project, uncorrected):
    # The release gave a diverged cell the accuracy of a guess. It now has no mean.
    lost = {"own attack": "-inf", "own attack sd": "", "worst node": "-inf", "worst node sd": ""}
    expected = [row | lost if row["method"] == "Undefended" else row for row in STORED["accuracy"]]
    table = store.as_recorded(store.accuracy_table(project), expected)
    assert differences([*map(numeric, table)], [*map(numeric, expected)]) == []


def test_a_finished_trial_gives_its_models_back(project):
    sweep = spec.load(project.file)
    trials = {planned.id: sweep.trial(planned) for planned in sweep.trials}
    for row in STORED["rows"]:
        if row["status"] in ("finished", "diverged"):
            (file,) = project.checkpoints(row["run_id"])
            simulation = monna.Simulation(trials[row["trial_id"]])
            simulation.load_state_dict(safetensors.torch.load_file(file))
            assert simulation.diverged == (row["status"] == "diverged")
            assert simulation.round == row["round"]
            assert differences(simulation.evaluate()["final_test_loss"], row["final_test_loss"]) == []


def test_trials_from_before_a_correction_are_pending(project):
    pending = {row["method"]: row["predates"] for row in project.rows() if row["status"] == "pending"}
    assert pending == dict.fromkeys(["Plug-in", "MDA", "Fragile"], "shuffled_slots")


def test_the_other_trials_keep_their_revision(project):
    assert {row["revision"] for row in project.rows() if row["status"] == "finished"} == {0}


@pytest.mark.parametrize(
    "remark", ["trained before the correction `shuffled_slots`", "Never attacked: 2 trials (Alone)"]
)
def test_status_remarks_on_the_old_runs(project, remark):
    assert remark in project.ask("status").err
