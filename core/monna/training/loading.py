"""From a data set's name to checked tensors, loaded once for each process."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from monna.config.choice import Choice
from monna.config.identity import identity_of
from monna.config.specs import DataFacts, DatasetSpec
from monna.errors import SettingError
from monna.keys import Key
from monna.training.data import Data

_MOST_CLASSES = 10_000

_latest: dict[tuple[str, Path], Data] = {}
_facts: dict[str, DataFacts] = {}


def data_key(dataset: Choice[DatasetSpec]) -> str:
    """Equal for choices that give the same arrays."""
    identity = identity_of(dataset)
    if dataset.spec.augments:
        identity.pop("augment", None)
    return json.dumps(identity, sort_keys=True, default=repr)


def load(dataset: Choice[DatasetSpec], data_dir: str | Path | None) -> Data:
    root = Path(data_dir or os.environ.get("MONNA_DATA") or "~/.cache/monna").expanduser().resolve()
    key = data_key(dataset), root
    if key not in _latest or not (dataset.entry.built_in or dataset.entry.source):
        _latest.clear()
        with Key("data").for_users():
            _latest[key] = _checked(dataset.name, dataset(root=root))
        _facts[key[0]] = _latest[key].facts
    return _latest[key]


def facts(dataset: Choice[DatasetSpec], data_dir: str | Path | None) -> DataFacts:
    """The built-in data sets declare theirs, so planning downloads nothing."""
    return dataset.spec.facts or _facts.get(data_key(dataset)) or load(dataset, data_dir).facts


def _checked(name: str, loaded: Any) -> Data:
    """From `Data`, or from a pair of torch Datasets of (input, label)."""
    if isinstance(loaded, Data):
        parts = [(loaded.train_x, loaded.train_y), (loaded.test_x, loaded.test_y)]
    elif isinstance(loaded, tuple | list) and len(loaded) == 2:
        parts = [_stacked(name, part) for part in loaded]
    else:
        raise SettingError("dataset", f"{name} must return monna.Data, or a training and a test Dataset.")
    tensors = []
    for which, (x, y) in zip(("training", "test"), parts, strict=True):
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
        if y.ndim != 1 or len(x) != len(y) or not len(y):
            shapes = f"inputs of shape {tuple(x.shape)} and labels of shape {tuple(y.shape)}"
            raise SettingError("dataset", f"the {which} set of {name} has {shapes}; it needs one label an input.")
        if not ((y == y.long()) & (y >= 0) & (y < _MOST_CLASSES)).all():
            raise SettingError(
                "dataset", f"the {which} labels of {name} must be whole numbers, 0 to {_MOST_CLASSES - 1}."
            )
        if x.is_floating_point() and not x.sum(dtype=torch.float64).isfinite():
            raise SettingError("dataset", f"the {which} inputs of {name} hold NaN or infinity.")
        tensors += [(x.float() if x.is_floating_point() else x).detach().contiguous(), y.long().contiguous()]
    return Data(*tensors)


def _stacked(name: str, examples: Any) -> tuple[Tensor, Tensor]:
    try:
        iterable = isinstance(examples, torch.utils.data.IterableDataset)
        pairs = list(examples) if iterable else [examples[index] for index in range(len(examples))]
        x, y = (torch.stack([torch.as_tensor(item) for item in column]) for column in zip(*pairs, strict=True))
    except (TypeError, ValueError, RuntimeError) as error:
        problem = f"the examples of {name} must be (tensor, label) pairs of one shape: {error}"
        raise SettingError("dataset", problem) from None
    return x, y
