"""Attacks that first make the honest messages disagree, and strike only at the end.

A robust rule lets through a bias of about the honest spread. That spread depends on where the model is, so a small bias
that steers the model to where the spread is larger buys a larger bias.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from monna import Attack, AttackView, BelowOne, Context, Count, Examples, NonNegative, Share, Size, State, attack

# The length of a step that improves a planned direction, which is a unit vector.
_PLANNING_STEP = 0.25


class Patient(Attack):
    """The base of attacks that swell the model before they strike.

    Args:
        shrink: How much the last layer's weight shrinks meanwhile. That keeps the outputs small, and so easy to turn.
        smoothing: The decay of a running mean of the direction in which the model swells.
        batch_size: How many examples the attackers draw from all shards in a round.
    """

    shrink: NonNegative = 0.3
    smoothing: BelowOne = 0.9
    batch_size: Count = 128

    def init(self, context: Context) -> State:
        return {"swelling": torch.zeros(context.d)}

    def swelling(self, state: State, view: AttackView, examples: Examples) -> Tensor:
        """The direction that enlarges what the last layer takes in, and with that the differences between gradients."""
        model, last = view.mean_model, view.layers[view.layers.last_weight]
        direction = _uphill(partial(_hidden_size, examples), model)
        direction[last] -= self.shrink * _unit(model[last])
        return state["swelling"].lerp_(direction, 1 - self.smoothing)


@attack(knows_length=True, pure=True)
class Swell(Patient):
    """Makes the hidden activations grow, and with them the honest spread, and turns the model's answers at the end.

    Until the strike, the direction u raises the mean square of the last layer's inputs. Accuracy stays high meanwhile.
    During the strike, u lowers a smooth count of the correct examples, or in regression raises the loss. In each round
    the attackers send whichever of μ + z u and μ + z σ sign(u) goes furthest along u through the defence.

    Args:
        strike: The share of the rounds, at the end, that the strike takes.
    """

    strike: Share = 0.15

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        examples, left = view.examples(self.batch_size), view.rounds_left
        if left - 1 >= self.strike * (view.round + left):
            return _played(view, self.swelling(state, view, examples)), state
        return _played(view, _uphill(partial(_harm, examples), view.mean_model)), state


@attack(knows_length=True, pure=True)
class Planned(Patient):
    """Makes the honest spread grow, and then plans a direction for each of the last rounds by rehearsing them.

    It begins as `swell` does. In each of the last rounds it rehearses the rest of the run with `view.rehearse`, and
    improves all directions that are still to come, so that the final model gets few examples right. It then plays the
    first of them as `swell` would. The plan so makes use of the honest nodes' own reaction.

    Args:
        horizon: How many of the last rounds it plans. With `rounds`, it plans the whole run. The cost grows with the
            square of this number.
        steps: How many steps improve the plan in each of those rounds.
    """

    horizon: Size = 10
    steps: Size = 3

    def init(self, context: Context) -> State:
        return super().init(context) | {"plan": torch.zeros(self.horizon, context.d)}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        examples = view.examples(self.batch_size)
        if view.rounds_left > self.horizon:
            return _played(view, self.swelling(state, view, examples)), state

        def final_harm(directions: Tensor, draw: int) -> Tensor:
            return _harm(examples, view.rehearse(directions, draw))

        ahead, greedy = state["plan"][-view.rounds_left :], _uphill(partial(_harm, examples), view.mean_model)
        plan = torch.where(ahead.any(1, keepdim=True), ahead, greedy)
        for step in range(self.steps):
            plan = _unit(plan + _PLANNING_STEP * _uphill(partial(final_harm, draw=step), plan))
        ahead.copy_(plan)
        return _played(view, plan[0]), state


def _played(view: AttackView, direction: Tensor) -> Tensor:
    """The second candidate suits coordinate-wise rules."""
    return view.most_harmful(torch.stack([direction, view.std * direction.sign()]), direction)


def _hidden_size(examples: Examples, model: Tensor) -> Tensor:
    """A model with no hidden layer cannot swell, so it is harmed from the start."""
    hidden = [inputs for inputs in examples.activations(model).values() if inputs.requires_grad]
    return hidden[-1].float().square().mean().log() if hidden else _harm(examples, model)


def _harm(examples: Examples, model: Tensor) -> Tensor:
    """A smooth share of the examples that the model gets wrong, or in regression its loss."""
    outputs, labels = examples.outputs(model).float(), examples.y[:, None]
    if labels.is_floating_point():
        return examples.losses(outputs).mean()
    if outputs.shape[1] == 1:
        margins = outputs * (2 * labels - 1)
    else:
        margins = outputs.gather(1, labels) - outputs.scatter(1, labels, -torch.inf).amax(1, keepdim=True)
    # In their own unit, since a swollen model's margins would saturate the sigmoid.
    return (-margins / margins.detach().abs().mean()).sigmoid().mean()


def _uphill(aim: Callable[[Tensor], Tensor], point: Tensor) -> Tensor:
    """The aim's gradient, with each row of unit length."""
    with torch.enable_grad():
        point = point.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(aim(point), point)
    return _unit(gradient)


def _unit(directions: Tensor) -> Tensor:
    return normalize(directions, dim=-1, eps=1e-30).nan_to_num(0, 0, 0)
