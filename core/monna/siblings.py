"""The files that a plug-in imports from beside it: finding them, and importing them from their recorded texts."""

import ast
import importlib.util
import linecache
import sys
from collections.abc import Iterator, Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from monna.config.registry import Sibling
from monna.errors import SettingError

_INIT = "__init__.py"


def text_of(path: Path) -> str:
    try:
        # As Python reads source, so that line endings and a byte-order mark change no trial's id.
        return importlib.util.decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise SettingError("plugins", f"cannot read {path}: {error}") from None


def found_for(plugin: Path, text: str) -> dict[str, Sibling]:
    """Those that any `import` statement reaches, also from inside a function or from another of them."""
    folder, found = plugin.parent, dict[str, Sibling]()
    waiting = list(_imported(text, ""))
    while waiting:
        name = waiting.pop()
        parent = name.rpartition(".")[0]
        if name in found or not (file := _file_of(name, folder)) or file == plugin:
            continue
        if _is_installed(name.partition(".")[0], folder):
            continue
        found[name] = Sibling(file, text_of(file) if file.is_file() else "")
        waiting += [parent] * bool(parent)
        waiting += _imported(found[name].text, name if file.name == _INIT else parent)
    return dict(sorted(found.items()))


def _file_of(name: str, folder: Path) -> Path | None:
    path = folder.joinpath(*name.split("."))
    files = [file for file in (path / _INIT, path.with_suffix(".py")) if file.is_file()]
    return files[0] if files else path / _INIT if path.is_dir() else None


def _is_installed(name: str, folder: Path) -> bool:
    """An installed package wins, so that a file named torch.py beside the plug-in changes nothing."""
    if name in ("monna", "monna_sweeps", *sys.stdlib_module_names):
        return True
    for finder in sys.meta_path:
        if not isinstance(finder, Importer) and (spec := finder.find_spec(name, None)):
            # With no origin it is a bare folder on the path.
            return spec.origin is not None and Path(spec.origin).resolve() != _file_of(name, folder)
    return False


def _imported(text: str, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # running it will say where
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            module = ".".join(filter(None, [*base, node.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


class Importer(MetaPathFinder, Loader):
    """Serves the texts that count in the id, whatever is on the disk by now, and on machines that lack the files."""

    def __init__(self) -> None:
        self.siblings: Mapping[str, Sibling] = {}

    def serve(self, siblings: Mapping[str, Sibling]) -> None:
        for name in {*self.siblings, *siblings}:
            sys.modules.pop(name, None)
        self.siblings = siblings
        if siblings and self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not (sibling := self.siblings.get(name)):
            return None
        # A package's folder is searched too, for what is no Python text.
        folders = [str(sibling.file.parent)] if sibling.file.name == _INIT else None
        return importlib.util.spec_from_file_location(
            name, sibling.file, loader=self, submodule_search_locations=folders
        )

    def exec_module(self, module: ModuleType) -> None:
        sibling = self.siblings[module.__name__]
        run(sibling.text, sibling.file, module)


def run(text: str, file: Path, module: ModuleType) -> None:
    # Tracebacks and TorchScript look up the source, and this machine may lack the file. An entry with no time lasts.
    linecache.cache[str(file)] = (len(text), None, text.splitlines(keepends=True), str(file))
    exec(compile(text, file, "exec"), module.__dict__)
