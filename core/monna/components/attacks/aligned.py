"""The attack on rules that trust whatever agrees with trusted data."""

from torch import Tensor
from torch.nn.functional import normalize

from monna import AttackView, BoundError, PositiveShare, Settings, attack


def _has_trusted_data(settings: Settings) -> None:
    if not settings.trusted:
        raise BoundError("attack", "aligned goes by the trusted data. Hold some examples out, as in `trusted: 100`.")


@attack(needs=_has_trusted_data, knows_receivers=True, pure=True)
def aligned(view: AttackView, *, cosine: PositiveShare = 0.5) -> Tensor:
    """Sends each receiver an update that resembles its trusted one, and otherwise points up the loss.

    It is made for `fltrust`, after the adaptive attack of Cao et al. (2021). It knows the trusted data, so it needs the
    setting `trusted`. Its update is as long as the trusted one.

    Args:
        cosine: The cosine between its update and the trusted one.
    """
    trusted, uphill = view.trusted_updates(), view.gradient(view.mean_model)
    along = normalize(trusted, dim=1, eps=1e-30)
    across = normalize(uphill - (along @ uphill)[:, None] * along, dim=1, eps=1e-30)
    return view.to_each(cosine * trusted + (1 - cosine**2) ** 0.5 * trusted.norm(dim=1, keepdim=True) * across)
