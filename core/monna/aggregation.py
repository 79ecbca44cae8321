"""Any rule applied by hand: to a plain tensor outside a simulation, or to an inbox within another rule."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monna.backends.precision import full_products
from monna.config import registry
from monna.config.bounds import check_defence, check_inner_rule
from monna.config.choice import Choice, choose
from monna.config.registry import Default
from monna.context.context import Context
from monna.context.meaning import Meaning
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.defence import Defence
from monna.defence.inbox import Inbox
from monna.defence.tracing import cut_loose
from monna.errors import SettingError
from monna.keys import Key
from monna.layers import Layers


def aggregate(
    rule: str | dict[str, Any] | Choice,
    vectors: Tensor,
    f: int = 0,
    pivot: Tensor | None = None,
    *,
    pre_aggregators: Sequence[str | dict[str, Any]] = (),
    seed: int = 0,
    trusted_update: Tensor | None = None,
) -> Tensor:
    """Apply any rule to a plain tensor, outside a simulation.

    A rule that is a class gets the vectors as the updates of the senders 0 to k - 1, in its first round.

    Args:
        rule: The rule's name, a mapping of `name` and options, or the value of a `nested` option.
        vectors: The vectors `(k, d)`.
        f: How many of them are assumed to be bad.
        pivot: The receiver's own vector `(d,)`, for rules that go by one. The default is zero.
        pre_aggregators: The steps before the rule, each given as the rule is.
        seed: The seed of the rule's random draws.
        trusted_update: Stands in for the update `(d,)` from trusted data, which only a simulation has.

    Returns:
        The aggregate `(d,)`.

    Example:
        ```python
        monna.aggregate("krum", torch.randn(9, 100), f=2)
        ```
    """
    vectors = cut_loose(torch.as_tensor(vectors))
    if vectors.ndim != 2 or not vectors.numel():
        raise SettingError("vectors", f"expected shape (k, d), not {tuple(vectors.shape)}.")
    if not isinstance(f, int | np.integer) or f < 0:
        raise SettingError("f", f"{f!r} is not valid: expected a whole number, 0 or more.")
    k, d = vectors.shape
    rows = vectors.to(torch.promote_types(vectors.dtype, torch.float32))
    pivot = rows.new_zeros(d) if pivot is None else _like_a_row("pivot", pivot, rows)
    steps = [choose(Default(registry.pre_aggregator, ""), step, "pre_aggregators") for step in pre_aggregators]
    chosen = choose(Default(registry.aggregator, ""), rule, "aggregator")
    check_defence(steps, chosen, k, f)

    key, layers = Key(str(seed)), Layers({"vector": (d,)})
    defence = Defence(chosen, steps, Context(k, int(f), layers, rows.device, key("init")), receivers=1, state={})
    meaning = Meaning(0, layers, "updates", rate=1.0, previous=rows.new_zeros(1, d))
    if trusted_update is not None:
        meaning.trusted_updates[0] = _like_a_row("trusted_update", trusted_update, rows)
    with full_products():
        result = defence(BatchedInbox.of_vectors(rows, pivot, int(f), key, meaning)).written_out()[0]
    return result.to(vectors.dtype) if vectors.is_floating_point() else result


def delegate(rule: str | dict[str, Any] | Choice, inbox: Inbox | BatchedInbox, f: int | None = None) -> Tensor:
    """Apply another rule within yours. It gets your inbox's vectors, as updates if it asks for those.

    A rule that keeps a state is refused, since it would start afresh in every call. `BoundError` is raised for that,
    and for too few vectors. For a `nested` option, a trial checks both at plan time, at your rule's k and f.

    Args:
        rule: The rule's name, a mapping of `name` and options, or the value of a `nested` option.
        inbox: Your rule's inbox, or a part of it from `keeping` or `on_coordinates`.
        f: How many of its vectors are assumed to be bad. The default is `inbox.f`.

    Returns:
        What your own rule would return: the update `(d,)` for an `Inbox`, and the aggregates `(r, d)` for a
        `BatchedInbox`.

    Example:
        ```python
        import monna

        @monna.aggregator
        def halfway(inbox, *, rule=monna.nested(monna.aggregator, "median")):
            return (monna.delegate(rule, inbox) + monna.delegate("mean", inbox)) / 2

        monna.Simulation(monna.Trial(aggregator={"name": "halfway", "rule": "krum"})).run(2)
        ```
    """
    if isinstance(inbox, Inbox):
        batched = inbox.as_batched()
        return batched.meaning.to_update(delegate(rule, batched, f)[0], inbox.previous)
    chosen, f = choose(Default(registry.aggregator, ""), rule, "aggregator"), inbox.f if f is None else f
    check_inner_rule(chosen, "aggregator", inbox.k, f)

    meaning, vectors = inbox.meaning, inbox.pool.vectors
    if vectors.shape[1] != meaning.layers.size:
        meaning = replace(meaning, layers=Layers({"vector": (vectors.shape[1],)}))
    key = inbox.key(chosen.name)
    context = Context(inbox.k, f, meaning.layers, vectors.device, key("init"))
    defence = Defence(chosen, [], context, receivers=int(inbox.receivers.max()) + 1, state={})
    return defence(replace(inbox, f=f, key=key, meaning=meaning)).written_out()


def _like_a_row(name: str, given: Tensor, rows: Tensor) -> Tensor:
    vector = cut_loose(torch.as_tensor(given)).to(rows)
    if vector.shape != rows.shape[1:]:
        raise SettingError(name, f"expected shape {tuple(rows.shape[1:])}, not {tuple(vector.shape)}.")
    return vector
