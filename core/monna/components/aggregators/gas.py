"""GAS, which applies another rule to groups of the coordinates."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from monna import BatchedInbox, BoundError, Count, Mixture, aggregator, delegate, nested
from monna.ops import on_device

_MEDIAN = nested(aggregator, "median")


def _rule_takes_a_group(k: int, f: int, *, rule: Any, groups: int) -> None:
    if rule.spec.on_updates or isinstance(rule.entry.target, type):
        problem = f"{rule.name} needs whole updates, and gas gives its rule some coordinates of the messages."
        raise BoundError("aggregator.rule", problem)


# Distances are the same between messages as between updates, so all receivers are served at once, and share the draws.
@aggregator(
    bound="k > f", check=_rule_takes_a_group, tune={"groups": [10, 100]}, random=True, shortcuts=False, pure=True
)
def gas(inbox: BatchedInbox, *, rule: Any = _MEDIAN, groups: Count = 10) -> Mixture:
    """Applies another rule to random groups of the coordinates, and averages the k - f vectors nearest its results.

    This is gradient splitting, from Liu et al. (2023), as the authors' code has it. The groups are drawn afresh for
    each exchange. A vector's score is the sum, over the groups, of its distance to the rule's result. These distances
    are not squared. Among peers, all nodes use the same groups.

    The groups' sizes differ by at most one, where the authors' last group may be far smaller. Their example has
    `{rule: bulyan, groups: 1000}`, for ResNet-18.

    Args:
        rule: The rule for each group, whose bound applies too. It cannot be a class or a rule on updates. It is called
            once for each group, unless it is `coordinatewise` as `median` and `trimmed_mean` are.
        groups: How many groups there are. A model with fewer coordinates has a group for each.
    """
    order = inbox.key.rng().permutation(inbox.layers.size)
    groups = min(groups, len(order))
    centres = delegate(rule, inbox) if rule.spec.coordinatewise else _group_by_group(rule, inbox, order, groups)

    vectors, received = inbox.written_out()
    centres, vectors = (_in_groups(rows.detach(), order, groups) for rows in (centres, vectors))
    distances = torch.cdist(centres, vectors, compute_mode="use_mm_for_euclid_dist")
    scores = distances.sum(0).gather(1, received)
    # A rule that is not robust may leave no score finite, and then the broken vectors must still come last.
    worst = torch.finfo(scores.dtype).max
    return inbox.mean_of_lowest(
        scores.nan_to_num_(worst, worst).masked_fill_(inbox.broken(), torch.inf), inbox.k - inbox.f
    )


def _group_by_group(rule: Any, inbox: BatchedInbox, order: np.ndarray, groups: int) -> Tensor:
    """The rule's results for all groups, each in its coordinates' places, (r, d)."""
    members = [order[group::groups] for group in range(groups)]
    results = [delegate(rule, inbox.on_coordinates(on_device(some, inbox.ones()))) for some in members]
    return torch.cat(results, 1)[:, on_device(np.concatenate(members).argsort(), inbox.ones())]


def _in_groups(rows: Tensor, order: np.ndarray, groups: int) -> Tensor:
    """(groups, rows, size), filled up with zeros. In float64, since models may differ by a millionth of their size."""
    shuffled = pad(rows.T.index_select(0, on_device(order, rows)).double(), (0, 0, 0, -len(order) % groups))
    return shuffled.view(-1, groups, len(rows)).permute(1, 2, 0)
