"""Copies of what one round computed."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Snapshot:
    """Copies of what one round computed, as `Simulation.step` returns them. What a protocol does not have is None."""

    round: int
    """How many rounds are done."""
    mixed: Tensor
    """The honest models, or the server's, that the round ends with."""
    losses: Tensor | None = None
    """Each honest node's training loss, or under local training that of each client that trained."""
    gradients: Tensor | None = None
    """Each honest node's gradient."""
    momentum: Tensor | None = None
    """Each honest node's momentum."""
    local: Tensor | None = None
    """The models after the local step, before they are mixed."""
    updates: Tensor | None = None
    """What each client that trained has to send to the server."""
    byzantine: Tensor | None = None
    """What the attackers send: `(f, d)`, or `(r, f, d)` if each receiver gets something else."""


class SnapshotTaker:
    """Gathers the fields of a snapshot, and costs nothing while none is being taken."""

    tensors: dict[str, Tensor] | None = None

    @property
    def is_on(self) -> bool:
        return self.tensors is not None

    def note(self, name: str, tensor: Tensor) -> None:
        if self.tensors is not None:
            self.tensors[name] = tensor.clone(memory_format=torch.contiguous_format)
