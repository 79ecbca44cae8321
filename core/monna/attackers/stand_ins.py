"""Scenes of few coordinates, on which a rule may do what it does on the real one at a small part of the cost.

Each begins with a sample of the real coordinates. A *completed* one has a further coordinate for each vector, which
holds what the sample lacks, so that all lengths, distances and angles are the real ones.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from monna import ops
from monna.attackers.coordinates import Coordinates
from monna.attackers.rehearsal import Rehearsal
from monna.attackers.scene import Scene

_NARROW, _WIDE = 32, 1024
# Completing more vectors than this for each message would cost more than it saves.
_MOST_VECTORS = 6


class StandIns:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.deviation = ops.deviation(scene.vectors[scene.honest], scene.mean)
        self._sample, self._weights = _drawn(scene, self.deviation, min(_WIDE, len(scene.mean) // 4))
        self.shared = self._sample[:_NARROW]
        """The real coordinates that every stand-in begins with."""

    def narrow(self) -> Rehearsal:
        """It is exact for a rule that mixes the vectors by their geometry, and then so are its scores."""
        return Rehearsal(self._completed(self.shared))

    def wide(self) -> Rehearsal:
        """On its sample, it is also exact for a rule that goes on to treat each coordinate alike."""
        return Rehearsal(self._completed(self._sample), Coordinates(self._weights))

    def rough(self) -> Rehearsal:
        """The sample alone, scaled so that lengths are about right. No rule can tell it from real vectors."""
        scales = self._weights.sqrt()
        return Rehearsal(self._scene.in_other_coordinates(lambda rows: rows.index_select(-1, self._sample) * scales))

    def can_complete(self) -> bool:
        count = sum(part.shape[:-1].numel() for part in self._parts)
        return count <= min(_MOST_VECTORS * len(self._scene.vectors), len(self._sample))

    def _completed(self, sample: Tensor) -> Scene:
        gram, is_point = self._geometry
        seen = torch.cat([part.index_select(-1, sample).view(-1, len(sample)) for part in self._parts]).double()
        centre = self._scene.mean[sample].double()
        offsets = torch.cat([seen - is_point * centre, centre[None]])
        rest = _with_products(gram - offsets @ offsets.T, gram.diagonal().sqrt())
        rows = torch.cat([seen, rest[:-1] + is_point * rest[-1]], 1)
        in_order = iter(rows.split([part.shape[:-1].numel() for part in self._parts]))
        return self._scene.in_other_coordinates(lambda part: next(in_order).view(*part.shape[:-1], -1).to(part.dtype))

    @cached_property
    def _parts(self) -> list[Tensor]:
        """All of the scene's vectors, in the order in which it changes them."""
        parts = []

        def noted(part: Tensor) -> Tensor:
            parts.append(part)
            return part[..., :0]

        self._scene.in_other_coordinates(noted)
        return parts

    @cached_property
    def _geometry(self) -> tuple[Tensor, Tensor]:
        """The inner products of the vectors and, last, of the mean, and which vectors (m, 1) are taken about the mean.

        Those are the ones nearer to it than to zero, since float32 would lose the distances between models.
        """
        mean = self._scene.mean
        rows = torch.cat([part.reshape(-1, len(mean)).to(mean.dtype) for part in self._parts])
        is_point = (2 * (rows @ mean) > mean @ mean).to(mean.dtype)
        rows.addr_(is_point, mean, alpha=-1)
        return ops.centred_gram(rows, torch.zeros_like(mean), mean[None]), is_point[:, None].double()


def _with_products(gram: Tensor, lengths: Tensor) -> Tensor:
    """Vectors (m, m) with these inner products, each as precise as its own length allows.

    They form a triangle, so that the last and longest does not drown the others in rounding.
    """
    lengths = lengths.where(lengths > 0, 1)[:, None]
    values, axes = torch.linalg.eigh(gram / lengths / lengths.T)
    return lengths * torch.linalg.qr((axes * values.clamp(min=0).sqrt()).T, mode="r").R.T


def _drawn(scene: Scene, deviation: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Up to `count` coordinates in a random order, and how many each stands for.

    A coordinate is the likelier the more the messages, the directions or the aim differ from zero in it.
    """
    sizes = [deviation, *scene.tried_directions]
    if scene.harm and scene.harm.gradient is not None:
        sizes.append(scene.harm.gradient)
    shares = torch.ones_like(scene.mean) / len(scene.mean)
    for size in sizes:
        shares += (size / size.norm()).square_().nan_to_num_(0, 0, 0)
    rng, ends = scene.inboxes[0].key("stand-ins").rng(), shares.double().cumsum(0).numpy()
    gap = ends[-1] / count
    sample = torch.from_numpy(
        rng.permutation(np.unique(ends[:-1].searchsorted((np.arange(count) + rng.random()) * gap)))
    )
    return sample, (gap / shares[sample]).clamp_(min=1)
