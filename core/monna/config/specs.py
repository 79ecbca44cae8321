"""What a component's decorator may say about it. Each kind of component has one of these."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self


@dataclass(frozen=True)
class Spec:
    """The keywords that every decorator takes."""

    revision: int | str | None = None
    """Set it to 1, then 2, to give the component's trials new ids. Do so when something has changed that monna cannot
    see, such as a file that the code opens by itself."""
    either: tuple[str, ...] = ()
    """The names of options of which at most one may be given."""
    needs: Callable[..., None] | None = None
    """A function `needs(settings)` that raises `BoundError`, with the reason, for a trial in which the component makes
    no sense. A sweep then skips that cell."""
    equivalent: Callable[..., Mapping[str, Any]] | None = None
    """A function `equivalent(settings, **options)` that returns other values for some options, which give this trial
    the same result. The id goes by those values, so that `auto` and what it comes to are one trial."""
    pure: bool = False
    """Declares that the component draws random numbers only from the keys that it is given, needs no autograd, and
    changes neither its inputs nor its own attributes. The simulator then skips the copies, the checks and the seeding
    of global generators that otherwise protect results, which saves up to a tenth of a fast round. A pure rule that
    draws must also say `random`. A pure data set gives the same arrays whenever its options and files are the same. A
    subclass has to declare this again."""
    on_hub: tuple[str, ...] = ()
    """The names of options, of the type `str | Path`, that name a pretrained model: a folder, or a model on the Hugging
    Face hub. A folder arrives as a `Path`, and a name as `name@commit`, so what either stands for counts in the id.
    `hub_files` finds the files of both. They need the extra `text`."""
    skips_hidden: tuple[str, ...] = ()
    """The names of options with a folder whose hidden entries, such as `.git` or `Thumbs.db`, the component never
    reads. Those then neither count in the id nor travel to workers. That holds for the options under `on_hub` too."""

    def around(self, inner: Sequence[Self]) -> Self:
        # What holds of a component that runs others of its kind.
        return replace(self, pure=all(each.pure for each in (self, *inner)))


@dataclass(frozen=True)
class BoundedSpec(Spec):
    """The keywords of `protocol`."""

    bound: str = ""
    """What the protocol needs of n and f, as `monna list` shows it. Its method `check` has to enforce that."""


@dataclass(frozen=True)
class RuleSpec(BoundedSpec):
    """The keywords of `pre_aggregator`, which `aggregator` takes too."""

    bound: str = ""
    """How many vectors k the rule needs when f of them are assumed bad, such as `"k > 2f"` or `"k >= 2f + 3"`. A sweep
    skips the cells that have too few."""
    check: Callable[..., None] | None = None
    """A function `check(k, f, **options)` that raises `BoundError` for what `bound` cannot express."""
    count: Callable[..., int] | None = None
    """For a pre-aggregator that changes the number of vectors: a function `count(k, **options)` that returns how many
    it leaves. The steps after it do not know the senders."""
    sketchable: bool = False
    """Declares that a batched rule uses only the inbox's distances, or treats each coordinate alike. An attack's search
    then runs it on a sample of the coordinates, which is much faster."""
    shortcuts: bool = True
    """An attack's search may try a rule that is not `sketchable` on stand-ins of few coordinates, and under
    `torch.vmap`. With `False`, it calls the rule as the real exchange does, which is much slower."""
    random: bool = False
    """Declares that the rule draws random numbers, so that an attack's search averages over several draws. On the CPU
    the search also finds that out by itself, unless the rule is `pure`."""
    tables: bool = True
    """A batched rule usually compares all pairs of messages, and `monna plan` counts that memory. If yours does not,
    pass `tables=False`, and more receivers are served at once."""
    rho: float | None = None
    """The rule's constant ρ, if it is proved robust on graphs with λ₂ > 2ρb. The report then says which trials the
    proof covers."""

    def around(self, inner: Sequence[Self]) -> Self:
        return replace(super().around(inner), random=any(each.random for each in (self, *inner)))


@dataclass(frozen=True)
class AggregatorSpec(RuleSpec):
    """The keywords of `aggregator`."""

    on_updates: bool = False
    """Makes a function get updates in place of messages under every protocol, and return an update. A class always
    does."""
    coordinatewise: bool = False
    """Declares that each coordinate of the result depends on that coordinate of the vectors alone. `gas` then applies
    the rule to all its groups in one call."""
    signs_only: bool = False
    """Declares that the rule reads only the signs of the updates. The uplink then counts one bit for each coordinate,
    unless the messages are models, or a codec or a pre-aggregator reads them first."""
    tune: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """The rule's main option and two values for it, as in `{"radius": [0.1, 1]}`. `monna audit` scores the rule at the
    better one, unless its command gives that option."""


@dataclass(frozen=True)
class AttackSpec(Spec):
    """The keywords of `attack`."""

    check: Callable[..., None] | None = None
    """A function `check(settings, classes, d, **options)` that raises `SettingError` at plan time, once the number of
    classes and the model's size d are known."""
    caveats: Callable[..., Sequence[str]] | None = None
    """A function `caveats(settings)` that returns sentences which `plan`, `run` and the report should say."""
    poisons: bool = False
    """Declares that the attackers train as honest nodes do, on data that they have changed. A function then takes the
    number of classes, and returns the new label of each. A `DataAttack` need not say it."""
    knows_receivers: bool = False
    """Declares that the attack calls `view.to_each` or `view.trusted_updates`, for which each peer's previous model has
    to be kept."""
    knows_length: bool = False
    """Declares that the attack asks for `view.rounds_left`. A longer run then no longer continues a shorter one, so
    `rounds` counts in the trial's id."""
    looks_back: bool = True
    """Whether the attack may ask for the models that the round began with, as `view.previous` and `view.updates` do.
    `False` saves peers a pass over their models."""

    def around(self, inner: Sequence[Self]) -> Self:
        needs = ("poisons", "knows_receivers", "knows_length", "looks_back")
        needed: dict[str, Any] = {need: any(getattr(each, need) for each in (self, *inner)) for need in needs}
        return replace(super().around(inner), **needed)


@dataclass(frozen=True)
class DatasetSpec(Spec):
    """The keywords of `dataset`."""

    facts: Any = None
    """A `DataFacts(shape, classes, train_size, test_size)`. With it, planning need not load or download the data."""
    loads_quickly: bool = False
    """Lets planning load the data although `facts` are given, and so check the shards before the run."""
    may_have_clients: bool = True
    """With `False`, planning refuses a partition that needs clients without loading the data."""
    augments: bool | Mapping[str, Any] = False
    """Makes the data set's option `augment` ask for the augmentation `crop`. Pass `True`, or the crop's options."""
    reads: tuple[str, ...] = ()
    """The parameters of the function that are no options, but get the attribute of the same name from the trial's
    settings, such as `n` or `has_classes`."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """The `task`, `model` or `partition` of a trial that names none, as in `{"task": "regression"}`."""
    check: Callable[..., None] | None = None
    """A function `check(**options)` that raises `SettingError` before any file is read."""
    optimum: Callable[..., Any] | None = None
    """A function `optimum(shards, settings)` of the honest nodes' (inputs, targets). It returns the best model as a
    tensor `(d,)`, or None if that is not known. The trial then logs `distance_to_optimum`."""


@dataclass(frozen=True)
class PartitionSpec(Spec):
    """The keywords of `partition`."""

    check: Callable[..., None] | None = None
    """A function `check(n, classes, **options)` that raises `SettingError` at plan time."""
    reads: tuple[str, ...] = ()
    """Which further arguments the function takes: `rows`, each label's row in the training set, and `clients`, each
    label's client, numbered from 0."""
    fills_shards: bool = False
    """Declares that no node is left without an example, so that planning need not deal the data to find out."""


@dataclass(frozen=True)
class AugmentationSpec(Spec):
    """The keywords of `augmentation`."""

    draws: int = 0
    """If it is not 0, the function has the fast form. It gets all nodes' inputs at once, and as `draws` this many
    uniform numbers in [0, 1) for each input."""
