"""QuAFL: quantised asynchronous federated learning."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor, float64, int64, zeros

from monna.engine.keys import on_device
from monna.engine.local import LocalSGD
from monna.engine.settings import Settings
from monna.engine.world import World
from monna.options import BelowOne, Count, Positive
from monna.protocols.clocked import Clocked, check_seats
from monna.protocols.server import Cohort, Mailbox
from monna.registry import protocol


@protocol
class Quafl(Clocked):
    """Each `waiting_time` the server averages with s random clients, however far they have got. Zakerinia et al.

    With p = `server_weight` (default 1/(s + 1)), clients take at most `local_steps` at lr/(1 - p). The server keeps a
    share p of its own model, and each client takes a share p of the server's earlier one.
    """

    clients_per_round: Count | None = None
    local_steps: Count = 5
    waiting_time: Positive = 4.0
    server_weight: BelowOne | None = None

    ignores: ClassVar[tuple[str, ...]] = ("momentum", "privacy")
    references: ClassVar[tuple[str, ...]] = ("uplink", "downlink")

    def seats(self, settings: Settings) -> int:
        return self.clients_per_round or settings.senders

    def check(self, settings: Settings) -> None:
        check_seats(self.seats(settings), settings)

    def rows(self, settings: Settings) -> tuple[int, int]:
        return settings.senders + 2, 5 * self.seats(settings)

    def start(self, world: World) -> None:
        super().start(world)
        senders = world.settings.senders
        self.mailbox = Mailbox(world, world.link("uplink", statistics=True), *self.inbox(world.settings))
        world.state |= {f"client_{name}": rows for name, rows in world.initial(senders).items()}
        world.state |= {"last_contact": zeros(senders, dtype=float64), "steps_taken": zeros(senders, dtype=int64)}
        world.state["last_loss"] = world.network.initial.new_full((), np.nan)

    def step(self, world: World, round: int, lr: float) -> Tensor:
        state, key, cohort = world.state, world.key(round), self.cohort(world, round)
        clients, trainers = cohort.clients, cohort.trainers
        p = 1 / (len(clients) + 1) if self.server_weight is None else self.server_weight
        last_contact, taken = state["last_contact"].numpy(), state["steps_taken"].numpy()
        now = float(state["simulated_time"]) + self.waiting_time
        ends = np.array([self.step_times(client, self.local_steps, key).cumsum() for client in clients])
        steps = (ends <= now - last_contact[clients, None]).sum(1)

        rows, messages = on_device(trainers, state["models"]), self.mailbox.messages(cohort)
        models, statistics = state["client_models"][rows], state["client_statistics"][rows]
        plans = [
            world.batches.steps(client, taken[client], count) for client, count in zip(trainers, steps, strict=False)
        ]
        losses = LocalSGD(lr / (1 - p))(world, trainers, plans, models, statistics, messages, key)
        messages.copy_(models.add_(messages))
        world.record("losses", losses)
        world.record("local", models)

        # Forgers receive the server's model too, but have no use for it.
        self.downlink.count(len(clients) - len(trainers))
        state["client_models"][rows] = models.lerp(self.downlink.broadcast(state["models"], len(rows), key, models), p)
        # Not `lerp`, which would turn a constant buffer's infinities, as in an attention mask, into NaN.
        state["client_statistics"][rows] = (1 - p) * statistics + p * state["statistics"]
        state["models"].lerp_(self.mailbox.aggregate(cohort, key, around=state["models"]), 1 - p)
        if not cohort.stand_ins:
            state["statistics"].mul_(p).add_(statistics.mean(0), alpha=1 - p)

        self.tick(world, self.waiting_time, steps, (1 - p) / len(clients))
        last_contact[clients], taken[clients] = float(state["simulated_time"]), taken[clients] + steps
        # A round in which nobody has taken a step repeats the last loss.
        if len(stepped := np.flatnonzero(steps[: len(cohort.honest) or None])):
            state["last_loss"].copy_(losses[on_device(stepped, losses)].mean())
        return state["last_loss"]

    def cohort(self, world: World, round: int) -> Cohort:
        settings, rng = world.settings, world.key(round, "selection").rng()
        return Cohort.of(np.sort(rng.choice(settings.senders, self.seats(settings), replace=False)), settings)

    def artifacts(self, world: World, rounds: int) -> dict[str, Any]:
        return {"selected_clients": [self.cohort(world, round).clients.tolist() for round in range(rounds)]}
