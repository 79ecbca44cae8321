"""What can be learnt of a user's module only by running it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from monna.torch_internals import is_batch_norm

# Weights this many times too large are beyond any norm that a layer keeps them to.
_OVERSIZE = 1e3


@dataclass(frozen=True)
class Traits:
    output_shape: tuple[int, ...]
    activations: int
    """The numbers that the layers put out for one input."""
    smallest_batch: int
    smallest_scored: int
    edits_parameters: bool
    """As an embedding with `max_norm` does."""


class UnclearOutput(TypeError):
    pass


def logits(output: Any, width: int | None) -> Tensor:
    """(examples, width). Of several outputs: the one named `logits`, or else the only one of that width."""
    if isinstance(output, Tensor):
        return output[:, None] if output.ndim == 1 and width == 1 else output
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if isinstance(named, Tensor):
        return named
    parts = output.values() if isinstance(output, Mapping) else output if isinstance(output, tuple | list) else ()
    tensors = [logits(part, width) for part in parts if isinstance(part, Tensor)]
    fitting = [tensor for tensor in tensors if tensor.shape[1:] == (width,)]
    if len(fitting) != 1:
        found = f"it returns a {type(output).__name__} with {len(fitting)} tensors of shape (examples, {width})"
        raise UnclearOutput(f"{found}. Return the logits alone, or name them `logits` in a dict.")
    return fitting[0]


@torch.no_grad()
def probe(module: nn.Module, example: Tensor, width: int | None) -> Traits:
    """This also sizes lazy layers. `example` is two inputs."""
    activations, smallest_batch = 0, 1
    training = {layer for layer in module.train().modules() if layer.training}

    def note(layer: nn.Module, _: object, output: object) -> None:
        nonlocal activations, smallest_batch
        if isinstance(output, Tensor):
            activations += output.numel() // len(example)
            # BatchNorm cannot train on a single value per channel.
            if layer in training and is_batch_norm(layer) and output[0, 0].numel() == 1:
                smallest_batch = 2

    leaves = [layer for layer in module.modules() if not [*layer.children()]]
    before = _saved([each for each in module.parameters() if each.requires_grad and not nn.parameter.is_lazy(each)])
    with ExitStack() as hooks:
        for layer in leaves:
            if not isinstance(layer, torch.jit.ScriptModule):  # these take no hooks
                hooks.enter_context(layer.register_forward_hook(note))
        shape = tuple(logits(module.eval()(example.clone()), width).shape)

    trained = [each for each in module.parameters() if each.requires_grad]
    before = _saved([*trained, *module.buffers()]) | before
    buffers = [(layer, *named) for layer in module.modules() for named in layer.named_buffers(recurse=False)]
    smallest_scored = 1 if _takes_one(module, example, width, shape) else 2
    edits_parameters = _edits_in_training(module, example, width, trained)
    for layer, name, buffer in buffers:  # `forward` may have assigned a new tensor
        setattr(layer, name, buffer)
    for tensor, value in before.items():
        tensor.copy_(value)
    return Traits(shape, activations, max(smallest_batch, smallest_scored), smallest_scored, edits_parameters)


def _saved(tensors: list[Tensor]) -> dict[Tensor, Tensor]:
    return {tensor: tensor.clone() for tensor in tensors}


def _takes_one(module: nn.Module, example: Tensor, width: int | None, shape: tuple[int, ...]) -> bool:
    """Not with BatchNorm that has no running statistics, nor with a bare `squeeze`."""
    try:
        return logits(module(example[:1].clone()), width).shape == (1, *shape[1:])
    except (RuntimeError, ValueError, IndexError, UnclearOutput):
        return False


def _edits_in_training(module: nn.Module, example: Tensor, width: int | None, trained: Sequence[Tensor]) -> bool:
    oversized = _saved([each.mul_(_OVERSIZE) for each in trained])
    # Such weights, or so small a batch, may be too much for a sound module. An unclear output is refused all the same.
    with suppress(RuntimeError, ValueError, AssertionError):
        logits(module.train()(example.clone()), width)
    module.eval()
    return not all(torch.equal(tensor, value) for tensor, value in oversized.items())
