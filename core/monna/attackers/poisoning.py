"""Changing the batches that attackers train on."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from monna.attackers.attackers import AttackerBatch, DataAttack
from monna.config.settings import Settings
from monna.context.context import Context
from monna.context.memory import Memory
from monna.context.round import Round
from monna.errors import SettingError
from monna.keys import Key
from monna.ops import is_free_to_read, on_device


class Poisoning:
    """What a trial without a data attack gets."""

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
        # Only `apply` has a state, which its exchange keeps.
        self._memory = Memory(settings.attack, context, owners=0, state={}, prefix="")

    def __call__(self, x: Tensor, y: Tensor, nodes: np.ndarray, examples: Sequence[np.ndarray], key: Key) -> None:
        poisoners = self._roster.poisoners
        for row in np.flatnonzero(~self._roster.is_honest(nodes)).tolist():
            inputs, labels = x[row, : len(examples[row])], y[row, : len(examples[row])]
            attacker, own = poisoners.index(int(nodes[row])), key("poison", nodes[row])
            copies = inputs.clone(), labels.clone(), examples[row].copy()
            with own.for_users(x.device):
                changed = self._memory.component.poison(
                    AttackerBatch(*copies, attacker, len(poisoners), self._classes, self._round.number, own)
                )
            self._store(changed, inputs, labels)
        self._memory.check_attributes()

    def test_sets(self, x: Tensor, y: Tensor) -> Mapping[str, tuple[Tensor, Tensor]]:
        if type(self._memory.component).test_sets is DataAttack.test_sets:
            return {}
        return self._memory.component.test_sets(x.clone(), y.clone())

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
