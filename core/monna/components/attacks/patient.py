"""Attacks that first make the honest messages disagree, and strike only at the end.

A robust rule lets through a bias of about the honest spread. That spread depends on where the model is, so a small bias
that steers the model to where it is larger buys a larger bias.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from monna import Attack, AttackView, BelowOne, Context, Count, Examples, State, attack


@attack(knows_length=True, pure=True)
class Swell(Attack):
    """Makes the model's hidden activations grow, and with them the honest spread, and then strikes in the last rounds.

    Args:
        strike: How many of the last rounds the strike takes.
        smoothing: The decay of a running mean of the direction.
        batch_size: How many examples the attackers draw in a round.
    """

    strike: Count = 15
    smoothing: BelowOne = 0.9
    batch_size: Count = 128

    def init(self, context: Context) -> State:
        return {"swelling": torch.zeros(context.d)}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        examples, model = view.examples(self.batch_size), view.mean_model
        if view.rounds_left > self.strike:
            direction = state["swelling"].lerp_(_uphill(_size, examples, model), 1 - self.smoothing)
        else:
            direction = _uphill(_harm, examples, model)
        return _play(view, direction), state


@attack(knows_length=True, pure=True)
class Planned(Swell):
    """Swells the model, and then plans a direction for each of the last rounds by rehearsing them.

    Args:
        strike: How many of the last rounds it plans.
        steps: How many steps improve the plan.
    """

    strike: Count = 20
    steps: Count = 10

    def init(self, context: Context) -> State:
        return super().init(context) | {"plan": torch.zeros(self.strike, context.d), "has_plan": torch.tensor(False)}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        if view.rounds_left > self.strike:
            return super().apply(state, view)
        plan, examples = state["plan"][-view.rounds_left :], view.examples(self.batch_size)
        if not state["has_plan"]:
            plan[:] = _uphill(_harm, examples, view.mean_model)
            for step in range(self.steps):
                with torch.enable_grad():
                    tried = plan.clone().requires_grad_()
                    (gradient,) = torch.autograd.grad(_harm(examples, view.rehearse(tried, draw=step)), tried)
                plan[:] = _unit(plan + 0.5 * _unit(gradient))
        return _play(view, plan[0]), state | {"has_plan": torch.tensor(True)}


def _play(view: AttackView, direction: Tensor) -> Tensor:
    return view.most_harmful(torch.stack([direction, view.std * direction.sign()]), direction)


def _size(examples: Examples, model: Tensor) -> Tensor:
    hidden = [each for each in examples.activations(model).values() if each.requires_grad]
    if not hidden:
        return _harm(examples, model)
    return torch.stack([each.float().square().mean().log() for each in hidden]).sum()


def _harm(examples: Examples, model: Tensor) -> Tensor:
    outputs = examples.outputs(model)
    if examples.y.is_floating_point() or outputs.shape[1] == 1:
        return examples.losses(outputs).mean()
    labels = examples.y[:, None]
    margins = outputs.gather(1, labels)[:, 0] - outputs.scatter(1, labels, -torch.inf).amax(1)
    return -(margins / margins.detach().abs().mean()).sigmoid().mean()


def _uphill(aim: Callable[[Examples, Tensor], Tensor], examples: Examples, model: Tensor) -> Tensor:
    with torch.enable_grad():
        model = model.detach().requires_grad_()
        return _unit(torch.autograd.grad(aim(examples, model), model)[0])


def _unit(directions: Tensor) -> Tensor:
    return normalize(directions, dim=-1, eps=1e-30).nan_to_num(0, 0, 0)
