"""Randomness as a function of (seed, round, purpose), so that no generator's position needs saving."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from monna import backends
from monna.backends.plain import generator

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Key:
    """The name of a stream of random numbers, which follows from the trial's seed.

    The same key always gives the same numbers, so a resumed trial draws what it would have drawn. Calling a key with
    labels gives an independent one.

    Example:
        ```python
        import monna


        @monna.aggregator(random=True)
        def noisy_mean(inbox: monna.BatchedInbox):
            mean = inbox.mix(inbox.shares()).written_out()
            return mean + 1e-3 * inbox.key("noise").normal(mean.shape[1:], mean)
        ```
    """

    path: str

    def __call__(self, *labels: object) -> "Key":
        """The key of an independent stream, as in `key("noise", 3)`."""
        return Key("/".join([self.path, *map(str, labels)]))

    @property
    def seed(self) -> int:
        return int.from_bytes(hashlib.blake2b(self.path.encode(), digest_size=8).digest()) >> 1

    def rng(self) -> np.random.Generator:
        """A new NumPy generator, at the start of this stream."""
        return np.random.Generator(np.random.PCG64(self.seed))

    def normal(self, shape: tuple[int, ...], like: Tensor) -> Tensor:
        """Standard normal numbers of that `shape`, with the type and device of `like`."""
        return like.new_empty(shape).normal_(generator=generator(like.device, self.seed))

    def uniform(self, like: Tensor) -> Tensor:
        """Uniform numbers from 0 to below 1, with the shape and device of `like`."""
        return backends.of(like).uniform(like, self.seed)

    @contextmanager
    def as_global(self, device: torch.device = CPU) -> Iterator[None]:
        # The quick part of `for_users`: only torch's own generators, which initialisers and dropout use.
        generators = [torch.default_generator]
        if device.type == "cuda":
            generators.append(torch.cuda.default_generators[device.index])
        states = [each.get_state() for each in generators]
        for each in generators:
            each.manual_seed(self.seed)
        try:
            yield
        finally:
            for each, state in zip(generators, states, strict=True):
                each.set_state(state)

    @contextmanager
    def for_users(self, device: torch.device = CPU, autograd: bool = True) -> Iterator[None]:
        """A context in which the global generators of torch, NumPy and Python follow this key.

        They are restored afterwards, and so is torch's default type.

        Args:
            device: A GPU whose generator is seeded too.
            autograd: Whether autograd is on within the context.
        """
        numpy_state, python_state, dtype = np.random.get_state(), random.getstate(), torch.get_default_dtype()
        np.random.seed(self.seed % 2**32)
        random.seed(self.seed)
        try:
            with self.as_global(device), torch.set_grad_enabled(autograd):
                yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
            torch.set_default_dtype(dtype)
