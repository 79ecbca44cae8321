"""From a trial's choices to its model, with what a user's function returns checked."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from monna.backends import cuda
from monna.config.choice import Choice
from monna.data.facts import DataFacts
from monna.data.tokens import lengths_of
from monna.errors import SettingError
from monna.keys import CPU, Key
from monna.layers import Layers
from monna.training.calling import Call, Unsuitable
from monna.training.copying import copied
from monna.training.flat_model import FlatModel
from monna.training.texts import TextCall

_RESHAPING = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice", "Alias", "Clone", "ToCopy")


def example(facts: DataFacts) -> Tensor:
    """A batch of two inputs. They are real ones if those are known, since a model may take zeros for padding."""
    return facts.examples[0].clone() if facts.examples else torch.zeros(2, *facts.shape, dtype=facts.dtype)


def flat_model(model: Choice, facts: DataFacts, key: Key, device: torch.device) -> FlatModel:
    """Builds and checks the model. It is initialised on the CPU, so that every device starts from the same one."""
    call = TextCall(facts.classes, facts.per_token) if facts.vocabulary else Call(facts.classes)
    inputs = "texts" if facts.vocabulary else f"inputs of shape {facts.shape}"
    with key.for_users():
        try:
            module = model(facts.shape, facts.classes, facts=facts)
            if not isinstance(module, nn.Module):
                raise TypeError(f"it returned {type(module).__name__}, not a torch.nn.Module")
            _check_real(model, module)
            built = FlatModel(copied(module).float(), example(facts), device, call)
            if facts.test_shape:
                inputs = f"the test inputs, which have shape {facts.test_shape} and not {facts.shape}"
                built.outputs(built.initial, built.initial_running_stats, facts.examples[1].to(device))
        except Exception as error:
            if isinstance(error, SettingError) or cuda.is_fault(error):
                raise
            kind = "" if facts.dtype.is_floating_point else f", of type {facts.dtype} and not floats"
            problem = f"{model.name} fails on {inputs}{kind}: {type(error).__name__}: {error}"
            raise SettingError("model", problem) from error
    _check_width(model, built.output_shape, facts)
    if not built.parameters.size:
        raise SettingError("model", f"{model.name} has no parameter to train.")
    return built


def _check_width(model: Choice, shape: tuple[int, ...], facts: DataFacts) -> None:
    if facts.per_token:  # Many models round their vocabulary up.
        fits, wanted = shape[1] >= facts.classes, "tokens in the vocabulary"
    else:
        fits, wanted = shape == (2, facts.classes) or (facts.classes == 2 and shape == (2, 1)), "classes or targets"
    if not fits:
        problem = f"{model.name} gives outputs of shape {shape[1:]}"
        raise SettingError("model", f"{problem}, but there are {facts.classes} {wanted}.")


def _check_real(model: Choice, module: nn.Module) -> None:
    for name, parameter in module.named_parameters():
        if parameter.requires_grad and parameter.is_complex():
            remedy = "Keep it as `torch.view_as_real` gives it, and call `torch.view_as_complex` on it in `forward`."
            raise SettingError("model", f"{model.name} has the complex weight {name}, but messages are real. {remedy}")


class Sizes(NamedTuple):
    parameters: int
    running_stats: int
    activations: int
    smallest_batch: int


@dataclass(frozen=True)
class Outline:
    """What planning needs to know of a model."""

    sizes: Sizes
    layers: Layers
    constant_bytes: int
    """The memory of the frozen parameters and constant buffers, which all nodes share."""
    multiplied: int
    """How many weights an input or a token is multiplied by: all, frozen ones too, but for embeddings."""
    outputs: int
    """How many outputs it gives for one input."""
    ends_in_sigmoid: bool
    edits_parameters: bool
    changes_running_stats: bool
    has_unusual_buffers: bool
    """Whether it changes a tensor other than a persistent buffer of floats, or changes any in evaluation mode."""


def sizes(model: Choice, facts: DataFacts) -> Sizes:
    return outline(model, facts).sizes


@lru_cache(maxsize=256)
def outline(model: Choice, facts: DataFacts) -> Outline:
    built = flat_model(model, facts, Key("sizes"), CPU)
    parameters, running_stats = built.parameters, built.running_stats
    whole = sum(_bytes(tensor) for tensor in (*built.module.parameters(), *built.module.buffers()))
    changing = sum(tensor.nbytes for tensor in (*parameters.tensors.values(), *running_stats.tensors.values()))
    _check_use(model, built, example(facts))
    last_operation = _trained_once(model, built, example(facts))
    # The texts that a model is tried on are short.
    stretch = facts.shape[0] / int(lengths_of(example(facts)).max()) if facts.vocabulary else 1
    return Outline(
        Sizes(parameters.size, running_stats.size, round(stretch * built.activations), built.smallest_batch),
        layers=Layers(parameters.shapes),
        constant_bytes=whole - changing,
        multiplied=sum(map(_multiplied, built.module.modules())),
        outputs=built.output_shape[1],
        ends_in_sigmoid=last_operation.startswith("Sigmoid"),
        edits_parameters=built.edits_parameters,
        changes_running_stats=built.changes_running_stats,
        has_unusual_buffers=bool(running_stats.further) or built.changes_when_scored,
    )


def _multiplied(layer: nn.Module) -> int:
    is_looked_up = isinstance(layer, nn.Embedding | nn.EmbeddingBag)
    return 0 if is_looked_up else sum(weight.numel() for weight in layer.parameters(recurse=False))


def _bytes(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size() if tensor.layout == torch.strided else 0


def _check_use(model: Choice, built: FlatModel, two: Tensor) -> None:
    with Key("check").for_users():
        try:
            built.call.check(built.module, two)
        except Unsuitable as error:
            raise SettingError("model", f"{model.name} does not suit the data: {error}") from None
        except Exception as error:
            raise SettingError("model", f"{model.name} fails on one input: {type(error).__name__}: {error}") from error


def _trained_once(model: Choice, built: FlatModel, two: Tensor) -> str:
    """Refuses a model that cannot train. Returns autograd's name for its last operation that does more than reshape."""
    built.module.train()
    with Key("check").for_users():
        try:
            outputs = built(torch.cat([two] * 4))
            outputs.real.sum().backward()
        except Exception as error:
            raise SettingError("model", f"{model.name} fails in training: {type(error).__name__}: {error}") from error
    if outputs.is_complex():
        raise SettingError("model", f"{model.name} gives complex outputs. Return real ones, such as their `abs()`.")
    operation = outputs.grad_fn
    while operation and operation.name().startswith(_RESHAPING):
        operation = operation.next_functions[0][0]
    return operation.name() if operation else ""
