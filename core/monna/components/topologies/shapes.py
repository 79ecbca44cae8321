"""Graphs of a given shape. NetworkX is imported late, since most trials need no graph."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from monna import BoundError, Count, Index, Positive, PositiveShare, topology

_DRAWS = 100


@topology
def complete(n: int) -> Any:
    """Everyone hears everyone."""
    import networkx as nx

    return _on_circles(nx.complete_graph(n), n)


@topology
def ring(n: int) -> Any:
    """Node i hears nodes i - 1 and i + 1."""
    import networkx as nx

    return _on_circles(nx.cycle_graph(n), n)


@topology
def torus(n: int, *, rows: Count | None = None) -> Any:
    """A grid that wraps around, as square as n allows unless `rows` is given. Each node has four neighbours."""
    import networkx as nx

    height = rows or max(side for side in range(1, math.isqrt(n) + 1) if n % side == 0)
    if n % height or min(height, n // height) < 3:
        shape = f"{rows} equal rows" if rows else "a grid"
        raise BoundError("topology", f"its {n} nodes do not make {shape} of at least 3 x 3, as a torus needs.")
    grid = nx.grid_2d_graph(height, n // height, periodic=True)
    nx.set_node_attributes(grid, {(row, column): (column, -row) for row, column in grid}, "pos")
    return nx.convert_node_labels_to_integers(grid, ordering="sorted")


@topology
def erdos_renyi(n: int, rng: np.random.Generator, *, p: PositiveShare = 0.5, seed: Index | None = None) -> Any:
    """Each pair is linked with probability `p`, drawn until connected. A `seed` gives all trials one graph."""
    import networkx as nx

    return _connected(lambda draw: nx.fast_gnp_random_graph(n, p, seed=draw), rng, seed)


@topology
def geometric(n: int, rng: np.random.Generator, *, radius: Positive = 0.5, seed: Index | None = None) -> Any:
    """Points of the unit square, linked within `radius`, drawn until connected. A `seed` gives all trials one graph."""
    import networkx as nx

    return _connected(lambda draw: nx.random_geometric_graph(n, radius, seed=draw), rng, seed)


@topology
def two_worlds(n: int, *, bridges: Count = 1) -> Any:
    """Two cliques of m nodes, node i of one joined to nodes i to i + `bridges` - 1 (mod m) of the other."""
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
    """If no draw is, the last one goes on to be refused, with the nodes that it cuts off."""
    import networkx as nx

    for each in (rng if seed is None else np.random.default_rng(seed)).integers(2**32, size=_DRAWS):
        if nx.is_connected(network := draw(int(each))):
            break
    return network


def _on_circles(network: Any, size: int) -> Any:
    """With places to draw its nodes, on circles of that many side by side."""
    for node in network:
        angle = math.tau * node / size
        network.nodes[node]["pos"] = (math.sin(angle) + 3 * (node // size), math.cos(angle))
    return network
