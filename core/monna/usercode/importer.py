"""Importing the user's own modules from the texts that count in the id.

So it makes no difference what is on the disk by now, or whether this machine has the files at all.
"""

import importlib.util
import linecache
import sys
import traceback
from collections.abc import Mapping
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

from monna.usercode import assignments, confinement, own_modules
from monna.usercode.source import OwnModule

PLUGIN_PREFIX = "monna_plugin_"
"""The name of each plug-in's module starts with this."""


class Importer(MetaPathFinder, own_modules.ServesRecordedTexts):
    def __init__(self) -> None:
        self.served: dict[str, OwnModule] = {}
        self.set_aside: dict[str, ModuleType] = {}
        """The copies of served modules that the program had imported itself, and may still use."""

    def serve_only(self, modules: Mapping[str, OwnModule]) -> None:
        """Each of these is run anew when it is next imported. The program gets its copies of all others back."""
        for name in self.served:
            sys.modules.pop(name, None)
        sys.modules.update(self.set_aside)
        self.served, self.set_aside = {}, {}
        self.serve_too(modules)

    def serve_too(self, modules: Mapping[str, OwnModule]) -> None:
        for name in modules.keys() - self.served.keys():
            if imported := sys.modules.pop(name, None):
                self.set_aside[name] = imported
            self.served[name] = modules[name]
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def imported(self) -> dict[str, ModuleType]:
        """The served modules that have been run."""
        return {name: sys.modules[name] for name in self.served if name in sys.modules}

    def find_spec(self, name: str, _path: object = None, reloaded: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.served:
            if confinement.current and self._is_asked_by_the_user() and own_modules.own_file(name):
                confinement.refuse_module(name)
            return None
        module = self.served[name]
        if reloaded and not confinement.current:
            module = self.served[name] = OwnModule(name, module.file, own_modules.text_of(module.file))
        # A package's folder is searched too, for what is no Python text.
        folders = [str(module.file.parent)] if module.is_package else None
        return importlib.util.spec_from_file_location(
            name, module.file, loader=_Loader(module), submodule_search_locations=folders
        )

    def _is_asked_by_the_user(self) -> bool:
        callers = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
        caller = next((name for name in callers if name not in (__name__, "importlib", "importlib._bootstrap")), "")
        return caller == "__main__" or caller in self.served or caller.startswith(PLUGIN_PREFIX)


class _Loader(SourceFileLoader):
    """Its base lets a package read the data files beside its modules."""

    def __init__(self, recorded: OwnModule) -> None:
        super().__init__(recorded.name, str(recorded.file))
        self._recorded = recorded

    def exec_module(self, module: ModuleType) -> None:
        run(self._recorded.text, self._recorded.file, module)
        if not confinement.current:
            assignments.accept(module)


def run(text: str, file: Path, module: ModuleType) -> None:
    # Tracebacks and TorchScript look up the source, and this machine may lack the file. An entry with no time lasts.
    linecache.cache[str(file)] = (len(text), None, text.splitlines(keepends=True), str(file))
    exec(compile(text, file, "exec"), module.__dict__)
