"""All that decides a result, as plain values and as a hash. Files count by their content."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import pydantic

from monna.config import defaults
from monna.config.choice import Choice, as_written, differs, names_files
from monna.config.registry import Default, Source
from monna.usercode import files, mentions
from monna.usercode.fingerprint import Fingerprint
from monna.usercode.values import in_order, is_told_by_repr, parts_of, with_paths


def hashed(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def of_text(source: Source) -> str:
    return source.digest


@lru_cache(maxsize=64)
def of_code(source: Source) -> str:
    """The same for plug-ins that differ only in comments and layout."""
    if not source.text:
        return source.digest
    texts = {"": source.text} | {name: sibling.text for name, sibling in source.siblings.items()}
    return hashed({name: mentions.syntax_of(text) for name, text in texts.items()})


def identity_of(
    choice: Choice, digest: Callable[[Source], str] = of_text, implied: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Its name, and whatever sets it apart from the frozen default of that name. `implied` options overrule those."""
    identity: dict[str, Any] = {"name": choice.name}
    sources, frozen = choice.sources(), {**defaults.options_of(choice.entry), **(implied or {})}
    for key, value in choice.values.items():
        if isinstance(value, Choice):
            if not _is_default(value, frozen[key], sources):
                identity[key] = identity_of(value, digest, _implied(value, frozen[key]))
        elif names_files(value) or differs(value, frozen[key]):
            identity[key] = _of_option(choice, key)
    if sources:
        identity["@source"] = digest(sources[0])
    if sources[1:]:
        identity["@uses"] = sorted(map(digest, sources[1:]))
    if choice.spec.revision:
        identity["@revision"] = choice.spec.revision
    return identity


def _implied(nested: Choice, default: Default) -> dict[str, Any]:
    return dict(default.options) if nested.name == default.name else {}


def _is_default(nested: Choice, default: Default, counted: tuple[Source, ...]) -> bool:
    """Whether the id can leave a nested component out. The sources `counted` are in the id already."""
    if nested.name != default.name or nested.spec.revision or not set(nested.sources()) <= set(counted):
        return False
    frozen = {**defaults.options_of(nested.entry), **dict(default.options)}
    return all(
        _is_default(value, frozen[key], counted)
        if isinstance(value, Choice)
        else not (names_files(value) or differs(value, frozen[key]))
        for key, value in nested.values.items()
    )


def _of_option(choice: Choice, key: str) -> Any:
    def digest_of(path: Path) -> str:
        return choice.pinned.files[path].digest if choice.pinned else files.digest_of(path)

    value = with_paths(choice.values[key], digest_of)
    if _has_other_keys(choice.values[key]) and not _restores_keys(choice, key):
        return {"@keys": Fingerprint(in_order(value)).digest}
    return _as_json(value)


def _as_json(value: Any) -> Any:
    """`hashed` writes what JSON lacks as its `repr`."""
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    return value if is_told_by_repr(value) else {"@value": Fingerprint(value).digest}


def _has_other_keys(value: Any) -> bool:
    """Than strings, which are all that JSON has."""
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        return True
    return any(map(_has_other_keys, parts_of(value) or ()))


def _restores_keys(choice: Choice, key: str) -> bool:
    """Whether the option's type makes "1" into 1 again. If not, {1: x} and {"1": x} are different values."""
    try:
        restored = choice.entry.schema(**{**choice.values, key: as_written(choice.values[key])})
    except pydantic.ValidationError:
        return False
    return not differs(getattr(restored, key), choice.values[key])
