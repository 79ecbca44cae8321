"""A chain of pre-aggregators and a rule, applied to every receiver of an inbox."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from monna.engine.inbox import Inbox, Mixture
from monna.engine.pool import Pool
from monna.errors import BoundError, SettingError
from monna.registry import Choice

# Receivers are served in groups, so that their (r, k, m) tables stay near this many numbers.
_TABLE_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Defence:
    rule: Choice
    pre_aggregators: Sequence[Choice] = ()

    @property
    def sketchable(self) -> bool:
        """Whether every step gives a fair estimate from exact distances and a sample of the coordinates."""
        return all(step.trait("sketchable") for step in (*self.pre_aggregators, self.rule))

    def check(self, k: int, f: int) -> None:
        """Refuse an inbox of k vectors, f of them assumed bad, if some step cannot serve it."""
        for step in self.pre_aggregators:
            _check_bound(step, "pre_aggregators", k, f)
            if count := step.trait("count"):
                k = count(k, **step.options)
        _check_bound(self.rule, "aggregator", k, f)

    def __call__(self, inbox: Inbox) -> Tensor | Mixture:
        """The aggregates (r, d), still as a mixture of the inbox's pool where the rule has weights."""
        results = [self._apply(group) for group in self._groups(inbox)]
        if len(results) == 1:
            return results[0]
        mixtures = [result.coefficients for result in results if isinstance(result, Mixture)]
        if len(mixtures) == len(results):
            return Mixture(inbox.pool, torch.cat(mixtures))
        return torch.cat([written_out(result) for result in results])

    def _groups(self, inbox: Inbox) -> Iterator[Inbox]:
        if not all(map(_is_batched, self.pre_aggregators)):
            size = 1
        elif self.pre_aggregators or self.rule.trait("tables", True):
            size = max(1, _TABLE_ELEMENTS // (inbox.k * len(inbox.pool.vectors)))
        else:
            size = inbox.r
        for start in range(0, inbox.r, size):
            yield inbox if size >= inbox.r else inbox.of_receivers(slice(start, start + size))

    def _apply(self, inbox: Inbox) -> Tensor | Mixture:
        pool = inbox.pool
        for step in self.pre_aggregators:
            inbox = replace(inbox, key=inbox.key(step.name))
            inbox = step(inbox) if _is_batched(step) else _replace_vectors(step, inbox)
        if _is_batched(self.rule):
            result = self.rule(inbox)
        else:
            results = [self.rule(vectors, f=inbox.f, pivot=pivot) for vectors, pivot in inbox.each()]
            result = torch.stack([_checked(self.rule, one, pool, ()) for one in results])
        if isinstance(result, Mixture):
            return result if result.pool is pool else written_out(result)
        result = _checked(self.rule, result, pool, (inbox.r,))
        # A plug-in may return a view of the pool, whose rows MoNNA overwrites with the result.
        return result if self.rule.entry.built_in else result.clone()


def written_out(result: Tensor | Mixture, out: Tensor | None = None) -> Tensor:
    if isinstance(result, Mixture):
        return result.pool.combine(result.coefficients, out)
    return result if out is None else out.copy_(result)


def least_k(bound: str, f: int) -> int:
    """The smallest k that a bound such as `k > 2f` or `k >= 4f + 3` admits."""
    if not bound:
        return 1
    match = re.fullmatch(r"k(>=|≥|>)(\d*)\*?f(?:\+(\d+))?", bound.replace(" ", ""))
    if not match:
        raise SettingError("bound", f"{bound!r} is not of the form 'k > 2f' or 'k >= 2f + 3'.")
    return max(1, int(match[2] or 1) * f + int(match[3] or 0) + (match[1] == ">"))


def _check_bound(step: Choice, key: str, k: int, f: int) -> None:
    if k < least_k(step.entry.bound, f):
        raise BoundError(key, f"{step.name} needs {step.entry.bound}, but gets k = {k} vectors with f = {f}.")
    if check := step.trait("check"):
        check(k, f, **step.options)


def _is_batched(step: Choice) -> bool:
    return step.entry.parameters[0] == "inbox"


def _replace_vectors(step: Choice, inbox: Inbox) -> Inbox:
    """Apply a plain function from (k, d) to (k', d) to the inbox of one receiver."""
    ((vectors, pivot),) = inbox.each()
    result = step(vectors, f=inbox.f, pivot=pivot.clone())
    k = step.trait("count", lambda k, **_: k)(inbox.k, **step.options)
    vectors = _checked(step, result, inbox.pool, (k,))
    rows = torch.arange(k + 1, device=vectors.device)
    pool, weights = Pool(torch.cat([vectors, pivot[None]]), voters=slice(k)), inbox.weights if k == inbox.k else None
    return replace(inbox, pool=pool, received=rows[None, :k], pivot=rows[k:], weights=weights, blend=None)


def _checked(step: Choice, result: Any, pool: Pool, rows: tuple[int, ...]) -> Tensor:
    tensor = torch.as_tensor(result).detach().to(pool.vectors)
    expected = (*rows, pool.vectors.shape[1])
    if tensor.shape != expected:
        raise ValueError(f"{step.entry.kind} {step.name} returned shape {tuple(tensor.shape)}, not {expected}.")
    return tensor
