"""The bases of the attacks that are classes, and the attackers' turn in an exchange."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from monna.attackers.view import AttackView
from monna.channel.link import State
from monna.channel.transit import Transit
from monna.config.settings import Settings
from monna.context.context import TrialContext
from monna.context.memory import Memory, Stateful
from monna.data.facts import DataFacts
from monna.defence.defence import Defence
from monna.keys import Key


class Attack(Stateful):
    """Base of the attacks that remember. All attackers share one state."""

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, Mapping[str, Any]]:
        """The messages and the new state. They are (d,) or (f, d); or, for each receiver, (r, 1, d) or (r, f, d)."""
        raise NotImplementedError


@dataclass(frozen=True)
class AttackerBatch:
    """Copies of the inputs `x` and labels `y` that attacker number `attacker` of `f` is about to train on.

    `examples` are their rows in the training set.
    """

    x: Tensor
    y: Tensor
    examples: np.ndarray
    attacker: int
    f: int
    classes: int
    round: int
    key: Key


class DataAttack(Attack):
    """Base of the attacks that follow the protocol on data that they have changed. `apply` may reshape the result."""

    implied_spec: ClassVar[Mapping[str, Any]] = {"poisons": True}

    def check(self, settings: Settings, facts: DataFacts) -> None:
        """Raise `SettingError` at plan time, if the attack does not fit this data."""

    def poison(self, batch: AttackerBatch) -> tuple[Tensor, Tensor]:
        """The inputs and labels to train on instead."""
        return batch.x, batch.y

    def test_sets(self, x: Tensor, y: Tensor) -> Mapping[str, tuple[Tensor, Tensor]]:
        """From a copy of the test set, further sets by name. The accuracy on each is logged as `test_NAME`."""
        return {}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, Mapping[str, Any]]:
        return view.poisoned, state


class Attackers:
    """The trial's attack on one kind of message."""

    def __init__(self, trial: TrialContext, lane: str) -> None:
        self._attack, self._record = trial.settings.attack, trial.record
        entry = self._attack.entry
        self._memory = None
        if entry.is_a(Attack):
            self._memory = Memory(self._attack, trial.for_init("attack"), 1, trial.state, f"attack{lane}")
        self.poisons = entry.spec.poisons
        reshapes = entry.is_a(Attack) and getattr(entry.target, "apply", None) is not DataAttack.apply
        self.forges = reshapes or not self.poisons
        self.may_look_back = self.forges and (reshapes or not entry.built_in)
        self.has_searched = False

    def forge(
        self,
        transit: Transit,
        mean: Tensor | None,
        defence: Defence,
        apart: bool,
        preview: Callable[[Tensor], Tensor] | None = None,
    ) -> Transit:
        """With the attackers' messages in place. Equal ones share a row, unless they must be `apart`."""
        f = len(transit.attackers)
        if not (f and self.forges and mean is not None):
            self._record("byzantine", transit.rows[transit.first_attacker :])
            return transit
        view = AttackView(transit, mean, defence, self._attack, preview)
        # Built-ins draw from keys alone, and are spared the cost.
        with nullcontext() if self._attack.entry.built_in else view.key.for_users(mean.device):
            forged = view.shaped(self._memory.apply(0, view, advance=True) if self._memory else self._attack(view))
        self.has_searched |= view.has_searched
        each = forged.expand(-1, f, -1)
        self._record("byzantine", each[0] if len(each) == 1 else each)
        return transit.with_forged(each if apart else forged, in_place=True)
