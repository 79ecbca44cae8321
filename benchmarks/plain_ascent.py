"""MoNNA under `ascent` with `apart`, as a plain torch loop that shares no code with the simulator.

    python -m benchmarks.plain_ascent [SEED [F [LR]]]

The settings are those of sweeps/monna_fashion_mnist.yaml. In place of a search, each forged model lies just nearer
than the nearest honest one that it has to displace.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

N, ROUNDS, BATCH, BETA, PENALTY, SMOOTHING = 26, 600, 25, 0.99, 1e-4, 0.9


def fashion_mnist() -> list[tuple[torch.Tensor, torch.Tensor]]:
    root = Path(os.environ.get("MONNA_DATA", "~/.cache/monna")).expanduser()
    parts = [torchvision.datasets.FashionMNIST(root, train=train, download=True) for train in (True, False)]
    deviation, mean = torch.std_mean(parts[0].data.float())
    return [((part.data.flatten(1) - mean) / deviation, part.targets) for part in parts]


def dirichlet_shards(labels: torch.Tensor, rng: np.random.Generator) -> list[np.ndarray]:
    owners = np.empty(len(labels), dtype=int)
    for label in range(10):
        members = np.flatnonzero(labels == label)
        owners[members] = rng.choice(N, len(members), p=rng.dirichlet(np.ones(N)))
    return [np.flatnonzero(owners == node) for node in range(N)]


def accuracy_after_training(seed: int, f: int, lr: float, is_attacked: bool) -> float:
    torch.manual_seed(seed)
    rng, ((x, y), (test_x, test_y)), honest = np.random.default_rng(seed), fashion_mnist(), N - f
    shards = dirichlet_shards(y, rng)
    module = torch.nn.Sequential(torch.nn.Linear(784, 100), torch.nn.ReLU(), torch.nn.Linear(100, 10))

    def gradient(model: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        vector_to_parameters(model, module.parameters())
        loss = cross_entropy(module(x[rows]), y[rows])
        return parameters_to_vector(torch.autograd.grad(loss, list(module.parameters())))

    models = parameters_to_vector(module.parameters()).detach().repeat(honest, 1)
    momenta, uphill = torch.zeros_like(models), torch.zeros_like(models[0])
    for t in range(ROUNDS):
        for node, model in enumerate(models):
            step = gradient(model, rng.choice(shards[node], BATCH)) + PENALTY * model / model.norm()
            momenta[node] = BETA * momenta[node] + (1 - BETA) * step
        local = models - lr / (1 + t // 50) * momenta
        uphill = SMOOTHING * uphill + (1 - SMOOTHING) * gradient(local.mean(0), rng.choice(len(y), 256))
        for node, own in enumerate(local):
            others = local[rng.permutation(np.delete(np.arange(honest), node))[: N - 2 * f - 1]]
            reach = (others - own).norm(dim=1).sort().values[N - 3 * f - 1]
            forged = own + 0.999 * reach * uphill / uphill.norm() if is_attacked else local.mean(0)
            held = torch.cat([own[None], others, forged.expand(f, -1)])
            models[node] = held[(held - own).norm(dim=1).argsort()[: N - 2 * f]].mean(0)

    right = 0
    for model in models:
        vector_to_parameters(model, module.parameters())
        right += int((module(test_x).argmax(1) == test_y).sum())
    return right / (honest * len(test_y))


if __name__ == "__main__":
    torch.set_num_threads(1)
    seed, f, lr = [*sys.argv[1:], *["0", "5", "0.1"][len(sys.argv) - 1 :]]
    for name, is_attacked in (("ascent", True), ("the honest mean", False)):
        print(f"Attackers send {name}: {accuracy_after_training(int(seed), int(f), float(lr), is_attacked):.1%}")
