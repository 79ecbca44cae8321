"""The built-in schedules. Rounds are absolute and count from 0, so a longer run repeats a shorter one."""

import math
from typing import Annotated, ClassVar

import torch
from pydantic import BeforeValidator
from torch import Tensor

from monna import Count, Index, NonNegative, PositiveShare, Schedule, State, lr_schedule


@lr_schedule
class Constant(Schedule):
    """lr throughout."""

    def rate(self, lr: float, round: int, memory: State) -> float:
        return lr


@lr_schedule
class InverseTime(Schedule):
    """lr / (1 + ⌊t / every⌋)."""

    every: Count = 50

    def rate(self, lr: float, round: int, memory: State) -> float:
        return lr / (1 + round // self.every)


@lr_schedule
class Step(Schedule):
    """Times `factor` each `every` rounds, down to `min_lr`."""

    every: Count = 100
    factor: PositiveShare = 0.1
    min_lr: NonNegative = 0.0

    def rate(self, lr: float, round: int, memory: State) -> float:
        return _decayed(lr, self.factor, round // self.every, self.min_lr)


@lr_schedule
class Milestones(Schedule):
    """Times `factor` from each of the rounds `at`."""

    at: Annotated[list[Index], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]
    factor: PositiveShare = 0.1

    def rate(self, lr: float, round: int, memory: State) -> float:
        return lr * self.factor ** sum(round >= milestone for milestone in self.at)


@lr_schedule
class Plateau(Schedule):
    """Times `factor`, down to `min_lr`, whenever the mean loss of the last `window` rounds stops falling.

    A cut comes after `patience` rounds that do not beat the best mean by `min_delta`. Rounds within `cooldown` of the
    start or of a cut do not count. Charles and Konečný (2020).
    """

    watches_loss: ClassVar[bool] = True
    window: Count = 100
    patience: Count = 100
    cooldown: Index = 100
    factor: PositiveShare = 0.1
    min_delta: NonNegative = 1e-4
    min_lr: NonNegative = 0.0

    def start(self) -> State:
        counters = {name: torch.tensor(0) for name in ("seen", "waited", "last_cut", "cuts")}
        wide = torch.float64
        return counters | {"losses": torch.zeros(self.window, dtype=wide), "best": torch.tensor(torch.inf, dtype=wide)}

    def rate(self, lr: float, round: int, memory: State) -> float:
        return _decayed(lr, self.factor, int(memory["cuts"]), self.min_lr)

    def observe(self, loss: Tensor, memory: State) -> None:
        # The next round's rate depends on this loss, so the host has to wait for it.
        if not math.isfinite(value := float(loss)):
            return
        memory["losses"][int(memory["seen"]) % self.window] = value
        seen = memory["seen"].add_(1)
        if seen < self.window:
            return
        mean = memory["losses"].mean()
        if mean < memory["best"] - self.min_delta:
            memory["best"].copy_(mean)
            memory["waited"].zero_()
        elif seen - memory["last_cut"] > self.cooldown and memory["waited"].add_(1) >= self.patience:
            memory["cuts"].add_(1)
            memory["last_cut"].copy_(seen)
            memory["waited"].zero_()


def _decayed(lr: float, factor: float, cuts: int, floor: float) -> float:
    return max(lr * factor**cuts, min(floor, lr))
