"""The settings of a trial, as protocols read them."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, InstanceOf

from monna.config.bounds import check_defence
from monna.config.choice import Choice
from monna.config.options import STRICT, BelowOne, Count, Index, NonNegative, Positive
from monna.config.roster import Roster, roster_of
from monna.config.specs import AttackSpec, AugmentationSpec, DatasetSpec, PartitionSpec, RuleSpec
from monna.errors import BoundError

MOST_NODES = 1_000_000
# Programs write 10**9 for as many as there are.
MOST_ROUNDS = MOST_EXAMPLES = 10**10


class Settings(BaseModel):
    model_config = STRICT

    protocol: InstanceOf[Choice]
    topology: InstanceOf[Choice] | None = None
    dataset: InstanceOf[Choice[DatasetSpec]]
    model: InstanceOf[Choice]
    task: InstanceOf[Choice]
    partition: InstanceOf[Choice[PartitionSpec]]
    deal_among: Literal["all", "honest"] = "all"
    augmentation: tuple[InstanceOf[Choice[AugmentationSpec]], ...] = ()
    n: Annotated[int, Field(ge=1, le=MOST_NODES)] = 16
    f: Index = 0
    f_declared: Index = 0
    attack: InstanceOf[Choice[AttackSpec]]
    pre_aggregators: tuple[InstanceOf[Choice[RuleSpec]], ...] = ()
    aggregator: InstanceOf[Choice[RuleSpec]]
    lr: NonNegative = 0.1
    lr_schedule: InstanceOf[Choice]
    momentum: BelowOne = 0.99
    weight_decay: NonNegative = 0.0
    norm_penalty: NonNegative = 0.0
    clip_norm: Positive | None = None
    batch_size: Annotated[int, Field(ge=1, le=MOST_EXAMPLES)] = 25
    uplink: tuple[InstanceOf[Choice], ...] = ()
    downlink: tuple[InstanceOf[Choice], ...] = ()
    privacy: InstanceOf[Choice] | None = None
    validation: BelowOne = 0.1
    trusted: Index = 0
    rounds: Annotated[int, Field(ge=1, le=MOST_ROUNDS)] = 100
    eval_every: Count = 50
    seed: Index = 0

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
        steps = (self.aggregator, *self.pre_aggregators)
        return any(getattr(step.entry.target, "keeps_state", False) for step in steps)

    def can_defend(self, k: int, f: int) -> bool:
        """Whether the pre-aggregators and the rule accept k vectors, of which f are assumed bad."""
        try:
            check_defence(self.pre_aggregators, self.aggregator, k, f)
        except BoundError:
            return False
        return True

    def components(self) -> list[Choice]:
        """Every component in use, nested ones included."""
        values = [member for _, value in self for member in (value if isinstance(value, tuple) else [value])]
        return [member for value in values if isinstance(value, Choice) for member in value.family()]
