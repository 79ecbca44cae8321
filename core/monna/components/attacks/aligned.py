"""The attack on rules that trust whatever agrees with a direction that they believe in."""

from torch import Tensor
from torch.nn.functional import normalize

from monna import AttackView, PositiveShare, attack


@attack(knows_receivers=True, pure=True)
def aligned(view: AttackView, *, cosine: PositiveShare = 0.5) -> Tensor:
    """Sends each receiver an update that resembles its trusted one, and otherwise points up the loss.

    It is made for `fltrust`, after the adaptive attack of Cao et al. (2021). It knows the trusted data, and its update
    is as long as the trusted one. In a trial with no `trusted` data, the honest mean update stands in for that.

    Args:
        cosine: The cosine between its update and the trusted one.
    """
    trusted = view.trusted_updates() if view.has_trusted_data else view.to_update(view.mean).expand(view.r, -1)
    uphill = view.gradient(view.mean_model)
    along = normalize(trusted, dim=1, eps=1e-30)
    across = normalize(uphill - (along @ uphill)[:, None] * along, dim=1, eps=1e-30)
    return view.to_each(cosine * trusted + (1 - cosine**2) ** 0.5 * trusted.norm(dim=1, keepdim=True) * across)
