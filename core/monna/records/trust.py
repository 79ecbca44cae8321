"""The weight that each sender was given, over the rounds."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from monna.records import timeline

_MOST_SLOTS, _MOST_CELLS = 128, 8192


class Trust:
    """For each slot of rounds and sender id, `sums` holds the weight given, and the messages heard and kept."""

    def __init__(self, n: int, device: torch.device) -> None:
        self.sums = torch.zeros(timeline.slots_within(_MOST_CELLS, n, _MOST_SLOTS), n, 3, device=device)
        self.is_used, self._slot = False, 0

    def begin(self, round: int) -> None:
        if timeline.is_full(round, len(self.sums)):
            timeline.halve(self.sums, self.sums[::2] + self.sums[1::2])
        self._slot = round // timeline.width(round, len(self.sums))

    def note(self, weights: Tensor, senders: Tensor, has_own: bool) -> None:
        """`weights` (r, k) of the messages from `senders`. A peer's own, the first, is not a matter of trust."""
        sizes = weights.abs()
        relative = (sizes * (sizes.shape[1] / sizes.sum(1, keepdim=True))).nan_to_num_(0, 0)
        # However small a weight is, it may be that of a message long enough to make up for it.
        rows = torch.stack([relative, torch.ones_like(relative), relative > 0], 2)[:, int(has_own) :]
        # In float64 this adds up in a fixed order on every device.
        added = rows.new_zeros(self.sums.shape[1:]).index_put_((senders[:, int(has_own) :],), rows, accumulate=True)
        self.sums[self._slot].add_(added)
        self.is_used = True

    def summary(self, rounds: int, sender_ids: np.ndarray, honest: int) -> dict[str, Any]:
        width = timeline.width(rounds - 1, len(self.sums))
        by_node = self.sums[: -(-rounds // width)].cpu().double().numpy()[:, sender_ids]
        weights, heard, kept = by_node.T
        return {
            "rounds": rounds,
            "width": width,
            "attackers": list(range(honest, len(sender_ids))),
            "weights": [
                [_ratio(*pair, digits=3) for pair in zip(*row, strict=True)] for row in zip(weights, heard, strict=True)
            ],
            "attackers_kept": _ratio(kept[honest:].sum(), heard[honest:].sum()),
            "honest_dropped": _ratio((heard - kept)[:honest].sum(), heard[:honest].sum()),
        }


def _ratio(part: float, whole: float, digits: int = 6) -> float | None:
    return float(f"{part / whole:.{digits}g}") if whole else None
