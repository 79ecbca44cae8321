"""What a defence makes of its inboxes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from monna.defence.pool import Pool
from monna.defence.tracing import cut_loose
from monna.ops import on_device


@dataclass(frozen=True)
class Mixture:
    """The aggregates of r receivers, kept as weights of the vectors that they hold for as long as possible.

    A batched rule gets one from `inbox.mix` or `inbox.mean_of_lowest`, and returns it. The simulator then records who
    was trusted, and an attack's search can score the aggregates without writing them out.
    """

    pool: Pool
    # (r, m): the weights of the pool's vectors, if the rule has weights.
    coefficients: Tensor | None
    # (r, d): the aggregates, if the coefficients alone do not give them.
    values: Tensor | None = None
    # (r, k): the same weights by slot, which tell apart the senders that share a row, and the rows in those slots.
    by_slot: Tensor | None = None
    slots: Tensor | None = None

    def plus(self, offset: Tensor) -> "Mixture":
        """The mixture with `offset` `(r, d)` added, such as noise. Its weights still say who was trusted."""
        return replace(self, values=self.written_out().clone().add_(offset))

    def written_out(self, out: Tensor | None = None) -> Tensor:
        """The aggregates as a tensor `(r, d)`, written to `out` if that is given."""
        if self.values is not None:
            return self.values if out is None else out.copy_(self.values)
        assert self.coefficients is not None
        return self.pool.combine(cut_loose(self.coefficients), out)

    def settled(self, received: Tensor) -> "Mixture":
        # Cut loose from autograd. A rule may have mixed an inbox of its own making, whose slots are other ones.
        by_slot = self.by_slot if self.slots is received else None
        return Mixture(self.pool, _loose(self.coefficients), _loose(self.values), _loose(by_slot))


def joined(parts: Sequence[Mixture], receivers: Sequence[np.ndarray] = ()) -> Mixture:
    """The rows of mixtures that share a pool: one part after another or, given each part's receivers, by receiver."""
    if len(parts) == 1:
        return parts[0]

    def rows(tensors: list[Tensor]) -> Tensor:
        whole = torch.cat(tensors)
        return whole[on_device(np.concatenate(receivers).argsort(), whole)] if receivers else whole

    coefficients = [part.coefficients for part in parts if part.coefficients is not None]
    by_slot = [part.by_slot for part in parts if part.by_slot is not None]
    has_slots = len(by_slot) == len(parts) and len({each.shape[1] for each in by_slot}) == 1
    has_values = any(part.values is not None for part in parts)
    return Mixture(
        parts[0].pool,
        coefficients=rows(coefficients) if len(coefficients) == len(parts) else None,
        values=rows([part.written_out() for part in parts]) if has_values else None,
        by_slot=rows(by_slot) if has_slots else None,
    )


def _loose(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else cut_loose(tensor)
