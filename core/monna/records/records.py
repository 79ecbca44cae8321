"""A trial's records together: when they are kept, and how they are saved."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monna.config.settings import Settings
from monna.keys import Key
from monna.layers import Layers
from monna.records.detection import Detection
from monna.records.projection import Projection, Row
from monna.records.snapshot import SnapshotTaker
from monna.records.stopwatch import Stopwatch
from monna.records.trust import Trust

PREFIX = "records/"
_TRUST, _MISSED, _DETECTION = f"{PREFIX}trust", f"{PREFIX}missed", f"{PREFIX}detection"


class Records:
    """No round reads them, so a state that lacks them resumes to the same result.

    They end with the round in which the trial has diverged. A GPU runs on to the next evaluation before the host learns
    of that, so the later rounds are left out on the device, by the state's `diverged_at`.
    """

    def __init__(
        self, settings: Settings, layers: Layers, classes: int, key: Key, like: Tensor, diverged_at: Tensor
    ) -> None:
        self._roster, self._rounds = settings.roster, 0
        self._diverged_at, self._has_ended = diverged_at, False
        self._round_counts = torch.ones_like(diverged_at)
        self.events: set[str] = set()
        self.snapshot = SnapshotTaker()
        # How many of the first rounds are lacking, after a state that came without records.
        self._missed = 0
        self.trust, self.projection = Trust(settings.n, self._round_counts), None
        self.detection = Detection(settings.roster, settings.n, self._round_counts)
        self.stopwatch = Stopwatch(like.device)
        # The counts of only some rounds could not be compared with other trials', and are neither given nor saved.
        self._has_all_counts = True
        if settings.roster.poisoners and settings.has_classes:
            row, protocol = Row.of(layers, _watched_class(settings, classes), classes, key), settings.protocol()
            seats = int(protocol.inbox(settings)[0]) if protocol.has_server else settings.senders
            self.projection = row and Projection(row, seats, key, like)

    def begin(self, round: int, models: Tensor) -> None:
        self._rounds = round + 1
        torch.eq(self._diverged_at, 0, out=self._round_counts)
        self.detection.begin()
        self.stopwatch.begin()
        # Halving a timeline cannot be undone. It is due only when the rounds have doubled, so a GPU may be waited for.
        if self.trust.is_full(round) or (self.projection and self.projection.is_full(round)):
            self._has_ended = bool(self._last_round())
        if not self._has_ended:
            self.trust.begin(round)
            if self.projection:
                self.projection.begin(round, models)

    def note_attack(self) -> None:
        self.events.add("attacked")

    def note_trusted_data(self) -> None:
        self.events.add("trusted_data")

    def summaries(self, sender_ids: np.ndarray) -> dict[str, Any]:
        summaries: dict[str, Any] = {}
        rounds = self._last_round() or self._rounds
        if self.trust.is_used:
            weights = self.trust.summary(rounds, sender_ids, self._roster)
            summaries["sender_weights"] = weights | {"missed": self._missed}
        if self._has_all_counts and (scores := self.detection.of_trial(sender_ids)):
            summaries["detection"] = scores
        if self.projection and (view := self.projection.summary(rounds, self._roster)):
            summaries["update_pca"] = view
        return summaries

    def tensors(self) -> dict[str, Tensor]:
        tensors = {_MISSED: torch.tensor(self._missed)} | ({_TRUST: self.trust.sums} if self.trust.is_used else {})
        if self.detection.is_on and self._has_all_counts:
            tensors[_DETECTION] = self.detection.counts
        if self.projection:
            tensors |= {f"{PREFIX}points": self.projection.points, f"{PREFIX}nodes": self.projection.nodes}
        return tensors

    def load(self, saved: Mapping[str, Tensor]) -> None:
        self._rounds, self._has_ended = int(saved["round"]), bool(self._last_round())
        self._missed = int(saved.get(_MISSED, self._rounds))
        self.trust.sums.zero_()
        self.detection.counts.zero_()
        self._has_all_counts = _DETECTION in saved or not self._rounds
        if self.projection:
            self.projection.clear()
        self.trust.is_used = _TRUST in saved
        for name, tensor in self.tensors().items():
            if name in saved:
                tensor.copy_(saved[name])

    def _last_round(self) -> int:
        """The round in which the trial has diverged, or 0."""
        return 0 if self._diverged_at.is_meta else int(self._diverged_at)


def _watched_class(settings: Settings, classes: int) -> int:
    """The attack's source, or else its target, or else the first."""
    return next((label for label in settings.source_and_target if isinstance(label, int) and 0 <= label < classes), 0)
