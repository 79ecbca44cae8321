"""Rules that weigh each sender by what else they know: trusted data, or the sender's past."""

from dataclasses import replace

import torch
from torch import Tensor

from monna import (
    BatchedInbox,
    Context,
    Count,
    Inbox,
    Mixture,
    NonNegative,
    Rule,
    State,
    aggregator,
)
from monna.components.aggregators.filters import lengths_of
from monna.components.aggregators.requirements import senders_for, trusted_data_for
from monna.ops import on_device

# Two histories whose cosine is this near 1 are equal but for rounding.
_ROUNDING = 1e-12
_RATE_TO_RHO = 200
# A schedule may decay the rate to nothing.
_LEAST_RATE = 1e-12


@aggregator(on_updates=True, tables=False, needs=trusted_data_for("fltrust"), shortcuts=False, pure=True)
def fltrust(inbox: BatchedInbox) -> Mixture:
    """Weighs each update by how well it agrees with the update that trusted data gives, and scales it to that length.

    From Cao et al. (2021). With g the trusted update and `s = max(0, cos(x, g))`, the result is
    `Σ s (‖g‖ / ‖x‖) x / Σ s`, or zero if every s is. It needs the setting `trusted`. It is refused under `scaffold`,
    since trusted data gives no example of a control variate.

    g comes from training on the trusted data as the senders do on theirs: for their mean number of local steps, at
    their rate and with their `client_optimizer` and `client_momentum`, or else for one step, and under `clip_norm`.
    Where senders keep a `momentum` β, g is times 1 - βᵗ in round t, since theirs starts at zero. Each step takes all
    trusted examples and runs the model as it is scored, with no penalty. Under BatchNorm, g may so have another length
    than honest updates.

    An attack's search knows g, and the attack `aligned` is made for this rule.
    """
    trusted, lengths = inbox.trusted_update, lengths_of(inbox)
    products, trusted_length = inbox.per_vector(lambda updates: updates @ trusted), trusted.double().norm()
    trust = (products / (lengths * trusted_length)).nan_to_num_(0, 0, 0).clamp_(0, 1)
    weights = trust / trust.sum(1, keepdim=True) * trusted_length / lengths
    return inbox.mix(weights.nan_to_num_(0, 0, 0))


@aggregator(
    bound="k > f",
    needs=trusted_data_for("zeno"),
    tune={"rho": [None, 1]},
    on_updates=True,
    random=True,
    tables=False,
    shortcuts=False,
    pure=True,
)
def zeno(inbox: BatchedInbox, *, rho: NonNegative | None = None, batch_size: Count = 32) -> Mixture:
    """Takes the mean of the k - f updates that lower the loss on trusted data most, less a penalty for their length.

    From Xie, Koyejo and Gupta (2019). At the model w, an update x scores `L(w) - L(w + x) - rho * ‖x‖²`, where L is the
    loss on a fresh batch of trusted examples. It allows a dishonest majority. It needs the setting `trusted`, and is
    refused under `scaffold`, since trusted data gives no example of a control variate.

    The authors penalise the gradient, so their ρ is `rho * lr²`. Their code takes the mean of the squares, where their
    paper and this rule take the sum.

    Args:
        rho: The weight of the penalty. The default is 1 / (200 lr), which is the authors' ρ = lr / 200. It keeps the
            penalty in proportion to what a step gains, at any learning rate.
        batch_size: How many trusted examples are drawn, or all if there are fewer. The authors' example draws 4.
    """
    trusted, previous = inbox.trusted, inbox.previous
    size = min(batch_size, len(trusted.y))
    drawn = on_device(inbox.key.rng().choice(len(trusted.y), size, replace=False), previous)
    batch = replace(trusted, x=trusted.x[drawn], y=trusted.y[drawn])
    losses = inbox.per_vector(lambda updates: batch.loss(previous + updates.detach()))
    if rho is None:
        rho = 1 / (_RATE_TO_RHO * max(inbox.lr, _LEAST_RATE))
    # L(w) is the same for all, so it does not count in the ranking.
    return inbox.mean_of_lowest(losses + rho * lengths_of(inbox).square(), inbox.k - inbox.f)


@aggregator("foolsgold", needs=senders_for("foolsgold"), shortcuts=False, pure=True)
class FoolsGold(Rule):
    """Distrusts senders whose past updates are like another sender's.

    From Fung et al. (2020). It is made for attackers that act alike among honest senders that differ. It bounds no
    update, and the attack `sybil` gets past it.

    A sender's history is the sum of all its updates of the last layer's weight, the present one included. Each receiver
    keeps n of these. C holds the cosines between the histories, and v each row's maximum. Where vᵢ < vⱼ, Cᵢⱼ is scaled
    by vᵢ/vⱼ. A sender's weight a is 1 - max C, divided by the largest such value, with 1 turned to 0.99. It then
    becomes logit(a) + 0.5, kept within 0 and 1. The result is Σ a x / k.

    It is refused after `bucketing`, since buckets have no sender.
    """

    def init(self, context: Context) -> State:
        span = context.layers[context.layers.last_weight]
        return {"history": torch.zeros(context.n, span.stop - span.start)}

    def apply(self, state: State, inbox: Inbox) -> tuple[Tensor, State]:
        senders, sound = inbox.senders, torch.linalg.vector_norm(inbox.updates, dim=1).isfinite()
        latest = inbox.updates[:, inbox.layers[inbox.layers.last_weight]].masked_fill(~sound[:, None], 0)
        # A sender may have several messages in a buffer.
        is_same = senders[:, None] == senders
        history = state["history"]
        history[senders] += (is_same.to(latest.dtype) @ latest).to(history.dtype)

        directions = torch.nn.functional.normalize(history[senders].double() * sound[:, None], dim=1, eps=1e-300)
        likeness = (directions @ directions.T).masked_fill_(is_same, 0)
        return inbox.mix(_trust(likeness, sound) / inbox.k), state


def _trust(likeness: Tensor, sound: Tensor) -> Tensor:
    nearest = likeness.amax(1)
    own, others = torch.broadcast_tensors(nearest[:, None], nearest)
    # A sender is pardoned for resembling one that resembles a third more.
    pardoned = likeness * torch.where(own < others, own / others, 1)
    unlike = (1 - pardoned.amax(1)).clamp_(0, 1)
    unlike = unlike * (sound & (unlike > _ROUNDING))
    relative = (unlike / unlike.max()).nan_to_num_(0)
    return (relative.masked_fill_(relative == 1, 0.99).logit() + 0.5).clamp_(0, 1)
