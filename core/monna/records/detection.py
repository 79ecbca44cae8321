"""How well a defence tells attackers from honest senders."""

import numpy as np
import torch
from torch import Tensor

from monna.config.roster import Roster


class Detection:
    """For each sender id, `counts` holds how many of its messages have passed, and how many were flagged.

    `round_counts` holds 1 while the round under way is to be recorded, and otherwise 0.
    """

    def __init__(self, roster: Roster, n: int, round_counts: Tensor) -> None:
        self._roster = roster
        self.is_on = bool(roster.attackers)
        self.counts = torch.zeros(n, 2, dtype=torch.int64, device=round_counts.device)
        self._of_round: list[tuple[Tensor, Tensor]] = []
        self._round_counts = round_counts

    def begin(self) -> None:
        self._of_round = []

    def note(self, flagged: Tensor, senders: Tensor, has_own: bool) -> None:
        """Whether each message (r, k) from `senders` was `flagged`. A peer does not judge its own, the first."""
        if has_own:
            flagged, senders = flagged[:, 1:], senders[:, 1:]
        cells = senders, flagged.long()
        self.counts.index_put_(cells, self._round_counts, accumulate=True)
        self._of_round.append(cells)

    def of_round(self, sender_ids: np.ndarray) -> dict[str, float]:
        """The precision and the recall in the latest round."""
        if not self._of_round:
            return {}
        counts = torch.zeros_like(self.counts)
        for cells in self._of_round:
            counts.index_put_(cells, self._round_counts, accumulate=True)
        return self._scores(counts, sender_ids)

    def of_trial(self, sender_ids: np.ndarray) -> dict[str, float]:
        """The precision and the recall over all rounds."""
        return self._scores(self.counts, sender_ids) if self.is_on else {}

    def _scores(self, counts: Tensor, sender_ids: np.ndarray) -> dict[str, float]:
        """Neither means anything unless an attacker was heard, nor the precision unless something was flagged."""
        by_node = counts.cpu().numpy()[sender_ids]
        missed, caught = self._roster.byzantine_rows(by_node).sum(0).tolist()
        if not missed + caught:
            return {}
        flagged = int(by_node[:, 1].sum())
        precision = {"precision": caught / flagged} if flagged else {}
        return precision | {"recall": caught / (missed + caught)}
