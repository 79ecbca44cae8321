"""A rule that remembers who has been helpful. It needs the setting `trusted`."""

import torch

import monna


@monna.aggregator(bound="k > f")
class Reputation(monna.Rule):
    """Averages the k - f senders whose models have most often been among the best on trusted data."""

    decay: monna.BelowOne = 0.9

    def init(self, context):
        return {"trust": torch.zeros(context.n)}

    def apply(self, state, inbox):
        trust, senders, keep = state["trust"], inbox.senders, inbox.k - inbox.f
        losses = inbox.trusted.loss(inbox.models)
        is_among_best = monna.ops.lowest(losses, keep).float()
        trust[senders] = self.decay * trust[senders] + (1 - self.decay) * is_among_best
        # A good name does not excuse a message that is broken now.
        distrust = torch.where(losses.isfinite(), -trust[senders], torch.inf)
        monna.log("least_trust", trust[senders].min())
        return inbox.average(monna.ops.lowest(distrust, keep)), {"trust": trust}
