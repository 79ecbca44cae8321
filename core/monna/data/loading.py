"""From a data set's name to checked tensors, loaded once for each process."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monna.config.choice import Choice
from monna.config.identity import identity_of
from monna.config.settings import Settings
from monna.config.specs import DataFacts, DatasetSpec
from monna.data import dealing
from monna.data.data import Data
from monna.data.vetting import vetted
from monna.errors import SettingError
from monna.keys import Key
from monna.usercode.fingerprint import Fingerprint


class Outline(NamedTuple):
    """What planning keeps of a data set once another is loaded."""

    facts: DataFacts
    labels: np.ndarray
    clients: np.ndarray | None


_latest: dict[tuple[str, Path], Data] = {}
_outlines: dict[str, Outline] = {}
_digests: dict[tuple[str, Path], str] = {}


def data_key(dataset: Choice[DatasetSpec], settings: Settings | None = None) -> str:
    """Equal for choices that give the same arrays."""
    identity = identity_of(dataset) | {f"@{name}": value for name, value in _read(dataset, settings).items()}
    if dataset.spec.augments:
        identity.pop("augment", None)
    if settings and not settings.has_classes:
        identity["@has_classes"] = False
    return json.dumps(identity, sort_keys=True, default=repr)


def root_of(data_dir: str | Path | None) -> Path:
    return Path(data_dir or os.environ.get("MONNA_DATA") or "~/.cache/monna").expanduser().resolve()


def load(dataset: Choice[DatasetSpec], data_dir: str | Path | None, settings: Settings | None = None) -> Data:
    root = root_of(data_dir)
    key = data_key(dataset, settings), root
    if key not in _latest or not (dataset.entry.built_in or dataset.entry.source or dataset.pinned):
        _latest.clear()
        for position in dataset.pinned.positions if dataset.pinned else ():
            position.restore()
        try:
            with Key("data").for_users():
                loaded = _called(dataset, root=root, **_read(dataset, settings))
                data = vetted(dataset.name, loaded, not settings or settings.has_classes)
        except (SettingError, MemoryError):
            raise
        except Exception as error:
            raise SettingError("dataset", f"{dataset.name} fails: {type(error).__name__}: {error}") from error
        if dataset.pinned and not dataset.entry.built_in:
            _check_is_as_before(dataset.name, data, key)
        _latest[key] = data
        _outlines[key[0]] = Outline(data.facts, dealing.labels_of(data.train_y), data.client_train)
    return _latest[key]


def _check_is_as_before(name: str, data: Data, key: tuple[str, Path]) -> None:
    """What a user's data set does to its globals changes no id, and so must change no example."""
    digest = Fingerprint(data.arrays()).digest
    if _digests.setdefault(key, digest) != digest:
        remedy = "Let it change no global value: copy it, or make a seeded generator inside. Then start Python anew."
        raise SettingError("dataset", f"{name} gives other data than when it was last called. {remedy}")


def _called(dataset: Choice[DatasetSpec], **supplied: Any) -> Any:
    """A file that is edited while it is read is read again, from a copy of what it held before."""
    places = dataset.options
    loaded = dataset(**supplied)
    return loaded if dataset.options == places else _called(dataset, **supplied)


def facts(dataset: Choice[DatasetSpec], data_dir: str | Path | None, settings: Settings | None = None) -> DataFacts:
    """The built-in data sets declare theirs, so planning downloads nothing."""
    if (declared := dataset.spec.facts) is None:
        return outline(dataset, data_dir, settings).facts
    if settings and not settings.has_classes:
        return DataFacts(declared.shape, 1, declared.train_size, declared.test_size, declared.dtype)
    return declared


def outline(dataset: Choice[DatasetSpec], data_dir: str | Path | None, settings: Settings | None) -> Outline:
    if (key := data_key(dataset, settings)) not in _outlines:
        load(dataset, data_dir, settings)
    return _outlines[key]


def is_at_hand(dataset: Choice[DatasetSpec]) -> bool:
    """Whether planning may load it: it has to, or nothing is downloaded."""
    return dataset.spec.facts is None or (dataset.entry.built_in and "root" not in dataset.entry.parameters)


def _read(dataset: Choice[DatasetSpec], settings: Settings | None) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in dataset.spec.reads}
