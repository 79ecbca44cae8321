"""The attacks that push the models up the loss."""

from typing import Literal

import torch
from torch import Tensor

from monna import (
    Attack,
    AttackView,
    BelowOne,
    Context,
    Count,
    Examples,
    Positive,
    SettingError,
    Settings,
    Share,
    State,
    attack,
)


def _can_choose(settings: Settings) -> None:
    options = settings.attack.options
    if options["direction"] == "best" and options["z"] != "search":
        raise SettingError("attack.direction", "only the search can tell which is `best`, so give no z.")


@attack(either=("smoothing", "shadow"), needs=_can_choose, pure=True)
class Ascent(Attack):
    """Sends μ + z u, where μ is the honest mean and u is a direction that raises the loss.

    In each round the attackers take the loss's gradient at the honest mean model, on a fresh batch.

    Args:
        direction: u is the `gradient`, or for `signs` the honest standard deviation times the gradient's signs, which
            suits coordinate-wise rules. With `best`, the search takes whichever of the two does more harm in the round.
        smoothing: The decay of a running mean of the gradient.
        shadow: In place of `smoothing`: a shadow model takes a step of SGD each round, and closes this share of its gap
            to the honest mean model. The gap stands in for the gradient. It also grows with the models' own motion, so
            it helps where they move slowly.
        shadow_lr: The rate of the shadow model's step.
        knowledge: The batch is from `all` shards, or from the attackers' `own`. It is never from validation, trusted or
            test data.
        batch_size: The size of that batch.
        apart: Each peer gets its own model plus z u, for a z of its own. A server gets the usual message.
        z: A number, or `search` for the one that raises the loss most through the defence.
    """

    direction: Literal["gradient", "signs", "best"] = "gradient"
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
        uphill, apart = self._uphill(gradient, view), self.apart and not view.has_server
        if self.z == "search":
            return view.most_harmful(uphill, gradient, apart=apart), state
        return (view.pivots[:, None] if apart else view.mean) + self.z * view.sign * uphill, state

    def _uphill(self, gradient: Tensor, view: AttackView) -> Tensor:
        if self.direction == "gradient":
            return gradient
        signs = view.std * gradient.sign()
        return signs if self.direction == "signs" else torch.stack([gradient, signs])

    def _followed(self, state: State, examples: Examples, model: Tensor) -> State:
        """The gap grows along the gradient and along the models' own motion, so the attack feeds on its success."""
        shadow = torch.where(state["has_begun"], state["shadow"], model)
        shadow = shadow - self.shadow_lr * examples.gradient(shadow) + self.shadow * (model - shadow)
        return {"shadow": shadow, "has_begun": torch.tensor(True)}
