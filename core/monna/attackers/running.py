"""An attack of any form at work. The trial runs its own attack through this, and an attack those nested in it."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from monna.attackers.bases import Attack, AttackerBatch, AttackerRound, DataAttack
from monna.attackers.view import AttackView
from monna.config.choice import Choice
from monna.config.settings import Settings
from monna.config.specs import AttackSpec
from monna.context.context import Context
from monna.context.memory import Memory
from monna.data.tokens import PADDING
from monna.errors import SettingError
from monna.keys import Key
from monna.ops import is_free_to_read
from monna.state import State

Pair = tuple[Tensor, Tensor]


class RunningAttack:
    """An attack of any form, with its state. An option whose default is `nested(monna.attack, ...)` arrives as one.

    Call it with a view, and it returns its messages. Its state is kept and checkpointed for you. If it is a data
    attack, the attackers train on the batches that it poisons, and its test sets are scored.

    Example:
        ```python
        @monna.attack
        def damped(view, *, inner=monna.nested(monna.attack, "alie"), share: monna.Share = 0.5):
            return view.mean + share * (inner(view) - view.mean)
        ```
    """

    def __init__(self, settings: Settings, context: Context, state: State, prefix: str) -> None:
        self._inner: list[RunningAttack] = []

        def started(option: str, inner: Choice) -> object:
            if inner.entry.kind != "attack":
                return inner
            its_settings = settings.model_copy(update={"attack": inner})
            self._inner.append(RunningAttack(its_settings, context, state, f"{prefix}.{option}"))
            return self._inner[-1]

        attack = settings.attack
        self.name = attack.name
        """The attack's name."""
        self.poisons = attack.spec.poisons
        """Whether its attackers train."""
        self._choice = attack.with_inner(started)
        self._memory = Memory(self._choice, context, 1, state, prefix) if attack.entry.is_a(Attack) else None
        self._labels = None
        if relabels(attack):
            self._labels = torch.tensor(new_labels(settings, context.inputs.classes), device=context.device)

    def __call__(self, view: AttackView) -> Tensor:
        """Its messages, in any shape that an attack may return. Each call advances its state, but for a `draft`."""
        return self.forger(advance=not view.is_draft)(view)

    def poison(self, batch: AttackerBatch) -> Pair:
        """The inputs and labels that it would train on. An attack that poisons nothing returns the batch's own."""
        if self._labels is not None:
            return batch.x, self._labels[batch.y].where(batch.y != PADDING, PADDING)
        if self._memory and self._defines("poison"):
            changed = self._memory.component.poison(replace(batch, _state=partial(self._memory.state_of, 0)))
            self._memory.check_attributes()
            return _like(batch, changed, self._memory.title)
        for inner in self._inner:
            x, y = inner.poison(batch)
            batch = replace(batch, x=x, y=y)
        return batch.x, batch.y

    def attacks_in(self, round: int) -> bool:
        """Whether its attackers misbehave in that round."""
        if self._memory and self._defines("attacks_in"):
            return bool(self._memory.component.attacks_in(round))
        return not self._inner or any(inner.attacks_in(round) for inner in self._inner)

    # The trial calls the rest, for an attack and all that are nested in it.

    def forger(self, advance: bool) -> Callable[[AttackView], Tensor]:
        # The attack's own function, which so runs no deeper in a traceback than it must.
        if self._memory:
            return partial(self._memory.apply, 0, advance=advance)
        return self._choice.partial() if self._labels is None else attrgetter("poisoned")

    def before_round(self, start: AttackerRound) -> None:
        if self._memory and self._defines("before_round"):
            self._memory.keep(0, self._memory.component.before_round(self._memory.state_of(0), start), "before_round")
            self._memory.check_attributes()
        for inner in self._inner:
            inner.before_round(start)

    def test_sets(self, x: Tensor, y: Tensor) -> dict[str, Pair]:
        # Sets of one name, as two backdoors have, are scored as one.
        found = [inner.test_sets(x, y) for inner in self._inner]
        if self._memory and (self._defines("test_sets") or self._defines("test_sets_from")):
            found.append(self._memory.component.test_sets_from(self._memory.state_of(0), x.clone(), y.clone()))
        by_name = defaultdict(list)
        for name, pair in (item for sets in found for item in sets.items()):
            by_name[name].append(pair)
        return {name: pairs[0] if len(pairs) == 1 else _joined(pairs) for name, pairs in by_name.items()}

    def any_defines(self, method: str) -> bool:
        return self._defines(method) or any(inner.any_defines(method) for inner in self._inner)

    def _defines(self, method: str) -> bool:
        entry = self._choice.entry
        return entry.is_a(DataAttack) and getattr(entry.target, method) is not getattr(DataAttack, method)


def relabels(attack: Choice[AttackSpec]) -> bool:
    """Whether it is a function from the number of classes to their new labels."""
    return attack.entry.spec.poisons and not attack.entry.is_a(DataAttack)


def reshapes(attack: Choice[AttackSpec]) -> bool:
    """Whether its attackers may send anything but what they have trained."""
    if attack.entry.is_a(DataAttack):
        return attack.entry.target.apply is not DataAttack.apply  # type: ignore[attr-defined]
    return not relabels(attack)


def new_labels(settings: Settings, classes: int) -> list[int]:
    with nullcontext() if settings.attack.spec.pure else Key(str(settings.seed))("labels").for_users():
        labels = [int(label) for label in settings.attack(classes)]
    if len(labels) != classes or not all(0 <= label < classes for label in labels):
        raise SettingError("attack", f"{settings.attack.name} must return a label for each of {classes}.")
    return labels


def _like(batch: AttackerBatch, changed: object, title: str) -> Pair:
    shapes = [tuple(batch.x.shape), tuple(batch.y.shape)]
    if not isinstance(changed, tuple | list) or [tuple(np.shape(part)) for part in changed] != shapes:
        raise ValueError(f"{title}: poison must return inputs and labels, of the shapes {shapes}.")
    x, y = (torch.as_tensor(part).detach().to(like) for part, like in zip(changed, (batch.x, batch.y), strict=True))
    # The kernels check no bounds. Only the labels of tokens have padding.
    least = PADDING if y.ndim == 2 else 0
    if not y.is_floating_point() and is_free_to_read(y) and (y.min() < least or y.max() >= batch.classes):
        raise ValueError(f"{title}: poison must return labels from 0 to {batch.classes - 1}.")
    return x, y


def _joined(pairs: list[Pair]) -> Pair:
    return torch.cat([x for x, _ in pairs]), torch.cat([y for _, y in pairs])
