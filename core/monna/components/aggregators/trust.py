"""Rules that weigh each sender by what else they know: trusted data, or the sender's past."""

import torch
from torch import Tensor

from monna import (
    BatchedInbox,
    BoundError,
    Context,
    Inbox,
    Mixture,
    Rule,
    SettingError,
    Settings,
    State,
    aggregator,
)
from monna.components.aggregators.filters import lengths_of

# Two histories whose cosine is this near 1 are equal but for rounding.
_ROUNDING = 1e-12


def _has_a_trusted_update(settings: Settings) -> None:
    if not settings.trusted:
        raise SettingError("trusted", "fltrust needs trusted data. Hold some examples out, as in `trusted: 100`.")
    if sent := settings.protocol().also_sends:
        problem = f"{settings.protocol.name} also sends {sent}, of which trusted data gives fltrust no example."
        raise BoundError("aggregator", problem)


@aggregator(on_updates=True, tables=False, needs=_has_a_trusted_update)
def fltrust(inbox: BatchedInbox) -> Mixture:
    """Scales each update to the length of the trusted data's, and weighs it by their cosine, if that is positive.

    Cao et al. (2021).
    """
    trusted, lengths = inbox.trusted_update, lengths_of(inbox)
    products, trusted_length = inbox.per_vector(lambda updates: updates @ trusted), trusted.double().norm()
    trust = (products / (lengths * trusted_length)).nan_to_num_(0, 0, 0).clamp_(0, 1)
    weights = trust / trust.sum(1, keepdim=True) * trusted_length / lengths
    return inbox.mix(weights.nan_to_num_(0, 0, 0))


def _knows_the_senders(settings: Settings) -> None:
    for step in settings.pre_aggregators:
        if step.spec.count:
            raise BoundError("aggregator", f"foolsgold follows each sender, and {step.name} leaves no senders.")


@aggregator("foolsgold", needs=_knows_the_senders)
class FoolsGold(Rule):
    """Distrusts senders whose summed updates of the last layer's weight are like another's. Fung et al. (2020).

    It is made for attackers that act alike among honest senders that differ, and bounds no update.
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
    # A sender is pardoned for resembling one that resembles a third more.
    pardoned = likeness * torch.where(nearest[:, None] < nearest, nearest[:, None] / nearest, 1)
    unlike = (1 - pardoned.amax(1)).clamp_(0, 1)
    unlike = unlike * (sound & (unlike > _ROUNDING))
    relative = (unlike / unlike.max()).nan_to_num_(0)
    return (relative.masked_fill_(relative == 1, 0.99).logit() + 0.5).clamp_(0, 1)
