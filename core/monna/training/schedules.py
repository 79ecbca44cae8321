"""A learning rate, and the schedule that it follows."""

from typing import ClassVar

from torch import Tensor

from monna.config.options import Configurable
from monna.state import State


class Schedule(Configurable):
    """Base of the schedules. `memory` is the schedule's part of the state."""

    watches_loss: ClassVar[bool] = False

    def start(self) -> State:
        return {}

    def rate(self, lr: float, round: int, memory: State) -> float:
        raise NotImplementedError

    def observe(self, loss: Tensor, memory: State) -> None:
        """Called after each round, with its training loss."""


class Rate:
    """A base rate and its schedule, whose memory lives in `state` under `name`."""

    def __init__(self, lr: float, schedule: Schedule, state: State, name: str) -> None:
        self.lr, self.schedule, self.memory = lr, schedule, schedule.start()
        state |= {f"{name}.{key}": tensor for key, tensor in self.memory.items()}

    def __call__(self, round: int) -> float:
        return self.schedule.rate(self.lr, round, self.memory)

    def observe(self, loss: Tensor) -> None:
        self.schedule.observe(loss, self.memory)
