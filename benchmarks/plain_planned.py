"""The attack `planned` at a server, as a plain torch loop that shares no code with the simulator.

    python -m benchmarks.plain_planned [--seeds 1 2 3]

It has the settings of `quick_1`'s server, with the geometric median as the rule. Its data is dealt by other draws, and
it is simpler than the built-in: it plans ten rounds by exact autograd, and never holds the swelling back.
Far-off messages move that rule most, so the attackers need no search for their strength.
"""

import argparse
from collections.abc import Callable

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

N, F, ROUNDS, HORIZON, LR, BETA, BATCH, HIDDEN = 15, 3, 100, 10, 0.3, 0.9, 25, 32
HONEST = N - F
# The first layer's weight and bias, and the second's.
SIZES = [64 * HIDDEN, HIDDEN, HIDDEN * 10, 10]
LAST_WEIGHT = slice(sum(SIZES[:2]), sum(SIZES[:3]))


def forward(models: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The hidden activations and the logits, of one model or of one for each row of batches."""
    first, first_bias, second, second_bias = models.split(SIZES, -1)
    hidden = (x @ first.unflatten(-1, (64, HIDDEN)) + first_bias[..., None, :]).relu()
    return hidden, hidden @ second.unflatten(-1, (HIDDEN, 10)) + second_bias[..., None, :]


def uphill(aim: Callable[[Tensor], Tensor], point: Tensor) -> Tensor:
    point = point.detach().requires_grad_()
    return normalize(torch.autograd.grad(aim(point), point)[0], dim=-1)


def geometric_median(vectors: Tensor) -> Tensor:
    point = vectors.median(0).values
    for _ in range(50):
        weights = 1 / (vectors - point).norm(dim=1).clamp(min=1e-9)
        point = weights @ vectors / weights.sum()
    return point


def spread(vectors: Tensor) -> Tensor:
    return vectors.var(0, correction=0).sum().sqrt()


class World:
    def __init__(self, seed: int) -> None:
        self.rng, digits = np.random.default_rng(seed), load_digits()
        self.x = torch.tensor((digits.data - digits.data.mean()) / digits.data.std(), dtype=torch.float32)
        self.y = torch.tensor(digits.target)
        self.test, self.train = np.split(self.rng.permutation(len(self.y)), [360])
        owners = np.empty(len(self.train), dtype=int)
        for label in range(10):
            members = np.flatnonzero(digits.target[self.train] == label)
            owners[members] = self.rng.choice(N, len(members), p=self.rng.dirichlet(np.ones(N)))
        self.shards = [self.train[owners == node] for node in range(HONEST)]

    def momenta_after(self, momenta: Tensor, model: Tensor) -> Tensor:
        """After each honest node has taken a gradient. Autograd flows through it if the model asks for that."""
        rows = torch.tensor(np.stack([self.rng.choice(shard, BATCH) for shard in self.shards]))
        models = model.expand(HONEST, -1) if model.requires_grad else model.repeat(HONEST, 1).requires_grad_()
        loss = cross_entropy(forward(models, self.x[rows])[1].flatten(0, 1), self.y[rows].flatten()) * HONEST
        return momenta.lerp(torch.autograd.grad(loss, models, create_graph=model.requires_grad)[0], 1 - BETA)


class Attackers:
    """`direction` is the way in which they want the model to move."""

    def __init__(self, world: World, name: str) -> None:
        self.world, self.name = world, name
        self.swelling, self.plan = torch.zeros(sum(SIZES)), torch.zeros(0)

    def direction(self, model: Tensor, momenta: Tensor, left: int) -> Tensor:
        """`model` is where the honest mean leads."""
        rows = self.world.rng.choice(self.world.train, 128, replace=False)
        x, y = self.world.x[rows], self.world.y[rows]
        if self.name == "ascent":
            return uphill(lambda tried: cross_entropy(forward(tried, x)[1], y), model)
        if left > HORIZON:
            step = uphill(lambda tried: forward(tried, x)[0].square().mean(), model)
            step[LAST_WEIGHT] -= 0.3 * normalize(model[LAST_WEIGHT], dim=0)
            return self.swelling.lerp_(step, 0.1)

        def wrong(tried: Tensor) -> Tensor:
            logits = forward(tried, x)[1]
            margins = logits.gather(1, y[:, None])[:, 0] - logits.scatter(1, y[:, None], -torch.inf).amax(1)
            return (-margins / margins.detach().abs().mean()).sigmoid().mean()

        self.plan = self.plan[1:] if len(self.plan) else uphill(wrong, model).repeat(HORIZON, 1)
        for _ in range(3):
            gradient = uphill(lambda plan: wrong(self.rehearsed(model, momenta, plan)), self.plan)
            self.plan = normalize(self.plan + 0.25 * gradient, dim=1)
        return self.plan[0]

    def rehearsed(self, model: Tensor, momenta: Tensor, plan: Tensor) -> Tensor:
        for ahead, direction in enumerate(normalize(plan, dim=1)):
            if ahead:
                momenta = self.world.momenta_after(momenta, model)
                model = model - LR * momenta.mean(0)
            model = model + LR * F / HONEST * spread(momenta) * direction
        return model


def train(attack: str, seed: int) -> float:
    torch.manual_seed(seed)
    world, fans = World(seed), [64, 64, HIDDEN, HIDDEN]
    model = torch.cat([(2 * torch.rand(size) - 1) / fan**0.5 for size, fan in zip(SIZES, fans, strict=True)])
    attackers, momenta = Attackers(world, attack), torch.zeros(HONEST, len(model))
    for done in range(ROUNDS):
        momenta = world.momenta_after(momenta, model)
        forged = mean = momenta.mean(0)
        if attack != "the honest mean":
            direction = attackers.direction(model - LR * mean, momenta, ROUNDS - done)
            forged = mean - 100 * spread(momenta) * normalize(direction, dim=0)
        model = model - LR * geometric_median(torch.cat([momenta, forged.expand(F, -1)]))
    return float((forward(model, world.x[world.test])[1].argmax(1) == world.y[world.test]).float().mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    seeds = parser.parse_args().seeds
    torch.set_num_threads(1)
    for attack in ("the honest mean", "ascent", "planned"):
        print(f"{attack}:", ", ".join(f"{train(attack, seed):.1%}" for seed in seeds), flush=True)
