"""Attacks that forge a message from the honest ones, whose mean is μ and standard deviation σ."""

from statistics import NormalDist
from typing import Literal

import torch
from torch import Tensor

from monna import AttackView, BoundError, Index, NonNegative, SettingError, Settings, attack
from monna.ops import centred_gram, squared_distances

Aim = Literal["displacement", "distance", "direction", "loss"]


def _along(view: AttackView, direction: Tensor, z: float | str, either_sign: bool, aim: Aim) -> Tensor:
    """μ + z x direction. A word in place of z has it searched."""
    if not isinstance(z, str):
        return view.mean + z * direction
    moving = view.sign * direction
    if aim == "direction":
        return view.most_harmful(moving, moving)
    if aim == "loss":
        return view.most_harmful(moving, either_sign=either_sign)
    return view.mean + view.strongest(direction, either_sign, blind=aim == "distance") * direction


def _same_aim(settings: Settings, *, z: float | str, aim: Aim, **others: object) -> dict[str, Aim]:
    """`distance` is `displacement` with no eye for codecs and random draws, so without those they are one trial."""
    steps = (*settings.pre_aggregators, settings.aggregator)
    may_draw = any(step.spec.random for step in steps) or not all(
        each.spec.pure for each in (settings.protocol, *steps)
    )
    differs = z in ("search", "search_positive") and (may_draw or settings.uplink)
    return {"aim": "distance"} if aim == "displacement" and not differs else {}


@attack(pure=True, looks_back=False)
def none(view: AttackView) -> None:
    """The f nodes are silent, and a server never selects them."""


@attack(pure=True, looks_back=False)
def sign_flip(view: AttackView, *, scale: NonNegative = 1.0) -> Tensor:
    """Sends -`scale` x μ, where μ is the honest mean.

    From Allen-Zhu et al. (2020).

    Args:
        scale: How many times as long as μ the message is.
    """
    return -scale * view.mean


@attack(equivalent=_same_aim, pure=True, looks_back=False)
def foe(view: AttackView, *, z: float | Literal["search"] = "search", aim: Aim = "displacement") -> Tensor:
    """Sends (1 - z) μ, where μ is the honest mean.

    This is *Fall of empires*, from Xie et al. (2020). ByzFL's `InnerProductManipulation` has tau = z - 1.

    Args:
        z: A number, or `search` to try z > 0 against the defence in each round.
        aim: What the search scores z by. `displacement` is how far the mean aggregate moves, `direction` how far it
            moves along the attack's own direction, and `loss` the rise of the loss. `distance` is `displacement`
            without the codecs, and on one draw of a random defence.
    """
    return _along(view, -view.mean, z, False, aim)


@attack(equivalent=_same_aim, pure=True, looks_back=False)
def alie(
    view: AttackView,
    *,
    z: float | Literal["search", "search_positive", "auto"] = "search_positive",
    aim: Aim = "displacement",
) -> Tensor:
    """Sends μ + z σ, where μ and σ are the honest mean and sample standard deviation.

    This is *A little is enough*, from Baruch et al. (2019). ByzFL's default z is 1.5. The krum library uses the
    negative of `auto`, with the population deviation.

    Args:
        z: A number, or how to find one in each round. `search_positive` tries z > 0 against the defence, as the MoNNA
            authors' code and ByzFL do. `search` tries both signs, and is often weaker, since the largest move in each
            round need not do the most harm in the end. `auto` is Φ⁻¹((n - s)/n), with s = ⌊n/2⌋ + 1 - f over that
            round's senders.
        aim: What the search scores z by. `displacement` is how far the mean aggregate moves, `direction` how far it
            moves along the attack's own direction, and `loss` the rise of the loss. `distance` is `displacement`
            without the codecs, and on one draw of a random defence.
    """
    if z == "auto":
        # A sampled round may hold a majority of attackers, or just one sender, where the formula has no value.
        supporters = max(1, view.n // 2 + 1 - view.f)
        z = NormalDist().inv_cdf((view.n - supporters) / view.n) if supporters < view.n else 0
    return _along(view, view.std, z, z == "search", aim)


def _coordinate_exists(settings: Settings, classes: int, d: int, *, index: int, **others: object) -> None:
    if not -d <= index < d:
        raise SettingError("attack.index", f"{index} is not among the model's {d} coordinates.")


@attack(check=_coordinate_exists, equivalent=_same_aim, pure=True, looks_back=False)
def coordinate(
    view: AttackView, *, z: float | Literal["search"] = "search", index: int = -1, aim: Aim = "displacement"
) -> Tensor:
    """Sends the honest mean, with z added to one coordinate.

    From El Mhamdi et al. (2018).

    Args:
        z: A number, or `search` to try both signs against the defence in each round.
        index: The coordinate. The default is the last, which is the last class's bias.
        aim: What the search scores z by. `displacement` is how far the mean aggregate moves, `direction` how far it
            moves along the attack's own direction, and `loss` the rise of the loss. `distance` is `displacement`
            without the codecs, and on one draw of a random defence.
    """
    direction = torch.zeros_like(view.mean)
    direction[index].fill_(1)
    return _along(view, direction, z, True, aim)


@attack(pure=True, looks_back=False)
def min_max(view: AttackView) -> Tensor:
    """Sends μ - γσ, with γ as large as it can be without standing out. Its distance to any honest message is at most
    the largest distance between two honest messages. From Shejwalkar and Houmansadr (2021).

    μ and σ are the honest mean and sample standard deviation.
    """
    distances, lengths, along, size = _geometry(view)
    # The larger root of ‖x - μ + γσ‖² = diameter², for each honest x.
    roots = ((along.square() + size * (distances.max() - lengths)).clamp(min=0).sqrt() - along) / size
    return _pushed(view, roots.min())


@attack(pure=True, looks_back=False)
def min_sum(view: AttackView) -> Tensor:
    """Sends μ - γσ, with γ as large as it can be without standing out. Its summed squared distance to the honest
    messages is at most the largest such sum of an honest message. From Shejwalkar and Houmansadr (2021).

    μ and σ are the honest mean and sample standard deviation.
    """
    distances, lengths, _, size = _geometry(view)
    return _pushed(view, ((distances.sum(1).max() - lengths.sum()) / (len(lengths) * size)).clamp(min=0).sqrt())


def _geometry(view: AttackView) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The squared distances between the honest x, and ‖x - μ‖², (x - μ)·σ and ‖σ‖²."""
    gram = centred_gram(view.honest, view.mean, view.std[None])
    return squared_distances(gram[:-1, :-1]), gram.diagonal()[:-1], gram[-1, :-1], gram[-1, -1]


def _pushed(view: AttackView, gamma: Tensor) -> Tensor:
    return view.mean - gamma.nan_to_num(0, 0, 0).to(view.mean.dtype) * view.std


def _target_exists(settings: Settings, classes: int, d: int, *, target: int) -> None:
    if target >= settings.honest:
        raise BoundError("attack.target", f"{target} is not among the {settings.honest} honest nodes.")


@attack(check=_target_exists, pure=True, looks_back=False)
def mimic(view: AttackView, *, target: Index = 0) -> Tensor:
    """Sends a copy of one honest message. From Karimireddy et al. (2022).

    Args:
        target: Which of the round's honest messages it is, counted from 0.
    """
    return view.honest[target % len(view.honest)]  # a sampled round may have fewer


@attack(pure=True, looks_back=False)
def gaussian(view: AttackView, *, std: NonNegative = 1.0) -> Tensor:
    """Sends noise of mean 0, drawn for each attacker.

    ByzFL's attackers share one draw.

    Args:
        std: The noise's standard deviation.
    """
    return view.key.normal((view.f, len(view.mean)), view.mean).mul_(std)


@attack(pure=True, looks_back=False)
def nan(view: AttackView) -> Tensor:
    """Sends NaN in every coordinate."""
    return torch.full_like(view.mean, torch.nan)


@attack(pure=True, looks_back=False)
def inf(view: AttackView) -> Tensor:
    """Sends infinity in every coordinate."""
    return torch.full_like(view.mean, torch.inf)
