"""Rewrites `recorded/` with what the release gives. From the repository's root:

    git worktree add ../release f525db2
    PYTHONPATH=../release/core:../release/sweeps python -m tests.released.record [PART ...]

The parts are `curves`, `plugins`, `scripts` and `store`; by default, all. Record only to add cases: a later
version that fails these tests has changed what users get. `table.npz` and the files in `plugins/` are inputs whose
bytes count in the ids.
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch

import monna
import monna_sweeps
from monna_sweeps import spec
from tests.released import cases, record_store, store
from tests.released.outcome import RECORDED, differences, outcome, recorded, script_results

RELEASE = "f525db2"
JOLT = 3e-7
"""A few units in the last place of a float32."""
JOLTED_RUNS = 6


def write(file, entries):
    lines = [f"{json.dumps(key)}:{json.dumps(_short(value), separators=(',', ':'))}" for key, value in entries.items()]
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _short(value):
    """Seven digits are all that a float32 has."""
    if isinstance(value, dict):
        return {key: _short(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_short(item) for item in value]
    return float(f"{value:.7g}") if isinstance(value, float) and math.isfinite(value) and value % 1 else value


def unsteadiness(trial, expected):
    """How the outcome changes when the models are jolted before each round."""
    lines = []
    generator = torch.Generator().manual_seed(0)

    def jolt(simulation):
        state = simulation.state_dict()
        # All rows alike, since models that are equal stay so on any machine.
        state["models"] *= 1 + JOLT * torch.randn(state["models"].shape[1], generator=generator)
        simulation.load_state_dict(state)

    for _ in range(JOLTED_RUNS):
        lines = lines or differences(outcome(trial, before_round=jolt), expected)
    return lines


def outcomes(trials):
    found, problems = {}, []
    for name, trial in trials.items():
        found[name] = outcome(trial)
        if lines := unsteadiness(trial, found[name]):
            problems.append(f"Rounding decides {name}, so give it another seed. {lines[0]}")
    if problems:
        sys.exit("\n".join(problems))
    return found


def write_curves(folder, trials, checkpointed):
    write(folder / "curves.json", outcomes({name: monna.Trial(**settings) for name, settings in trials.items()}))
    for name, settings in checkpointed.items():
        simulation = monna.Simulation(monna.Trial(**settings))
        simulation.run(cases.CHECKPOINT_ROUND)
        (folder / f"{name}.safetensors").write_bytes(safetensors.torch.save(simulation.state_dict()))


def record_curves():
    write_curves(RECORDED, cases.BUILT_IN, cases.CHECKPOINTED)


def record_plugins():
    """The cases of `upgraded.py` keep what the release gave for them before their upgrade."""
    monna.plugins.use([file for file in cases.PLUGINS if file.name != "upgraded.py"])
    trials = {name: monna.Trial(**settings) for name, settings in cases.PLUGGED_IN.items()}
    write(RECORDED / "plugins.json", recorded("plugins") | outcomes(trials))
    monna.plugins.use([])


def record_scripts():
    files = sorted(cases.HERE.glob("scripts/*.py"))
    write(RECORDED / "scripts.json", {file.stem: script_results(file.stem) for file in files})


def record_sweep():
    record_store.make()
    with tempfile.TemporaryDirectory() as folder:
        project = store.unpacked(Path(folder))
        rows = project.rows()
        unfinished = {row["trial_id"] for row in rows if row["status"] in ("interrupted", "failed")}
        sweep = spec.load(project.file)
        trials = {planned.id: sweep.trial(planned) for planned in sweep.trials if planned.id in unfinished}
        found = {"rows": rows, "histories": store.histories(project), "accuracy": store.accuracy_table(project)}
        write(RECORDED / "store.json", found | {"undisturbed": outcomes(trials)})
    monna.plugins.use([])


PARTS = {
    "curves": record_curves,
    "plugins": record_plugins,
    "scripts": record_scripts,
    "store": record_sweep,
}


def main(release, parts, wanted):
    for package in (monna, monna_sweeps):
        folder = Path(package.__file__).parent
        if subprocess.run(["git", "diff", "--quiet", release, "--", "."], cwd=folder, check=False).returncode:
            sys.exit(f"{folder} is not as it was at {release}. Put a checkout of the release on PYTHONPATH.")
    torch.set_num_threads(1)
    for part in wanted or parts:
        parts[part]()


if __name__ == "__main__":
    main(RELEASE, PARTS, sys.argv[1:])
