"""`monna run` finishes a sweep that the release began."""

import safetensors.torch

from tests.released import store
from tests.released.outcome import differences, recorded, summary

STORED = recorded("store")


def test_run_finishes_what_is_unfinished_and_trains_anew_what_predates_a_correction(project):
    run_ids = {row["trial_id"]: row["run_id"] for row in STORED["rows"]}
    statuses = {row["trial_id"]: row["status"] for row in project.rows()}
    anew = {trial_id for trial_id, status in statuses.items() if status == "pending"}
    (resumed,) = (trial_id for trial_id, status in statuses.items() if status == "interrupted")
    saved_at = store.checkpoint_round(project.checkpoints(run_ids[resumed])[-1])
    assert 0 < saved_at < 12
    untouched = [run_id for trial_id, run_id in run_ids.items() if trial_id != resumed]
    before = traces_of_training(project, untouched)

    ended = project.run()
    assert ended.code == 0, ended.err

    rows = project.rows()
    assert [(row["trial_id"], row["status"]) for row in rows] == [
        (row["trial_id"], "diverged" if row["status"] == "diverged" else "finished") for row in STORED["rows"]
    ]
    assert {row["trial_id"] for row in rows if row["run_id"] != run_ids[row["trial_id"]]} == anew
    assert len(project.runs()) == len(run_ids) + len(anew)
    assert traces_of_training(project, untouched) == before

    undisturbed = STORED["undisturbed"][resumed]
    assert project.client.get_run(run_ids[resumed]).data.tags["monna.resumed_from"] == str(saved_at)
    (file,) = project.checkpoints(run_ids[resumed])
    state = {name: summary(tensor) for name, tensor in safetensors.torch.load_file(file).items()}
    assert differences(state, undisturbed["state"]) == []
    histories = {trial_id: curves for trial_id, curves in STORED["histories"].items() if trial_id not in anew}
    histories[resumed] = undisturbed["curves"] | {"12": undisturbed["curves"]["12"] | undisturbed["final"]}
    shown = store.histories(project)
    assert differences({trial_id: shown[trial_id] for trial_id in histories}, histories) == []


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
