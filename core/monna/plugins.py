"""Loading of users' files, whose decorators add components."""

import hashlib
import sys
import traceback
import types
from collections.abc import Iterable
from pathlib import Path

from monna import siblings
from monna.config import registry
from monna.config.registry import Sibling, Source
from monna.errors import SettingError
from monna.keys import Key

_modules: dict[Source, str] = {}
_importer = siblings.Importer()


def use(paths: Iterable[str | Path]) -> None:
    """Make exactly these files the loaded plug-ins. A file that has not changed is not run again."""
    install([_read(Path(path).resolve()) for path in paths])


def loaded() -> list[Source]:
    """With their texts, for `install` in another process."""
    return list(_modules)


def install(sources: Iterable[Source]) -> None:
    # A plug-in that another imports has fewer siblings, and so runs first.
    wanted = sorted(dict.fromkeys(sources), key=lambda source: len(source.siblings))
    beside = _merged(wanted)
    stale = _modules.keys() - wanted
    if beside != _importer.siblings or any(source.siblings for source in stale):
        stale |= {source for source in _modules if source.siblings}
        _importer.serve(beside)
    for source in stale:
        _unload(source)
    for source in wanted:
        if source not in _modules:
            _load(source)
        if (sibling := beside.get(source.file.stem)) and sibling.file == source.file:
            sys.modules[source.file.stem] = sys.modules[_modules[source]]


def _read(path: Path) -> Source:
    text = siblings.text_of(path)
    beside = siblings.found_for(path, text)
    whole = "".join([text, *(f"\0{name}\0{sibling.text}" for name, sibling in beside.items())])
    return Source(path, hashlib.sha256(whole.encode()).hexdigest(), text, beside)


def _merged(sources: list[Source]) -> dict[str, Sibling]:
    beside: dict[str, Sibling] = {}
    for source in sources:
        for name, sibling in source.siblings.items():
            if (first := beside.setdefault(name, sibling)).file != sibling.file:
                raise SettingError(
                    "plugins", f"both {first.file} and {sibling.file} are imported as {name}. Rename one."
                )
    return beside


def _load(source: Source) -> None:
    module = types.ModuleType(f"monna_plugin_{source.digest[:16]}")
    module.__file__ = str(source.file)
    sys.modules[module.__name__] = module
    _modules[source] = module.__name__
    token = registry.loading.set(source)
    try:
        with Key("plugin").for_users():
            siblings.run(source.text, source.file, module)
    except (Exception, SystemExit) as error:
        _unload(source)
        for name in source.siblings:  # they run again with it, and register their components again
            sys.modules.pop(name, None)
        files = set(map(str, source.files().values()))
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else source.file
        raise SettingError("plugins", f"{where}: {type(error).__name__}: {error}") from error
    finally:
        registry.loading.reset(token)


def _unload(source: Source) -> None:
    sys.modules.pop(_modules.pop(source), None)
    for entry in registry.catalogue():
        if entry.source == source:
            registry.KINDS[entry.kind].remove(entry.name)
