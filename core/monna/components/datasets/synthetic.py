"""A problem whose answer is known, for checking rates of convergence."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from monna import Count, Data, NonNegative, SettingError, Settings, dataset

_TEST_EXAMPLES = 1000
_MOST_NUMBERS = 10**9


def _optimum(shards: Sequence[tuple[Tensor, Tensor]], settings: Settings) -> Tensor | None:
    """Where the mean of the honest nodes' gradients is zero: the weights, and then the bias."""
    is_quadratic = settings.model.is_built_in("linear") and settings.task.is_built_in("regression")
    if not is_quadratic or settings.norm_penalty:
        return None
    designs = [(pad(x.double(), (0, 1), value=1), y.double()[:, 0]) for x, y in shards]
    hessian = sum(2 * x.T @ x / len(x) for x, _ in designs) / len(shards)
    slope = sum(2 * x.T @ y / len(x) for x, y in designs) / len(shards)
    hessian = hessian + settings.weight_decay * torch.eye(designs[0][0].shape[1], dtype=torch.float64)
    return torch.linalg.solve(hessian, slope) if torch.linalg.matrix_rank(hessian) == len(hessian) else None


@dataset(
    reads=("holders",),
    defaults={"task": "regression", "model": "linear", "partition": "natural"},
    optimum=_optimum,
    pure=True,
)
def least_squares(
    holders: int,
    *,
    dimension: Annotated[int, Field(ge=1, le=2000)] = 10,
    examples: Count = 100,
    heterogeneity: NonNegative = 0.0,
    noise: NonNegative = 0.1,
) -> Data:
    """A linear regression whose best model is known, for checking rates of convergence.

    Node i has pairs `y = (w + heterogeneity * uᵢ) · x + noise * e`. w and uᵢ are unit vectors, and x and e are standard
    normal. The test set has 1,000 pairs with no u. The data is the same for every seed. It brings its own defaults:
    `task: regression`, `model: linear` and `partition: natural`.

    The metrics `distance_to_optimum` and `final_distance_to_optimum` are the root mean square distance of the honest
    models from the minimum of the honest nodes' mean loss, with `weight_decay`. They are not logged with another model
    or task, with `norm_penalty`, or where the minimum is not unique.

    Args:
        dimension: The length of x, at most 2,000.
        examples: How many pairs each node has.
        heterogeneity: How far each node's own weights lie from w.
        noise: The deviation of the noise on y.
    """
    if holders * examples * dimension > _MOST_NUMBERS:
        problem = f"{holders} nodes x {examples} examples x {dimension} is over the limit of {_MOST_NUMBERS:,} numbers."
        raise SettingError("dataset.examples", problem)
    shared = _unit(np.random.default_rng(0), dimension)

    def drawn(stream: int, count: int, offset: float) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(stream)
        weights, x = shared + offset * _unit(rng, dimension), rng.standard_normal((count, dimension), np.float32)
        return x, x @ weights + noise * rng.standard_normal(count)

    own = [drawn(2 + client, examples, heterogeneity) for client in range(holders)]
    arrays = [*map(np.concatenate, zip(*own, strict=True)), *drawn(1, _TEST_EXAMPLES, 0)]
    train_x, train_y, test_x, test_y = map(torch.from_numpy, arrays)
    return Data(train_x, train_y, test_x, test_y, client_train=np.arange(holders).repeat(examples))


def _unit(rng: np.random.Generator, dimension: int) -> np.ndarray:
    vector = rng.standard_normal(dimension)
    return vector / np.linalg.norm(vector)
