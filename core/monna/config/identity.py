"""All that decides a result, as plain values and as a hash. Files count by their content."""

import ast
import hashlib
import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from monna.config import defaults
from monna.config.choice import Choice, as_written, names_files
from monna.config.registry import Default, Source
from monna.errors import SettingError


def hashed(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def of_text(source: Source) -> str:
    return source.digest


@lru_cache(maxsize=64)
def of_code(source: Source) -> str:
    """The same for plug-ins that differ only in comments and layout."""
    texts = {"": source.text} | {name: sibling.text for name, sibling in source.siblings.items()}
    try:
        return hashed({name: ast.dump(ast.parse(text)) for name, text in texts.items()})
    except SyntaxError:  # in a sibling that is never imported
        return source.digest


def identity_of(
    choice: Choice, digest: Callable[[Source], str] = of_text, implied: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Its name, and whatever sets it apart from the frozen default of that name. `implied` options overrule those."""
    identity: dict[str, Any] = {"name": choice.name}
    source, frozen = choice.entry.source, {**defaults.options_of(choice.entry), **(implied or {})}
    for key, value in choice.options.items():
        if isinstance(value, Choice):
            if not _is_default(value, frozen[key], source):
                identity[key] = identity_of(value, digest, _implied(value, frozen[key]))
        elif names_files(value) or value != frozen[key]:
            identity[key] = _of_option(value)
    if source:
        identity["@source"] = digest(source)
    if choice.spec.revision:
        identity["@revision"] = choice.spec.revision
    return identity


def _implied(nested: Choice, default: Default) -> dict[str, Any]:
    return dict(default.options) if nested.name == default.name else {}


def _is_default(nested: Choice, default: Default, counted: Source | None) -> bool:
    """Whether the id can leave a nested component out. The text of the source `counted` is in the id already."""
    if nested.name != default.name or nested.spec.revision or nested.entry.source not in (None, counted):
        return False
    frozen = {**defaults.options_of(nested.entry), **dict(default.options)}
    return all(
        _is_default(value, frozen[key], counted)
        if isinstance(value, Choice)
        else value == frozen[key] and not names_files(value)
        for key, value in nested.options.items()
    )


def _of_option(value: Any) -> Any:
    if not isinstance(value, Path):
        return [_of_option(item) for item in value] if names_files(value) else as_written(value)
    if not value.exists():
        raise SettingError("path", f"{value} does not exist.")
    files = sorted(path for path in value.rglob("*") if path.is_file()) if value.is_dir() else [value]
    digests = [
        (path.relative_to(value).as_posix(), _digest(path, path.stat().st_size, path.stat().st_ctime_ns))
        for path in files
    ]
    return hashlib.sha256(repr(digests).encode()).hexdigest()


@lru_cache(maxsize=256)
def _digest(path: Path, *_version: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
