"""MoNNA under `ascent`, as a plain torch loop that shares no code with the simulator.

    python -m benchmarks.plain_ascent fashion|mnist [--seed 0] [--f 5] [--lr LR] [--rounds 600] [--harmless]

`fashion` has the settings of sweeps/worst_case.yaml, with `smoothing` and `apart`: each forged model lies just nearer
than the nearest honest one that it has to displace. `mnist` has those of sweeps/mnist_ascent.yaml: all peers get one
model, as far up the loss from the honest mean as does most harm. With --harmless, the attackers send that mean.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

N, BATCH, BETA, PENALTY = 26, 25, 0.99, 1e-4


def mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 100), nn.ReLU(), nn.Linear(100, 10))


def cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)),
    )


def images(source: type) -> list[tuple[Tensor, Tensor]]:
    root = Path(os.environ.get("MONNA_DATA", "~/.cache/monna")).expanduser()
    parts = [source(root, train=train, download=True) for train in (True, False)]
    deviation, mean = torch.std_mean(parts[0].data.float())
    return [((part.data[:, None] - mean) / deviation, part.targets) for part in parts]


def dirichlet_shards(labels: Tensor, rng: np.random.Generator) -> list[np.ndarray]:
    owners = np.empty(len(labels), dtype=int)
    for label in range(10):
        members = np.flatnonzero(labels == label)
        owners[members] = rng.choice(N, len(members), p=rng.dirichlet(np.ones(N)))
    return [np.flatnonzero(owners == node) for node in range(N)]


def nna_weights(to_honest: Tensor, to_forged: Tensor, f: int) -> tuple[Tensor, Tensor]:
    """From each peer's distances to the models that it hears: the honest ones' weights, and all forged ones'."""
    distances = torch.cat([to_honest, to_forged[:, None].expand(-1, f)], 1)
    weights = torch.zeros_like(distances).scatter_(1, distances.argsort(1)[:, : N - 2 * f], 1 / (N - 2 * f))
    return weights[:, : len(to_honest)], weights[:, len(to_honest) :].sum(1)


def apart(offsets: Tensor, to_honest: Tensor, uphill: Tensor, f: int) -> Tensor:
    return offsets + 0.999 * to_honest.sort(1).values[:, N - 3 * f, None] * uphill


def alike(offsets: Tensor, to_honest: Tensor, uphill: Tensor, f: int) -> Tensor:
    lengths, heights = offsets.norm(dim=1), offsets @ uphill

    def rise(z: Tensor) -> Tensor:
        of_honest, of_forged = nna_weights(to_honest, (lengths**2 - 2 * z * heights + z**2).sqrt(), f)
        return (of_honest @ heights + of_forged * z).mean()

    return max(lengths.mean() * torch.linspace(0, 4, 81), key=rise) * uphill


STUDIES = {
    "fashion": (torchvision.datasets.FashionMNIST, mlp, 0.1, 0.9, apart),
    "mnist": (torchvision.datasets.MNIST, cnn, 0.75, 0.0, alike),
}


def train(study: str, seed: int, f: int, lr: float | None, rounds: int, harmless: bool) -> None:
    source, build, usual_lr, smoothing, forge = STUDIES[study]
    torch.manual_seed(seed)
    rng, ((x, y), (test_x, test_y)), honest = np.random.default_rng(seed), images(source), N - f
    shards, module = dirichlet_shards(y, rng), build()

    def gradient(model: Tensor, rows: np.ndarray) -> Tensor:
        vector_to_parameters(model, module.parameters())
        loss = cross_entropy(module(x[rows]), y[rows])
        return parameters_to_vector(torch.autograd.grad(loss, list(module.parameters())))

    @torch.no_grad()
    def accuracy(models: Tensor) -> float:
        """Each peer scores its own part of the test set."""
        right = 0
        for node, model in enumerate(models):
            vector_to_parameters(model, module.parameters())
            right += int((module(test_x[node::honest]).argmax(1) == test_y[node::honest]).sum())
        return right / len(test_y)

    models = parameters_to_vector(module.parameters()).detach().repeat(honest, 1)
    momenta, uphill = torch.zeros_like(models), torch.zeros_like(models[0])
    for t in range(rounds):
        for node, model in enumerate(models):
            step = gradient(model, rng.choice(shards[node], BATCH)) + PENALTY / model.norm() * model
            momenta[node].lerp_(step, 1 - BETA)
        models.sub_(momenta, alpha=(lr or usual_lr) / (1 + t // 50))

        mean = models.mean(0)
        offsets = models.sub_(mean)
        to_honest = torch.cdist(offsets, offsets, compute_mode="use_mm_for_euclid_dist").fill_diagonal_(0)
        for node in range(honest):  # the attackers arrive first, so f honest peers go unheard
            to_honest[node, rng.choice(np.delete(np.arange(honest), node), f, replace=False)] = torch.inf
        if harmless:
            forged = torch.zeros_like(mean)
        else:
            uphill.lerp_(gradient(mean, rng.choice(len(y), 256)), 1 - smoothing)
            forged = forge(offsets, to_honest, uphill / uphill.norm(), f)
        of_honest, of_forged = nna_weights(to_honest, (offsets - forged).norm(dim=1), f)
        models = (of_honest @ offsets).addcmul_(of_forged[:, None], forged).add_(mean)
        if (t + 1) % 100 == 0:
            print(f"round {t + 1}: {accuracy(models):.1%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("study", choices=STUDIES)
    for name, kind, default in (("seed", int, 0), ("f", int, 5), ("lr", float, None), ("rounds", int, 600)):
        parser.add_argument(f"--{name}", type=kind, default=default)
    parser.add_argument("--harmless", action="store_true")
    torch.set_num_threads(1)
    train(**vars(parser.parse_args()))
