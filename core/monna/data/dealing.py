"""Holding out the validation and trusted examples, and dealing the rest among the nodes."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from monna.config.choice import Choice
from monna.config.settings import Settings
from monna.config.specs import PartitionSpec
from monna.errors import SettingError
from monna.keys import Key

# In regression, this many bands of the first target stand in for the classes.
BANDS = 10


class Split(NamedTuple):
    """Indices into the training set. The held-out examples are in no shard."""

    shards: list[np.ndarray]
    validation: np.ndarray
    trusted: np.ndarray


def labels_of(y: Tensor) -> np.ndarray:
    """The labels by which a partition deals. In regression they are bands of the first target."""
    if y.ndim == 1:
        return y.cpu().numpy()
    ranks = y[:, 0].cpu().numpy().argsort(kind="stable").argsort()
    return ranks * BANDS // len(y)


def held_out(train_size: int, share: float) -> int:
    """How many examples the validation set gets."""
    return max(1, round(share * train_size)) if share else 0


def deal(settings: Settings, labels: np.ndarray, clients: np.ndarray | None, smallest: int) -> Split:
    """A shard for each of the n nodes. An attacker that is dealt nothing knows an honest node's shard."""
    partition, holders, key = settings.partition, settings.holders, Key(str(settings.seed))
    shards, *others = split(partition, labels, holders, settings.validation, key, settings.trusted, clients)
    for node, shard in enumerate(shards):
        if len(shard) < smallest:
            problem = f"{partition.name} leaves node {node} one example, but {settings.model.name} needs two at a time"
            raise SettingError("partition", f"{problem}, as BatchNorm does. Use fewer nodes.")
    return Split([shards[node % holders] for node in range(settings.n)], *others)


def split(
    partition: Choice[PartitionSpec],
    labels: np.ndarray,
    n: int,
    share: float,
    key: Key,
    trusted: int = 0,
    clients: np.ndarray | None = None,
) -> Split:
    order, known = key("validation").rng().permutation(len(labels)), {"rows": np.arange(len(labels))}
    if "clients" in partition.spec.reads:
        if clients is None:
            problem = f"{partition.name} needs to know each example's client: name a `client` column of a csv"
            remedy = "An npz needs one number or string an example: save a pandas column with .to_numpy(str)."
            raise SettingError("partition", f"{problem}, or give client_train in monna.Data or an npz. {remedy}")
        order, known["clients"] = order[evenly(clients[order])], clients
    if unknown := set(partition.spec.reads) - known.keys():
        raise SettingError("partition", f"{partition.name} can read `rows` and `clients`, not {min(unknown)!r}.")
    validation, known_good, rest = np.split(order, np.cumsum([held_out(len(labels), share), trusted]))
    rest.sort()
    read = {name: known[name][rest] for name in partition.spec.reads}
    with key("partition").for_users():
        shards = [np.asarray(shard) for shard in partition(labels[rest], n, key("partition").rng(), **read)]
    _check(partition.name, shards, n, len(rest))
    return Split([rest[shard] for shard in shards], validation, known_good)


def evenly(clients: np.ndarray) -> np.ndarray:
    """Orders the examples so that any first part of them takes the same share from each client.

    Each client's last example comes at the very end, so that holding a first part out leaves no client empty.
    """
    sizes, grouped = np.bincount(clients), clients.argsort(kind="stable")
    places = np.empty(len(clients), dtype=int)
    places[grouped] = np.arange(len(clients)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.where(places == sizes[clients] - 1, 1, (places + 0.5) / sizes[clients]).argsort(kind="stable")


def _check(name: str, shards: list[np.ndarray], n: int, examples: int) -> None:
    if len(shards) != n:
        raise SettingError("partition", f"{name} returned {len(shards)} shards for {n} nodes.")
    for node, shard in enumerate(shards):
        if not len(shard):
            raise SettingError(
                "partition", f"{name} leaves node {node} none of the {examples} examples; use fewer nodes."
            )
        if shard.ndim != 1 or shard.dtype.kind not in "iu" or shard.min() < 0 or shard.max() >= examples:
            raise SettingError(
                "partition",
                f"{name} must return arrays of indices into its {examples} labels, which lack the held-out examples. "
                'To learn their rows in the training set, give its decorator reads=("rows",).',
            )
