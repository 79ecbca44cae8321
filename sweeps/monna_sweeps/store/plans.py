"""Keeping a sweep's plan in its store, so that reading the sweep needs neither the user's code nor torch.

A plan is stored with its *basis*, which is all that it was made from, and is used only while that is unchanged.
It is JSON and never a pickle, since a store may come from someone else. It is gzipped, so damage fails a checksum.
"""

from __future__ import annotations

import gzip
import hashlib
import json
import sys
import zlib
from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from monna.config import basis
from monna.graph.graph import Graph
from monna_sweeps.errors import InputError, ServiceError
from monna_sweeps.own_code import own_files
from monna_sweeps.spec import Cell, Plan, PlannedTrial, Sweep, schema
from monna_sweeps.spec.document import Document
from monna_sweeps.spec.file import Given, path_of, plugin_files, read
from monna_sweeps.spec.measure import Measure
from monna_sweeps.store.experiment import Experiment
from monna_sweeps.store.location import Location

# Another version of one of these may draw another graph, or read a setting otherwise.
_LIBRARIES = ("networkx", "numpy", "pydantic", "torch")


def keep(sweep: Sweep, experiment: Experiment) -> None:
    """Call it with the lease, after replaying the search on the store: the plan then knows all that readers will ask.

    A sweep that rests on a script's components keeps none, as no other process could tell whether they have changed.
    """
    if (users_basis := sweep.capture.basis()) is None or _was_upgraded_meanwhile():
        return
    own_basis = _own_basis(sweep.place, sweep.document, [source.file for source in sweep.sources])
    stored = {"own_basis": own_basis, "users_basis": users_basis, "plan": _encoded(sweep)}
    content = gzip.compress(json.dumps(stored, default=str).encode(), compresslevel=1, mtime=0)
    experiment.write_plan(_key(sweep.place, sweep.overrides), content)


def find(given: Given, overrides: Sequence[str], location: Location) -> Plan | None:
    """The stored plan of that file, or None if it is missing, damaged or stale. It writes nothing."""
    file = path_of(given)
    place = file.resolve()
    try:
        document = read(given, overrides)
        written = schema.validate(document.content)
    except InputError:  # loading the file says what is wrong with it
        return None
    if (experiment := Experiment.find(location, written.name)) is None:
        return None
    try:
        stored = json.loads(gzip.decompress(experiment.read_plan(_key(place, overrides)) or b""))
        is_as_it_was = stored["own_basis"] == _own_basis(place, document, plugin_files(place, written))
        if is_as_it_was and basis.is_unchanged(stored["users_basis"], place.parent):
            return _decoded(stored["plan"], file)
    except (ServiceError, OSError, EOFError, zlib.error, ValueError, LookupError, TypeError):
        pass
    return None


def _key(place: Path, overrides: Sequence[str]) -> str:
    """Files that share a `name` share an experiment, and each keeps a plan for each set of overrides."""
    return _digest([place, *overrides])[:16]


def _own_basis(place: Path, document: Document, plugins: list[Path]) -> str:
    """The place counts because a plan holds whole paths, and the plug-ins' because a link may lead elsewhere now."""
    return _digest([place, document, sorted(plugins), _program()])


@cache
def _program() -> str:
    return _digest([[file.read_bytes() for file in own_files()], sys.version, *map(version, _LIBRARIES)])


def _was_upgraded_meanwhile() -> bool:
    """Whether this process, such as a notebook's, may run an older monna than the one on the disk."""
    return max(file.stat().st_mtime for file in own_files()) > psutil.Process().create_time()


def _digest(parts: list[object]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _encoded(plan: Plan) -> dict[str, Any]:
    places: dict[Graph, int] = {}

    def of_cell(cell: Cell) -> dict[str, Any]:
        if (planned := cell.trial) is None:
            return vars(cell)
        graph = places.setdefault(planned.graph, len(places)) if planned.graph else None
        trial = _fields(planned, PlannedTrial) | {"measure": vars(planned.measure), "graph": graph}
        return vars(cell) | {"trial": trial}

    encoded = _fields(plan, Plan) | {
        "own_axes": sorted(plan.own_axes),
        "search": plan.search.model_dump() if plan.search else None,
        "report": plan.report.model_dump(),
        "cells": list(map(of_cell, plan.cells)),
        "moves": {key: each if isinstance(each, str) else of_cell(each) for key, each in plan.moves.items()},
    }
    return encoded | {"graphs": [_with_lists(_fields(graph, Graph)) for graph in places]}


def _decoded(encoded: dict[str, Any], file: Path) -> Plan:
    graphs = list(map(_graph, encoded.pop("graphs")))

    def to_cell(cell: dict[str, Any]) -> Cell:
        if (planned := cell["trial"]) is None:
            return Cell(**cell)
        graph = None if planned["graph"] is None else graphs[planned["graph"]]
        planned |= {"measure": Measure(**planned["measure"]), "graph": graph}
        cell["trial"] = PlannedTrial(**planned)
        return Cell(**cell)

    encoded |= {
        "file": file,
        "own_axes": frozenset(encoded["own_axes"]),
        "search": schema.Search.model_validate(encoded["search"]) if encoded["search"] else None,
        "report": schema.Report.model_validate(encoded["report"]),
        "cells": list(map(to_cell, encoded["cells"])),
        "moves": {key: each if isinstance(each, str) else to_cell(each) for key, each in encoded["moves"].items()},
    }
    return Plan(**encoded)


def _fields(value: object, kind: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(kind)}


def _with_lists(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in values.items()}


def _graph(encoded: dict[str, Any]) -> Graph:
    encoded |= {
        "links": np.array(encoded["links"], dtype=int).reshape(-1, 2),
        "weights": np.array(encoded["weights"], dtype=float),
        "names": tuple(encoded["names"]),
        "positions": None if encoded["positions"] is None else np.array(encoded["positions"], dtype=float),
    }
    return Graph(**encoded)
