"""FedBuff: buffered asynchronous aggregation."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from monna.engine.keys import on_device
from monna.engine.local import LocalSGD
from monna.engine.settings import Settings
from monna.engine.world import World
from monna.options import Count, Positive
from monna.protocols.clocked import Clocked
from monna.protocols.server import Cohort, Mailbox
from monna.registry import protocol


@protocol("fedbuff")
class FedBuff(Clocked):
    """Clients run `local_steps` from the model they last fetched; a round applies `buffer_size` arrivals.

    `staleness_scaling` multiplies each by 1/√(1 + staleness). A client fetches as soon as the server has taken its
    update; the one that fills the buffer, and any that arrive during the server's step, fetch after that step.
    Nguyen et al. (2022).
    """

    buffer_size: Count = 10
    local_steps: Count = 5
    server_lr: Positive = 1.0
    staleness_scaling: bool = False

    ignores: ClassVar[tuple[str, ...]] = ("momentum", "privacy")
    references: ClassVar[tuple[str, ...]] = ("uplink",)

    def seats(self, settings: Settings) -> int:
        return self.buffer_size

    def rows(self, settings: Settings) -> tuple[int, int]:
        return settings.senders + 3, 5 * self.buffer_size

    def start(self, world: World) -> None:
        super().start(world)
        senders = world.settings.senders
        self.mailbox = Mailbox(world, world.link("uplink", statistics=True), *self.inbox(world.settings))
        world.state |= {f"fetched_{name}": rows for name, rows in world.initial(senders).items()}
        world.state |= {
            "published": world.state["models"].clone(),
            "fetched_at": torch.zeros(senders, dtype=torch.int64),
            "updates_sent": torch.zeros(senders, dtype=torch.int64),
            "ready_at": torch.tensor([self.duration(world, c, 0) for c in range(senders)], dtype=torch.float64),
        }

    def duration(self, world: World, client: int, update: int) -> float:
        return float(self.step_times(client, self.local_steps, world.key("update", update)).sum())

    def step(self, world: World, round: int, lr: float) -> Tensor:
        state, key, size = world.state, world.key(round), self.buffer_size
        began = now = float(state["simulated_time"])
        starts, statistics = world.empty(size), state["statistics"].repeat(size, 1)
        arrivals, staleness, updates = np.zeros((3, size), dtype=int)
        for slot in range(size):
            client = arrivals[slot] = int(state["ready_at"].argmin())
            now = max(now, float(state["ready_at"][client]))
            staleness[slot], updates[slot] = round - state["fetched_at"][client], state["updates_sent"][client]
            starts[slot], statistics[slot] = state["fetched_models"][client], state["fetched_statistics"][client]
            if slot < size - 1:
                self._fetch(world, client, now, round)

        cohort = Cohort.of(arrivals, world.settings)
        order = np.argsort(arrivals >= world.settings.honest, kind="stable")
        trained = order[: len(cohort.trainers)]
        plans = [world.batches.steps(arrivals[i], updates[i] * self.local_steps, self.local_steps) for i in trained]
        rows, messages = on_device(trained, starts), self.mailbox.messages(cohort)
        statistics = statistics[rows]
        losses = LocalSGD(lr)(world, cohort.trainers, plans, starts[rows], statistics, messages, key)
        world.record("losses", losses)
        world.record("updates", messages)

        scales = 1 / np.sqrt(1 + staleness[order]) if self.staleness_scaling else None
        state["models"].add_(self.mailbox.aggregate(cohort, key, scales=scales), alpha=self.server_lr)
        if not cohort.stand_ins:
            state["statistics"][0] = torch.cat([state["statistics"], statistics]).mean(0)
        self.tick(world, now - began, np.full(size, self.local_steps), (1 if scales is None else scales) / size)
        state["published"].copy_(self.downlink.broadcast(state["models"], 0, key))
        self._fetch(world, arrivals[-1], float(state["simulated_time"]), round + 1)
        return cohort.honest_mean(losses)

    def _fetch(self, world: World, client: int, now: float, version: int) -> None:
        state = world.state
        self.downlink.count(1)
        state["fetched_models"][client] = state["published"][0]
        state["fetched_statistics"][client] = state["statistics"][0]
        state["fetched_at"][client] = version
        state["updates_sent"][client] += 1
        state["ready_at"][client] = now + self.duration(world, client, int(state["updates_sent"][client]))
