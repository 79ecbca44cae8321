"""Loading of users' files, whose decorators add components."""

import importlib
import sys
import traceback
import types
from collections.abc import Iterable, Mapping
from pathlib import Path

from monna.config import registry
from monna.config.registry import Entry
from monna.errors import SettingError
from monna.keys import Key
from monna.usercode import assignments, confinement, installed, mentions, siblings
from monna.usercode.source import Sibling, Source

_modules: dict[Source, str] = {}
_importer = siblings.Importer()
# The file of each component that the program has loaded with `use`, by kind and name.
_asked_for: dict[tuple[str, str], Path] = {}


def use(paths: Iterable[str | Path]) -> None:
    """Make exactly these files the loaded plug-ins. A file that has not changed is not run again."""
    _use(paths)
    _asked_for.clear()
    _asked_for.update({(entry.kind, entry.name): entry.file for entry in registry.catalogue() if entry.file})


def use_for_sweep(paths: Iterable[str | Path]) -> None:
    """As `use`, but what the program itself has asked for is remembered."""
    before = _served()
    _use(paths)
    for name, module in before.items():
        if name in _importer.siblings:
            assignments.check(module)
    for name in _importer.displaced:
        try:
            importlib.import_module(name)  # a plug-in may import it only as it trains
        except Exception as error:
            raise SettingError("plugins", f"{name}: {type(error).__name__}: {error}") from error
    accept_modules()
    for module in _importer.displaced.values():
        assignments.check(module)
    for source, name in _modules.items():
        imported = sys.modules.get(source.file.stem)
        if imported and assignments.file_of(imported) == source.file:
            assignments.accept(sys.modules[name])
            assignments.check(imported)


def accept_modules() -> None:
    """No script has run since the modules that plug-ins import were last checked."""
    for module in _served().values():
        assignments.accept(module)


def _served() -> dict[str, types.ModuleType]:
    return {name: sys.modules[name] for name in _importer.siblings if name in sys.modules}


def _use(paths: Iterable[str | Path]) -> None:
    before = _served()
    installed.look_again()
    files, searched = [Path(path).resolve() for path in paths], list(sys.path)
    install(map(_read, files))
    if sys.path != searched:  # a plug-in has added a folder, from which it may import more
        install(map(_read, files))
    for name, module in _served().items():
        if module is not before.get(name):  # a plug-in may have set values in it
            assignments.accept(module)


def check_is_meant(built_in: Entry) -> None:
    """A sweep has only the plug-ins that it lists, and so gets back a built-in that the program had replaced."""
    if file := _asked_for.get((built_in.kind, built_in.name)):
        remedy = "List that file under `plugins`, or call monna.plugins.use([]) to get the built-in."
        raise SettingError(built_in.kind, f"this program has loaded another {built_in.name} from {file}. {remedy}")


def loaded() -> list[Source]:
    """With their texts, for `install` in another process."""
    return list(_modules)


def are_being_loaded() -> bool:
    """Or this is a worker, which imports the user's modules."""
    return bool(registry.loading.get() or confinement.current)


def serve(modules: Mapping[str, Sibling]) -> None:
    """Until other plug-ins are installed, these modules too are imported from their recorded texts."""
    _importer.serve_too(modules)


def install(sources: Iterable[Source], further_modules: Mapping[str, Sibling] | None = None) -> None:
    # A plug-in that another imports has fewer siblings, and so runs first.
    wanted = sorted(dict.fromkeys(sources), key=lambda source: len(source.siblings))
    beside = {**(further_modules or {}), **_merged(wanted)}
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
    return Source.of_file(path, text, siblings.found_for(mentions.in_text(text), path))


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
    registry.load_built_ins()  # or they would be taken for this file's
    module = types.ModuleType(siblings.PLUGIN_PREFIX + source.digest[:16])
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
            del registry.KINDS[entry.kind].own[entry.name]
