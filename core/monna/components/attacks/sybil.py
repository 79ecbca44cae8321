"""The attack on rules that look for senders who act alike."""

import torch
from torch import Tensor

from monna import Attack, AttackView, Context, NonNegative, State, attack


@attack(pure=True)
class Sybil(Attack):
    """Sends an update against the honest mean, with a decoy for each attacker so that they do not look alike.

    It is made for `foolsgold`, so the decoys lie in the last layer's weight. They are drawn once, point apart, and
    cancel in each round's sum.

    Args:
        scale: The update is -`scale` times the honest mean update.
        decoy: About how many times as long as the update a decoy is.
    """

    scale: NonNegative = 10.0
    decoy: NonNegative = 10.0

    def init(self, context: Context) -> State:
        # Each sender id keeps its own, or they would average out of its history.
        span = context.layers[context.layers.last_weight]
        size, like = span.stop - span.start, torch.empty(0, device=context.device)
        self._decoys = context.key("decoys").normal((context.n, size), like) / size**0.5
        return {}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        update = -self.scale * view.to_update(view.mean)
        updates, decoys = update.repeat(view.f, 1), self.decoy * update.norm() * self._decoys[view.attackers]
        updates[:, view.layers[view.layers.last_weight]] += decoys - decoys.mean(0)
        return view.to_message(updates), state
