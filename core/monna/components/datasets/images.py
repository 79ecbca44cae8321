"""The image data sets, standardised with the mean and deviation of their training inputs."""

import contextlib
import math
import sys
from pathlib import Path

import numpy as np
from filelock import FileLock

from monna import Data, DataFacts, SettingError, dataset
from monna.components.datasets.standardising import standardised


@dataset(
    facts=DataFacts((1, 8, 8), 10, 1437, 360), augments={"margin": 1, "flip": False}, pure=True, loads_quickly=True
)
def digits(*, augment: bool = False) -> Data:
    """scikit-learn's handwritten digits, 8 x 8, which need no download.

    Every fifth image is in the test set, which leaves 1,437 for training. The inputs are standardised.

    Args:
        augment: Whether to shift each training batch at random, by up to 1 pixel.
    """
    from sklearn.datasets import load_digits  # It takes a second, which other data sets need not wait for.

    x, y = load_digits(return_X_y=True)
    x, test = x.reshape(-1, 8, 8), np.arange(len(y)) % 5 == 0
    return standardised(x[~test], y[~test], x[test], y[test])


@dataset(
    facts=DataFacts((1, 28, 28), 10, 60_000, 10_000),
    augments={"margin": 2, "flip": False},
    pure=True,
    may_have_clients=False,
)
def mnist(root: Path, *, augment: bool = False) -> Data:
    """Handwritten digits, 28 x 28.

    torchvision downloads them into `MONNA_DATA`, by default `~/.cache/monna`. The inputs are standardised.

    Args:
        augment: Whether to shift each training batch at random, by up to 2 pixels.
    """
    return _from_torchvision("MNIST", root)


@dataset(facts=DataFacts((1, 28, 28), 10, 60_000, 10_000), augments={"margin": 2}, pure=True, may_have_clients=False)
def fashion_mnist(root: Path, *, augment: bool = False) -> Data:
    """Pictures of clothes in 10 classes, 28 x 28.

    torchvision downloads them into `MONNA_DATA`, by default `~/.cache/monna`. The inputs are standardised.

    Args:
        augment: Whether to mirror and shift each training batch at random, by up to 2 pixels.
    """
    return _from_torchvision("FashionMNIST", root)


@dataset(facts=DataFacts((3, 32, 32), 10, 50_000, 10_000), augments=True, pure=True, may_have_clients=False)
def cifar10(root: Path, *, augment: bool = False) -> Data:
    """Colour photographs in 10 classes, 32 x 32.

    torchvision downloads them into `MONNA_DATA`, by default `~/.cache/monna`. Each channel is standardised. This has
    not been run on the real files.

    Args:
        augment: Whether to mirror and shift each training batch at random, by up to 4 pixels.
    """
    return _from_torchvision("CIFAR10", root)


@dataset(facts=DataFacts((3, 32, 32), 100, 50_000, 10_000), augments=True, pure=True, may_have_clients=False)
def cifar100(root: Path, *, augment: bool = False) -> Data:
    """Colour photographs in 100 classes, 32 x 32.

    torchvision downloads them into `MONNA_DATA`, by default `~/.cache/monna`. Each channel is standardised. This has
    not been run on the real files.

    Args:
        augment: Whether to mirror and shift each training batch at random, by up to 4 pixels.
    """
    return _from_torchvision("CIFAR100", root)


def _from_torchvision(name: str, root: Path) -> Data:
    import torchvision

    load, cut_short = getattr(torchvision.datasets, name), _cut_short(root / name / "raw")
    try:
        parts = [] if cut_short else [load(root, train=train) for train in (True, False)]
    except RuntimeError:
        parts = []
    try:
        if not parts:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / f".{name}.lock"), contextlib.redirect_stdout(sys.stderr):
                # torchvision takes any file for a whole one. Another process may have been unpacking it until now.
                for file in _cut_short(root / name / "raw"):
                    file.unlink()
                parts = [load(root, train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError) as error:
        problem = f"{cut_short[0]} was cut short" if cut_short else f"{name} is not under {root}"
        raise SettingError(
            "dataset",
            f"{problem}, and its download failed ({' '.join(str(error).split())[-120:]}). Connect to the network, or "
            "point --data-dir or MONNA_DATA at a torchvision root that holds it.",
        ) from None
    return standardised(*(np.asarray(array) for part in parts for array in (part.data, part.targets)))


def _cut_short(folder: Path) -> list[Path]:
    """The IDX files that are shorter than their headers say."""
    files = []
    for file in sorted(folder.glob("*-idx[13]-ubyte")):
        axes = 3 if "idx3" in file.name else 1
        header = np.fromfile(file, ">i4", count=1 + axes).tolist()
        if len(header) <= axes or file.stat().st_size < 4 * len(header) + math.prod(header[1:]):
            files.append(file)
    return files
