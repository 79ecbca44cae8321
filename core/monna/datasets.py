"""The built-in data sets, standardised with the mean and deviation of their training inputs."""

import contextlib
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from monna import Data, DataFacts, SettingError, dataset

_NPZ_KEYS = ("x_train", "y_train", "x_test", "y_test")


@dataset(facts=DataFacts((1, 8, 8), 10, 1437, 360))
def digits() -> Data:
    """scikit-learn's 8 x 8 digits, which need no download. A fixed fifth is the test set."""
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    x, test = x.reshape(-1, 8, 8), np.arange(len(y)) % 5 == 0
    return _standardised(x[~test], y[~test], x[test], y[test])


@dataset(facts=DataFacts((1, 28, 28), 10, 60_000, 10_000))
def mnist(root: Path) -> Data:
    """Handwritten digits, 28 x 28."""
    return _from_torchvision("MNIST", root)


@dataset(facts=DataFacts((1, 28, 28), 10, 60_000, 10_000))
def fashion_mnist(root: Path) -> Data:
    """Clothes, 28 x 28."""
    return _from_torchvision("FashionMNIST", root)


@dataset(facts=DataFacts((3, 32, 32), 10, 50_000, 10_000), augments=True)
def cifar10(root: Path, *, augment: bool = False) -> Data:
    """Colour photographs in 10 classes. `augment` flips and crops each training batch at random."""
    return _from_torchvision("CIFAR10", root)


@dataset(facts=DataFacts((3, 32, 32), 100, 50_000, 10_000), augments=True)
def cifar100(root: Path, *, augment: bool = False) -> Data:
    """Colour photographs in 100 classes. `augment` flips and crops each training batch at random."""
    return _from_torchvision("CIFAR100", root)


@dataset
def npz(*, path: Path) -> Data:
    """Your own arrays x_train, y_train, x_test and y_test, as `numpy.savez` writes them."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            if missing := [key for key in _NPZ_KEYS if key not in file]:
                raise ValueError(f"it has no array {', '.join(missing)}, only {', '.join(file)}")
            return _standardised(*(file[key] for key in _NPZ_KEYS))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise SettingError("dataset.path", f"cannot use {path}: {error}") from None


def _from_torchvision(name: str, root: Path) -> Data:
    import torchvision

    load = getattr(torchvision.datasets, name)
    try:
        parts = [load(root, train=train) for train in (True, False)]
    except RuntimeError:
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / f".{name}.lock"), contextlib.redirect_stdout(sys.stderr):
                parts = [load(root, train=train, download=True) for train in (True, False)]
        except (OSError, RuntimeError) as error:
            cause = " ".join(str(error).split())[-120:]
            raise SettingError(
                "dataset",
                f"{name} is not under {root}, and its download failed ({cause}). Connect to the network, or point "
                "--data-dir or MONNA_DATA at a torchvision root that holds it.",
            ) from None
    return _standardised(*(np.asarray(array) for part in parts for array in (part.data, part.targets)))


def _standardised(train_x: np.ndarray, train_y: np.ndarray, test_x: np.ndarray, test_y: np.ndarray) -> Data:
    """Images are standardised channel by channel, and tables column by column."""
    if train_x.shape[1:] != test_x.shape[1:]:
        raise ValueError(f"the training inputs have shape {train_x.shape[1:]} and the test inputs {test_x.shape[1:]}")
    train, test = _channels_first(train_x), _channels_first(test_x)
    axes = (0, *range(2, train.ndim))
    deviation, mean = torch.std_mean(train, axes, correction=0, keepdim=True)
    deviation.masked_fill_(deviation == 0, 1)
    train, test = (inputs.sub_(mean).div_(deviation) for inputs in (train, test))
    return Data(train, torch.from_numpy(train_y.astype(float)), test, torch.from_numpy(test_y.astype(float)))


def _channels_first(inputs: np.ndarray) -> torch.Tensor:
    if inputs.ndim in (1, 3):
        inputs = inputs[:, None]
    elif inputs.ndim == 4 and inputs.shape[3] in (1, 3) and inputs.shape[1] not in (1, 3):
        inputs = inputs.transpose(0, 3, 1, 2)
    return torch.from_numpy(inputs.astype(np.float32, order="C"))
