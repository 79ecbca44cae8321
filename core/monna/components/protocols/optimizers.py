"""Server optimizers, as in Reddi et al. (2021): no bias correction, and a second moment that starts at tau²."""

import torch
from torch import Tensor

from monna import BelowOne, Configurable, Positive, State, server_optimizer


class ServerOptimizer(Configurable):
    """The base class of server optimizers, which turn the aggregate into the server's step."""

    def start(self, model: Tensor) -> State:
        """Return its entries of the state, given the server's model `(1, d)`."""
        return {}

    def direction(self, change: Tensor, state: State) -> Tensor:
        """What the model moves by, before `server_lr`, when the clients propose `change`."""
        raise NotImplementedError


@server_optimizer(pure=True)
class Sgd(ServerOptimizer):
    """Follows the aggregate.

    Args:
        momentum: The server's momentum, in torch's convention.
    """

    momentum: BelowOne = 0.0

    def start(self, model: Tensor) -> State:
        return {"server.velocity": torch.zeros_like(model)} if self.momentum else {}

    def direction(self, change: Tensor, state: State) -> Tensor:
        return state["server.velocity"].mul_(self.momentum).add_(change) if self.momentum else change


@server_optimizer(pure=True)
class Adagrad(ServerOptimizer):
    """Steps along m / (√v + tau), where m is a running mean of the aggregates Δ, and v sums their squares.

    From Reddi et al. (2021): there is no bias correction, and v starts at `tau`².

    Args:
        beta1: The decay of m.
        tau: Keeps the step finite where v is small.
    """

    beta1: BelowOne = 0.0
    tau: Positive = 1e-3

    def start(self, model: Tensor) -> State:
        return {"server.first": torch.zeros_like(model), "server.second": torch.full_like(model, self.tau**2)}

    def direction(self, change: Tensor, state: State) -> Tensor:
        first = state["server.first"].lerp_(change, 1 - self.beta1)
        return first / (self.accumulate(state["server.second"], change.square()).sqrt() + self.tau)

    def accumulate(self, second: Tensor, squared: Tensor) -> Tensor:
        return second.add_(squared)


@server_optimizer(pure=True)
class Adam(Adagrad):
    """Steps along m / (√v + tau), where m and v are running means of the aggregates Δ and of their squares.

    From Reddi et al. (2021): there is no bias correction, and v starts at `tau`².

    Args:
        beta1: The decay of m.
        beta2: The decay of v.
    """

    beta1: BelowOne = 0.9
    beta2: BelowOne = 0.99

    def accumulate(self, second: Tensor, squared: Tensor) -> Tensor:
        return second.lerp_(squared, 1 - self.beta2)


@server_optimizer(pure=True)
class Yogi(Adam):
    """The same as `adam`, but v changes by -(1 - β₂) Δ² sign(v - Δ²).

    From Reddi et al. (2021): there is no bias correction, and v starts at `tau`².
    """

    def accumulate(self, second: Tensor, squared: Tensor) -> Tensor:
        return second.addcmul_(squared, (second - squared).sign_(), value=self.beta2 - 1)
