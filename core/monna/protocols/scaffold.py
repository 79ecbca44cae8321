"""SCAFFOLD, option II."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from monna.engine.keys import Key, on_device
from monna.engine.settings import Settings
from monna.engine.world import Exposure, World
from monna.errors import SettingError
from monna.protocols.federated import LOCAL_WORK, Federated
from monna.protocols.server import Cohort, Mailbox
from monna.registry import protocol


@protocol(either=LOCAL_WORK)
class Scaffold(Federated):
    """Local steps follow g - cᵢ + c, where control variates estimate each client's drift. Karimireddy et al. (2020).

    Clients send their change of model and of cᵢ. Attackers forge both, and the rule guards both.
    """

    def weighs_examples(self) -> bool:
        return False  # c is the plain mean of the cᵢ

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if self.client_momentum:
            problem = (
                f"{self.client_momentum} is not valid: scaffold derives its control variates from plain SGD steps."
            )
            raise SettingError("protocol.client_momentum", problem)
        if not settings.lr:
            raise SettingError("lr", "0 is not valid: scaffold divides by it.")

    def rows(self, settings: Settings) -> tuple[int, int]:
        stored, working = super().rows(settings)
        memories = sum(stage().remembers() for stage in settings.uplink)  # of the second message
        return stored + (1 + memories) * settings.senders + 2, 2 * working

    def exposure(self, settings: Settings) -> Exposure:
        return replace(super().exposure(settings), server_leak="scaffold's control variates get no server noise")

    def start(self, world: World) -> None:
        super().start(world)
        world.state |= {"control": world.zeros(1), "client_controls": world.zeros(world.settings.senders)}
        self.controls_down = world.link("downlink", lane=".control")
        link = world.link("uplink", lane=".control")
        self.controls_up = Mailbox(world, link, *self.inbox(world.settings), name="control_change")

    def corrections(self, world: World, cohort: Cohort, key: Key) -> Tensor:
        self.control = self.controls_down.broadcast(world.state["control"], len(cohort.clients), key("control"))
        return self.control - world.state["client_controls"][on_device(cohort.trainers, self.control)]

    def before_sending(self, world: World, cohort: Cohort, key: Key, steps: np.ndarray, lr: float) -> None:
        moves, changes = self.mailbox.messages(cohort), self.controls_up.messages(cohort)
        # A schedule may decay the rate to nothing; the moves are then zero too.
        per_step = (-1 / (steps[:, None] * max(lr, 1e-30))).astype(np.float32)
        torch.mul(moves, on_device(per_step, moves), out=changes).sub_(self.control)
        aggregate = self.controls_up.aggregate(cohort, key)
        # `changes` now holds what the server decoded. Clients add just that, which keeps c the mean of the cᵢ.
        world.state["client_controls"].index_add_(0, on_device(cohort.trainers, changes), changes)
        world.state["control"].add_(aggregate, alpha=len(cohort.clients) / world.settings.senders)
