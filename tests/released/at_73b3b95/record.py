"""Rewrites `recorded/` with what 73b3b95 gives. From the repository's root:

    git worktree add ../release 73b3b95
    PYTHONPATH=../release/core:../release/sweeps python -m tests.released.at_73b3b95.record [PART ...]

The parts are `curves`, `defaults`, `audits` and `store`; by default, all. Record only to add cases.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import monna
from monna.config import choice, registry
from monna_sweeps import spec
from tests.released import record, record_store, store
from tests.released.at_73b3b95 import cases
from tests.released.at_73b3b95.recorded_files import ARCHIVE, RECORDED, audit_ids

RELEASE = "73b3b95"
SOURCES = [cases.HERE / "sweep.yaml", cases.HERE / "search.yaml", cases.HERE.parent / "plugins/hindered.py"]


def record_curves():
    monna.plugins.use(cases.PLUGINS)
    record.write_curves(RECORDED, cases.TRIALS, cases.CHECKPOINTED)
    monna.plugins.use([])


def record_defaults():
    defaults = {f"{entry.kind} {entry.name}": choice.defaults(entry) for entry in registry.catalogue()}
    record.write(RECORDED / "defaults.json", defaults | {"trial": monna.Trial().flat()})


def record_audits():
    record.write(RECORDED / "audits.json", audit_ids())


def record_sweeps():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        for file in SOURCES:
            shutil.copy(file, folder)
        project = store.project_in(folder)
        project.file = folder / "search.yaml"
        assert project.run().code == 0
        found = {"search": {"rows": project.rows(), "accuracy": store.accuracy_table(project)}}
        project.file = folder / "sweep.yaml"
        record_store.run_until_stalled(project)
        rows = project.rows()
        unfinished = {row["trial_id"] for row in rows if row["status"] == "interrupted"}
        sweep = spec.load(project.file)
        trials = {planned.id: sweep.trial(planned) for planned in sweep.trials if planned.id in unfinished}
        found["sweep"] = {"rows": rows, "histories": store.histories(project), "undisturbed": record.outcomes(trials)}
        record_store.pack(project, SOURCES, ARCHIVE)
    # With all digits, since these are read back and not computed again.
    (RECORDED / "store.json").write_text(json.dumps(found, separators=(",", ":")) + "\n")
    monna.plugins.use([])


PARTS = {"curves": record_curves, "defaults": record_defaults, "audits": record_audits, "store": record_sweeps}

if __name__ == "__main__":
    record.main(RELEASE, PARTS, sys.argv[1:])
