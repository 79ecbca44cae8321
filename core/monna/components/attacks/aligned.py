"""The attack on rules that trust whatever agrees with trusted data."""

from torch import Tensor
from torch.nn.functional import normalize

from monna import AttackView, BoundError, PositiveShare, Settings, attack


def _has_trusted_data(settings: Settings) -> None:
    if not settings.trusted:
        raise BoundError("attack", "aligned goes by the trusted data. Hold some examples out, as in `trusted: 100`.")


@attack(needs=_has_trusted_data, knows_receivers=True)
def aligned(view: AttackView, *, cosine: PositiveShare = 0.5) -> Tensor:
    """An update as long as the trusted one and at that `cosine` to it, which otherwise points up the loss.

    It knows each receiver's trusted update, as the adaptive attack of Cao et al. (2021) does.
    """
    trusted, uphill = view.trusted_updates(), view.gradient(view.mean_model)
    along = normalize(trusted, dim=1, eps=1e-30)
    across = normalize(uphill - (along @ uphill)[:, None] * along, dim=1, eps=1e-30)
    return view.to_each(cosine * trusted + (1 - cosine**2) ** 0.5 * trusted.norm(dim=1, keepdim=True) * across)
