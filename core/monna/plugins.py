"""Loading of users' files, whose decorators add components."""

import importlib
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType

from monna.config import registry
from monna.config.registry import Entry
from monna.errors import SettingError
from monna.keys import Key
from monna.usercode import assignments, confinement, importer, libraries, own_modules
from monna.usercode.source import OwnModule, Source

__all__ = ["use"]

# The folders that plug-ins have put on `sys.path`.
added_to_path: list[str] = []

_loaded: dict[Source, ModuleType] = {}
_importer = importer.Importer()
# The file of each component that the program has loaded with `use`, under its kind and name.
_asked_for: dict[tuple[str, str], Path] = {}


def use(paths: Iterable[str | Path]) -> None:
    """Make exactly these files the loaded plug-ins, as `plugins:` does in a sweep file.

    The components of any other file are removed. A file that has not changed is not run again.

    Args:
        paths: Python files whose decorators add components.

    Raises:
        SettingError: A file cannot be read, fails as it runs, or takes a name that another file has taken.
    """
    _read_and_install(paths)
    _asked_for.clear()
    _asked_for.update({(entry.kind, entry.name): entry.file for entry in registry.users_components() if entry.file})


def use_for_sweep(paths: Iterable[str | Path]) -> None:
    """As `use`, but refuse the values that the program has set in these files or their modules, which no id covers."""
    before = _importer.imported()
    _read_and_install(paths)
    # The program may have set them in three places: the modules that an earlier sweep's plug-ins imported,
    for name in before.keys() & _importer.served.keys():
        assignments.check(before[name])

    # its own copies of the modules,
    for name in _importer.set_aside:
        _import(name)  # to learn its usual values: a plug-in may import it only as it trains
    accept_modules()
    for module in _importer.set_aside.values():
        assignments.check(module)

    # and its own copies of the plug-ins.
    for source, module in _loaded.items():
        copy = sys.modules.get(source.file.stem)
        if copy and assignments.file_of(copy) == source.file:
            assignments.accept(module)
            assignments.check(copy)


def accept_modules() -> None:
    """Take the present values of the plug-ins' modules as usual. No script may have run since they were checked."""
    for module in _importer.imported().values():
        assignments.accept(module)


def check_is_meant(built_in: Entry) -> None:
    """A sweep has only the plug-ins that it lists, so it would get a built-in that the program had hidden."""
    if file := _asked_for.get((built_in.kind, built_in.name)):
        remedy = "List that file under `plugins`, or call monna.plugins.use([]) to get the built-in."
        raise SettingError(built_in.kind, f"this program has loaded another {built_in.name} from {file}. {remedy}")


def loaded() -> list[Source]:
    """The plug-ins with their texts, for `install` in another process."""
    return list(_loaded)


def are_being_loaded() -> bool:
    """Whether the user's files are being run, here or because this is a worker."""
    return bool(registry.loading.get() or confinement.current)


def serve(modules: Mapping[str, OwnModule]) -> None:
    """Until other plug-ins are installed, these modules too are imported from their recorded texts."""
    _importer.serve_too(modules)


def install(sources: Iterable[Source], further_modules: Mapping[str, OwnModule] | None = None) -> None:
    """Make exactly these the loaded plug-ins, from their recorded texts."""
    # A plug-in that another imports has fewer modules, and so runs first.
    wanted = sorted(dict.fromkeys(sources), key=lambda source: len(source.modules))
    modules = {**(further_modules or {}), **_modules_of(wanted)}
    stale = _loaded.keys() - wanted
    # Plug-ins may share modules, so if one of those has to run again, all that import any do.
    if modules != _importer.served or any(source.modules for source in stale):
        stale |= {source for source in _loaded if source.modules}
        _importer.serve_only(modules)
    for source in stale:
        _unload(source)
    for source in wanted:
        if source not in _loaded:
            _load(source)
        name = source.file.stem
        if name in modules and modules[name].file == source.file:  # another imports it, and must not run it again
            sys.modules[name] = _loaded[source]


def _read_and_install(paths: Iterable[str | Path]) -> None:
    files = [Path(path).resolve() for path in paths]
    before, search_path = _importer.imported(), list(sys.path)
    libraries.is_published.cache_clear()  # a library may have been edited or installed anew
    install(map(own_modules.read_plugin, files))
    if sys.path != search_path:  # a plug-in has added a folder, from which it may import more
        added_to_path.extend(str(folder) for folder in sys.path if folder not in search_path)
        install(map(own_modules.read_plugin, files))
    for name, module in _importer.imported().items():
        if module is not before.get(name):  # a plug-in may have set values in it
            assignments.accept(module)


def _import(name: str) -> None:
    try:
        importlib.import_module(name)
    except Exception as error:
        raise SettingError("plugins", f"{name}: {type(error).__name__}: {error}") from error


def _modules_of(sources: list[Source]) -> dict[str, OwnModule]:
    modules: dict[str, OwnModule] = {}
    for source in sources:
        for name, module in source.modules.items():
            first = modules.setdefault(name, module)
            if first.file != module.file:
                problem = f"both {first.file} and {module.file} are imported as {name}. Rename one."
                raise SettingError("plugins", problem)
    return modules


def _load(source: Source) -> None:
    registry.load_built_ins()  # first, or they would be taken for this file's
    module = ModuleType(importer.PLUGIN_PREFIX + source.digest[:16])
    module.__file__ = str(source.file)
    sys.modules[module.__name__] = _loaded[source] = module
    token = registry.loading.set(source)
    try:
        with Key("plugin").for_users():
            importer.run(source.text, source.file, module)
    except (Exception, SystemExit) as error:
        _unload(source)
        for name in source.modules:  # they run again with it, and register their components again
            sys.modules.pop(name, None)
        raise SettingError("plugins", f"{_place_of(error, source)}: {type(error).__name__}: {error}") from error
    finally:
        registry.loading.reset(token)


def _place_of(error: BaseException, source: Source) -> str:
    """The last line of the user's own that ran."""
    files = set(map(str, source.files().values()))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    return f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else str(source.file)


def _unload(source: Source) -> None:
    sys.modules.pop(_loaded.pop(source).__name__, None)
    for entry in registry.users_components():
        if entry.source == source:
            del registry.KINDS[entry.kind].own[entry.name]
