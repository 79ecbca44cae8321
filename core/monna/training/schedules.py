"""A learning rate, and the schedule that it follows."""

from typing import ClassVar

from torch import Tensor

from monna.config.options import Configurable
from monna.state import State


class Schedule(Configurable):
    """Base of the learning-rate schedules. A subclass defines `rate`, and its annotated attributes are its options.

    Example:
        ```python
        import monna


        @monna.lr_schedule
        class Halving(monna.Schedule):
            every: monna.Count = 100

            def rate(self, lr, round, memory):
                return lr / 2 ** (round // self.every)
        ```
    """

    watches_loss: ClassVar[bool] = False
    """Whether the rate depends on the losses that `observe` is shown. `privacy` then claims no ε."""

    def start(self) -> State:
        """Returns the schedule's first `memory`, which checkpoints save. By default it has none."""
        return {}

    def rate(self, lr: float, round: int, memory: State) -> float:
        """Returns the rate for a round, counted from 0, given the setting `lr`."""
        raise NotImplementedError

    def observe(self, loss: Tensor, memory: State) -> None:
        """Sees the training loss on the CPU after each round, and may change the tensors of `memory` in place."""


class Rate:
    """A learning rate that follows a schedule. `nodes.lr` is the trial's, and a protocol may make others.

    Args:
        lr: The rate that the schedule starts from.
        schedule: How it changes.
        state: Where the schedule's memory is kept, which is `nodes.state`.
        name: What the names of that memory's tensors begin with.
    """

    def __init__(self, lr: float, schedule: Schedule, state: State, name: str) -> None:
        self.lr, self.schedule, self.memory = lr, schedule, schedule.start()
        state |= {f"{name}.{key}": tensor for key, tensor in self.memory.items()}

    def __call__(self, round: int) -> float:
        """Returns the rate for that round."""
        return self.schedule.rate(self.lr, round, self.memory)

    def observe(self, loss: Tensor) -> None:
        """Shows the schedule a round's training loss."""
        # The memory is on the CPU. Fetching the loss waits for a GPU, which only a schedule that looks at it needs.
        if type(self.schedule).observe is not Schedule.observe:
            self.schedule.observe(loss.cpu() if isinstance(loss, Tensor) else loss, self.memory)
