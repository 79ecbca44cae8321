"""The attacks of Fang et al. (2020), each tailored to one rule. They act on updates."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from monna import Attack, AttackView, State, attack
from monna.ops import centred_gram, sorted_rows, squared_distances

_HALVINGS = 20
_TABLE_ELEMENTS = 1 << 21


@attack(pure=True)
class Fang(Attack):
    """Sends updates against the honest mean's signs, tailored to one rule.

    From Fang et al. (2020). μ is the honest mean update.

    Args:
        against: For `trimmed_mean`, each coordinate in which μ > 0 is drawn uniformly between the least honest value
            and half of it, or twice it if it is negative. The others mirror that. For `krum` the update is -λ sign(μ),
            with λ halved up to 20 times until Krum would pick it.
    """

    against: Literal["trimmed_mean", "krum"] = "trimmed_mean"

    def apply(self, state: State, view: AttackView) -> tuple[Tensor, State]:
        forge = _beyond_the_range if self.against == "trimmed_mean" else _picked_by_krum
        return view.to_message(forge(view, view.updates)), state


def _beyond_the_range(view: AttackView, updates: Tensor) -> Tensor:
    rises = updates.mean(0) > 0
    edge = torch.where(rises, updates.amin(0), updates.amax(0))
    beyond = torch.where(rises == (edge > 0), edge / 2, edge * 2)
    return edge.lerp(beyond, view.key.uniform(updates.new_empty(view.f, len(edge))))


def _picked_by_krum(view: AttackView, updates: Tensor) -> Tensor:
    (h, d), f, mean = updates.shape, view.f, updates.mean(0)
    neighbours, against = max(1, h - 2), -mean.sign()
    gram = centred_gram(updates, mean, torch.stack([mean, against]))
    honest, offsets = squared_distances(gram[:h, :h]), gram.diagonal()[:h]
    squares = (offsets + 2 * gram[h, :h] + gram[h, h]).clamp(min=0)

    # The paper's bound on any λ that Krum would pick.
    tightest = sorted_rows(honest.sqrt())[:, : neighbours + 1].sum(1).min()
    largest = (tightest / max(1, h - f - 1) + squares.max().sqrt()) / d**0.5
    sizes = largest * 0.5 ** torch.arange(_HALVINGS + 1, device=mean.device)[:, None]
    to_forged = squares - 2 * sizes * (gram[-1, :h] + gram[-1, h]) + sizes.square() * gram[-1, -1]

    # With its own distance of zero, a vector has one more neighbour.
    def best_honest_scores(to_forged: Tensor) -> Tensor:
        of_honest = torch.cat([honest.expand(len(to_forged), h, h), to_forged[..., None].expand(-1, h, f)], 2)
        return sorted_rows(of_honest)[..., : neighbours + 1].sum(2).amin(1)

    forged_score = sorted_rows(pad(to_forged, (0, f)))[:, : neighbours + 1].sum(1)
    turns = to_forged.split(max(1, _TABLE_ELEMENTS // h**2))
    is_picked = forged_score < torch.cat([best_honest_scores(turn) for turn in turns])
    return torch.where(is_picked, sizes[:, 0], sizes[-1]).max().to(mean.dtype) * against
