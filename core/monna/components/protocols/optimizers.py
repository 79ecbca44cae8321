"""Server optimizers, as in Reddi et al. (2021): no bias correction, and a second moment that starts at tau²."""

import torch
from torch import Tensor

from monna import BelowOne, Configurable, Positive, State, server_optimizer


class ServerOptimizer(Configurable):
    def start(self, model: Tensor) -> State:
        """Its entries of the state."""
        return {}

    def direction(self, change: Tensor, state: State) -> Tensor:
        """What the model moves by, before `server_lr`, when the clients propose `change`."""
        raise NotImplementedError


@server_optimizer
class Sgd(ServerOptimizer):
    """The proposed change, with `momentum` in torch's convention."""

    momentum: BelowOne = 0.0

    def start(self, model: Tensor) -> State:
        return {"server.velocity": torch.zeros_like(model)} if self.momentum else {}

    def direction(self, change: Tensor, state: State) -> Tensor:
        return state["server.velocity"].mul_(self.momentum).add_(change) if self.momentum else change


@server_optimizer
class Adagrad(ServerOptimizer):
    """m / (√v + tau), with v += Δ²."""

    beta1: BelowOne = 0.0
    tau: Positive = 1e-3

    def start(self, model: Tensor) -> State:
        return {"server.first": torch.zeros_like(model), "server.second": torch.full_like(model, self.tau**2)}

    def direction(self, change: Tensor, state: State) -> Tensor:
        first = state["server.first"].lerp_(change, 1 - self.beta1)
        return first / (self.accumulate(state["server.second"], change.square()).sqrt() + self.tau)

    def accumulate(self, second: Tensor, squared: Tensor) -> Tensor:
        return second.add_(squared)


@server_optimizer
class Adam(Adagrad):
    """m / (√v + tau), with v = β₂ v + (1 - β₂) Δ²."""

    beta1: BelowOne = 0.9
    beta2: BelowOne = 0.99

    def accumulate(self, second: Tensor, squared: Tensor) -> Tensor:
        return second.lerp_(squared, 1 - self.beta2)


@server_optimizer
class Yogi(Adam):
    """m / (√v + tau), with v -= (1 - β₂) Δ² sign(v - Δ²)."""

    def accumulate(self, second: Tensor, squared: Tensor) -> Tensor:
        return second.addcmul_(squared, (second - squared).sign_(), value=self.beta2 - 1)
