"""Federated averaging, with FedProx and the adaptive server optimizers."""

from typing import ClassVar, Literal

from monna import LocalSGD, NonNegative, protocol
from monna.components.protocols.federated import LOCAL_WORK, Federated


@protocol("fedavg", either=LOCAL_WORK)
class FedAvg(Federated):
    """Selected clients run local SGD and send their change of model. McMahan et al. (2017).

    `prox_mu` adds μ/2 ‖θ - θ_server‖² to their loss (FedProx, Li et al. 2020).
    """

    weighting: Literal["examples", "uniform"] = "examples"
    prox_mu: NonNegative = 0.0

    # A change of model decoded near zero is the model decoded near the server's.
    references: ClassVar[tuple[str, ...]] = ("uplink",)

    def weighs_examples(self) -> bool:
        return self.weighting == "examples"

    def local(self, lr: float) -> LocalSGD:
        return LocalSGD(lr, self.client_momentum, self.prox_mu)
