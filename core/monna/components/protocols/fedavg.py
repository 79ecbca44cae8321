"""Federated averaging, with FedProx and the adaptive server optimizers."""

from typing import ClassVar, Literal

from monna import LocalSGD, NonNegative, protocol
from monna.components.protocols.federated import LOCAL_WORK, Federated


@protocol("fedavg", either=LOCAL_WORK, pure=True)
class FedAvg(Federated):
    """Selected clients run local SGD, and send their change of model.

    From McMahan et al. (2017).

    Args:
        weighting: The clients' weights in the plain mean: by their numbers of `examples`, or `uniform`.
        prox_mu: Adds μ/2 ‖θ - θ_server‖² to the clients' loss, which is FedProx (Li et al. 2020).

    Example:
        ```yaml
        trial:
          protocol:
            name: fedavg
            clients_per_round: 8
            server_optimizer: {name: yogi, tau: 0.01}
            server_lr: 0.01
            selection: {name: attackers_from, round: 50}
        ```
    """

    weighting: Literal["examples", "uniform"] = "examples"
    prox_mu: NonNegative = 0.0

    # A change of model decoded near zero is the model decoded near the server's.
    references: ClassVar[tuple[str, ...]] = ("uplink",)

    def weighs_examples(self) -> bool:
        return self.weighting == "examples"

    def local(self, lr: float) -> LocalSGD:
        return LocalSGD(lr, self.client_momentum, self.prox_mu)
