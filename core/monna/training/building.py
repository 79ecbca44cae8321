"""From a trial's choices to its model and its shards, with what users' components return checked."""

import copy
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from monna.config.choice import Choice
from monna.config.specs import DataFacts
from monna.errors import SettingError
from monna.keys import CPU, Key
from monna.training.flat_model import FlatModel


def example(facts: DataFacts) -> torch.Tensor:
    return torch.zeros(2, *facts.shape, dtype=facts.dtype)


def flat_model(model: Choice, facts: DataFacts, key: Key, device: torch.device) -> FlatModel:
    """Initialised on the CPU, so that every device starts from the same model."""
    with key.for_users():
        try:
            module = model(facts.shape, facts.classes)
            if not isinstance(module, nn.Module):
                raise TypeError(f"it returned {type(module).__name__}, not a torch.nn.Module")
            # The function may hand out one module, or one backbone, to every trial. Old `weight_norm` cannot be copied.
            with suppress(RuntimeError):
                module = copy.deepcopy(module)
            built = FlatModel(module.float(), example(facts), device)
        except (SettingError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            problem = f"{model.name} fails on inputs of shape {facts.shape}: {type(error).__name__}: {error}"
            raise SettingError("model", problem) from error
    if built.output_shape != (2, facts.classes):
        problem = (
            f"{model.name} gives outputs of shape {built.output_shape[1:]}, but there are {facts.classes} classes."
        )
        raise SettingError("model", problem)
    if not built.parameters.size:
        raise SettingError("model", f"{model.name} has no parameter to train.")
    return built


class Sizes(NamedTuple):
    parameters: int
    running_stats: int
    activations: int
    smallest_batch: int


@lru_cache(maxsize=256)
def sizes(model: Choice, facts: DataFacts) -> Sizes:
    built = flat_model(model, facts, Key("sizes"), CPU)
    return Sizes(built.parameters.size, built.running_stats.size, built.activations, built.smallest_batch)


def held_out(train_size: int, share: float) -> int:
    return max(1, round(share * train_size)) if share else 0


class Split(NamedTuple):
    """Indices into the training set. The held-out examples are in no shard."""

    shards: list[np.ndarray]
    validation: np.ndarray
    trusted: np.ndarray


def split(partition: Choice, labels: np.ndarray, n: int, share: float, key: Key, trusted: int = 0) -> Split:
    ends = np.cumsum([held_out(len(labels), share), trusted])
    validation, known_good, rest = np.split(key("validation").rng().permutation(len(labels)), ends)
    rest.sort()
    with key("partition").for_users():
        shards = [np.asarray(shard) for shard in partition(labels[rest], n, key("partition").rng())]
    if len(shards) != n:
        raise SettingError("partition", f"{partition.name} returned {len(shards)} shards for {n} nodes.")
    for node, shard in enumerate(shards):
        if not len(shard):
            problem = f"{partition.name} leaves node {node} none of the {len(rest)} examples; use fewer nodes."
            raise SettingError("partition", problem)
        if shard.ndim != 1 or shard.dtype.kind not in "iu" or shard.min() < 0 or shard.max() >= len(rest):
            raise SettingError(
                "partition", f"{partition.name} must return arrays of indices into its {len(rest)} labels."
            )
    return Split([rest[shard] for shard in shards], validation, known_good)
