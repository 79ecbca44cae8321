"""A trial's choice of one component, with its options validated."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Generic

from pydantic.fields import FieldInfo

from monna.config import hub
from monna.config.options import canonical, tidied, validated
from monna.config.other_names import our_spelling
from monna.config.registry import KINDS, Default, DefaultList, Entry, Kind, S
from monna.config.suites import SUITES
from monna.config.used_code import CodeReader
from monna.errors import SettingError, nearest
from monna.usercode import confinement
from monna.usercode.files import PinnedPath
from monna.usercode.fingerprint import Fingerprint
from monna.usercode.generators import Position
from monna.usercode.source import Source
from monna.usercode.values import is_scalar, is_told_by_repr, paths_in, with_paths


@dataclass(frozen=True)
class Pinned:
    """What a component of a sweep reads, as it was when the sweep was loaded."""

    sources: tuple[Source, ...]
    files: Mapping[Path, PinnedPath]
    positions: Sequence[Position] = ()


@dataclass(frozen=True, eq=False)
class Choice(Generic[S]):
    """A component with validated options, as a setting holds it. Calling it calls the function or builds the class."""

    entry: Entry[S]
    values: Mapping[str, Any]
    """The value of every option, with nested components as choices, or tuples of them."""
    implied: tuple[tuple[str, Any], ...] = ()
    """For a nested component, the options that its parent's default gives it in place of its own defaults."""
    pinned: Pinned | None = None
    """Only a sweep's choices are pinned. Any other reads the code and the files as they are now."""

    @property
    def name(self) -> str:
        """The component's name."""
        return self.entry.name

    @cached_property
    def spec(self) -> S:
        """What its decorator says, with all that follows from the components nested in it."""
        inner = [each.spec for each in self.inner().values() if each.entry.kind == self.entry.kind]
        return self.entry.spec.around(inner) if inner else self.entry.spec

    def is_built_in(self, name: str) -> bool:
        """Whether it is the built-in of that name, and no component of the user's that has taken the name."""
        return self.entry.built_in and self.name == name

    @property
    def options(self) -> Mapping[str, Any]:
        """The options as the component gets them. A path leads to the bytes that count in the id, maybe in a copy."""
        if not (self.pinned and (files := self.pinned.files)):
            return self.values
        return {key: with_paths(value, lambda path: files[path].place()) for key, value in self.values.items()}

    def __call__(self, *arguments: Any, **supplied: Any) -> Any:
        return self.partial(**supplied)(*arguments)

    def partial(self, **supplied: Any) -> Callable[..., Any]:
        """The component with its options filled in, and with those of the `supplied` arguments that it names."""
        if confinement.current and not self.pinned:
            confinement.check_component(self.entry.kind, self.name)
            confinement.check_paths(self.name, self.paths())
        wanted = {key: value for key, value in supplied.items() if key in self.entry.parameters}
        options = {key: _own(value) for key, value in self.with_inner(lambda _, inner: _built(inner)).options.items()}
        return partial(self.entry.target, **wanted | options)

    def inner(self) -> dict[str, "Choice"]:
        """The components among its own options, each under its option's name and its place in a list."""
        found: dict[str, Choice] = {}
        self.with_inner(found.setdefault)
        return found

    def with_inner(self, replacement: Callable[[str, "Choice"], Any]) -> "Choice[S]":
        """The choice with a replacement for each of the `inner` components."""
        if not self.entry.nested:
            return self
        nested = {key: _replaced(key, self.values[key], replacement) for key in self.entry.nested}
        return replace(self, values={**self.values, **nested})

    def as_in(self, settings: Any) -> "Choice[S]":
        """The choice with the values that options such as `auto` come to under these settings."""
        choice = self.with_inner(lambda _, inner: inner.as_in(settings))
        if not self.spec.equivalent:
            return choice
        return replace(choice, values={**choice.values, **self.spec.equivalent(settings, **self.options)})

    def paths(self) -> list[Path]:
        """The files and folders that its own options name."""
        return [path for key, value in self.values.items() if key not in self.entry.nested for path in paths_in(value)]

    def skips_hidden(self, path: Path) -> bool:
        """Whether it passes over the hidden entries of this one of its `paths`."""
        skipping = (*self.spec.skips_hidden, *self.spec.on_hub)
        return all(key in skipping for key, value in self.values.items() if path in paths_in(value))

    def sources(self) -> tuple[Source, ...]:
        """The user's code that it runs, its own first."""
        return self.pinned.sources if self.pinned else CodeReader().sources_of(self.entry, self.values)

    def __repr__(self) -> str:
        return repr(self.plain())

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Choice) and self.entry is other.entry):
            return False
        return not any(differs(value, other.values[key]) for key, value in self.values.items())

    def __hash__(self) -> int:
        return hash(self.entry)

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults, and all that name files, since their content counts."""
        implied = dict(self.implied)
        return {
            key: value
            for key, value in self.values.items()
            if paths_in(value) or differs(value, implied[key] if key in implied else _default(self.entry, key))
        }

    def plain(self) -> str | dict[str, Any]:
        """As a sweep file would write it."""
        changed = {key: as_written(value) for key, value in self.changed().items()}
        return {"name": self.name, **changed} if changed else self.name

    def flat(self, key: str) -> dict[str, Any]:
        """The name under `key` and every option under `key.option`, as scalars."""
        flat: dict[str, Any] = {key: self.name}
        rivals = set(self.spec.either)
        given = rivals & self.changed().keys() if rivals else set()
        unused = rivals - given if given else set()
        for option, value in self.values.items():
            if isinstance(value, Choice):
                flat |= value.flat(f"{key}.{option}")
            elif option in self.entry.nested:
                flat[f"{key}.{option}"] = "+".join(each.name for each in value)
                for place, each in enumerate(value):
                    flat |= each.flat(f"{key}.{option}.{place}")
            elif option not in unused:
                flat[f"{key}.{option}"] = _as_scalar(as_written(value))
        return flat

    def family(self) -> list["Choice"]:
        """It and the components among its options."""
        if not self.entry.nested:
            return [self]
        return [self, *(member for inner in self.inner().values() for member in inner.family())]


def with_each_choice(setting: Any, replacement: Callable[[Choice], Any]) -> Any:
    """A setting's value with a replacement for its component, or a list of them for a chain of components."""
    if isinstance(setting, tuple):
        return [replacement(stage) for stage in setting]
    return replacement(setting) if isinstance(setting, Choice) else setting


def _replaced(key: str, option: Any, replacement: Callable[[str, Choice], Any]) -> Any:
    if isinstance(option, tuple):
        return tuple(_replaced(f"{key}.{place}", each, replacement) for place, each in enumerate(option))
    return replacement(key, option) if isinstance(option, Choice) else option


def _built(inner: Choice) -> Any:
    """A function has nothing to build, and a rule runs only within a defence. Calling the choice calls either."""
    return inner() if isinstance(inner.entry.target, type) and inner.entry.kind != "aggregator" else inner


def _as_scalar(plain: Any) -> Any:
    if is_scalar(plain):
        return plain
    return re.sub(r" at 0x[0-9a-f]+>", ">", str(plain))


def _own(option: Any) -> Any:
    """Trials share their choices, so a component must not be able to edit one."""
    return copy.deepcopy(option) if isinstance(option, list | dict | set) else option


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
    if not written:
        raise SettingError(key, f"{value!r} has no name.{nearest('', default.kind.entries)}")
    entry = _entry_named(default.kind, written, key)
    implied = default.options_for(entry.name)
    if given or not _is_always_the_same(entry):
        return _validated(entry, given, implied, key, folder)
    return _bare(entry, implied, key)


def _choose_list(default: Default, value: Any, key: str, folder: Path | None) -> tuple[Choice, ...]:
    if value in (None, [], ()):
        raise SettingError(key, f"this option is required: list one {default.kind.name} or more.")
    return tuple(choose(default, each, key, folder) for each in (value if isinstance(value, list | tuple) else [value]))


def _entry_named(kind: Kind[S], written: Any, key: str) -> Entry[S]:
    name = canonical(str(written))
    if entry := kind.entries.get(name):
        return entry
    if kind.name == "attack" and name in SUITES:
        raise SettingError(key, f"{name} is several trials. Take one attack of monna.SUITES[{name!r}].")
    confinement.check_component(kind.name, name)
    elsewhere = "".join(f" There is a `{each.name}` of that name." for each in KINDS.values() if name in each.entries)
    advice = our_spelling(kind.name, written, kind.entries) or nearest(written, kind.entries)
    raise SettingError(key, f"unknown {kind.name} {written!r}.{elsewhere}{advice}")


def unregistered(kind: Kind[S], target: Callable[..., Any]) -> Choice[S]:
    """A function or class that no decorator has seen, with its default options."""
    return _validated(kind.describe(target, None, {}), {}, (), kind.name, None)


@lru_cache(maxsize=512)
def _is_always_the_same(entry: Entry) -> bool:
    """Whether its defaults depend neither on the folder nor on what a nested component's name stands for."""
    has_paths = any(paths_in(option.default) for option in entry.schema.model_fields.values())
    return not (entry.nested or entry.spec.on_hub or has_paths)


@lru_cache(maxsize=512)
def _bare(entry: Entry, implied: tuple[tuple[str, Any], ...], key: str) -> Choice:
    """A large grid makes the same choice many thousand times."""
    return _validated(entry, {}, implied, key, None)


def _validated(
    entry: Entry, given: dict[str, Any], implied: tuple[tuple[str, Any], ...], key: str, folder: Path | None
) -> Choice:
    try:
        values = dict(implied) | tidied(entry.schema, given, f"{key}.")
    except SettingError as error:
        raise SettingError(error.key, f"for {entry.name}, {error.problem}") from None
    rivals = [option for option in entry.spec.either if values.get(option) is not None]
    if len(rivals) > 1:
        raise SettingError(f"{key}.{rivals[1]}", f"give either {rivals[0]} or {rivals[1]}, not both.")
    for option, default in entry.nested.items():
        chosen = _choose_list if isinstance(default, DefaultList) else choose
        values[option] = chosen(default, values.get(option), f"{key}.{option}", folder)
    options = dict(validated(entry.schema, values, f"{key}."))
    for option in entry.spec.on_hub:
        options[option] = options[option] and hub.pinned(options[option], folder, f"{key}.{option}")
    return Choice(entry, {option: _anchored(value, folder) for option, value in options.items()}, implied)


def differs(value: Any, default: Any) -> bool:
    try:
        if value == default:
            return False
    except (ValueError, RuntimeError):  # arrays have no single answer
        pass
    if isinstance(value, Choice) or isinstance(default, Default) or is_told_by_repr(value):
        return True
    # An object without `__eq__` is unequal to its own copy.
    return value is not default and Fingerprint(value).digest != Fingerprint(default).digest


def _anchored(value: Any, folder: Path | None) -> Any:
    return with_paths(value, lambda path: (folder or Path.cwd()) / path.expanduser())


def defaults(entry: Entry) -> dict[str, Any]:
    """Each option's default, as a sweep file would write it."""
    return {
        key: "required" if _is_required(option) else as_written(_default(entry, key))
        for key, option in entry.schema.model_fields.items()
    }


def _is_required(option: FieldInfo) -> bool:
    return option.is_required() or isinstance(option.default, DefaultList)


def _default(entry: Entry, key: str) -> Any:
    default = entry.schema.model_fields[key].default
    return choose(default, None, key) if type(default) is Default else default


def as_written(value: Any) -> Any:
    """An option's value as a sweep file would write it."""
    match value:
        case Choice():
            return value.plain()
        case Path():
            return str(value)
        case list() | tuple():
            return [as_written(item) for item in value]
        case set() | frozenset():
            return sorted(map(as_written, value), key=repr)
        case dict():
            return {str(key): as_written(value[key]) for key in sorted(value, key=str)}
    return value
