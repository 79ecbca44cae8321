"""Graphs of a given shape. NetworkX is imported late, since most trials need no graph."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from monna import BoundError, Count, Index, Positive, PositiveShare, topology

_DRAWS = 100


@topology(pure=True)
def complete(n: int) -> Any:
    """Links every node to every other."""
    import networkx as nx

    return _on_circles(nx.complete_graph(n), n)


@topology(pure=True)
def ring(n: int) -> Any:
    """Links node i to nodes i - 1 and i + 1."""
    import networkx as nx

    return _on_circles(nx.cycle_graph(n), n)


@topology(pure=True)
def torus(n: int, *, rows: Count | None = None) -> Any:
    """Lays the nodes on a grid that wraps around, so that each has four neighbours.

    The grid must be at least 3 x 3.

    Args:
        rows: How many rows it has. By default it is as square as the number of nodes allows.
    """
    import networkx as nx

    height = rows or max(side for side in range(1, math.isqrt(n) + 1) if n % side == 0)
    if n % height or min(height, n // height) < 3:
        shape = f"{rows} equal rows" if rows else "a grid"
        raise BoundError("topology", f"its {n} nodes do not make {shape} of at least 3 x 3, as a torus needs.")
    grid = nx.grid_2d_graph(height, n // height, periodic=True)
    nx.set_node_attributes(grid, {(row, column): (column, -row) for row, column in grid}, "pos")
    return nx.convert_node_labels_to_integers(grid, ordering="sorted")


@topology(pure=True)
def erdos_renyi(n: int, rng: np.random.Generator, *, p: PositiveShare = 0.5, seed: Index | None = None) -> Any:
    """Links each pair of nodes at random.

    The graph is drawn up to 100 times, until it is connected. Placed attackers may still cut it.

    Args:
        p: The probability that a pair is linked.
        seed: Gives all trials the same graph. By default the graph follows the trial's seed.
    """
    import networkx as nx

    return _connected(lambda draw: nx.fast_gnp_random_graph(n, p, seed=draw), rng, seed)


@topology(pure=True)
def geometric(n: int, rng: np.random.Generator, *, radius: Positive = 0.5, seed: Index | None = None) -> Any:
    """Scatters the nodes over the unit square, and links those that lie near each other.

    The graph is drawn up to 100 times, until it is connected. Placed attackers may still cut it.

    Args:
        radius: The distance within which two nodes are linked.
        seed: Gives all trials the same graph. By default the graph follows the trial's seed.
    """
    import networkx as nx

    return _connected(lambda draw: nx.random_geometric_graph(n, radius, seed=draw), rng, seed)


@topology(pure=True)
def two_worlds(n: int, *, bridges: Count = 1) -> Any:
    """Joins two cliques of equal size by a few links.

    With m nodes in each, node i of one is linked to nodes i to `i + bridges - 1` (mod m) of the other.

    Args:
        bridges: How many links each node has to the other clique, at most m.
    """
    import networkx as nx

    if n % 2:
        hint = "Attached attackers are not among them: `honest: 26` keeps 26 at every f."
        raise BoundError("topology", f"its {n} nodes do not make two equal worlds. {hint}")
    if bridges > (m := n // 2):
        raise BoundError("topology.bridges", f"{bridges} is more than the {m} nodes of a world.")
    network = nx.disjoint_union(nx.complete_graph(m), nx.complete_graph(m))
    network.add_edges_from((node, m + (node + bridge) % m) for node in range(m) for bridge in range(bridges))
    return _on_circles(network, m)


def _connected(draw: Callable[[int], Any], rng: np.random.Generator, seed: int | None) -> Any:
    """The first connected graph that is drawn, or else the last, which is later refused with the nodes it cuts off."""
    import networkx as nx

    for each in (rng if seed is None else np.random.default_rng(seed)).integers(2**32, size=_DRAWS):
        if nx.is_connected(network := draw(int(each))):
            break
    return network


def _on_circles(network: Any, size: int) -> Any:
    """Gives each node a `pos` for the report's drawing: on circles of `size` nodes, side by side."""
    for node in network:
        angle = math.tau * node / size
        network.nodes[node]["pos"] = (math.sin(angle) + 3 * (node // size), math.cos(angle))
    return network
