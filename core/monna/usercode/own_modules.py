"""Finding and reading the user's own modules, without importing any."""

import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec
from pathlib import Path

from monna.errors import SettingError
from monna.usercode import libraries, mentions
from monna.usercode.mentions import Mentions
from monna.usercode.source import INIT, OwnModule, Source

# As `a.b`, `a.b:function`, or the `a.` that a name is appended to.
_MODULE_NAME = re.compile(r"(\w{1,100}(?:\.\w{1,100})*)(\.|:[\w.]+)?")


class ServesRecordedTexts:
    """Marks a finder on `sys.meta_path` that says nothing of what is on the disk."""


def read_plugin(file: Path) -> Source:
    text = text_of(file)
    return Source.of_plugin(file, text, imported_by(mentions.in_text(text), file))


def imported_by(code: Mentions, plugin: Path | None = None) -> dict[str, OwnModule]:
    """The own modules that the code may import, also inside a function or through another of them.

    If the code is that of a `plugin`, they may lie in its folder.
    """
    folder = plugin.parent if plugin else None
    found: dict[str, OwnModule] = {}
    tried: set[str] = set()
    reached = Mentions.of_all([code])
    while waiting := {*reached.modules, *_named_by_strings(reached, found, folder)} - tried:
        tried |= waiting
        for name in waiting:
            reached.modules.add(name.rpartition(".")[0])  # its package is imported first
            if (file := own_file(name, folder)) and file != plugin:
                found[name] = OwnModule(name, file, text_of(file) if file.is_file() else "")
                reached.add(found[name].mentions())
    return dict(sorted(found.items()))


def own_file(module: str, beside: Path | None = None) -> Path | None:
    """The file of a module of the user's own, which Python can import or which lies in the folder `beside`.

    What Python can import wins, so that a file named torch.py beside a plug-in changes nothing. A folder with no
    `__init__.py` counts as having one.
    """
    top, *rest = module.split(".")
    files = (_file_at(place.joinpath(*rest)) for place in _own_places(top, beside))
    return next(filter(None, files), None)


def is_importable(module: str) -> bool:
    """Whether another process could import it, which it could not a script or a notebook."""
    top = module.partition(".")[0]
    return top in libraries.ALWAYS or _spec(top) is not None


def text_of(path: Path) -> str:
    try:
        # As Python reads source, so that line endings and a byte-order mark change no trial's id.
        return importlib.util.decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise SettingError("plugins", f"cannot read {path}: {error}") from None


def _named_by_strings(code: Mentions, found: Mapping[str, OwnModule], folder: Path | None) -> Iterator[str]:
    """What a call of `import_module` may reach: a module that some string names, and all of a package."""
    if not code.imports_by_string:
        return
    packages = {name: module.file for name, module in found.items() if module.is_package}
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


def _own_places(top: str, beside: Path | None) -> list[Path]:
    """Where the top-level module or package is, without a suffix. Bare folders of one name make up one package."""
    if top in libraries.ALWAYS or not _is_a_name(top):
        return []
    nearby = [beside / top] if beside else []
    if (spec := _spec(top)) is None:
        return nearby
    if spec.origin is None:
        folders = [Path(folder).resolve() for folder in spec.submodule_search_locations or ()]
        return nearby + [folder for folder in folders if not libraries.is_published(folder)]
    origin = Path(spec.origin)
    if origin.suffix != ".py" or not origin.is_file():
        return []
    place = origin.parent if origin.name == INIT else origin.with_suffix("")
    place = place.parent.resolve() / place.name
    return [place] if place in nearby or not libraries.is_published(place) else []


def _is_a_name(top: str) -> bool:
    return bool(top) and top != "__main__" and "/" not in top


def _spec(top: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this is blind to what has been imported already."""
    if not _is_a_name(top):
        return None
    finders = [finder for finder in sys.meta_path if not isinstance(finder, ServesRecordedTexts)]
    return next(filter(None, (finder.find_spec(top, None) for finder in finders)), None)


def _file_at(place: Path) -> Path | None:
    for file in (place / INIT, place.parent / f"{place.name}.py"):
        if file.is_file():
            return file
    return place / INIT if place.is_dir() else None
