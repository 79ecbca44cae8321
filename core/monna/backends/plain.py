"""The few operations that the simulator's speed rests on, in plain torch. This is their definition, and what GPUs run.

`vectors` is (m, d), and row i of `received` (r, k) lists the vectors that receiver i holds. In order statistics, NaN
counts as infinitely large.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from monna.backends import cuda
from monna.backends.precision import full_products
from monna.backends.step import Step

_BLOCK_ELEMENTS = 1 << 24
_GRAM_COLUMNS = 1 << 16


class Convolutions(Protocol):
    """A model's first `depth` layers, which a backend differentiates by hand for one node at a time."""

    depth: int
    parameter_count: int

    def forward(self, images: Tensor, parameters: Sequence[Tensor], running_stats: Sequence[Tensor]) -> Tensor: ...

    def backward(self, errors: Tensor) -> list[Tensor]: ...

    def features(self, images: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        """`forward` of layers without running statistics, for any number of images. No `backward` may follow."""

    def descend(
        self,
        widths: Sequence[int],
        models: Tensor,
        parameters: Sequence[Tensor],
        running_stats: Sequence[Tensor],
        x: Tensor,
        y: Tensor,
        sizes: np.ndarray,
        step: Step,
    ) -> Tensor:
        """A whole training step of each node, where dense layers of these `widths` follow. Returns the losses.

        `parameters` are these layers' views of the `models`. They and the `running_stats` have a row for each node.
        """


DenseStep = Callable[[Tensor, Tensor, Tensor, np.ndarray, Step], Tensor]
"""A whole training step of linear layers. From the models and a batch's x, y and sizes, it gives the losses."""


class Plain:
    """The backend of a GPU, which works ahead of the host. It waits for no value, and takes work in large pieces."""

    reads_freely = False
    """Whether the host can look at a value without stalling the device."""
    batches_nodes = True
    """Whether any module is best run for many nodes at once, under `vmap`."""

    ranked_sums: Callable[[Tensor, Tensor, int, int], Tensor] | None = None
    """`ranked_sums(rows, received, first, end)` gives (r, c) for `rows` (c, m): each receiver's sum of the values that
    it holds of each row, from the rank `first` to before `end`.

    Only a backend that can serve all receivers from one sort has it.
    """

    # How many numbers to take at a time.
    codec_elements = 1 << 62
    training_elements = 1 << 28
    scoring_elements = 1 << 21

    def arithmetic(self) -> AbstractContextManager[None]:
        """The settings of torch that a simulation runs under."""
        return cuda.arithmetic()

    def traceable(self) -> "Plain":
        """The backend for the same device whose operations autograd can follow."""
        return self

    def empty(self, rows: int, like: Tensor) -> Tensor:
        return like.new_empty(rows, len(like))

    def uniform(self, like: Tensor, seed: int) -> Tensor:
        return torch.empty_like(like).uniform_(generator=generator(like.device, seed))

    def sorted_rows(self, values: Tensor) -> Tensor:
        return values.sort().values

    def largest(self, values: Tensor, count: int) -> Tensor:
        return values.abs().topk(count, sorted=False).indices

    def lowest(self, scores: Tensor, count: int) -> Tensor:
        chosen = scores.argsort(dim=-1, stable=True)[..., :count]
        return torch.zeros_like(scores, dtype=torch.float64).scatter_(-1, chosen, 1)

    def distinct_rows(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct rows, and for each row its index among them. Here all count as distinct, since looking would
        stall the device.
        """
        return matrix, torch.arange(len(matrix), device=matrix.device)

    def squared_deviations(self, vectors: Tensor, mean: Tensor) -> Tensor:
        return (vectors - mean).square_().sum(0)

    @full_products()  # even if an attack or a pre-aggregator has just allowed less
    def centred_gram(self, vectors: Tensor, centre: Tensor, extras: Tensor) -> Tensor:
        total = vectors.new_zeros((len(vectors) + len(extras),) * 2, dtype=torch.float64)
        for start in range(0, len(centre), _GRAM_COLUMNS):
            span = slice(start, start + _GRAM_COLUMNS)
            rows = torch.cat([vectors[:, span] - centre[span], extras[:, span]])
            total += rows @ rows.T
        return (total + total.T) / 2

    def combine(self, factors: Tensor, vectors: Tensor, spoilt: Tensor, out: Tensor) -> None:
        """Sets `out` to `factors @ vectors`, without the `spoilt` vectors. `out` may be among the vectors."""
        is_sound = self.reads_freely and not spoilt.any()
        width = max(1, _BLOCK_ELEMENTS // len(vectors))
        for start in range(0, vectors.shape[1], width):
            part = vectors[:, start : start + width]
            out[:, start : start + width] = factors @ (part if is_sound else part.nan_to_num(0, 0, 0))

    def trimmed_mean(self, vectors: Tensor, received: Tensor, trim: int) -> Tensor:
        r, k = received.shape
        out = vectors.new_empty(r, vectors.shape[1])
        for span, values in _blocks(vectors, received):
            out[:, span] = values.sort(1).values[:, trim : k - trim].mean(1)
        return out

    def trimmed_mean_of_blends(self, factors: Tensor, vectors: Tensor, received: Tensor, trim: int) -> Tensor:
        """`trimmed_mean`, where `received` lists rows of `factors @ vectors`. The vectors are finite."""
        blends = vectors.new_empty(len(factors), vectors.shape[1])
        self.combine(factors, vectors, vectors.new_zeros(len(vectors), dtype=torch.bool), blends)
        return self.trimmed_mean(blends, received, trim)

    def mean_near_median(self, vectors: Tensor, received: Tensor, keep: int) -> Tensor:
        r, k = received.shape
        out = vectors.new_empty(r, vectors.shape[1])
        for span, values in _blocks(vectors, received):
            ranked = values.sort(1).values
            gaps = ((values - ranked[:, (k - 1) // 2, None]) + (values - ranked[:, k // 2, None])).abs()
            out[:, span] = values.gather(1, nan_last(gaps).argsort(dim=1, stable=True)[:, :keep]).mean(1)
        return out

    def dense_step(self, widths: Sequence[int]) -> DenseStep | None:
        """A fused training step for linear layers of these widths, if the backend has one."""
        return None

    def convolutions(self, layers: Sequence[nn.Module]) -> Convolutions | None:
        """The convolutions that `layers` start with, if the backend has loops for them."""
        return None


class PlainOnCpu(Plain):
    """The same arithmetic, in pieces that fit a cache.

    The pieces' sizes decide the random draws, so the compiled backend keeps them.
    """

    reads_freely = True
    batches_nodes = False

    codec_elements = 1 << 19
    training_elements = 1 << 20
    scoring_elements = 1 << 18

    def arithmetic(self) -> AbstractContextManager[None]:
        return nullcontext()

    def traceable(self) -> Plain:
        return _TraceableOnCpu()

    def uniform(self, like: Tensor, seed: int) -> Tensor:
        # NumPy draws these several times faster.
        return torch.from_numpy(np.random.Generator(np.random.PCG64(seed)).random(like.shape, dtype=np.float32))

    def distinct_rows(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        rows, firsts = matrix.numpy(), dict[bytes, int]()
        kept, places = np.unique(
            [firsts.setdefault(row.tobytes(), at) for at, row in enumerate(rows)], return_inverse=True
        )
        return torch.from_numpy(rows[kept]), torch.from_numpy(places)

    def largest(self, values: Tensor, count: int) -> Tensor:
        # Several times faster than torch's topk, which also breaks ties otherwise.
        return torch.from_numpy(np.argpartition(values.abs().numpy(), -count)[:, -count:])


class _TraceableOnCpu(PlainOnCpu):
    def distinct_rows(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        # Equal rows may differ in their gradients.
        return Plain.distinct_rows(self, matrix)

    def largest(self, values: Tensor, count: int) -> Tensor:
        return super().largest(values.detach(), count)


def generator(device: torch.device, seed: int) -> torch.Generator:
    return torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(seed)


def nan_last(values: Tensor) -> Tensor:
    return values.nan_to_num(torch.inf, torch.inf, -torch.inf)


def _blocks(vectors: Tensor, received: Tensor) -> Iterator[tuple[slice, Tensor]]:
    width = max(1, _BLOCK_ELEMENTS // received.numel())
    for start in range(0, vectors.shape[1], width):
        span = slice(start, start + width)
        yield span, nan_last(vectors[:, span])[received]
