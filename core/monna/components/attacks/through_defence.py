"""The attack that follows the loss's gradient back through the defence."""

import torch
from torch import Tensor

from monna import Attack, AttackView, Context, Size, State, attack, log


@attack(pure=True)
class ThroughDefence(Attack):
    """Starts from the message of `ascent`, and improves each attacker's own by gradient steps through the defence.

    The steps raise the loss of the receivers' mean model after the defence, on 256 fresh examples. Each is tried on the
    defence at several lengths, and kept only if it raises that loss. So within a round the attack is never weaker than
    `ascent`, as far as attackers can foresee: they do not know the random draws of a rule or a codec. It looks no
    further than the round, so over a whole trial it may be weaker.

    It needs no knowledge of the rule, which may be your own. If no gradient flows through the rule, as through one in
    NumPy, it sends what `ascent` sends. The curve `gradient_gains` is the share of the attacked rounds so far in which
    a gradient step raised the loss. If that is 0, the gradients have told you nothing about the rule.

    Args:
        steps: The most gradient steps in a round. It stops at the first that gains nothing.
    """

    steps: Size = 3

    def init(self, context: Context) -> State:
        return {"gains": torch.tensor(0), "tries": torch.tensor(0)}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        gradient = view.gradient(view.mean_model)
        messages, has_gained = view.refine(view.most_harmful(gradient, gradient), steps=self.steps)
        state = {"gains": state["gains"] + has_gained, "tries": state["tries"] + 1}
        log("gradient_gains", state["gains"] / state["tries"])
        return messages, state
