"""Any rule on a plain tensor, outside a simulation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monna.config import registry
from monna.config.choice import choose
from monna.config.registry import Default
from monna.context.context import Context, RoundContext
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.defence import Defence
from monna.defence.pool import Pool
from monna.errors import SettingError
from monna.keys import Key
from monna.layers import Layers


def aggregate(
    rule: str | dict[str, Any],
    vectors: Tensor,
    f: int = 0,
    pivot: Tensor | None = None,
    *,
    pre_aggregators: Sequence[str | dict[str, Any]] = (),
    seed: int = 0,
    trusted_update: Tensor | None = None,
) -> Tensor:
    """The aggregate (d,) of `vectors` (k, d), of which `f` are assumed bad. The default `pivot` is zero.

    A rule that is a class gets them as the updates of senders 0 to k - 1, in its first round. `trusted_update` (d,)
    stands in for trusted data, which only a simulation has.
    """
    vectors = torch.as_tensor(vectors).detach()
    if vectors.ndim != 2 or not vectors.numel():
        raise SettingError("vectors", f"expected shape (k, d), not {tuple(vectors.shape)}.")
    if not isinstance(f, int | np.integer) or f < 0:
        raise SettingError("f", f"{f!r} is not valid: expected a whole number, 0 or more.")
    k, d = vectors.shape
    rows = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    pivot = rows.new_zeros(d) if pivot is None else _like_a_row("pivot", pivot, rows)
    steps = [choose(Default(registry.pre_aggregator, ""), step, "pre_aggregators") for step in pre_aggregators]
    defence = Defence(choose(Default(registry.aggregator, ""), rule, "aggregator"), steps)
    defence.check(k, f)

    key, layers, index = Key(str(seed)), Layers({"vector": (d,)}), torch.arange(k + 1, device=rows.device)
    defence = defence.started(Context(k, int(f), layers, rows.device, key("init")), receivers=1, state={})
    context = RoundContext(0, layers, "updates", 1.0, rows.new_zeros(1, d), rows.new_zeros(1, 0), None)
    if trusted_update is not None:
        context.trusted_updates[0] = _like_a_row("trusted_update", trusted_update, rows)
    pool, held = Pool(torch.cat([rows, pivot[None]]), voters=slice(k)), index[None, :k]
    inbox = BatchedInbox(pool, held, index[k:], int(f), key, np.zeros(1, dtype=int), ids=held, context=context)
    result = defence(inbox).written_out()[0]
    return result.to(vectors.dtype) if vectors.is_floating_point() else result


def _like_a_row(name: str, given: Tensor, rows: Tensor) -> Tensor:
    vector = torch.as_tensor(given).detach().to(rows)
    if vector.shape != rows.shape[1:]:
        raise SettingError(name, f"expected shape {tuple(rows.shape[1:])}, not {tuple(vector.shape)}.")
    return vector
