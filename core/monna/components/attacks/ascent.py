"""The attack that pushes the models up the loss."""

from typing import Literal

import torch
from torch import Tensor

from monna import Attack, AttackView, BelowOne, Context, Count, Examples, Positive, Share, State, attack


@attack(either=("smoothing", "shadow"))
class Ascent(Attack):
    """μ + z u, where u raises the loss: its `gradient` at the honest mean model, or σ times the gradient's `signs`.

    The gradient is a running mean with decay `smoothing`, over fresh batches of `all` shards or of the attackers'
    `own`. With `shadow`, the way from a shadow model to the honest one takes its place: in each round the shadow takes
    a step of SGD, and closes that share of the gap. With `apart`, each peer gets its own model plus z u, for its own z.
    """

    direction: Literal["gradient", "signs"] = "gradient"
    smoothing: BelowOne = 0.0
    shadow: Share = 0.0
    shadow_lr: Positive = 0.05
    knowledge: Literal["all", "own"] = "all"
    batch_size: Count = 256
    apart: bool = False
    z: float | Literal["search"] = "search"

    def init(self, context: Context) -> State:
        if self.shadow:
            return {"shadow": torch.zeros(context.d), "has_begun": torch.tensor(False)}
        return {"gradient": torch.zeros(context.d)} if self.smoothing else {}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        examples, model = view.examples(self.batch_size, own=self.knowledge == "own"), view.mean_model
        if self.shadow:
            state = self._followed(state, examples, model)
            gradient = model - state["shadow"]
        elif self.smoothing:
            gradient = state["gradient"].lerp_(examples.gradient(model), 1 - self.smoothing)
        else:
            gradient = examples.gradient(model)
        uphill = gradient if self.direction == "gradient" else view.std * gradient.sign()
        apart = self.apart and not view.has_server
        if self.z == "search":
            return view.most_harmful(uphill, gradient, apart=apart), state
        return (view.pivots[:, None] if apart else view.mean) + self.z * view.sign * uphill, state

    def _followed(self, state: State, examples: Examples, model: Tensor) -> State:
        """The gap grows along the gradient and along the models' own motion, so the attack feeds on its success."""
        shadow = torch.where(state["has_begun"], state["shadow"], model)
        shadow = shadow - self.shadow_lr * examples.gradient(shadow) + self.shadow * (model - shadow)
        return {"shadow": shadow, "has_begun": torch.tensor(True)}
