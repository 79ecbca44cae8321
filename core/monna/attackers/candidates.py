"""Forged vectors to try, each an anchor plus z times a direction. The geometry of all follows from one Gram matrix."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from monna import ops
from monna.attackers.coordinates import Coordinates
from monna.attackers.scene import Scene
from monna.defence.pool import Pool
from monna.ops import on_device

# Of a receiver's distance to its furthest honest neighbour.
_LEAST_SPREAD = 1e-3


class Candidates:
    """Makes pools of the scene's `vectors` and some candidates, at the `coordinates` that the defence is shown."""

    def __init__(self, scene: Scene, coordinates: Coordinates) -> None:
        harm, mean = scene.harm, scene.mean
        self._scene, self._coordinates = scene, coordinates
        # The anchors are rows of the vectors. None stands for the mean.
        self.vectors, self._anchors = scene.vectors, scene.pivots if scene.is_apart else None
        if harm and harm.start is not None and not scene.is_apart:
            self._anchors = on_device(np.array([len(self.vectors)]), mean)
            self.vectors = torch.cat([self.vectors, harm.start[None]])

        gradients = [harm.gradient[None]] if harm and harm.gradient is not None else []
        if scene.has_own_lines:  # They are many, and so are copied just once.
            extras = mean.new_empty(len(scene.receivers) + 1, len(mean))
            extras[-1], receivers = mean, on_device(scene.receivers, mean)
            self._directions = torch.index_select(scene.directions, 0, receivers, out=extras[:-1])
        else:
            self._directions, extras = scene.directions, torch.cat([scene.directions, mean[None], *gradients])
        self.aims = gradients[0] if gradients else self._directions
        """What the aggregates' rises are taken along: one for all receivers, or one for each."""
        self._gram = ops.centred_gram(self.vectors, mean, extras)
        self._shown = [coordinates.shown(rows) for rows in (self.vectors, mean, self._directions)]

    @property
    def mean(self) -> Tensor:
        """As the defence is shown it."""
        return self._shown[1]

    def spreads(self, rows: slice) -> Tensor:
        """(1 or receivers, directions): the z at which a step is as long as the spread of these vectors."""
        scene, lengths, m = self._scene, self._gram.diagonal(), len(self.vectors)
        steps = lengths[m : m + len(self._directions)]
        spread = self._gaps() if scene.is_apart and scene.is_on_graph else lengths[rows].mean()
        return (spread / (steps[:, None] if scene.has_own_lines else steps[None])).sqrt().nan_to_num(0, 0, 0)

    def _gaps(self) -> Tensor:
        """(receivers, 1), squared: to the nearest honest neighbour, since to displace it a forgery must lie nearer."""
        m, gaps = len(self.vectors), []
        distances = pad(ops.squared_distances(self._gram[:m, :m]), (0, 1))
        for inbox in self._scene.inboxes:
            is_other = (inbox.received < self._scene.honest.stop) & (inbox.received != inbox.pivot[:, None])
            held = distances[inbox.pivot[:, None], inbox.received].masked_fill(~is_other, 0)
            nearest = held.masked_fill(~is_other, torch.inf).amin(1, keepdim=True)
            gaps.append(nearest.maximum(_LEAST_SPREAD**2 * held.amax(1, keepdim=True)))
        return torch.cat(gaps)

    def pool(self, z: Tensor, lines: np.ndarray) -> tuple[Pool, Tensor]:
        """The pool that ends in the candidates z (1 or receivers, count), and its Gram rows' products with `aims`.

        Column i of z lies along the direction `lines[i]`.
        """
        scene, m, is_sketch = self._scene, len(self.vectors), self._scene.opponent.defence.is_sketchable
        lines = np.arange(len(z)).repeat(len(lines)) if scene.has_own_lines else np.concatenate([lines] * len(z))
        anchors = None if self._anchors is None else self._anchors.repeat_interleave(z.shape[1])
        steps, along = z.flatten(), on_device(lines, z)

        def forged(vectors: Tensor, mean: Tensor, directions: Tensor) -> Tensor:
            starts = mean if anchors is None else vectors[anchors]
            return torch.addcmul(starts, steps.to(mean.dtype)[:, None], directions.index_select(0, along))

        def extended(table: Tensor) -> Tensor:
            """From rows for the vectors, the directions and the mean, to rows for the vectors, candidates and mean."""
            candidates = table.index_select(0, m + along) * steps[:, None]
            centre = table.narrow(0, m + len(self._directions), 1)
            return torch.cat([table[:m], candidates if anchors is None else candidates + table[anchors], centre])

        if preview := scene.opponent.preview:
            # Codecs take the candidates off their lines.
            whole = torch.cat([self.vectors, preview(forged(self.vectors, scene.mean, self._directions))])
            gram, end = ops.centred_gram(whole, scene.mean, torch.cat([scene.mean[None], self.aims])), len(whole) + 1
            pool = Pool(self._coordinates.shown(whole), self.mean, gram[:end, :end], is_sketch=is_sketch)
            return pool, gram[:end, end:]

        rows, vectors = extended(self._gram), torch.cat([self._shown[0], forged(*self._shown)])
        slopes = rows[:, m:-1] if scene.has_own_lines else rows[:, -1:]
        return Pool(vectors, self.mean, extended(rows.T), is_sketch=is_sketch), slopes
