"""The settings of a trial.

To add one, declare it here, and give it its frozen default in `defaults.py`, which keeps existing ids as they are.
Every protocol then accepts it, unless it names the setting in its `ignores`. A setting that changes the gradients acts
in `Nodes.gradients`, and must also turn off the shortcuts in `Nodes.descend`.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, InstanceOf

from monna.config import registry
from monna.config.bounds import check_defence
from monna.config.choice import Choice
from monna.config.options import STRICT, BelowOne, Count, Index, NonNegative, Positive
from monna.config.registry import Default, Kind, nested
from monna.config.roster import Roster, roster_of
from monna.config.specs import AttackSpec, AugmentationSpec, DatasetSpec, PartitionSpec, RuleSpec
from monna.errors import BoundError

_MOST_NODES = 1_000_000
# Programs write 10**9 for as many as there are.
_MOST_ROUNDS = _MOST_EXAMPLES = 10**10

DIALS = ("lr", "momentum", "weight_decay", "norm_penalty", "clip_norm", "batch_size", "validation", "trusted", "seed")
"""The plain numbers that have no say in how another setting is resolved. A large grid is mostly made of them."""


class Settings(BaseModel):
    """The settings of a trial, validated: the keys of `trial:` in a sweep file, and the keywords of `Trial`.

    A component is written as its name, or as a mapping of `name` and options. Here it has become an object with a
    `name` and `options`, and calling that builds it. Giving a setting that the protocol would ignore is an error,
    unless it is `null`.
    """

    model_config = STRICT

    protocol: InstanceOf[Choice] = nested(registry.protocol, "monna")
    """What the nodes do in a round, and whether they have a server."""

    topology: InstanceOf[Choice] | None = None
    """The graph of a protocol that runs on one. Under `gossip` the default is `complete`."""

    dataset: InstanceOf[Choice[DatasetSpec]] = nested(registry.dataset, "digits")
    """The training and test data. `least_squares` brings its own defaults for `model`, `task` and `partition`."""

    model: InstanceOf[Choice] = nested(registry.model, "mlp")
    """The network that the nodes train."""

    task: InstanceOf[Choice] = nested(registry.task, "classification")
    """The loss, and the scores that are reported."""

    partition: InstanceOf[Choice[PartitionSpec]] = nested(registry.partition, "iid")
    """How the training examples that are not held out are dealt to the nodes."""

    deal_among: Literal["all", "honest"] = "all"
    """Which nodes get a shard. With `all`, a shard depends on neither f nor the attack. With `honest`, as in ByzFL,
    attacker j poisons and samples the shard of honest node j."""

    augmentation: Annotated[tuple[InstanceOf[Choice[AugmentationSpec]], ...], registry.augmentation] = ()
    """An augmentation, or a list of them that is applied in order. They change every training batch afresh, and never
    touch held-out or test data."""

    n: Annotated[int, Field(ge=1, le=_MOST_NODES)] = 16
    """The number of nodes, honest and Byzantine. You may give `honest`, which is n - f, in its place."""

    f: Index = 0
    """How many of the nodes are Byzantine. A share of n, such as `20%`, is rounded down, and is the same trial as that
    whole number."""

    f_declared: Index = 0
    """How many Byzantine nodes the rules and the protocol assume, as a number or a share. By default it is `f`."""

    byzantine: InstanceOf[Choice] = nested(registry.byzantine, "last")
    """Which nodes are Byzantine, once the data is dealt. A list names them, by their numbers from 0 or by the names of
    their clients, and `f` is then by default its length."""

    attack: InstanceOf[Choice[AttackSpec]] = nested(registry.attack, "none")
    """What the Byzantine nodes do. It has to be given if f > 0, and `none` keeps them silent."""

    availability: InstanceOf[Choice] | None = None
    """Which nodes are there in each round. An absent node does not train, send or receive. By default all are always
    there. A mapping with no `name` means `random`."""

    pre_aggregators: Annotated[tuple[InstanceOf[Choice[RuleSpec]], ...], registry.pre_aggregator] = ()
    """A pre-aggregator, or a list of them that is applied in order. They change the received vectors before the rule
    sees them."""

    aggregator: InstanceOf[Choice[RuleSpec]] = nested(registry.aggregator, "mean")
    """The rule that makes one vector of those received. The default is `nna` under `monna`, `cs_plus` under `gossip`,
    `trimmed_mean` under `learn`, and otherwise `mean`."""

    lr: NonNegative = 0.1
    """The learning rate of the nodes' own steps."""

    lr_schedule: InstanceOf[Choice] = nested(registry.lr_schedule, "constant")
    """How the learning rate changes over the rounds. Under `adaptive_fedavg` the default is `plateau`."""

    momentum: BelowOne = 0.99
    """β in each node's momentum, m = β m + (1 - β) g, under `monna`, `gossip` and `dsgd`."""

    weight_decay: NonNegative = 0.0
    """Each gradient gets `weight_decay` times the model added to it."""

    norm_penalty: NonNegative = 0.0
    """Each gradient gets the gradient of `norm_penalty` times the model's norm added to it."""

    clip_norm: Positive | None = None
    """The norm to which each gradient is clipped, after `weight_decay` and `norm_penalty` are added. By default
    nothing is clipped."""

    batch_size: Annotated[int, Field(ge=1, le=_MOST_EXAMPLES)] = 25
    """The number of examples in a node's batch. A node walks through its shard in a fresh order on each pass, and drops
    the remainder that is less than a batch. A shard that is smaller than a batch is used whole."""

    uplink: Annotated[tuple[InstanceOf[Choice], ...], registry.codec] = ()
    """A codec that compresses what the nodes send, or a list of them, in order. By default there is none."""

    downlink: Annotated[tuple[InstanceOf[Choice], ...], registry.codec] = ()
    """A codec that compresses what a server sends, or a list of them, in order. By default there is none."""

    privacy: InstanceOf[Choice] | None = None
    """Clipping and noise, for differential privacy. A mapping with no `name` means `gaussian`."""

    validation: BelowOne = 0.1
    """The share of the training set that is held out. Searches and reports choose on it."""

    trusted: Index = 0
    """How many further examples are held out, for rules such as `fltrust` that have clean data of their own."""

    rounds: Annotated[int, Field(ge=1, le=_MOST_ROUNDS)] = 100
    """How many rounds to train. A longer run continues a shorter one, so raising it makes no new trial. The exceptions
    are an attack that plans for the end, such as `swell`, and a `privacy.epsilon` that is spread over the rounds."""

    eval_every: Count = 50
    """The curves get a point every this many rounds, and at the last round."""

    seed: Index = 0
    """The seed of every random draw. Trials that differ only in the attack or the rule have the same split, the same
    first model and the same batches."""

    @property
    def roster(self) -> Roster:
        """Who attacks: the part that each node plays."""
        return roster_of(self.n, self.f, are_silent=self.attack.is_built_in("none"), poison=self.attack.spec.poisons)

    @property
    def honest(self) -> int:
        """How many nodes are honest: n - f. A trial may be given this in place of `n`, so that a graph of the honest
        nodes stays the same while f grows."""
        return len(self.roster.honest)

    @property
    def attackers(self) -> int:
        """How many Byzantine nodes send anything: f, or 0 under the attack `none`."""
        return len(self.roster.attackers)

    @property
    def senders(self) -> int:
        """How many nodes send anything: the honest ones and the attackers."""
        return len(self.roster.senders)

    @property
    def trainers(self) -> int:
        """How many nodes follow the protocol: the honest ones, and attackers that only poison their data."""
        return len(self.roster.trainers)

    @property
    def holders(self) -> int:
        """Among how many nodes the data is dealt."""
        return self.n if self.deal_among == "all" else self.honest

    @property
    def has_absences(self) -> bool:
        """Whether `availability` may keep a node away in some round."""
        return self.availability is not None and not self.availability().is_full()

    @property
    def has_classes(self) -> bool:
        """Whether the task's labels are classes, and not real targets."""
        return bool(self.task().has_classes)

    @property
    def defends(self) -> bool:
        """Whether anything but the plain mean aggregates."""
        return not self.aggregator.is_built_in("mean") or bool(self.pre_aggregators)

    @property
    def defence_remembers(self) -> bool:
        """Whether the rule or a pre-aggregator keeps a state, which is to say that it defines `init`."""
        rules = [step.entry.target for step in (self.aggregator, *self.pre_aggregators)]
        return any(isinstance(rule, type) and rule.keeps_state() for rule in rules)  # type: ignore[attr-defined]

    @property
    def depends_on_length(self) -> bool:
        """Whether the first rounds would go otherwise if `rounds` were another number."""
        spreads_a_budget = bool(self.privacy and self.privacy.options.get("epsilon"))
        return spreads_a_budget or self.attack.spec.knows_length

    def under_each_attack(self) -> list["Settings"]:
        """The settings with the trial's attack, and with each attack that is nested in it in its place."""
        inner = [each for each in self.attack.family()[1:] if each.entry.kind == "attack"]
        return [self, *(self.model_copy(update={"attack": each}) for each in inner)]

    @property
    def source_and_target(self) -> tuple[Any, Any]:
        """The options `source` and `target` of the first data attack that gives either. Each may be None."""
        attacks = (each.attack for each in self.under_each_attack() if each.attack.spec.poisons)
        pairs = ((attack.options.get("source"), attack.options.get("target")) for attack in attacks)
        return next((pair for pair in pairs if pair != (None, None)), (None, None))

    def can_defend(self, k: int, f: int) -> bool:
        """Whether the pre-aggregators and the rule accept k vectors, of which f are assumed bad."""
        try:
            check_defence(self.pre_aggregators, self.aggregator, k, f)
        except BoundError:
            return False
        return True

    def components(self) -> list[Choice]:
        """Every component in use, nested ones included."""
        settings = self.without_dials().values()
        values = [member for value in settings for member in (value if isinstance(value, tuple) else [value])]
        return [member for value in values if isinstance(value, Choice) for member in value.family()]

    def dials(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in DIALS}

    def without_dials(self) -> dict[str, Any]:
        # Unlike iterating, this reads none of the `DIALS`, so a sweep can share the result among their values.
        return {key: getattr(self, key) for key in Settings.model_fields if key not in DIALS}


COMPONENTS = {key: field.default for key, field in Settings.model_fields.items() if isinstance(field.default, Default)}
"""The settings that always hold one component, each with its default."""

CHAINS = {
    key: kind for key, field in Settings.model_fields.items() for kind in field.metadata if isinstance(kind, Kind)
}
"""The settings that hold any number of components, each with their kind."""
