"""Loading of users' files, whose decorators add components."""

import hashlib
import sys
import traceback
import types
from collections.abc import Iterable
from importlib.util import decode_source
from pathlib import Path

from monna.config import registry
from monna.config.registry import Source
from monna.errors import SettingError
from monna.keys import Key

_modules: dict[Source, str] = {}


def use(paths: Iterable[str | Path]) -> None:
    """Make exactly these files the loaded plug-ins. A file that has not changed is not run again."""
    wanted = dict(_read(Path(path).resolve()) for path in paths)
    for source in _modules.keys() - wanted.keys():
        _unload(source)
    for source, text in wanted.items():
        if source not in _modules:
            _load(source, text)


def _read(path: Path) -> tuple[Source, str]:
    try:
        # As Python reads source, so that line endings and a byte-order mark change no trial's id.
        text = decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise SettingError("plugins", f"cannot read {path}: {error}") from None
    return Source(path, hashlib.sha256(text.encode()).hexdigest()), text


def _load(source: Source, text: str) -> None:
    module = types.ModuleType(f"monna_plugin_{source.digest[:16]}")
    module.__file__ = str(source.file)
    sys.modules[module.__name__] = module
    _modules[source] = module.__name__
    token = registry.loading.set(source)
    try:
        with Key("plugin").for_users():
            exec(compile(text, source.file, "exec"), module.__dict__)
    except Exception as error:
        _unload(source)
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == module.__file__
        ]
        where = f"{source.file}, line {lines[-1]}" if lines else source.file
        raise SettingError("plugins", f"{where}: {type(error).__name__}: {error}") from error
    finally:
        registry.loading.reset(token)


def _unload(source: Source) -> None:
    sys.modules.pop(_modules.pop(source), None)
    for entry in registry.catalogue():
        if entry.source == source:
            del registry.KINDS[entry.kind].entries[entry.name]
