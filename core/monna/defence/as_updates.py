"""One receiver's messages as updates, for the rules that go by norms, signs or cosines."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from monna.defence.batched_inbox import BatchedInbox
from monna.ops import is_free_to_read


@dataclass(frozen=True)
class AsUpdates:
    """`inbox` holds the updates. Its pool stands for the `rows` of the messages' pool, or else starts with them all."""

    inbox: BatchedInbox
    size: int
    rows: Tensor | None = None

    @classmethod
    def of(cls, messages: BatchedInbox) -> "AsUpdates":
        """The rows of `messages` all belong to one receiver. A search gives it one for each candidate."""
        context, pool, size = messages.context, messages.pool, len(messages.pool.vectors)
        assert context is not None
        if context.carries == "updates":
            return cls(messages, size)
        origin = messages.previous if context.carries == "models" else None
        if messages.blend is not None:
            blend = messages.blend
            if origin is not None:
                # What a blend lacks to sum to 1, as after clipping, is the zero model, whose update is not zero.
                pool = pool.extended(torch.zeros_like(origin)[None])
                blend = torch.cat([blend, 1 - blend.sum(2, keepdim=True)], 2)
            return cls(replace(messages, pool=pool.moved(origin, context.scale), blend=blend), size)
        if not is_free_to_read(pool.vectors):
            return cls(replace(messages, pool=pool.moved(origin, context.scale)), size)
        rows, places = torch.cat([messages.pivot[:, None], messages.received], 1).unique(return_inverse=True)
        pool = pool.moved(origin, context.scale, rows)
        return cls(replace(messages, pool=pool, pivot=places[:, 0], received=places[:, 1:]), size, rows)

    def of_messages(self, coefficients: Tensor) -> Tensor:
        """Weights of the updates, as those of the messages that they came from."""
        if self.rows is None:
            return coefficients[:, : self.size]
        return coefficients.new_zeros(len(coefficients), self.size).index_copy_(1, self.rows, coefficients)
