"""The user's own modules that a component imports: finding them, and importing them from their recorded texts."""

import importlib.util
import linecache
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType

from monna.errors import SettingError
from monna.usercode import assignments, confinement, mentions
from monna.usercode.installed import INIT, Overriding, own_file
from monna.usercode.mentions import Mentions
from monna.usercode.source import Sibling

PLUGIN_PREFIX = "monna_plugin_"
"""Of the names of plug-ins' modules."""

# As `a.b`, `a.b:function`, or the `a.` that a name is appended to.
_MODULE_NAME = re.compile(r"(\w{1,100}(?:\.\w{1,100})*)(\.|:[\w.]+)?")


def text_of(path: Path) -> str:
    try:
        # As Python reads source, so that line endings and a byte-order mark change no trial's id.
        return importlib.util.decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise SettingError("plugins", f"cannot read {path}: {error}") from None


def found_for(code: Mentions, plugin: Path | None = None) -> dict[str, Sibling]:
    """Those that the code imports, also from inside a function or through another of them, by their names."""
    folder, found = plugin and plugin.parent, dict[str, Sibling]()
    reached, tried = Mentions(), set[str]()
    reached.add(code)
    while waiting := {*reached.modules, *_named_by_strings(reached, found, folder)} - tried:
        tried |= waiting
        for name in waiting:
            reached.modules.add(name.rpartition(".")[0])
            if (file := own_file(name, folder)) and file != plugin:
                found[name] = Sibling(file, text_of(file) if file.is_file() else "")
                reached.add(mentions_of(name, found[name]))
    return dict(sorted(found.items()))


def mentions_of(name: str, sibling: Sibling) -> Mentions:
    return mentions.in_text(sibling.text, name if sibling.file.name == INIT else name.rpartition(".")[0])


def _named_by_strings(code: Mentions, found: Mapping[str, Sibling], folder: Path | None) -> Iterator[str]:
    """What a call of `import_module` may reach: a module that some string names, and all of a package."""
    if not code.imports_by_string:
        return
    packages = {name: sibling.file for name, sibling in found.items() if sibling.file.name == INIT}
    for match in filter(None, map(_MODULE_NAME.fullmatch, code.strings)):
        if match[2] == ".":
            yield match[1]
        # A word such as "results" may name a folder, but is no module. In "a.b", b may be a function.
        for name in (match[1], match[1].rpartition(".")[0]):
            if (file := own_file(name, folder)) and file.is_file():
                yield name
    for name, init in packages.items():
        yield from (f"{name}.{file.stem}" for file in init.parent.glob("*.py") if file.name != INIT)
        yield from (f"{name}.{file.parent.name}" for file in init.parent.glob(f"*/{INIT}"))


class Importer(MetaPathFinder, Overriding):
    """Serves the texts that count in the id, whatever is on the disk by now, and on machines that lack the files."""

    def __init__(self) -> None:
        self.siblings: dict[str, Sibling] = {}
        self.displaced: dict[str, ModuleType] = {}
        """The copies that the program had imported itself, and may still use."""

    def serve(self, siblings: Mapping[str, Sibling]) -> None:
        """Exactly these, each to be run anew."""
        for name in self.siblings:
            sys.modules.pop(name, None)
        sys.modules.update(self.displaced)
        self.siblings, self.displaced = {}, {}
        self.serve_too(siblings)

    def serve_too(self, siblings: Mapping[str, Sibling]) -> None:
        for name in siblings.keys() - self.siblings.keys():
            if module := sys.modules.pop(name, None):
                self.displaced[name] = module
            self.siblings[name] = siblings[name]
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, _path: object = None, reloaded: ModuleType | None = None) -> ModuleSpec | None:
        if not (sibling := self.siblings.get(name)):
            if confinement.current and self._is_asked_by_the_user() and own_file(name):
                confinement.check_module(name)
            return None
        if reloaded and not confinement.current:
            sibling = self.siblings[name] = Sibling(sibling.file, text_of(sibling.file))
        # A package's folder is searched too, for what is no Python text.
        folders = [str(sibling.file.parent)] if sibling.file.name == INIT else None
        return importlib.util.spec_from_file_location(
            name, sibling.file, loader=_Loader(name, sibling), submodule_search_locations=folders
        )

    def _is_asked_by_the_user(self) -> bool:
        callers = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
        caller = next((name for name in callers if name not in (__name__, "importlib", "importlib._bootstrap")), "")
        return caller == "__main__" or caller in self.siblings or caller.startswith(PLUGIN_PREFIX)


class _Loader(SourceFileLoader):
    """Its base lets a package read the data files beside its modules."""

    def __init__(self, name: str, sibling: Sibling) -> None:
        super().__init__(name, str(sibling.file))
        self._sibling = sibling

    def exec_module(self, module: ModuleType) -> None:
        run(self._sibling.text, self._sibling.file, module)
        if not confinement.current:
            assignments.accept(module)


def run(text: str, file: Path, module: ModuleType) -> None:
    # Tracebacks and TorchScript look up the source, and this machine may lack the file. An entry with no time lasts.
    linecache.cache[str(file)] = (len(text), None, text.splitlines(keepends=True), str(file))
    exec(compile(text, file, "exec"), module.__dict__)
