"""Attacks that keep a graph's nodes from agreeing. Each node gets its own model, pushed a way of its own."""

from typing import Literal

from torch import Tensor

from monna import AttackView, BoundError, NonNegative, Settings, attack
from monna.ops import on_device


def _on_a_graph(settings: Settings) -> None:
    if settings.topology is None:
        problem = f"{settings.attack.name} follows a graph's links, and the protocol {settings.protocol.name} has none."
        raise BoundError("attack", problem)


@attack(needs=_on_a_graph)
def dissensus(view: AttackView, *, z: NonNegative | Literal["search"] = "search") -> Tensor:
    """xᵢ + z Σ wᵢⱼ (xᵢ - xⱼ), over i's honest neighbours: it undoes their pull. He, Karimireddy and Jaggi (2022)."""
    return _apart(view, view.honest_pulls().neg_(), z)


@attack(needs=_on_a_graph)
def spectral(view: AttackView, *, z: NonNegative | Literal["search"] = "search") -> Tensor:
    """xᵢ + z eᵢ Σ eⱼ xⱼ, with e the Fiedler vector: it widens the graph's weakest cut. Gaucher et al. (2025)."""
    assert view.graph
    fiedler = on_device(view.graph.fiedler, view.mean).to(view.mean.dtype)
    # The entries of e sum to zero, so taking the mean off changes nothing but the rounding.
    return _apart(view, fiedler[:, None] * (fiedler @ (view.honest - view.mean)), z)


def _apart(view: AttackView, directions: Tensor, z: float | str) -> Tensor:
    if isinstance(z, str):
        return view.push_apart(directions, out=directions)
    return view.pivots.add_(directions, alpha=z)[:, None]
