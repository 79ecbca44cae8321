"""Attacks that keep a graph's nodes from agreeing. Each node gets its own model, pushed a way of its own."""

from typing import Literal

from torch import Tensor

from monna import AttackView, BoundError, NonNegative, Settings, attack
from monna.ops import on_device


def _on_a_graph(settings: Settings) -> None:
    if settings.topology is None:
        problem = f"{settings.attack.name} follows a graph's links, and the protocol {settings.protocol.name} has none."
        raise BoundError("attack", problem)


@attack(needs=_on_a_graph, pure=True, looks_back=False)
def dissensus(view: AttackView, *, z: NonNegative | Literal["search"] = "search") -> Tensor:
    """Sends each node on a graph its own model, pushed away from its honest neighbours. From He, Karimireddy and Jaggi
    (2022).

    Node i gets xᵢ + z Σ wᵢⱼ (xᵢ - xⱼ), over the honest neighbours that it hears.

    Args:
        z: A number, or `search` for the z ≥ 0 that moves each node's new model furthest that way.
    """
    return _apart(view, view.honest_pulls().neg_(), z)


@attack(needs=_on_a_graph, pure=True, looks_back=False)
def spectral(view: AttackView, *, z: NonNegative | Literal["search"] = "search") -> Tensor:
    """Sends each node on a graph its own model, pushed so as to widen the graph's weakest cut. From Gaucher et al.
    (2025).

    Node i gets xᵢ + z eᵢ Σ eⱼ xⱼ, where e is the Laplacian's unit Fiedler vector. Where there are several, as on a
    ring, it is a fixed one.

    Args:
        z: A number, or `search` for the z ≥ 0 that moves each node's new model furthest that way.
    """
    assert view.graph
    fiedler = on_device(view.graph.fiedler, view.mean).to(view.mean.dtype)
    # The entries of e sum to zero, so taking the mean off changes nothing but the rounding.
    return _apart(view, fiedler[:, None] * (fiedler @ (view.honest - view.mean)), z)


def _apart(view: AttackView, directions: Tensor, z: float | str) -> Tensor:
    if isinstance(z, str):
        return view.push_apart(directions, out=directions)
    return view.pivots.add_(directions, alpha=z)[:, None]
