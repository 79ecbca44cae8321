"""A trial's id: a hash of all that decides its result.

An *identity* is the plain value that is hashed. It leaves out whatever equals its frozen default, has a file's hash in
the place of its path, and has the hashes of the user's code.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import pydantic

from monna.config import defaults
from monna.config.choice import Choice, as_written, differs, with_each_choice
from monna.config.settings import Settings
from monna.usercode import files, mentions
from monna.usercode.fingerprint import Fingerprint
from monna.usercode.source import Source
from monna.usercode.values import in_order, is_told_by_repr, parts_of, paths_in, with_paths

Digest = Callable[[Source], str]
"""How the user's code is hashed: `of_text` or `of_syntax`."""

_JSON = json.JSONEncoder(sort_keys=True, default=repr)


def of_text(source: Source) -> str:
    return source.digest


@lru_cache(maxsize=64)
def of_syntax(source: Source) -> str:
    """The same for plug-ins that differ only in comments and layout."""
    if not source.text:
        return source.digest
    texts = {"": source.text} | {name: module.text for name, module in source.modules.items()}
    return hashed({name: mentions.syntax_of(text) for name, text in texts.items()})


def id_of(settings: Settings, digest: Digest = of_text) -> str:
    return id_with_dials(without_dials(settings, digest), settings.dials())


def without_dials(settings: Settings, digest: Digest = of_text) -> dict[str, Any]:
    """The trial's identity less its `DIALS`. This is the costly part, which many trials of a grid have in common."""
    frozen = defaults.of_trial(settings.protocol.entry, settings.dataset.entry) | {"f_declared": settings.f}
    identity = {}
    for key, setting in settings.without_dials().items():
        value = with_each_choice(setting, lambda choice: identity_of(choice.as_in(settings), digest))
        # A longer run usually continues a shorter one, so `rounds` stays out.
        if key != "rounds" and value != frozen[key]:
            identity[key] = value
    if not settings.has_absences:  # full availability is none
        identity.pop("availability", None)
    if settings.depends_on_length:
        identity["rounds"] = settings.rounds
    return identity


def id_with_dials(identity: dict[str, Any], dials: Mapping[str, Any]) -> str:
    return hashed(identity | {key: value for key, value in dials.items() if value != defaults.SETTINGS[key]})


def hashed(identity: Mapping[str, Any]) -> str:
    return hashlib.sha256(_JSON.encode(identity).encode()).hexdigest()[:16]


def identity_of(choice: Choice, digest: Digest = of_text, implied: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A component's name, and whatever sets it apart from the frozen default of that name.

    For a nested component, `implied` has the options that its parent's default gives it.
    """
    identity: dict[str, Any] = {"name": choice.name}
    sources = choice.sources()
    for key, default in _departures(choice, implied or {}, sources).items():
        value = choice.values[key]
        if isinstance(value, Choice):
            identity[key] = identity_of(value, digest, dict(default.options_for(value.name)))
        elif key in choice.entry.nested:
            identity[key] = [identity_of(each, digest) for each in value]
        else:
            identity[key] = _of_option(choice, key)
    if sources:
        identity["@source"] = digest(sources[0])
    if sources[1:]:
        identity["@uses"] = sorted(map(digest, sources[1:]))
    if choice.spec.revision:
        identity["@revision"] = choice.spec.revision
    return identity


def _departures(choice: Choice, implied: Mapping[str, Any], counted: Collection[Source]) -> dict[str, Any]:
    """The options that the id cannot leave out, each with its frozen default. The code `counted` is in it already."""
    frozen = {**defaults.options_of(choice.entry), **implied}
    return {key: frozen[key] for key, value in choice.values.items() if _departs(value, frozen[key], counted)}


def _departs(value: Any, default: Any, counted: Collection[Source]) -> bool:
    if not isinstance(value, Choice):
        return bool(paths_in(value)) or differs(value, default)
    if value.name != default.name or value.spec.revision or not set(value.sources()) <= set(counted):
        return True
    return bool(_departures(value, dict(default.options), counted))


def _of_option(choice: Choice, key: str) -> Any:
    def digest_of(path: Path) -> str:
        return choice.pinned.files[path].digest if choice.pinned else files.digest_of(path, choice.skips_hidden(path))

    value = with_paths(choice.values[key], digest_of)
    if _has_other_keys(choice.values[key]) and not _restores_keys(choice, key):
        return {"@keys": Fingerprint(in_order(value)).digest}
    return _as_json(value)


def _as_json(value: Any) -> Any:
    """`hashed` writes what JSON lacks as its `repr`. Where that would not do, a fingerprint stands in."""
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    return value if is_told_by_repr(value) else {"@value": Fingerprint(value).digest}


def _has_other_keys(value: Any) -> bool:
    """Whether a mapping in it has other keys than strings, which are all that JSON has."""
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
