"""`monna run` finishes a sweep that the release began."""

import safetensors.torch

from tests.released import store
from tests.released.outcome import differences, recorded, summary

STORED = recorded("store")


def test_run_finishes_what_is_unfinished_and_nothing_else(project):
    run_ids = {row["trial_id"]: row["run_id"] for row in STORED["rows"]}
    unfinished = STORED["undisturbed"]
    done = [run_id for trial_id, run_id in run_ids.items() if trial_id not in unfinished]
    saved_at = {trial_id: store.checkpoint_round(project.checkpoints(run_ids[trial_id])[-1]) for trial_id in unfinished}
    assert sorted(row["status"] for row in STORED["rows"] if row["trial_id"] in unfinished) == ["failed", "interrupted"]
    assert all(0 < round < 12 for round in saved_at.values())
    before = traces_of_training(project, done)

    ended = project.run()
    assert ended.code == 0, ended.err

    assert [(row["trial_id"], row["run_id"], row["status"]) for row in project.rows()] == [
        (row["trial_id"], row["run_id"], "diverged" if row["status"] == "diverged" else "finished")
        for row in STORED["rows"]
    ]
    assert len(project.runs()) == len(run_ids)
    assert traces_of_training(project, done) == before
    histories = dict(STORED["histories"])
    for trial_id, undisturbed in unfinished.items():
        assert project.client.get_run(run_ids[trial_id]).data.tags["monna.resumed_from"] == str(saved_at[trial_id])
        (file,) = project.checkpoints(run_ids[trial_id])
        state = {name: summary(tensor) for name, tensor in safetensors.torch.load_file(file).items()}
        assert differences(state, undisturbed["state"]) == []
        histories[trial_id] = undisturbed["curves"] | {"12": undisturbed["curves"]["12"] | undisturbed["final"]}
    assert differences(store.histories(project), histories) == []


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
