"""Who is linked to whom for a whole trial, with what weight, and the spectrum of the honest part."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_MOST_NAMES = 10
# Eigenvalues that differ by less than this share of the largest are one.
_EQUAL = 1e-9


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are numbered as everywhere, the `honest` ones first. `names` are the topology's own for them.

    Each of the `links` (e, 2) joins an honest node to a later node, and has one of the `weights` (e,).
    """

    honest: int
    links: np.ndarray
    weights: np.ndarray
    names: tuple[str, ...]
    """Attached attackers have none."""
    positions: np.ndarray | None
    """(names, 2), if the topology says where to draw them."""
    is_metropolis: bool
    b: float | None
    """The Byzantine weight that a receiver assumes, if that is not f times its largest weight."""

    @cached_property
    def is_honest(self) -> np.ndarray:
        """(e,): which links join two honest nodes."""
        return self.links[:, 1] < self.honest

    @property
    def has_attached_attackers(self) -> bool:
        return len(self.names) == self.honest

    @cached_property
    def honest_degrees(self) -> np.ndarray:
        return np.bincount(self.links[self.is_honest].ravel(), minlength=self.honest)

    @cached_property
    def byzantine_degrees(self) -> np.ndarray:
        return np.bincount(self.links[~self.is_honest, 0], minlength=self.honest)

    @property
    def connectivity(self) -> float:
        """λ₂ of the honest graph's weighted Laplacian."""
        return float(self._eigenvalues[min(1, self.honest - 1)])

    @property
    def largest_eigenvalue(self) -> float:
        return float(self._eigenvalues[-1])

    @property
    def step(self) -> float:
        """η, the longest step along the links that overshoots in no direction."""
        return 1 / (self.largest_eigenvalue or 1)

    @cached_property
    def fiedler(self) -> np.ndarray:
        """(honest,): a unit eigenvector of λ₂.

        A ring has a plane of them. One fixed vector's projection on it does not depend on the solver's basis.
        """
        values, vectors = np.linalg.eigh(self._laplacian())
        basis = vectors[:, np.abs(values - self.connectivity) <= _EQUAL * self.largest_eigenvalue]
        projection = basis @ (basis.T @ np.random.default_rng(0).random(self.honest))
        return projection / np.linalg.norm(projection)

    def named(self, nodes: Iterable[int]) -> str:
        """As in `nodes 3, 4 and 7`."""
        names = [self.names[node] for node in nodes]
        if len(names) > _MOST_NAMES:
            names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1} more"]
        return f"nodes {', '.join(names[:-1])} and {names[-1]}" if names[1:] else f"node {names[0]}"

    @cached_property
    def _eigenvalues(self) -> np.ndarray:
        # Rounded, so that the number of threads that found them changes no bit of a trial.
        return np.array([float(f"{value:.10g}") for value in np.linalg.eigvalsh(self._laplacian())])

    def _laplacian(self) -> np.ndarray:
        return laplacian(self.honest, self.links[self.is_honest], self.weights[self.is_honest])


def laplacian(nodes: int, links: np.ndarray, weights: np.ndarray) -> np.ndarray:
    matrix = np.zeros((nodes, nodes))
    matrix[links[:, 0], links[:, 1]] = matrix[links[:, 1], links[:, 0]] = -weights
    np.fill_diagonal(matrix, -matrix.sum(1))
    return matrix


def metropolis(links: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    return 1 / (1 + degrees[links].max(1, initial=0))
