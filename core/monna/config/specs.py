"""What a component's decorator may say about it. Each kind of component has one of these."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


def _float32() -> Any:
    import torch

    return torch.float32


@dataclass(frozen=True)
class DataFacts:
    """What planning needs to know of a data set. In regression, `classes` counts an example's targets."""

    shape: tuple[int, ...]
    classes: int
    train_size: int
    test_size: int
    dtype: Any = field(default_factory=_float32)
    absent: tuple[int, ...] = ()
    """The labels below `classes` that no example has."""
    test_shape: tuple[int, ...] | None = None
    """If it is not `shape`."""
    examples: tuple[Any, ...] = field(default=(), compare=False, repr=False)
    """Two real inputs of the training set, and two of the test set."""
    notes: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Spec:
    revision: int | str | None = None
    """Raised to give the component's trials new ids."""
    either: tuple[str, ...] = ()
    """Options of which at most one may be given."""
    needs: Callable[..., None] | None = None
    """Of the settings. Raises `BoundError`, with the reason, where the component makes no sense."""
    equivalent: Callable[..., Mapping[str, Any]] | None = None
    """Of the settings and the options: other values of options that give this trial the same result, for its id."""


@dataclass(frozen=True)
class BoundedSpec(Spec):
    bound: str = ""
    """What it needs of k and f, or of n and f."""


@dataclass(frozen=True)
class RuleSpec(BoundedSpec):
    """Of an aggregator or a pre-aggregator."""

    check: Callable[..., None] | None = None
    """Of k, f and the options. Raises `BoundError` for what `bound` cannot express."""
    count: Callable[..., int] | None = None
    """Of k and the options: how many vectors a pre-aggregator leaves."""
    sketchable: bool = False
    """Whether exact distances and a sample of the coordinates give a fair estimate of its result."""
    random: bool = False
    """Whether it draws random numbers, so that a search should average over several draws."""
    tables: bool = True
    """Whether it builds (r, k, k) tables, so that many receivers are best served in groups."""
    rho: float | None = None
    """Its ρ, if it is proved robust on graphs with λ₂ > 2ρb."""


@dataclass(frozen=True)
class AggregatorSpec(RuleSpec):
    on_updates: bool = False
    """Whether a function gets updates under every protocol, and returns one. A class always does."""


@dataclass(frozen=True)
class AttackSpec(Spec):
    check: Callable[..., None] | None = None
    """Of the settings, the number of classes, d and the options."""
    poisons: bool = False
    """Whether the attackers train, on data that they have changed."""
    knows_receivers: bool = False
    """Whether it asks for each peer's own previous model, which then has to be kept."""


@dataclass(frozen=True)
class DatasetSpec(Spec):
    facts: DataFacts | None = None
    """Spares planning the download."""
    augments: bool | Mapping[str, Any] = False
    """Whether its option `augment` asks for the augmentation `crop`, or with which options."""
    reads: tuple[str, ...] = ()
    """Which of its parameters are attributes of the trial's settings, and not options."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """The task, model or partition that a trial has unless it names another."""
    check: Callable[..., None] | None = None
    """Of the options, before any file is read."""
    optimum: Callable[..., Any] | None = None
    """Of the honest nodes' (inputs, targets) and the settings: the best model (d,), if it is known."""
    pure: bool = False
    """Whether it gives the same arrays whenever its options and files are the same. It is then loaded once in a
    process, and the arrays are not hashed to check that."""
    loads_quickly: bool = False
    """Whether planning may load it although it declares `facts`, and so check the shards before the run."""


@dataclass(frozen=True)
class PartitionSpec(Spec):
    check: Callable[..., None] | None = None
    """Of n, the number of classes and the options."""
    reads: tuple[str, ...] = ()
    """Which it takes of `rows` and `clients`: for each label, its row in the training set and its client."""


@dataclass(frozen=True)
class AugmentationSpec(Spec):
    draws: int = 0
    """If any, it takes a whole batch, and `draws` (examples, that many) of uniform numbers."""
