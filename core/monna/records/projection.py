"""The PCA view of Tolpegin et al. (2020): senders' updates of one class's row of the last layer, in two dimensions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monna.config.roster import Roster
from monna.keys import Key
from monna.layers import Layers
from monna.ops import on_device
from monna.records import timeline

_MOST_POINTS, _MOST_SEATS, _MOST_FEATURES = 1024, 64, 128
_NOBODY = -1


@dataclass(frozen=True)
class Row:
    """The `columns` of the flat model that stand for the class `label`."""

    label: int
    columns: np.ndarray

    @classmethod
    def of(cls, layers: Layers, label: int, classes: int, key: Key) -> "Row | None":
        """None unless the last layer has a row for each class, or one for two. Of a long row, a random part."""
        name = layers.last_weight
        shape, row = layers.shapes[name], np.arange(layers[name].start, layers[name].stop)
        if len(shape) < 2:
            return None
        if shape[0] == classes:
            row = row.reshape(classes, -1)[label]
        elif (shape[0], classes) != (1, 2):
            return None
        return cls(label, np.sort(key.rng().permutation(row)[:_MOST_FEATURES]))


class Projection:
    """Keeps `points` of up to `seats` senders in evenly spaced rounds, and the `nodes` that they are from."""

    def __init__(self, row: Row, seats: int, key: Key, like: Tensor) -> None:
        seats = min(seats, _MOST_SEATS)
        slots = timeline.slots_within(_MOST_POINTS, seats, _MOST_POINTS)
        self._label, self._columns, self._key = row.label, on_device(row.columns, like), key
        self.points = like.new_zeros(slots, seats, len(row.columns), dtype=torch.bfloat16)
        self.nodes = torch.full((slots, seats), _NOBODY, dtype=torch.int32)
        self._waiting: tuple[int, Tensor] | None = None

    def clear(self) -> None:
        self.points.zero_()
        self.nodes.fill_(_NOBODY)

    def is_full(self, round: int) -> bool:
        return timeline.is_full(round, len(self.nodes))

    def begin(self, round: int, models: Tensor) -> None:
        if self.is_full(round):
            timeline.halve(self.points, self.points[::2])
            timeline.halve(self.nodes, self.nodes[::2], _NOBODY)
        is_kept = round % timeline.width(round, len(self.nodes)) == 0
        self._waiting = (round, models.index_select(1, self._columns)) if is_kept else None

    def note(
        self, messages: Tensor, rows: np.ndarray, nodes: np.ndarray, to_update: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        """The `rows` of `messages` are from these `nodes`. Only a round's first exchange counts."""
        if self._waiting is None:
            return
        (round, previous), self._waiting = self._waiting, None
        shown = np.sort(self._key(round).rng().permutation(len(nodes))[: self.nodes.shape[1]])
        # An attacker has no model of its own, and goes by the honest ones' mean.
        previous = torch.cat([previous, previous.mean(0, keepdim=True)])
        starts = previous[on_device(np.minimum(nodes[shown], len(previous) - 1), previous)]
        sent = messages[on_device(rows[shown, None], messages), self._columns]
        slot = round // timeline.width(round, len(self.nodes))
        self.points[slot, : len(shown)] = to_update(sent, starts)
        self.nodes[slot, : len(shown)] = torch.from_numpy(nodes[shown])

    def summary(self, rounds: int, roster: Roster) -> dict[str, Any] | None:
        points, nodes = self.points.cpu().double().numpy(), self.nodes.numpy()
        slot_rounds = 1 + np.arange(len(nodes)) * timeline.width(rounds - 1, len(nodes))
        is_shown = (nodes != _NOBODY) & np.isfinite(points).all(2) & (slot_rounds <= rounds)[:, None]
        if is_shown.sum() < 2:
            return None
        x, y, explained = _two_components(points[is_shown])
        return {
            "class": self._label,
            "explained": explained.round(4).tolist(),
            "round": slot_rounds[is_shown.nonzero()[0]].tolist(),
            "node": nodes[is_shown].tolist(),
            "is_attacker": (~roster.is_honest(nodes[is_shown])).tolist(),
            "x": x.round(3).tolist(),
            "y": y.round(3).tolist(),
        }


def _two_components(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the standardised features; and the share of the variance that each explains."""
    deviations = points.std(0)
    standard = np.pad((points - points.mean(0)) / np.where(deviations > 0, deviations, np.inf), ((0, 0), (0, 1)))
    _, values, directions = np.linalg.svd(standard, full_matrices=False)
    # A component's sign is arbitrary, so its largest entry is made positive.
    directions = directions[:2] * np.sign(directions[[0, 1], np.abs(directions[:2]).argmax(1)])[:, None]
    x, y = directions @ standard.T
    return x, y, values[:2] ** 2 / max((values**2).sum(), np.finfo(float).tiny)
