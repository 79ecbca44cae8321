"""The components that a trial can name, built-in or a user's own, and a trial's choice among them."""

import hashlib
import inspect
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pydantic

from monna.errors import SettingError, nearest
from monna.options import canonical, explained, schema_of, tidied

__all__ = ["Choice", "Default", "Entry", "Kind", "catalogue", "choose", "nearest", "nested"]


@dataclass(frozen=True)
class Source:
    """A plug-in file, and the hash of its text."""

    file: Path
    digest: str


loading: ContextVar[Source | None] = ContextVar("loading", default=None)
KINDS: dict[str, "Kind"] = {}


@dataclass(frozen=True, eq=False)
class Entry:
    """One registered component. `traits` are the keyword arguments of its decorator."""

    kind: str
    name: str
    target: Callable[..., Any]
    schema: type[pydantic.BaseModel]
    traits: Mapping[str, Any]
    source: Source | None

    @property
    def summary(self) -> str:
        return " ".join(inspect.cleandoc(self.target.__doc__ or "").split("\n\n")[0].split())

    @property
    def bound(self) -> str:
        return self.traits.get("bound", "")

    @property
    def file(self) -> Path | None:
        return self.source.file if self.source else None

    @property
    def built_in(self) -> bool:
        return self.source is None and self.target.__module__.startswith("monna.")

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.target).parameters)

    @cached_property
    def nested(self) -> dict[str, "Default"]:
        """The options that are components themselves."""
        fields = self.schema.model_fields
        return {key: option.default for key, option in fields.items() if isinstance(option.default, Default)}

    def defaults(self) -> dict[str, Any]:
        return {
            key: "required" if option.is_required() else _plain(self._default(key))
            for key, option in self.schema.model_fields.items()
        }

    def _default(self, key: str) -> Any:
        return choose(self.nested[key], None, key) if key in self.nested else self.schema.model_fields[key].default


@dataclass(eq=False)
class Kind:
    """A family of components. Calling it, bare or with a name and traits, is the decorator that adds one.

    The simulator supplies a component's first `positional` parameters and those named in `supplied`.
    The others are its options.
    """

    name: str
    positional: int = 0
    supplied: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    entries: dict[str, Entry] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        KINDS[self.name] = self

    def __call__(self, name: Any = None, **traits: Any) -> Any:
        if callable(name):
            return self._add(name, None, traits)
        return lambda target: self._add(target, name, traits)

    def _add(self, target: Any, name: str | None, traits: Mapping[str, Any]) -> Any:
        name = canonical(name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", target.__name__))
        allowed = (*self.traits, "revision")
        for trait in traits.keys() - allowed:
            raise SettingError(self.name, f"the decorator of {name!r} has no {trait!r}.{nearest(trait, allowed)}")
        source, earlier = loading.get(), self.entries.get(name)
        # A notebook cell may be run again, so only built-ins and files own their names.
        if earlier and (earlier.built_in or (source and earlier.source)):
            raise SettingError(self.name, f"the name {name!r} is taken by {earlier.file or 'a built-in'}.")
        schema = schema_of(target, self.positional, self.supplied)
        self.entries[name] = Entry(self.name, name, target, schema, traits, source)
        return target


@dataclass(frozen=True)
class Default:
    """What a component-valued setting or option is when it is not given."""

    kind: Kind
    name: str
    options: tuple[tuple[str, Any], ...] = ()


def nested(kind: Kind, name: str, **options: Any) -> Any:
    """The default of an option that is itself a component."""
    return Default(kind, name, tuple(options.items()))


@dataclass(frozen=True)
class Choice:
    """A component with validated options. Calling it calls the component, with nested components built."""

    entry: Entry
    options: Mapping[str, Any]
    implied: tuple[tuple[str, Any], ...] = field(default=(), compare=False)

    @property
    def name(self) -> str:
        return self.entry.name

    def __call__(self, *arguments: Any, **supplied: Any) -> Any:
        wanted = {key: value for key, value in supplied.items() if key in self.entry.parameters}
        options = {key: value() if key in self.entry.nested else value for key, value in self.options.items()}
        return self.entry.target(*arguments, **wanted, **options)

    def __repr__(self) -> str:
        return repr(self.plain())

    def __hash__(self) -> int:
        return hash(self.entry)

    def trait(self, name: str, default: Any = None) -> Any:
        return self.entry.traits.get(name, default)

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults, and all that name files, whose content may."""
        implied = dict(self.implied)
        return {
            key: value
            for key, value in self.options.items()
            if _names_files(value) or value != (implied[key] if key in implied else self.entry._default(key))
        }

    def plain(self) -> str | dict[str, Any]:
        """As a sweep file would write it."""
        changed = {key: _plain(value) for key, value in self.changed().items()}
        return {"name": self.name, **changed} if changed else self.name

    def identity(self) -> dict[str, Any]:
        """All about it that decides a result: files count by their content."""
        marks = {"@source": self.entry.source and self.entry.source.digest, "@revision": self.trait("revision")}
        options = {key: _identity(value) for key, value in self.changed().items()}
        return {"name": self.name, **options, **{key: mark for key, mark in marks.items() if mark}}

    def flat(self, key: str) -> dict[str, Any]:
        """The name under `key` and every option under `key.option`, as scalars."""
        flat: dict[str, Any] = {key: self.name}
        rivals = self.trait("either", ())
        unused = set(rivals) - self.changed().keys() if self.changed().keys() & set(rivals) else ()
        for option, value in self.options.items():
            if isinstance(value, Choice):
                flat |= value.flat(f"{key}.{option}")
            elif option not in unused:
                plain = _plain(value)
                flat[f"{key}.{option}"] = str(plain) if isinstance(plain, list | dict) else plain
        return flat

    def family(self) -> list["Choice"]:
        """It and the components among its options."""
        return [self, *(c for value in self.options.values() if isinstance(value, Choice) for c in value.family())]


def choose(default: Default, value: Any, key: str, folder: Path | None = None) -> Choice:
    """Validate a name, or a mapping of `name` and options. Relative paths start at `folder`."""
    if isinstance(value, Choice):
        return value
    if value is None or isinstance(value, str):
        value = {"name": value}
    if not isinstance(value, Mapping):
        raise SettingError(key, f"{value!r} is not valid: expected a name, or a mapping of name and options.")
    given = dict(value)
    written = given.pop("name", None) or default.name
    entries = default.kind.entries
    if not written:
        raise SettingError(key, f"{value!r} has no name.{nearest('', entries)}")
    entry = entries.get(canonical(str(written)))
    if entry is None:
        raise SettingError(key, f"unknown {default.kind.name} {written!r}.{nearest(canonical(str(written)), entries)}")
    implied = default.options if entry.name == default.name else ()
    if not given and not any(_names_files(option.default) for option in entry.schema.model_fields.values()):
        return _bare(entry, implied, key)
    return _validated(entry, given, implied, key, folder)


@lru_cache(maxsize=512)
def _bare(entry: Entry, implied: tuple[tuple[str, Any], ...], key: str) -> Choice:
    return _validated(entry, {}, implied, key, None)


def _validated(
    entry: Entry, given: dict[str, Any], implied: tuple[tuple[str, Any], ...], key: str, folder: Path | None
) -> Choice:
    try:
        values = dict(implied) | tidied(entry.schema, given, f"{key}.")
    except SettingError as error:
        raise SettingError(error.key, f"for {entry.name}, {error.problem}") from None
    rivals = [option for option in entry.traits.get("either", ()) if values.get(option) is not None]
    if len(rivals) > 1:
        raise SettingError(f"{key}.{rivals[1]}", f"give either {rivals[0]} or {rivals[1]}, not both.")
    for option, default in entry.nested.items():
        values[option] = choose(default, values.get(option), f"{key}.{option}", folder)
    try:
        options = dict(entry.schema(**values))
    except pydantic.ValidationError as error:
        raise explained(error, entry.schema, f"{key}.") from None
    return Choice(entry, {option: _anchored(value, folder) for option, value in options.items()}, implied)


def _names_files(value: Any) -> bool:
    return isinstance(value, Path) or (isinstance(value, list | tuple) and any(map(_names_files, value)))


def _anchored(value: Any, folder: Path | None) -> Any:
    if isinstance(value, Path):
        return (folder or Path.cwd()) / value.expanduser()
    return type(value)(_anchored(item, folder) for item in value) if _names_files(value) else value


def catalogue() -> list[Entry]:
    """Every component, kind by kind."""
    return [entry for kind in KINDS.values() for entry in kind.entries.values()]


def _plain(value: Any) -> Any:
    match value:
        case Choice():
            return value.plain()
        case Path():
            return str(value)
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {str(key): _plain(value[key]) for key in sorted(value, key=str)}
    return value


def _identity(value: Any) -> Any:
    if isinstance(value, Choice):
        return value.identity()
    if not isinstance(value, Path):
        return [_identity(item) for item in value] if _names_files(value) else _plain(value)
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


protocol = Kind("protocol", traits=("bound", "either"))
dataset = Kind("dataset", supplied=("root",), traits=("facts", "augments"))
model = Kind("model", positional=2)
partition = Kind("partition", positional=3, traits=("check",))
aggregator = Kind("aggregator", 1, ("f", "pivot"), ("bound", "check", "sketchable", "tables"))
pre_aggregator = Kind("pre_aggregator", 1, ("f", "pivot"), ("bound", "count", "sketchable"))
attack = Kind("attack", positional=1, traits=("check", "poisons"))
lr_schedule = Kind("lr_schedule")
selection = Kind("selection")
server_optimizer = Kind("server_optimizer")
codec = Kind("codec")
privacy = Kind("privacy", traits=("either",))
