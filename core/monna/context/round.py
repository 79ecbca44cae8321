"""The round under way."""

from collections import Counter

from torch import Tensor

from monna.training.examples import LocalWork


class Round:
    """One object for the whole trial, which `begin` turns to the next round."""

    def __init__(self) -> None:
        self.has_begun = False
        self.number = 0
        self.left = 1
        """How many rounds are still to run, this one included."""
        self.lr = 0.0
        self.work = LocalWork(self.lr)
        """How the senders have trained. Unless the protocol's training says otherwise, that is one plain step."""
        self.turns = Counter[str]()
        """How often each exchange has been called."""
        self.previous: Tensor | None = None
        """The honest models as the round found them, or just their mean, if an exchange has asked to keep them."""
        self._keeps_each = self._keeps_mean = False

    def keep_previous_models(self) -> None:
        """Copying the models costs a pass over them, so it is done only for a component that may ask for them."""
        self._keeps_each = True

    def keep_previous_mean(self) -> None:
        self._keeps_mean = True

    def begin(self, number: int, lr: float, left: int, models: Tensor) -> None:
        self.left = max(1, left)  # A simulation may be run past its trial's end.
        self.has_begun, self.number, self.lr, self.work = True, number, lr, LocalWork(lr)
        self.turns.clear()
        if self._keeps_each or (self._keeps_mean and len(models) == 1):
            self.previous = models.clone()
        elif self._keeps_mean:
            self.previous = models.mean(0, keepdim=True)
