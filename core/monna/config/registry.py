"""The components that a trial can name, built-in or a user's own."""

import importlib
import inspect
import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import pydantic

from monna.config.options import Configurable, canonical, is_configurable, schema_of
from monna.config.specs import (
    AggregatorSpec,
    AttackSpec,
    AugmentationSpec,
    BoundedSpec,
    DatasetSpec,
    PartitionSpec,
    RuleSpec,
    Spec,
)
from monna.errors import SettingError, nearest
from monna.usercode.source import Source

S = TypeVar("S", bound=Spec)

loading: ContextVar[Source | None] = ContextVar("loading", default=None)
KINDS: dict[str, "Kind"] = {}


@dataclass(frozen=True, eq=False)
class Entry(Generic[S]):
    """One component. `spec` holds the keyword arguments of its decorator."""

    kind: str
    name: str
    target: Callable[..., Any]
    schema: type[pydantic.BaseModel]
    spec: S
    source: Source | None
    """The plug-in file that defines it. A built-in has none, and neither has a script's component."""
    built_in: bool
    """Whether it is monna's own, so that ids leave its code out."""

    @property
    def summary(self) -> str:
        return " ".join(inspect.cleandoc(self.target.__doc__ or "").split("\n\n")[0].split())

    @property
    def bound(self) -> str:
        return self.spec.bound if isinstance(self.spec, BoundedSpec) else ""

    @property
    def file(self) -> Path | None:
        return self.source.file if self.source else None

    def is_a(self, base: type[Configurable]) -> bool:
        return isinstance(self.target, type) and issubclass(self.target, base)

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return tuple(inspect.signature(self.target).parameters)

    @cached_property
    def nested(self) -> dict[str, "Default"]:
        """The options that are components themselves."""
        options = self.schema.model_fields
        return {key: option.default for key, option in options.items() if isinstance(option.default, Default)}


@dataclass(eq=False)
class Kind(Generic[S]):
    """A family of components. Calling it, bare or with a name and a spec's fields, is the decorator that adds one.

    The simulator supplies a function's first `positional` parameters and those named in `supplied`.
    The others are its options.
    """

    name: str
    spec: type[S]
    positional: int = 0
    supplied: tuple[str, ...] = ()
    built_ins: dict[str, Entry[S]] = field(default_factory=dict, repr=False)
    own: dict[str, Entry[S]] = field(default_factory=dict, repr=False)
    """The user's components. One of them hides a built-in of the same name, so a new built-in breaks no program."""

    def __post_init__(self) -> None:
        KINDS[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """Each process has its own, so a component that holds one neither sends nor hashes all its entries."""
        return _kind_named, (self.name,)

    def __call__(self, name: Any = None, **spec: Any) -> Any:
        if callable(name):
            return self._add(name, None, spec)
        return lambda target: self._add(target, name, spec)

    def describe(self, target: Any, name: str | None, spec: Mapping[str, Any]) -> Entry[S]:
        """The entry that the decorator would add."""
        name = canonical(name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", target.__name__))
        allowed = [each.name for each in fields(self.spec)]
        for unknown in spec.keys() - allowed:
            raise SettingError(self.name, f"the decorator of {name!r} has no {unknown!r}.{nearest(unknown, allowed)}")
        if is_configurable(target):
            schema, spec = schema_of(target, 0, ()), {**target.implied_spec, **spec}
        else:
            schema = schema_of(target, self.positional, (*self.supplied, *spec.get("reads", ())))
        return Entry(self.name, name, target, schema, self.spec(**spec), loading.get(), built_in=False)

    @property
    def entries(self) -> Mapping[str, Entry[S]]:
        """What each name stands for."""
        load_built_ins()
        return ChainMap(self.own, self.built_ins)

    @entries.setter
    def entries(self, entries: Mapping[str, Entry[S]]) -> None:
        self.own = {name: entry for name, entry in entries.items() if entry is not self.built_ins.get(name)}

    @property
    def displaced(self) -> dict[str, Entry[S]]:
        return {name: entry for name, entry in self.built_ins.items() if self.is_hidden(name)}

    def remove(self, name: str) -> None:
        del self.own[name]

    def is_hidden(self, name: str) -> bool:
        """Whether a component of the user's has taken the name of a built-in."""
        load_built_ins()
        return name in self.own and name in self.built_ins

    def _add(self, target: Any, name: str | None, spec: Mapping[str, Any]) -> Any:
        entry = self.describe(target, name, spec)
        if self._is_new_built_in(entry):
            self.built_ins[entry.name] = replace(entry, built_in=True)
            return target
        # A notebook cell may be run again, so only files own their names.
        earlier = self.own.get(entry.name)
        if earlier and earlier.source and entry.source:
            raise SettingError(self.name, f"the name {entry.name!r} is taken by {earlier.file}.")
        self.own[entry.name] = entry
        return target

    def _is_new_built_in(self, entry: Entry[S]) -> bool:
        """A user may register a built-in's function again, bare or wrapped, and that is a component of the user's."""
        if entry.source or not entry.target.__module__.startswith("monna."):
            return False
        return all(inspect.unwrap(entry.target) is not inspect.unwrap(each.target) for each in self.built_ins.values())


@cache
def load_built_ins() -> None:
    """They register themselves, as plug-ins do. They need torch, and so wait until a component is first looked up."""
    importlib.import_module("monna.components")


def _kind_named(name: str) -> Kind:
    return KINDS[name]


@dataclass(frozen=True)
class Default:
    """What a component-valued setting or option is when it is not given."""

    kind: Kind
    name: str
    options: tuple[tuple[str, Any], ...] = ()


def nested(kind: Kind, name: str, **options: Any) -> Any:
    """The default of an option that is itself a component."""
    return Default(kind, name, tuple(options.items()))


def catalogue() -> list[Entry]:
    """Every component, kind by kind."""
    return [entry for kind in KINDS.values() for entry in kind.entries.values()]


protocol = Kind("protocol", BoundedSpec)
topology = Kind("topology", Spec, positional=1, supplied=("rng",))
dataset = Kind("dataset", DatasetSpec, supplied=("root",))
model = Kind("model", Spec, positional=2)
task = Kind("task", Spec)
partition = Kind("partition", PartitionSpec, positional=3)
augmentation = Kind("augmentation", AugmentationSpec, positional=1, supplied=("draws",))
aggregator = Kind("aggregator", AggregatorSpec, positional=1, supplied=("f", "pivot"))
pre_aggregator = Kind("pre_aggregator", RuleSpec, positional=1, supplied=("f", "pivot"))
attack = Kind("attack", AttackSpec, positional=1)
lr_schedule = Kind("lr_schedule", Spec)
selection = Kind("selection", Spec)
server_optimizer = Kind("server_optimizer", Spec)
codec = Kind("codec", Spec)
privacy = Kind("privacy", Spec)
