"""Where a trial on a graph stands against the bound λ₂ > 2ρb of Gaucher, Dieuleveut and Hendrikx."""

import math
from functools import lru_cache

import numpy as np

from monna.graph.graph import Graph, laplacian, metropolis

NO_RULE_DOES_BETTER = 1.0
"""The ρ of a perfect rule."""
# Graphs often lie exactly on the bound, which is not within it.
_MARGIN = 1 - 1e-8


def is_covered(graph: Graph, f_declared: int, rho: float) -> bool:
    """Whether each node assumes at least the Byzantine weight that it has, and λ₂ is enough for what they assume."""
    assumed = f_declared * _largest_weights(graph) if graph.b is None else np.full(graph.honest, graph.b)
    forged = ~graph.is_honest
    actual = np.bincount(graph.links[forged, 0], graph.weights[forged], minlength=graph.honest)
    return bool((actual * _MARGIN <= assumed).all() and 2 * rho * assumed.max() < _MARGIN * graph.connectivity)


@lru_cache(maxsize=256)
def largest_covered_f(graph: Graph, rho: float) -> int:
    """The most Byzantine neighbours that each node of this honest graph could have, and assume."""
    if graph.honest == 1:
        return 0
    if not (graph.is_metropolis and graph.has_attached_attackers):
        return _most(graph.connectivity / _largest_weights(graph).max(), rho)
    links = graph.links[graph.is_honest]

    def most_with(weights: np.ndarray, largest: float) -> int:
        return _most(np.linalg.eigvalsh(laplacian(graph.honest, links, weights))[1] / largest, rho)

    # Attached attackers count in the degrees, and so change the weights. No weights do better than equal ones.
    f = most_with(np.ones(len(links)), 1)
    while f:
        degrees = graph.honest_degrees + f
        if (most := most_with(metropolis(links, degrees), 1 / (1 + degrees.min()))) >= f:
            break
        f = most  # fewer attackers make the weights less equal, so none between can do
    return f


def _most(connectivity: float, rho: float) -> int:
    return max(0, math.ceil(_MARGIN * connectivity / (2 * rho)) - 1)


def _largest_weights(graph: Graph) -> np.ndarray:
    largest = np.zeros(graph.links.max(initial=graph.honest) + 1)
    np.maximum.at(largest, graph.links, graph.weights[:, None])
    return largest[: graph.honest]
