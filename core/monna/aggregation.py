"""Any rule on a plain tensor, outside a simulation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monna import registry
from monna.engine.defence import Defence, written_out
from monna.engine.inbox import Inbox
from monna.engine.keys import Key
from monna.engine.pool import Pool
from monna.errors import SettingError
from monna.registry import Default, choose


def aggregate(
    rule: str | dict[str, Any],
    vectors: Tensor,
    f: int = 0,
    pivot: Tensor | None = None,
    *,
    pre_aggregators: Sequence[str | dict[str, Any]] = (),
    seed: int = 0,
) -> Tensor:
    """The aggregate (d,) of `vectors` (k, d), of which `f` are assumed bad. The default `pivot` is zero."""
    vectors = torch.as_tensor(vectors).detach()
    if vectors.ndim != 2 or not vectors.numel():
        raise SettingError("vectors", f"expected shape (k, d), not {tuple(vectors.shape)}.")
    if not isinstance(f, int | np.integer) or f < 0:
        raise SettingError("f", f"{f!r} is not valid: expected a whole number, 0 or more.")
    k, d = vectors.shape
    rows = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    pivot = rows.new_zeros(d) if pivot is None else torch.as_tensor(pivot).detach().to(rows)
    if pivot.shape != (d,):
        raise SettingError("pivot", f"expected shape {(d,)}, not {tuple(pivot.shape)}.")
    steps = [choose(Default(registry.pre_aggregator, ""), step, "pre_aggregators") for step in pre_aggregators]
    defence = Defence(choose(Default(registry.aggregator, ""), rule, "aggregator"), steps)
    defence.check(k, f)

    index = torch.arange(k + 1, device=rows.device)
    pool = Pool(torch.cat([rows, pivot[None]]), voters=slice(k))
    inbox = Inbox(pool, index[None, :k], index[k:], int(f), Key(str(seed)), np.zeros(1, dtype=int))
    result = written_out(defence(inbox))[0]
    return result.to(vectors.dtype) if vectors.is_floating_point() else result
