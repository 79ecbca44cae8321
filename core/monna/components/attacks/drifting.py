"""Attacks that push one way for round after round, and need no data."""

import math
from typing import Literal

import torch
from torch import Tensor

from monna import Attack, AttackView, Context, Count, Positive, State, attack

_SHRINKING, _LEAST_FACTOR = 0.7, 0.5
# Half the standard normal's 99% quantile: signs that agree by chance stay under d/2 + this x √d.
_CHANCE_MARGIN = 1.163


@attack("poisoned_fl", pure=True)
class PoisonedFl(Attack):
    """Sends updates of one fixed pattern of signs, round after round. From Xie, Fang and Gong.

    It sees only the models, and needs thousands of rounds. The update is m = c ‖g‖ (r/‖r‖) ⊙ s. Here g is the models'
    last change, r = |g - (‖g‖/‖m‖) m| with the previous m, and the signs s are drawn once.

    Args:
        factor: The first c.
        every: After each run of this many rounds in which under d/2 + 1.163 √d coordinates moved along s, c is
            multiplied by 0.7, down to 0.5.
    """

    factor: Positive = 8.0
    every: Count = 50

    def init(self, context: Context) -> State:
        vectors = {name: torch.zeros(context.d) for name in ("sent", "change", "model", "checked_model")}
        signs = torch.from_numpy(context.key.rng().choice([-1.0, 1.0], context.d)).float()
        return vectors | {"signs": signs, "factor": torch.tensor(self.factor), "round": torch.tensor(-1)}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        model, signs, is_first = view.previous, state["signs"], state["round"] < 0
        # Attackers may sit out a round, or send twice in one.
        elapsed = view.round - state["round"]
        change = torch.where(elapsed > 0, (model - state["model"]) / elapsed, state["change"]) * ~is_first

        is_due = view.round // self.every > state["round"] // self.every
        followed = ((model - state["checked_model"]) * signs > 0).sum()
        has_failed = is_due & ~is_first & (followed < len(model) / 2 + _CHANCE_MARGIN * math.sqrt(len(model)))
        shrunk = (_SHRINKING * state["factor"]).clamp(min=min(_LEAST_FACTOR, self.factor))
        factor = torch.where(has_failed, shrunk, state["factor"])

        of_the_honest = (change - change.norm() * _unit(state["sent"])).abs()
        sent = factor * change.norm() * _unit(of_the_honest) * signs
        checked = torch.where(is_due, model, state["checked_model"])
        new = {"sent": sent, "change": change, "model": model, "checked_model": checked, "factor": factor}
        return view.to_message(sent), state | new | {"round": torch.tensor(view.round)}


@attack(pure=True)
class Rop(Attack):
    """Sends the previous aggregate, pushed across the models' course. This is the relocated orthogonal perturbation of
    Özfatura et al., made for `centered_clipping`.

    The message is v - z q. v is the previous aggregate, or among peers their mean model. q is the unit vector along the
    part of all-ones that is orthogonal to the update of 0.9 v + 0.1 μ, where μ is the honest mean.

    Args:
        z: A number, or `search` for the one that moves the aggregate furthest that way.
    """

    z: float | Literal["search"] = "search"

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        previous = view.pivots[0] if view.has_server else view.to_message(torch.zeros_like(view.mean))
        course = _unit(view.to_update(previous.lerp(view.mean, 0.1)))
        across = _unit(1 - course.sum() * course)
        if self.z == "search":
            return view.most_harmful(-view.sign * across, -view.sign * across, start=previous), state
        return previous - self.z * across, state


def _unit(vector: Tensor) -> Tensor:
    return (vector / vector.norm()).nan_to_num_(0, 0, 0)
