"""The majority's cluster among k points, for many sets of points at once and on any device.

scikit-learn gives the same members, but takes milliseconds for each set, and a search asks for hundreds a round.
"""

import torch
from torch import Tensor

from monna.ops import is_free_to_read, sorted_rows

_MOST_SHIFTS = 50
# The mean of equal points must lie within a bandwidth of zero.
_ROUNDING = 1e-12


def largest_by_mean_shift(points: Tensor) -> Tensor:
    """(r, k): which `points` (r, k, features) lie in the largest cluster, within a bandwidth of its mode.

    The kernel is flat. Its bandwidth is the mean distance to the ⌊k/2⌋-th nearest point, counting the point itself.
    """
    half = max(1, points.shape[1] // 2)
    bandwidth = sorted_rows(_distances(points, points))[..., half - 1].mean(1)[:, None, None] + _ROUNDING
    modes = points
    for _ in range(_MOST_SHIFTS):
        is_near = (_distances(modes, points) <= bandwidth).to(points.dtype)
        before, modes = modes, is_near @ points / is_near.sum(2, keepdim=True)
        if is_free_to_read(points) and torch.equal(before, modes):
            break

    modes = _densest_first(modes, is_near.sum(2))
    is_merged = _merged(_distances(modes, modes) <= bandwidth)
    gaps, labels = _distances(points, modes).masked_fill_(is_merged[:, None], torch.inf).min(2)
    is_member = gaps <= bandwidth[:, 0]
    sizes = torch.zeros_like(labels).scatter_add_(1, labels, is_member.long())
    return is_member & (labels == sizes.argmax(1, keepdim=True))


def first_majority(distances: Tensor) -> Tensor:
    """(r, k): the first cluster of over half the points to form, as they are linked in the order of their `distances`.

    That is HDBSCAN's one cluster, if the least size is ⌊k/2⌋ + 1 and a point is its own core.
    """
    k, joins = distances.shape[1], distances.clone()
    joins.diagonal(dim1=1, dim2=2).zero_()
    # Two points join at the longest link of the best path between them.
    for via in range(k):
        joins = joins.minimum(joins[:, :, via, None].maximum(joins[:, None, via]))
    level, member = sorted_rows(joins)[..., k // 2].min(1, keepdim=True)
    return joins.take_along_dim(member[..., None], 1)[:, 0] <= level


def _distances(first: Tensor, second: Tensor) -> Tensor:
    return torch.cdist(first, second, compute_mode="donot_use_mm_for_euclid_dist")


def _densest_first(modes: Tensor, density: Tensor) -> Tensor:
    """Ties go by the coordinates, so that the order of the points does not matter."""
    table = torch.cat([density[..., None], modes], 2)
    for column in reversed(range(table.shape[2])):
        table = table.take_along_dim(table[..., column, None].argsort(dim=1, descending=True, stable=True), 1)
    return table[..., 1:]


def _merged(is_near: Tensor) -> Tensor:
    """(r, k): the modes that lie near an earlier one, which has not been merged itself."""
    is_earlier_and_near = is_near.tril(-1)
    merged = torch.zeros_like(is_near[..., 0])
    # Each pass settles at least one more mode, and usually all.
    for _ in range(is_near.shape[1]):
        before, merged = merged, (is_earlier_and_near & ~merged[:, None]).any(2)
        if is_free_to_read(is_near) and torch.equal(before, merged):
            break
    return merged
