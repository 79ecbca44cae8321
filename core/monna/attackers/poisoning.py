"""Changing the batches that attackers train on."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from monna.attackers.attackers import AttackerBatch, AttackerRound, DataAttack
from monna.config.settings import Settings
from monna.context.context import Context
from monna.context.memory import Memory
from monna.context.round import Round
from monna.context.setup import Setup
from monna.errors import SettingError
from monna.keys import Key
from monna.ops import is_free_to_read, on_device
from monna.state import State


class Poisoning:
    """What a trial without a data attack gets."""

    has_changing_sets = False
    """Whether `test_sets` may give other sets from round to round."""

    def join(self, setup: Setup) -> None:
        """Take up the attack's state, once the protocol has opened its exchanges."""

    def begin(self, setup: Setup) -> None:
        """Let the attackers prepare the round that has just begun."""

    def __call__(self, x: Tensor, y: Tensor, nodes: np.ndarray, examples: Sequence[np.ndarray], key: Key) -> None:
        """Change the attackers' rows of `x` (nodes, width, ...) and `y` (nodes, width) in place."""

    def test_sets(self, x: Tensor, y: Tensor) -> Mapping[str, tuple[Tensor, Tensor]]:
        return {}


class Relabelling(Poisoning):
    """For an attack that is a function from the number of classes to their new labels."""

    def __init__(self, settings: Settings, classes: int, device: torch.device) -> None:
        self._roster, self._labels = settings.roster, torch.tensor(new_labels(settings, classes), device=device)

    def __call__(self, x: Tensor, y: Tensor, nodes: np.ndarray, examples: Sequence[np.ndarray], key: Key) -> None:
        if (is_attacker := ~self._roster.is_honest(nodes)).any():
            y.copy_(torch.where(on_device(is_attacker, y)[:, None], self._labels[y], y))


class Rewriting(Poisoning):
    """For a `DataAttack`."""

    def __init__(self, settings: Settings, classes: int, context: Context, round: Round) -> None:
        self._roster, self._classes, self._round = settings.roster, classes, round
        self._context = context
        # A protocol may draw batches as it starts, so the first state stands in until `join`.
        self._memory = self._kept = Memory(settings.attack, context, owners=1, state={}, prefix="")
        self.has_changing_sets = self._defines("test_sets_from")

    def join(self, setup: Setup) -> None:
        if memories := setup.attack_memories:
            self._kept = memories[min(memories)]  # The main exchange has no name, and so comes first.
        elif self._defines("before_round"):  # The protocol has no exchange that would keep the state.
            self._kept = Memory(setup.settings.attack, self._context, 1, setup.state, "attack")

    def begin(self, setup: Setup) -> None:
        if not (self._roster.poisoners and self._defines("before_round")):
            return
        number, model = self._round.number, setup.state["models"].mean(0)
        key = setup.key(number, "before round")
        start = AttackerRound(number, model, key, setup.meaning(self._round, "models"), self._roster.poisoners)
        with nullcontext() if setup.settings.attack.spec.pure else key.for_users(model.device):
            self._kept.keep(0, self._memory.component.before_round(self._state(), start), "before_round")
        self._memory.check_attributes()

    def __call__(self, x: Tensor, y: Tensor, nodes: np.ndarray, examples: Sequence[np.ndarray], key: Key) -> None:
        poisoners = self._roster.poisoners
        for row in np.flatnonzero(~self._roster.is_honest(nodes)).tolist():
            inputs, labels = x[row, : len(examples[row])], y[row, : len(examples[row])]
            attacker, own = poisoners.index(int(nodes[row])), key("poison", nodes[row])
            copies = inputs.clone(), labels.clone(), examples[row].copy()
            number = self._round.number
            batch = AttackerBatch(*copies, attacker, len(poisoners), self._classes, number, own, self._state)
            with own.for_users(x.device):
                changed = self._memory.component.poison(batch)
            self._store(changed, inputs, labels)
        self._memory.check_attributes()

    def test_sets(self, x: Tensor, y: Tensor) -> Mapping[str, tuple[Tensor, Tensor]]:
        if not (self.has_changing_sets or self._defines("test_sets")):
            return {}
        return self._memory.component.test_sets_from(self._state(), x.clone(), y.clone())

    def _state(self) -> State:
        return self._kept.state_of(0)

    def _defines(self, method: str) -> bool:
        return getattr(type(self._memory.component), method) is not getattr(DataAttack, method)

    def _store(self, changed: Sequence[Tensor], x: Tensor, y: Tensor) -> None:
        shapes = [tuple(x.shape), tuple(y.shape)]
        if not isinstance(changed, tuple | list) or [tuple(np.shape(part)) for part in changed] != shapes:
            raise ValueError(f"{self._memory.title}: poison must return inputs and labels, of the shapes {shapes}.")
        for target, part in zip((x, y), changed, strict=True):
            target.copy_(torch.as_tensor(part).detach())
        # The kernels check no bounds.
        if not y.is_floating_point() and is_free_to_read(y) and (y.min() < 0 or y.max() >= self._classes):
            raise ValueError(f"{self._memory.title}: poison must return labels from 0 to {self._classes - 1}.")


def poisoning_for(settings: Settings, classes: int, context: Context, round: Round) -> Poisoning:
    if settings.attack.entry.is_a(DataAttack):
        return Rewriting(settings, classes, context, round)
    return Relabelling(settings, classes, context.device) if settings.attack.spec.poisons else Poisoning()


def new_labels(settings: Settings, classes: int) -> list[int]:
    with Key(str(settings.seed))("labels").for_users():
        labels = [int(label) for label in settings.attack(classes)]
    if len(labels) != classes or not all(0 <= label < classes for label in labels):
        raise SettingError("attack", f"{settings.attack.name} must return a label for each of {classes}.")
    return labels
