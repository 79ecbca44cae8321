"""FLDetector, which excludes the senders whose updates are hardest to predict."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from monna import (
    BatchedInbox,
    BatchedRule,
    BoundError,
    Context,
    Count,
    PositiveShare,
    State,
    aggregator,
    delegate,
    nested,
)
from monna.components.aggregators.clustering import higher_cluster
from monna.components.aggregators.requirements import senders_for
from monna.ops import is_free_to_read


@aggregator("fl_detector", needs=senders_for("fl_detector"), shortcuts=False, pure=True)
class FlDetector(BatchedRule):
    """Excludes the senders whose updates stray furthest from a prediction, and applies another rule to the rest.

    From Zhang et al. (2022). A sender's update is predicted as its last one plus B Δw. Δw is the model's latest step,
    and B is the L-BFGS Hessian of the last `window` pairs of such a step and the aggregate's change. The sender's error
    is its distance from the prediction, over the mean of all senders' distances. Its score is the sum of its last
    `window` errors. If the gap statistic finds more than one cluster of scores, 2-means splits them, and the higher
    cluster is excluded and flagged. In the first `window` rounds, only `rule` defends.

    The authors have every client in every round, and start training anew without those that they detect. Here the
    verdict is made afresh in each round. An absent sender's prediction moves on by B Δw, a sender's missing errors
    count as 1, and a broken update's error is k. The gap statistic compares with 2000 fixed uniform samples, where the
    authors draw 10.

    Each receiver keeps n + 2 `window` + 2 vectors of the model's size. It is refused after `bucketing`, since buckets
    have no sender.

    Args:
        rule: The rule for the other updates, which cannot be one that remembers. Its bound applies to the whole inbox.
            It is told f, or the most that its bound allows for the rest. If they are too few even for f = 0, nobody is
            excluded.
        window: How many rounds the Hessian and the scores look back.
        most: The higher cluster is excluded only if it holds less than this share of the messages. The authors have no
            such limit, which 1 gives. Attackers that repeat one vector, and so are the easiest to predict, can then get
            all honest senders excluded.
    """

    rule: Any = nested(aggregator, "median")
    window: Count = 10
    most: PositiveShare = 0.5

    def init(self, context: Context) -> State:
        return {
            "calls": torch.tensor(0),
            "model": torch.zeros(context.d),
            "aggregate": torch.zeros(context.d),
            # The model's steps, and then the aggregate's changes, each with the oldest first.
            "pairs": torch.zeros(2, self.window, context.d),
            "predictions": torch.zeros(context.n, context.d),
            "is_known": torch.zeros(context.n, dtype=torch.bool),
            "errors": torch.ones(context.n, self.window, dtype=torch.float64),
        }

    def apply(self, state: State, inbox: BatchedInbox) -> tuple[Tensor, State]:  # type: ignore[override]
        model, senders = inbox.previous, inbox.senders[0]
        step = (model - state["model"]) * (state["calls"] > 0)
        state["predictions"] += _hessian_times(state["pairs"], step)
        vectors, received = inbox.written_out()
        updates, is_sound = vectors.detach()[received], ~inbox.broken()
        errors = _errors(state, senders, updates, is_sound)
        scores = state["errors"][senders, 1:].sum(1) + errors
        aggregates, is_excluded = self._without(higher_cluster(scores) & (state["calls"] >= self.window), inbox)
        inbox.flag(is_excluded)

        _remember_senders(state, senders, updates[0], is_sound[0], errors[0])
        aggregate = aggregates[0].detach()
        pair = torch.stack([step, aggregate - state["aggregate"]]) * step.any()
        pairs = torch.cat([state["pairs"][:, 1:], pair[:, None]], 1)
        return aggregates, state | {"calls": state["calls"] + 1, "model": model, "aggregate": aggregate, "pairs": pairs}

    def _without(self, is_suspect: Tensor, inbox: BatchedInbox) -> tuple[Tensor, Tensor]:
        """The rule's results (r, d), and who was left out of them (r, k)."""
        suspects, others_first = is_suspect.sum(1, keepdim=True), is_suspect.byte().argsort(dim=1, stable=True)
        # Asking a GPU how many there are would stall it, so there every count is tried.
        counts = suspects.unique().tolist() if is_free_to_read(suspects) else range(inbox.k)
        aggregates, is_excluded = delegate(self.rule, inbox), torch.zeros_like(is_suspect)
        for count in (count for count in counts if 0 < count / inbox.k < self.most):
            if (results := self._of_rest(inbox.keeping(others_first[:, :-count]))) is not None:
                aggregates = results.where(suspects == count, aggregates)
                is_excluded = is_suspect.where(suspects == count, is_excluded)
        return aggregates, is_excluded

    def _of_rest(self, rest: BatchedInbox) -> Tensor | None:
        """The rule is told of all f if it can take them, since those who were excluded may have been honest."""
        for f in range(rest.f, -1, -1):
            with suppress(BoundError):
                return delegate(self.rule, rest, f)
        return None


def _hessian_times(pairs: Tensor, vector: Tensor) -> Tensor:
    """B times the vector, in the compact form of Byrd, Nocedal and Schnabel (1994). It is zero where B is undefined.

    A pair of zeros does not count.
    """
    window, rows, along = pairs.shape[1], pairs.flatten(0, 1).double(), vector.double()
    steps_by_steps, steps_by_changes = (rows[:window] @ rows.T).split(window, 1)
    curvatures, lower = steps_by_changes.diagonal(), steps_by_changes.tril(-1)
    sigma = curvatures[-1] / steps_by_steps[-1, -1]
    middle = torch.cat([torch.cat([sigma * steps_by_steps, lower], 1), torch.cat([lower.T, -curvatures.diag()], 1)])
    middle.diagonal().add_((steps_by_steps.diagonal() == 0).repeat(2))
    scales = torch.cat([sigma.expand(window), torch.ones_like(curvatures)])
    solved = torch.linalg.solve_ex(middle, scales * (rows @ along)).result
    product = (sigma * along - (scales * solved) @ rows).to(vector.dtype)
    return product.where(product.sum().isfinite(), 0)


def _errors(state: State, senders: Tensor, updates: Tensor, is_sound: Tensor) -> Tensor:
    """(r, k): how far the `updates` (r, k, d) lie from their predictions, in units of the mean distance."""
    distances = torch.linalg.vector_norm(updates - state["predictions"][senders], dim=2).double()
    is_wild = ~(is_sound & distances.isfinite())
    is_compared = state["is_known"][senders] & ~is_wild
    mean = distances.where(is_compared, 0).sum(1, keepdim=True) / is_compared.sum(1, keepdim=True)
    errors = (distances / mean).nan_to_num_(1).where(is_compared, 1).masked_fill_(is_wild, len(senders))
    # A sender may have several messages in a buffer. Their mean counts, so that their order does not.
    is_same = (senders[:, None] == senders).double()
    return errors @ is_same / is_same.sum(0)


def _remember_senders(state: State, senders: Tensor, updates: Tensor, is_sound: Tensor, errors: Tensor) -> None:
    """Takes one inbox into the state. A broken update leaves its sender's prediction as it is."""
    predictions, counted = state["predictions"], (senders[:, None] == senders) & is_sound
    copies = counted.sum(1, keepdim=True)
    latest = (counted / copies.clamp(min=1)).to(updates.dtype) @ updates.nan_to_num(0, 0, 0)
    predictions[senders] = latest.to(predictions.dtype).where(copies > 0, predictions[senders])
    state["is_known"][senders] |= copies[:, 0] > 0
    state["errors"][senders] = torch.cat([state["errors"][senders, 1:], errors[:, None]], 1)
