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
    """Names one stream of random numbers. Calling it with further labels names an independent one."""

    path: str

    def __call__(self, *labels: object) -> "Key":
        return Key("/".join([self.path, *map(str, labels)]))

    @property
    def seed(self) -> int:
        return int.from_bytes(hashlib.blake2b(self.path.encode(), digest_size=8).digest()) >> 1

    def rng(self) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(self.seed))

    def normal(self, shape: tuple[int, ...], like: Tensor) -> Tensor:
        return like.new_empty(shape).normal_(generator=generator(like.device, self.seed))

    def uniform(self, like: Tensor) -> Tensor:
        return backends.of(like).uniform(like, self.seed)

    @contextmanager
    def as_global(self, device: torch.device = CPU) -> Iterator[None]:
        """Seed torch's own generators, which initialisers and dropout use, and restore them afterwards."""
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
        """For users' code, which may draw from NumPy's and Python's global generators too, or set torch's dtype."""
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
