"""Changing each training batch at random. The draws follow from the round and the node, so a resume repeats them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from monna.config import registry
from monna.config.choice import Choice, choose
from monna.config.registry import Default
from monna.config.settings import Settings
from monna.config.specs import AugmentationSpec
from monna.errors import SettingError
from monna.keys import Key
from monna.ops import on_device


@dataclass(frozen=True)
class Augmenting:
    stages: Sequence[Choice[AugmentationSpec]] = ()

    @classmethod
    def of(cls, settings: Settings) -> "Augmenting":
        """What the data set's option `augment` asks for comes first."""
        options = settings.dataset.spec.augments
        if not (options and settings.dataset.options["augment"]):
            return cls(settings.augmentation)
        if registry.augmentation.is_hidden("crop"):
            problem = "it needs the built-in augmentation `crop`, whose name a plug-in has taken. Rename yours."
            raise SettingError("dataset.augment", problem)
        crop = choose(Default(registry.augmentation, "crop"), {} if options is True else options, "dataset.augment")
        return cls((crop, *settings.augmentation))

    def __call__(self, x: Tensor, nodes: np.ndarray, sizes: np.ndarray, key: Key) -> Tensor:
        """Augments `x` (nodes, width, ...), perhaps in place. Of each node's row, the first `sizes` are real."""
        for place, stage in enumerate(self.stages):
            # The first stage's keys have no number. Stored results depend on that.
            keys = [key("augment", node, place) if place else key("augment", node) for node in nodes]
            x = _all_at_once(stage, x, keys) if stage.spec.draws else _one_by_one(stage, x, sizes, keys)
        return x


def _all_at_once(stage: Choice[AugmentationSpec], x: Tensor, keys: Sequence[Key]) -> Tensor:
    draws = np.concatenate([key.rng().random((x.shape[1], stage.spec.draws)) for key in keys])
    return _changed(stage, x.flatten(0, 1), draws=on_device(draws, x, torch.float64)).unflatten(0, x.shape[:2])


def _one_by_one(stage: Choice[AugmentationSpec], x: Tensor, sizes: np.ndarray, keys: Sequence[Key]) -> Tensor:
    for examples, size, key in zip(x, sizes, keys, strict=True):
        with key.for_users(x.device):
            for example in examples[:size]:
                example.copy_(_changed(stage, example.clone()))
    return x


def _changed(stage: Choice[AugmentationSpec], x: Tensor, **supplied: Tensor) -> Tensor:
    result = stage(x, **supplied)
    if not isinstance(result, Tensor) or result.shape != x.shape:
        found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else type(result).__name__
        raise ValueError(f"{stage.name} returned {found}, not a tensor of the shape it got, {tuple(x.shape)}.")
    return result.detach().to(x.device, x.dtype, memory_format=torch.contiguous_format)
