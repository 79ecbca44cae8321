"""The components that a trial can name, built-in or a user's own."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import pydantic

from monna.config.options import Configurable, canonical, is_configurable, schema_of
from monna.config.reserved import is_reserved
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

S = TypeVar("S", bound=Spec)


@dataclass(frozen=True)
class Sibling:
    """A file that a plug-in imports. A folder with no `__init__.py` counts as having an empty one."""

    file: Path
    text: str


@dataclass(frozen=True)
class Source:
    """A plug-in file, and the hash of its text and of the texts that it imports from beside it."""

    file: Path
    digest: str
    text: str = field(default="", compare=False, repr=False)
    siblings: Mapping[str, "Sibling"] = field(default_factory=dict, compare=False, repr=False)
    """By the names of their modules."""

    def files(self) -> dict[str, Path]:
        """It and its siblings, by their paths from its folder."""
        files = [self.file, *(sibling.file for sibling in self.siblings.values() if sibling.text)]
        return {file.relative_to(self.file.parent).as_posix(): file for file in files}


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

    @property
    def summary(self) -> str:
        return " ".join(inspect.cleandoc(self.target.__doc__ or "").split("\n\n")[0].split())

    @property
    def bound(self) -> str:
        return self.spec.bound if isinstance(self.spec, BoundedSpec) else ""

    @property
    def file(self) -> Path | None:
        return self.source.file if self.source else None

    @property
    def built_in(self) -> bool:
        return self.source is None and self.target.__module__.startswith("monna.")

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
    entries: dict[str, Entry[S]] = field(default_factory=dict, repr=False)
    displaced: dict[str, Entry[S]] = field(default_factory=dict, repr=False)
    """The built-ins whose names users' components have taken."""

    def __post_init__(self) -> None:
        KINDS[self.name] = self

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
        return Entry(self.name, name, target, schema, self.spec(**spec), loading.get())

    def remove(self, name: str) -> None:
        if name in self.displaced:
            self.entries[name] = self.displaced.pop(name)
        else:
            del self.entries[name]

    def _add(self, target: Any, name: str | None, spec: Mapping[str, Any]) -> Any:
        entry = self.describe(target, name, spec)
        earlier = self.entries.get(entry.name)
        if earlier and earlier.built_in and not is_reserved(self.name, entry.name):
            self.displaced[entry.name] = earlier
        # A notebook cell may be run again, so only built-ins and files own their names.
        elif earlier and (earlier.built_in or (entry.source and earlier.source)):
            raise SettingError(self.name, f"the name {entry.name!r} is taken by {earlier.file or 'a built-in'}.")
        self.entries[entry.name] = entry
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
