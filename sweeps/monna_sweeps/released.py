"""Names of release 0.1 that have moved since. Each is still found at its old place, and imported only when used.

The table is for users' programs. mypy does not see it, which keeps this package itself on the present names.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_ROOT = "monna_sweeps."

_MODULES = {
    "checkpoint": "store.checkpoint",
    "launcher": "launch.launcher",
    "location": "store.location",
    "messages": "launch.messages",
    "progress": "launch.progress",
    "reporting.axes": "spec.axes",
    "reporting.bands": "reporting.analysis.bands",
    "reporting.charts": "reporting.figures.charts",
    "reporting.comparison": "reporting.analysis.comparison",
    "reporting.curves": "reporting.figures.curves",
    "reporting.drawing": "reporting.figures.drawing",
    "reporting.formats": "reporting.tables.formats",
    "reporting.heatmaps": "reporting.figures.heatmaps",
    "reporting.latex": "reporting.tables.latex",
    "reporting.scores": "reporting.analysis.scores",
    "reporting.selection": "reporting.analysis.selection",
    "reporting.table": "reporting.tables.table",
    "reporting.tabulation": "reporting.tables.tabulation",
    "results": "store.outcomes",
    "runner": "launch.runner",
    "tables": "reporting.tables.rows",
    "views": "cli.views",
}
"""A module's old path and its present one. Both give the same object."""

_NAMES = {
    "cli": {
        "cli.commands": "init plan run status results report ui list_components",
        "cli.options": "File AnyFile Store TrackingUri DataDir Address Overrides Format",
    },
    "cli.views": {"store.outcomes": "tally"},
    "launch": {"launch.driver_process": "start Driver=DriverProcess", "launch.messages": "STOP_SECONDS"},
    "launch.cluster": {"launch.allocation": "Allocation allocate", "launch.shared_store": "require_shared_store"},
    "launch.driver": {"launch.pipe": "Launcher=PipeToLauncher"},
    "launch.launcher": {"launch.orders": "job_for"},
    "launch.messages": {"launch.messages": "Status=LiveStatus"},
    "reporting": {"reporting.report": "Report write"},
    "reporting.figures": {"reporting.figures.sections": "MOST_FIGURES MOST_PANELS Plan Gallery gallery"},
    "reporting.tables.tabulation": {"reporting.tables.searches": "selection"},
    "store": {
        "store.connection": "Connection RunDeleted",
        "store.experiment": "Experiment",
        "store.record": "Point Record",
        "store.run": "Run",
    },
    "store.outcomes": {
        "store.outcomes": "Status=StoredStatus join=join_outcomes histories=read_histories rows=flat_rows",
        "store.ledger": "read=read_outcomes",
    },
}
"""By a module's present path: where the names that it lost are now. `old=new` is one that was renamed."""


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    package = sys.modules[_ROOT.rstrip(".")]
    vars(package)["__getattr__"] = partial(_look_up, package)
    # `results` was a module and is now a function. Importing the one would replace the other, so it becomes both.
    _Results.__call__ = staticmethod(vars(package).pop("results"))  # type: ignore[method-assign]


class _Results(ModuleType):
    """A module that can be called."""


def _look_up(module: ModuleType, name: str) -> Any:
    """A module's `__getattr__`, which Python calls for the names that it lacks."""
    if f"{module.__name__}.{name}".removeprefix(_ROOT) in _MODULES:
        return import_module(f"{module.__name__}.{name}")
    lost = {
        entry.partition("=")[0]: (home, entry.rpartition("=")[2])
        for home, entries in _NAMES.get(module.__name__.removeprefix(_ROOT), {}).items()
        for entry in entries.split()
    }
    if name == "__all__":
        return [each for each in (*vars(module), *lost) if not each.startswith("_")]
    if name not in lost:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    home, present_name = lost[name]
    return getattr(import_module(_ROOT + home), present_name)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(_ROOT):
            return None
        if (key := name.removeprefix(_ROOT)) in _MODULES:
            return ModuleSpec(name, _MovedModule(_ROOT + _MODULES[key]))
        if key in _NAMES and (spec := PathFinder.find_spec(name, path)) and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _WithLostNames(name, spec.loader.path)
            return spec
        return None


class _MovedModule(Loader):
    def __init__(self, present_path: str) -> None:
        self._present_path = present_path

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever it finds in `sys.modules` afterwards.
        present = sys.modules[module.__name__] = import_module(self._present_path)
        if module.__name__ == f"{_ROOT}results":
            present.__class__ = _Results


class _WithLostNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_look_up, module)
