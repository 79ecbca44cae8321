"""The weight that rules gave each sender: over all rounds, and in the latest exchange."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from monna.config.roster import Roster
from monna.ops import on_device
from monna.records import timeline

_MOST_SLOTS, _MOST_CELLS = 128, 8192


class Trust:
    """For each slot of rounds and sender id, `sums` holds the weight given, and the messages heard and kept.

    `round_counts` holds 1 while the round under way is to be recorded, and otherwise 0.
    """

    def __init__(self, n: int, round_counts: Tensor) -> None:
        self.sums = torch.zeros(timeline.slots_within(_MOST_CELLS, n, _MOST_SLOTS), n, 3, device=round_counts.device)
        self.is_used, self._slot, self._round_counts = False, 0, round_counts
        self._latest: list[tuple[Tensor, int, np.ndarray]] | None = None

    def is_full(self, round: int) -> bool:
        return timeline.is_full(round, len(self.sums))

    def begin(self, round: int) -> None:
        if self.is_full(round):
            timeline.halve(self.sums, self.sums[::2] + self.sums[1::2])
        self._slot = round // timeline.width(round, len(self.sums))

    def begin_exchange(self) -> None:
        self._latest = []

    def note_pool(self, weights: Tensor | None, honest: int, pivots: np.ndarray) -> None:
        """Some receivers' `weights` (r, m) of a pool that starts with `honest` rows. None if the rule has none."""
        if weights is None:
            self._latest = None
        elif self._latest is not None:
            self._latest.append((weights, honest, pivots))

    def latest_shares(self, with_isolated: bool) -> dict[str, float]:
        """The attackers' share of the weight, and the share of receivers that took nothing from honest neighbours."""
        if not self._latest:
            return {}
        won = [weights[:, honest:].abs().sum(1) / weights.abs().sum(1) for weights, honest, _ in self._latest]
        shares = {"byzantine_weight": float(torch.cat(won).nan_to_num(0).mean())}
        if with_isolated:
            is_isolated = [
                (weights[:, :honest].scatter(1, on_device(pivots[:, None], weights), 0) == 0).all(1)
                for weights, honest, pivots in self._latest
            ]
            shares["isolated_share"] = float(torch.cat(is_isolated).double().mean())
        return shares

    def note_senders(self, weights: Tensor, senders: Tensor, has_own: bool) -> None:
        """`weights` (r, k) of the messages from `senders`. A peer's own, the first, is not a matter of trust."""
        sizes = weights.abs()
        relative = (sizes * (sizes.shape[1] / sizes.sum(1, keepdim=True))).nan_to_num_(0, 0)
        # However small a weight is, it may be that of a message long enough to make up for it.
        rows = torch.stack([relative, torch.ones_like(relative), relative > 0], 2)[:, int(has_own) :]
        # In float64 this adds up in a fixed order on every device.
        added = rows.new_zeros(self.sums.shape[1:]).index_put_((senders[:, int(has_own) :],), rows, accumulate=True)
        self.sums[self._slot].addcmul_(added, self._round_counts)
        self.is_used = True

    def summary(self, rounds: int, sender_ids: np.ndarray, roster: Roster) -> dict[str, Any]:
        width = timeline.width(rounds - 1, len(self.sums))
        by_node = self.sums[: -(-rounds // width)].cpu().double().numpy()[:, sender_ids]
        weights, heard, kept = by_node.T
        return {
            "rounds": rounds,
            "width": width,
            "attackers": list(roster.byzantine),
            "weights": [
                [_ratio(*pair, digits=3) for pair in zip(*row, strict=True)] for row in zip(weights, heard, strict=True)
            ],
            "attackers_kept": _ratio(roster.byzantine_rows(kept).sum(), roster.byzantine_rows(heard).sum()),
            "honest_dropped": _ratio(roster.honest_rows(heard - kept).sum(), roster.honest_rows(heard).sum()),
        }


def _ratio(part: float, whole: float, digits: int = 6) -> float | None:
    return float(f"{part / whole:.{digits}g}") if whole else None
