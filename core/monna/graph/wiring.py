"""From a trial's `topology` to its graph: where the attackers sit, what links weigh, and whether it holds together."""

from functools import lru_cache
from numbers import Integral
from typing import Any, Literal

import numpy as np

from monna.config.choice import Choice
from monna.config.identity import hashed, identity_of
from monna.config.settings import Settings
from monna.errors import BoundError, SettingError
from monna.graph.graph import Graph, metropolis
from monna.keys import Key

# The spectrum is worked out densely.
MOST_NODES = 5_000


def graph_of(
    settings: Settings,
    attackers: Literal["attached", "placed"] = "attached",
    weights: Literal["metropolis", "unit"] = "metropolis",
    b: float | None = None,
) -> Graph:
    """Build the `Graph` of the trial's `topology`.

    Args:
        settings: The trial's settings.
        attackers: With `attached`, the topology holds the honest nodes, and each also hears all attackers. With
            `placed` it holds all n nodes, and the seed picks the attackers' places.
        weights: `metropolis` gives a link 1/(1 + the larger degree of its ends), and `unit` gives it 1.
        b: The Byzantine weight that a node assumes. The default is `f_declared` times its largest weight.
    """
    if (topology := settings.topology) is None:
        raise ValueError('A protocol on a graph names its default topology, as in defaults = {"topology": "ring"}.')
    size = settings.honest if attackers == "attached" else settings.n
    if size > MOST_NODES:
        raise SettingError("n", f"a graph of {size:,} nodes is past the limit of {MOST_NODES:,}.")
    content = hashed(identity_of(topology))
    return _wired(topology, size, settings.honest, settings.n, settings.seed, weights == "metropolis", b, content)


@lru_cache(maxsize=64)
def _wired(
    topology: Choice, size: int, honest: int, n: int, seed: int, is_metropolis: bool, b: float | None, _content: str
) -> Graph:
    key = Key(str(seed))
    drawn = _drawn(topology, size, n - honest, key("topology"))
    labels = sorted(drawn) if all(isinstance(label, Integral) for label in drawn) else list(drawn)
    # The first places of one order, so that a larger f adds to a smaller one's.
    placed = set(key("places").rng().permutation(size)[: size - honest].tolist())
    labels = [labels[place] for place in sorted(range(size), key=placed.__contains__)]
    number = {label: node for node, label in enumerate(labels)}
    pairs = sorted(sorted((number[one], number[other])) for one, other in drawn.edges() if one != other)
    links = np.array(pairs, dtype=int).reshape(-1, 2)

    degrees = np.bincount(links.ravel(), minlength=n)
    if size < n:
        # An attached attacker is each node's own neighbour, so its links are as heavy as any of that node's.
        degrees[:honest] += n - honest
        links = np.concatenate([links, np.mgrid[:honest, honest:n].reshape(2, -1).T])
    links = links[links[:, 0] < honest]
    places = [drawn.nodes[label].get("pos") for label in labels]
    graph = Graph(
        honest=honest,
        links=links,
        weights=metropolis(links, degrees) if is_metropolis else np.ones(len(links)),
        names=tuple(map(str, labels)),
        positions=np.array(places, dtype=float) if all(np.shape(place) == (2,) for place in places) else None,
        is_metropolis=is_metropolis,
        b=b,
    )
    _check_connected(graph, drawn.subgraph(labels[:honest]), number, seed)
    return graph


def _drawn(topology: Choice, size: int, f: int, key: Key) -> Any:
    import networkx as nx

    try:
        with key.for_users():
            returned = topology(size, rng=key.rng())
            is_directed = isinstance(returned, nx.DiGraph) and nx.overall_reciprocity(returned) < 1
            drawn = nx.Graph(returned)
    except SettingError:
        raise
    except Exception as error:
        raise SettingError("topology", f"{topology.name} fails: {type(error).__name__}: {error}") from error
    if is_directed:
        raise SettingError("topology", f"{topology.name} has one-way links, and gossip needs both ways.")
    if len(drawn) != size:
        problem = f"{topology.name} has {len(drawn)} nodes, where the trial needs {size}."
        if f:
            problem += f" Its graph holds the n - f = {size} honest nodes, or with `attackers: placed` all n."
        raise BoundError("topology", problem)
    return drawn


def _check_connected(graph: Graph, honest_part: Any, number: dict[Any, int], seed: int) -> None:
    import networkx as nx

    parts = [sorted(map(number.__getitem__, part)) for part in nx.connected_components(honest_part)]
    largest, *others = sorted(parts, key=lambda part: (-len(part), part))
    if not others:
        return
    cut_off = graph.named(sorted(node for part in others for node in part))
    problem = f"the honest graph is disconnected: {cut_off} cannot reach {graph.named(largest[:1])}"
    if not graph.has_attached_attackers:
        problem += f", with attackers at {graph.named(range(graph.honest, len(graph.names)))} (seed {seed})"
    raise BoundError("topology", f"{problem}.")
