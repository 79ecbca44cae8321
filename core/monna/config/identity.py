"""All that decides a result, as plain values and as a hash. Files count by their content."""

import ast
import hashlib
import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from monna.config.choice import Choice, as_written, names_files
from monna.config.registry import Source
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


def identity_of(choice: Choice, digest: Callable[[Source], str] = of_text) -> dict[str, Any]:
    source = choice.entry.source
    marked = {key: choice.options[key] for key in choice.entry.nested if _is_marked(choice.options[key], source)}
    options = {key: _of_option(value, digest) for key, value in (marked | choice.changed()).items()}
    marks = {"@source": source and digest(source), "@revision": choice.spec.revision}
    return {"name": choice.name, **options, **{key: mark for key, mark in marks.items() if mark}}


def _is_marked(nested: Choice, counted: Source | None) -> bool:
    """Whether a nested component can change while its name stays, so that it counts even as the default."""
    return any(
        member.spec.revision
        or member.entry.source not in (None, counted)
        or any(map(names_files, member.options.values()))
        for member in nested.family()
    )


def _of_option(value: Any, digest: Callable[[Source], str]) -> Any:
    if isinstance(value, Choice):
        return identity_of(value, digest)
    if not isinstance(value, Path):
        return [_of_option(item, digest) for item in value] if names_files(value) else as_written(value)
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
