"""The attack on rules that look for senders who act alike."""

from torch import Tensor

from monna import Attack, AttackView, Context, NonNegative, State, attack


@attack
class Sybil(Attack):
    """The update -`scale` μ, with a decoy for each attacker in the last layer's weight, where `foolsgold` looks.

    The decoys point apart and cancel in the sum. They are about `decoy` times as long as the update.
    """

    scale: NonNegative = 10.0
    decoy: NonNegative = 10.0

    def init(self, context: Context) -> State:
        # The same in every round, or they would average out of a sender's history.
        self._key = context.key("decoys")
        return {}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        update, span = -self.scale * view.to_update(view.mean), view.layers[view.layers.last_weight]
        size = span.stop - span.start
        decoys = self._key.normal((view.f, size), update) * (self.decoy * update.norm() / size**0.5)
        updates = update.repeat(view.f, 1)
        updates[:, span] += decoys - decoys.mean(0)
        return view.to_message(updates), state
