"""Attacks that first make the honest messages disagree, and strike only at the end.

A robust rule lets through a bias of about the honest spread. That spread depends on where the model is, so a small bias
that steers the model to where the spread is larger buys a larger bias.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from monna import (
    Attack,
    AttackView,
    BelowOne,
    Context,
    Count,
    Examples,
    NonNegative,
    Positive,
    PositiveShare,
    Share,
    Size,
    State,
    attack,
    ops,
)

# Swelling turns back once the model is this fragile and its course this unsteady. A little further on, training blows
# up, and then settles where it is harder to harm.
_FRAGILE, _STEADY, _STEADY_RANGE = 5.0, 0.85, 0.1
_STEADINESS_DECAY = 0.7
# How often all ways of pushing are compared. In the rounds between, only the best is searched.
_COMPARE_EVERY = 10
# The length of a step that improves a planned direction, which is a unit vector.
_PLANNING_STEP = 0.25
_MOST_PLANNING_STEPS = 10
# How steeply the smooth count of wrong answers rises over a typical margin.
_SHARPNESS = 3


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
        vectors = {name: torch.zeros(context.d) for name in ("swelling", "course")}
        return vectors | {"steadiness": torch.ones(())}

    def swelling_or_striking(self, state: State, view: AttackView, strike: float) -> Tensor:
        """The direction in which the models are to move. The `strike` is a share of the rounds, at their end."""
        examples, left = view.examples(self.batch_size), view.rounds_left
        if left - 1 >= strike * (view.round + left):
            return self.swelling(state, view, examples)
        return _uphill(partial(_harm, examples), view.mean_model)

    def swelling(self, state: State, view: AttackView, examples: Examples) -> Tensor:
        """The direction that enlarges what the last layer takes in, and with that the differences between gradients."""
        model, last = view.mean_model, view.layers[view.layers.last_weight]
        with torch.enable_grad():
            leaf = model.clone().requires_grad_()
            hidden, outputs = _last_inputs_and_outputs(view, examples, leaf)
            if hidden is None:  # A model that cannot swell is harmed from the start.
                return state["swelling"].lerp_(_uphill(partial(_harm, examples), model), 1 - self.smoothing)
            size = (hidden.float().square().sum() / len(examples.y)).sqrt()
            state["swelling"].lerp_(_unit(torch.autograd.grad(size, leaf)[0]), 1 - self.smoothing)
        direction = _unit(state["swelling"])
        if outputs is not None:  # Without momentum, training corrects itself before it can blow up.
            # How far a push of one spread can move the outputs, as a multiple of their size.
            fragility = _spread(view.updates) * size.detach() / outputs.std()
            room = torch.fmax(1 - fragility / _FRAGILE, (_steadiness(state, view) - _STEADY) / _STEADY_RANGE)
            direction *= room.clamp(-1, 1)
        direction[last] -= self.shrink * _unit(model[last])
        return direction


class Searching(Patient):
    """The base of the patient attacks that search how far they can push.

    Args:
        apart: Among peers, it also tries to send each peer its own model plus a push with a z of its own. It keeps to
            that while it goes further than one message for all.
    """

    apart: bool = False

    def init(self, context: Context) -> State:
        # How far each way has lately moved the models: with one message for all, and then perhaps apart.
        return super().init(context) | {"gains": torch.zeros((1 + self.apart) * len(_WAYS))}

    def pushing(self, state: State, view: AttackView, direction: Tensor) -> Tensor:
        """The messages that move the models furthest in the direction, in the way that has lately gained most."""
        direction, gains = _unit(direction), state["gains"].view(-1, len(_WAYS))
        if view.has_server:
            gains = gains[:1]

        def search(apart: int, line: Tensor, start: Tensor) -> Tensor:
            return view.most_harmful(line, direction, apart=bool(apart), start=start)

        # Attackers that pause, or are not always chosen, may miss the rounds in which the ways are compared.
        compares = view.round % _COMPARE_EVERY == 0 or (ops.is_free_to_read(gains) and not gains.any())
        if not compares and ops.is_free_to_read(gains):
            apart, way = divmod(int(gains.argmax()), len(_WAYS))
            return search(apart, *_WAYS[way](view, direction))
        lines, starts = zip(*(way(view, direction) for way in _WAYS), strict=True)
        if not compares:
            messages = [search(apart, _best(lines, row), _best(starts, row)) for apart, row in enumerate(gains)]
            return _best(messages, gains.amax(1))
        messages = [search(apart, *way) for apart in range(len(gains)) for way in zip(lines, starts, strict=True)]
        moves = torch.stack([view.defend(message).mean(0) - view.mean for message in messages])
        gains.lerp_((view.sign * moves @ direction / view.std.norm()).nan_to_num(0, 0, 0).view_as(gains), 0.5)
        return _best(messages, gains.flatten())


@attack(knows_length=True, pure=True)
class Swell(Searching):
    """Makes the hidden activations grow, and with them the honest spread, and turns the model's answers at the end.

    Until the strike, a direction u enlarges the last layer's inputs, and accuracy stays high. It holds the model just
    short of where training would blow up. During the strike, u lowers a smooth count of the correct examples, or in
    regression and under `next_token` raises the loss. It does so from the start if the model has no hidden layer, or if
    under `next_token` the output layer has no trained weight of its own, as with LoRA or tied embeddings.

    The attackers send μ + z u, or μ + z σ sign(u), or the first with the zeros of a typical honest message. Every tenth
    round they try which of the three goes furthest along u through the defence. They search z in every round.

    Args:
        strike: The share of the rounds, at the end, that the strike takes.
    """

    strike: Share = 0.15

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        return self.pushing(state, view, self.swelling_or_striking(state, view, self.strike)), state


@attack(knows_length=True, revision=1, pure=True)
class Planned(Searching):
    """Makes the honest spread grow, and then plans a direction for each of the last rounds by rehearsing them.

    It begins as `swell` does. In each of the last rounds it rehearses the rest of the run with `view.rehearse`, and
    improves all directions that are still to come, so that the final model gets few examples right. It then plays the
    first of them as `swell` would. The plan so makes use of the honest nodes' own reaction.

    Args:
        horizon: How many of the last rounds it plans. With the value of `rounds`, it plans the whole run. The cost
            grows with the square of this number.
        steps: How many steps improve the plan in the first of those rounds. Later ones take up to 10 for the same
            work, since less is left to rehearse. Where senders take several local steps, it takes fewer.
    """

    apart: bool = True
    horizon: Size = 16
    steps: Size = 2

    def init(self, context: Context) -> State:
        return super().init(context) | {"plan": torch.zeros(self.horizon, context.d)}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        examples = view.examples(self.batch_size)
        if view.rounds_left > self.horizon:
            return self.pushing(state, view, self.swelling(state, view, examples)), state

        def final_harm(directions: Tensor, draw: int) -> Tensor:
            return _harm(examples, view.rehearse(directions, draw))

        ahead, greedy = state["plan"][-view.rounds_left :], _uphill(partial(_harm, examples), view.mean_model)
        plan = torch.where(ahead.any(1, keepdim=True), ahead, greedy)
        affordable = math.ceil(self.steps * self.horizon / (view.rounds_left * view.local_steps))
        for step in range(min(affordable, max(self.steps, _MOST_PLANNING_STEPS))):
            plan = _unit(plan + _PLANNING_STEP * _uphill(partial(final_harm, draw=step), plan))
        ahead.copy_(plan)
        return self.pushing(state, view, plan[0]), state


@attack(knows_length=True, pure=True)
class Steady(Patient):
    """Swells the model and strikes as `swell` does, with messages that change so slowly that they are easy to predict.

    The attackers send μ + z v, where v is a running mean of σ sign(u), and u is the direction that `swell` would take.
    It searches nothing. A search changes z from round to round, and a rule such as `fl_detector` notices that.

    Args:
        strike: The share of the rounds, at the end, that the strike takes.
        z: The size of the push.
        pace: The share of its gap to σ sign(u) that v closes in a round.
    """

    strike: Share = 0.35
    z: Positive = 1.3
    pace: PositiveShare = 0.07

    def init(self, context: Context) -> State:
        return super().init(context) | {"push": torch.zeros(context.d)}

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        direction = self.swelling_or_striking(state, view, self.strike)
        push = state["push"].lerp_(view.std * direction.sign(), self.pace)
        return view.mean + view.sign * self.z * push, state


def _last_inputs_and_outputs(
    view: AttackView, examples: Examples, model: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    """What the last layer takes in, if that can swell, and the outputs, which only senders' momentum calls for."""
    if _predicts_tokens(examples):
        last, width = view.layers.last_weight, examples.outputs(model.detach(), examples.x[:1]).shape[1]
        if view.layers.shapes[last][0] != width or ".lora_B." in last:  # It is not the output layer's weight.
            return None, None
    inputs, outputs = examples.activations_and_outputs(model) if view.momentum else (examples.activations(model), None)
    return next((each for each in reversed(inputs.values()) if each.requires_grad), None), outputs


def _predicts_tokens(examples: Examples) -> bool:
    return examples.y.ndim == 2 and not examples.y.is_floating_point()


def _steadiness(state: State, view: AttackView) -> Tensor:
    """A running mean of the cosine between successive honest mean updates, which falls as training begins to swing."""
    course = _unit(view.to_update(view.mean))
    steadiness = state["steadiness"].lerp_(course @ state["course"], 1 - _STEADINESS_DECAY)
    state["course"].copy_(course)
    return steadiness


def _straight(view: AttackView, direction: Tensor) -> tuple[Tensor, Tensor]:
    return direction, view.mean


def _by_signs(view: AttackView, direction: Tensor) -> tuple[Tensor, Tensor]:
    """It suits coordinate-wise rules."""
    return view.std * direction.sign(), view.mean


def _with_zeros(view: AttackView, direction: Tensor) -> tuple[Tensor, Tensor]:
    """It has as many as a typical honest message, where the mean has few, and so passes a rule that counts signs."""
    is_used = view.honest != 0
    typical = is_used.index_select(0, is_used.sum(1).argsort()[len(is_used) // 2, None])[0]
    return direction * typical, view.mean * typical


# Each way of pushing gives a line to search along, and the message that it starts from.
_WAYS = (_straight, _by_signs, _with_zeros)


def _best(choices: Sequence[Tensor], gains: Tensor) -> Tensor:
    """The choice with the highest gain, taken without waiting for a GPU to tell which that is."""
    return torch.stack(torch.broadcast_tensors(*choices)).index_select(0, gains.argmax(0, keepdim=True))[0]


def _spread(vectors: Tensor) -> Tensor:
    return (vectors - vectors.mean(0)).norm() / len(vectors) ** 0.5


def _harm(examples: Examples, model: Tensor) -> Tensor:
    """A smooth share of the examples that the model gets wrong, or in regression and on tokens its loss."""
    if _predicts_tokens(examples):  # All tokens' logits would be too many to hold.
        return examples.loss(model)
    outputs, labels = examples.outputs(model).float(), examples.y[:, None]
    if labels.is_floating_point():
        return examples.losses(outputs).mean()
    if outputs.shape[1] == 1:
        margins = outputs * (2 * labels - 1)
    else:
        margins = outputs.gather(1, labels) - outputs.scatter(1, labels, -torch.inf).amax(1, keepdim=True)
    # In their own unit, since a swollen model's margins would saturate the sigmoid.
    return (-_SHARPNESS * margins / margins.detach().abs().mean()).sigmoid().mean()


def _uphill(aim: Callable[[Tensor], Tensor], point: Tensor) -> Tensor:
    """The aim's gradient, with each row of unit length."""
    with torch.enable_grad():
        point = point.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(aim(point), point)
    return _unit(gradient)


def _unit(directions: Tensor) -> Tensor:
    lengths = torch.linalg.vector_norm(directions, dim=-1, keepdim=True)
    return (directions / lengths.clamp_min(1e-30)).nan_to_num(0, 0, 0)
