"""The components that a trial can name, built-in or a user's own."""

import hashlib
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
from monna.usercode import mentions

S = TypeVar("S", bound=Spec)


@dataclass(frozen=True)
class Sibling:
    """A module of the user's own that a component imports. A bare folder counts as having an empty `__init__.py`."""

    file: Path
    text: str


@dataclass(frozen=True)
class Source:
    """A plug-in file or a script's component, and the hash of its code and of its siblings' texts."""

    file: Path
    digest: str
    text: str = field(default="", compare=False, repr=False)
    siblings: Mapping[str, Sibling] = field(default_factory=dict, compare=False, repr=False)
    """By the names of their modules."""

    @classmethod
    def of_file(cls, file: Path, text: str, siblings: Mapping[str, Sibling]) -> "Source":
        return cls(file, _digest(text, {name: each.text for name, each in siblings.items()}), text, siblings)

    @classmethod
    def without_text(cls, file: Path, fingerprint: str, siblings: Mapping[str, Sibling]) -> "Source":
        """A fingerprint is blind to comments and layout, and so is this digest."""
        texts = {name: mentions.syntax_of(each.text) for name, each in siblings.items()}
        return cls(file, _digest(fingerprint, texts), "", siblings)

    def files(self) -> dict[str, Path]:
        """It and its siblings, by the paths from its folder at which it would find them."""
        return {name: each.file for name, each in self._by_path().items()}

    def texts(self) -> dict[str, str]:
        """By the same paths."""
        return {name: each.text for name, each in self._by_path().items()}

    def _by_path(self) -> dict[str, Sibling]:
        found = {self.file.name: Sibling(self.file, self.text)}
        for module, sibling in self.siblings.items():
            ending = "/__init__.py" if sibling.file.name == "__init__.py" else ".py"
            found[module.replace(".", "/") + ending] = sibling
        return {name: each for name, each in found.items() if each.text}


def _digest(code: str, siblings: Mapping[str, str]) -> str:
    whole = "".join([code, *(f"\0{name}\0{text}" for name, text in siblings.items())])
    return hashlib.sha256(whole.encode()).hexdigest()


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
        return Entry(self.name, name, target, schema, self.spec(**spec), loading.get())

    def put(self, entry: Entry[S]) -> None:
        """In the place of any other of its name."""
        earlier = self.entries.get(entry.name)
        if earlier and earlier.built_in:
            self.displaced[entry.name] = earlier
        self.entries[entry.name] = entry

    def remove(self, name: str) -> None:
        if name in self.displaced:
            self.entries[name] = self.displaced.pop(name)
        else:
            del self.entries[name]

    def _add(self, target: Any, name: str | None, spec: Mapping[str, Any]) -> Any:
        entry = self.describe(target, name, spec)
        earlier = self.entries.get(entry.name)
        if earlier and earlier.built_in and is_reserved(self.name, entry.name):
            raise SettingError(self.name, f"the name {entry.name!r} is taken by a built-in.")
        # A notebook cell may be run again, so only files own their names.
        if earlier and earlier.source and entry.source:
            raise SettingError(self.name, f"the name {entry.name!r} is taken by {earlier.file}.")
        self.put(entry)
        return target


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
