"""From a trial's choices to its model, with what a user's function returns checked."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from monna.config.choice import Choice
from monna.config.specs import DataFacts
from monna.errors import SettingError
from monna.keys import CPU, Key
from monna.training.copying import copied
from monna.training.flat_model import FlatModel


def example(facts: DataFacts) -> Tensor:
    """Two inputs: real ones if they are known, since zeros may be padding."""
    return facts.examples[0].clone() if facts.examples else torch.zeros(2, *facts.shape, dtype=facts.dtype)


def flat_model(model: Choice, facts: DataFacts, key: Key, device: torch.device) -> FlatModel:
    """Initialised on the CPU, so that every device starts from the same model."""
    inputs = f"inputs of shape {facts.shape}"
    with key.for_users():
        try:
            module = model(facts.shape, facts.classes)
            if not isinstance(module, nn.Module):
                raise TypeError(f"it returned {type(module).__name__}, not a torch.nn.Module")
            built = FlatModel(copied(module).float(), example(facts), device, facts.classes)
            if facts.test_shape:
                inputs = f"the test inputs, which have shape {facts.test_shape} and not {facts.shape}"
                built.outputs(built.initial, built.initial_running_stats, facts.examples[1].to(device))
        except (SettingError, torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except Exception as error:
            kind = "" if facts.dtype.is_floating_point else f", of type {facts.dtype} and not floats"
            problem = f"{model.name} fails on {inputs}{kind}: {type(error).__name__}: {error}"
            raise SettingError("model", problem) from error
    if built.output_shape != (2, facts.classes):
        problem = f"{model.name} gives outputs of shape {built.output_shape[1:]}"
        raise SettingError("model", f"{problem}, but there are {facts.classes} classes or targets.")
    if not built.parameters.size:
        raise SettingError("model", f"{model.name} has no parameter to train.")
    return built


class Sizes(NamedTuple):
    parameters: int
    running_stats: int
    activations: int
    smallest_batch: int


def sizes(model: Choice, facts: DataFacts) -> Sizes:
    return _measured(model, facts)[0]


def constant_bytes(model: Choice, facts: DataFacts) -> int:
    """Of the frozen parameters and constant buffers, which all nodes share."""
    return _measured(model, facts)[1]


@lru_cache(maxsize=256)
def _measured(model: Choice, facts: DataFacts) -> tuple[Sizes, int]:
    built = flat_model(model, facts, Key("sizes"), CPU)
    if not model.entry.built_in:
        _check_training(model, built, example(facts))
    whole = sum(tensor.nbytes for tensor in (*built.module.parameters(), *built.module.buffers()))
    changing = sum(
        tensor.nbytes for part in (built.parameters, built.running_stats) for tensor in part.tensors.values()
    )
    return Sizes(
        built.parameters.size, built.running_stats.size, built.activations, built.smallest_batch
    ), whole - changing


def _check_training(model: Choice, built: FlatModel, two: Tensor) -> None:
    built.module.train()
    with Key("check").for_users():
        try:
            built(torch.cat([two] * 4)).sum().backward()
        except Exception as error:
            raise SettingError("model", f"{model.name} fails in training: {type(error).__name__}: {error}") from error
