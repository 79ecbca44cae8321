"""What is kept of 73b3b95."""

import json
import tempfile
from functools import cache
from pathlib import Path

from monna_sweeps import spec
from monna_sweeps.audit import frozen
from monna_sweeps.audit.entrant import Entrant
from monna_sweeps.spec.document import dumped

RECORDED = Path(__file__).parent / "recorded"
ARCHIVE = RECORDED / "store.zip"


@cache
def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


def audit_ids():
    """The trials of each frozen audit, for a plain rule, a random one and one that remembers."""
    entrants, ids = [Entrant.parse(rule) for rule in ("median", "bucketing+median", "foolsgold")], {}
    with tempfile.TemporaryDirectory() as folder:
        for name in ("quick_1", "standard_1"):
            file = Path(folder, f"{name}.yaml")
            file.write_bytes(dumped(frozen.named(name).sweep(entrants)))
            ids[name] = [planned.id for planned in spec.load(file).trials]
    return ids
