"""Quick checks of a defence, on one round's real gradients: does it go by the slots, draw lots, or break loose?"""

import numpy as np
import torch
from torch import Tensor

from monna.assembly import assemble
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.defence import Defence
from monna.keys import CPU, Key
from monna.trial import Trial

FLAGS = {
    "random": "It gave different results for the same inputs. The searches average over only a few of its draws.",
    "order_dependent": "It gave different results for the same inputs in another order, as when it meets ties.",
    "unbounded": "With f huge or NaN vectors among its inputs, its result was huge or not finite, or it failed.",
}
_TRIES = 8
# Of the honest spread. Rounding stays far below it, and another choice of vectors far above.
_DIFFERENT = 1e-3
_HOSTILE = (torch.nan, torch.inf, -torch.inf, 1e30, -1e15, 1e12)
_UNBOUNDED = 1e6


def probe(trial: Trial) -> list[str]:
    """Which of FLAGS the defence of a trial with a server earns."""
    bench = _Bench(trial)
    vectors, f, rng = bench.vectors, trial.f_declared, np.random.default_rng(0)
    spread = (vectors - vectors.mean(0)).norm(dim=1).mean()
    # Far enough for any rule to have something to reject.
    attacked = torch.cat([vectors[f:], -3 * vectors[:f]])

    def differ(results: list[Tensor]) -> bool:
        return any((result - results[0]).norm() > _DIFFERENT * spread for result in results)

    flags = []
    if differ([bench.aggregate(attacked, seed) for seed in range(_TRIES)]):
        flags.append("random")  # and so another order would tell nothing
    elif differ([bench.aggregate(attacked[rng.permutation(len(vectors))]) for _ in range(_TRIES)]):
        flags.append("order_dependent")

    places = (slice(f), slice(len(vectors) - f, None), rng.choice(len(vectors), f, replace=False))
    cases = ((value, rows, columns) for value in _HOSTILE for rows in places for columns in (slice(None), -1))
    if any(bench.breaks_under(*case) for case in cases):
        flags.append("unbounded")
    return flags


class _Bench:
    """The defence in its first state, with the trial's layers and trusted data at hand."""

    @torch.no_grad()
    def __init__(self, trial: Trial) -> None:
        parts = assemble(trial, trial.load_data(), CPU)
        self._setup, self._round, self._f = parts.setup, parts.round, trial.f_declared
        self._defence = Defence(trial.aggregator, trial.pre_aggregators, parts.setup.context, receivers=1, state={})
        parts.round.keep_previous_models()
        parts.nodes.begin(0, trial.lr, trial.rounds)
        self.vectors, _ = parts.nodes.local_gradients(parts.setup.state["models"])

    @torch.no_grad()
    def aggregate(self, vectors: Tensor, seed: int = 0) -> Tensor:
        meaning = self._setup.meaning(self._round, "gradients")
        inbox = BatchedInbox.of_vectors(vectors, torch.zeros_like(vectors[0]), self._f, Key(str(seed)), meaning)
        return self._defence(inbox).written_out()[0]

    def breaks_under(self, value: float, rows: slice | np.ndarray, columns: slice | int) -> bool:
        vectors = self.vectors.clone()
        vectors[rows, columns] = value
        try:
            return not self.aggregate(vectors).norm() < _UNBOUNDED
        except (ArithmeticError, RuntimeError, ValueError, IndexError):  # as a solver does on NaN
            return True
