"""Functions of release 0.1 whose successors take other arguments."""

import numpy as np
from torch import Tensor

from monna import backends
from monna.config.choice import Choice
from monna.exchange.batched_inbox import Mixture
from monna.exchange.defence import Aggregates
from monna.keys import Key
from monna.training import dealing
from monna.training.batches import Batch
from monna.training.evaluation import Evaluation, Scores
from monna.training.flat_model import FlatModel
from monna.training.gradients import Dense, Looped

BLOCK_ELEMENTS = 1 << 24


def has_kernels(tensor: Tensor) -> bool:
    return backends.of(tensor).dense_step([1, 1]) is not None


def written_out(result: Tensor | Mixture | Aggregates, out: Tensor | None = None) -> Tensor:
    if isinstance(result, Mixture):
        return result.pool.combine(result.coefficients, out)
    if isinstance(result, Aggregates):
        return result.written_out(out)
    return result if out is None else out.copy_(result)


def predict(network: FlatModel, model: Tensor, statistics: Tensor, x: Tensor) -> Tensor:
    return network.outputs(model, statistics, x)


def score(network: FlatModel, models: Tensor, statistics: Tensor, x: Tensor, y: Tensor, *, sliced: bool) -> Scores:
    return Evaluation(Looped(network), {"models": models, "statistics": statistics}, {}, {}).score(x, y, sliced=sliced)


def split(partition: Choice, labels: np.ndarray, n: int, share: float, key: Key) -> tuple[list[np.ndarray], np.ndarray]:
    return dealing.split(partition, labels, n, share, key)[:2]


class FusedDense(Dense):
    def train(
        self,
        models: Tensor,
        batch: Batch,
        decay: Tensor,
        lr: float,
        momentum: Tensor | None,
        beta: float,
        gradients: Tensor | None,
    ) -> Tensor:
        assert self.fused_step
        return self.fused_step(models, batch.x.flatten(2), batch.y, batch.sizes, decay, lr, momentum, beta, gradients)
