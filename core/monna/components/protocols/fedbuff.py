"""FedBuff: buffered asynchronous aggregation."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from monna import Count, LocalSGD, Nodes, Positive, Settings, Size, protocol
from monna.components.protocols.arrivals import defence_can_count
from monna.components.protocols.clocked import Clocked
from monna.ops import on_device

Seats = Count | Literal["auto", "together", "in_turn"]


def _seats_in(settings: Settings, seats: Seats) -> Seats:
    if not settings.attackers:
        return "in_turn"
    if seats == "auto":
        return "together" if defence_can_count(settings) else 1
    return seats


@protocol("fedbuff")
class FedBuff(Clocked):
    """Clients run `local_steps` from the model they last fetched; a round applies `buffer_size` arrivals.

    `staleness_scaling` multiplies each by 1/√(1 + staleness). A client fetches as soon as the server has taken its
    update; the one that fills the buffer, and any that arrive during the server's step, fetch after that step.
    Attackers need no training time, and each takes `attacker_seats` in every buffer. With `together` they come as
    often as honest clients do, but all at once. With `in_turn` they queue. `auto` is 1, or `together` against a defence
    that could count arrivals. Nguyen et al. (2022).
    """

    buffer_size: Count = 10
    local_steps: Size = 5
    server_lr: Positive = 1.0
    staleness_scaling: bool = False
    attacker_seats: Seats = "auto"

    implied_spec: ClassVar[Mapping[str, Any]] = {
        "equivalent": lambda settings, attacker_seats, **others: {"attacker_seats": _seats_in(settings, attacker_seats)}
    }
    ignores: ClassVar[tuple[str, ...]] = ("momentum", "privacy")
    references: ClassVar[tuple[str, ...]] = ("uplink",)

    def seats(self, settings: Settings) -> int:
        return self.buffer_size

    def inbox(self, settings: Settings) -> tuple[int, int]:
        """The rule is told of every seat that attackers take, as far as its bound allows."""
        seats, by_share = super().inbox(settings)
        each = _seats_in(settings, self.attacker_seats)
        if self.assumed_bad is not None or each == "in_turn":
            return seats, by_share
        taken = min(settings.f_declared * (each if isinstance(each, int) else 1), seats - 1)
        return seats, next((f for f in range(taken, by_share, -1) if settings.can_defend(seats, f)), by_share)

    def rows(self, settings: Settings) -> tuple[int, int]:
        return settings.senders + 3, 5 * self.buffer_size

    def start(self, nodes: Nodes) -> None:
        super().start(nodes)
        senders = nodes.settings.senders
        nodes.state |= {f"fetched_{name}": rows for name, rows in nodes.initial(senders).items()}
        nodes.state |= {
            "published": nodes.state["models"].clone(),
            "fetched_at": torch.zeros(senders, dtype=torch.int64),
            "updates_sent": torch.zeros(senders, dtype=torch.int64),
            "ready_at": torch.tensor([self.duration(nodes, c, 0) for c in range(senders)], dtype=torch.float64),
        }

    def first_in(self, settings: Settings, round: int) -> np.ndarray:
        """The attackers that seat themselves as soon as the buffer opens. In a small one they take turns."""
        each = _seats_in(settings, self.attacker_seats)
        if each == "in_turn":
            return np.zeros(0, dtype=int)
        taken = min(settings.attackers * (each if isinstance(each, int) else 1), self.buffer_size)

        def seated_in(rounds: int) -> int:
            if each != "together":
                return rounds * taken
            fair_share = rounds * self.buffer_size * settings.attackers // settings.senders
            return min(fair_share // taken, rounds) * taken

        return settings.honest + np.arange(seated_in(round), seated_in(round + 1)) % settings.attackers

    def duration(self, nodes: Nodes, client: int, update: int) -> float:
        if client >= nodes.settings.honest and _seats_in(nodes.settings, self.attacker_seats) != "in_turn":
            return math.inf  # it never queues, since it has its seats
        return float(self.step_times(client, self.local_steps, nodes.key("update", update)).sum())

    def step(self, nodes: Nodes, round: int, lr: float) -> Tensor:
        state, key, size = nodes.state, nodes.key(round), self.buffer_size
        began = now = float(state["simulated_time"])
        starts, running_stats = nodes.empty(size), state["statistics"].repeat(size, 1)
        arrivals, staleness, updates = np.zeros((3, size), dtype=int)
        first_in = self.first_in(nodes.settings, round)
        for slot in range(size):
            has_queued = slot >= len(first_in)
            if has_queued:
                client = int(state["ready_at"].argmin())
                now = max(now, float(state["ready_at"][client]))
            else:
                client = first_in[slot]
                self._fetch(nodes, client, now, round)
            arrivals[slot] = client
            staleness[slot], updates[slot] = round - state["fetched_at"][client], state["updates_sent"][client]
            starts[slot], running_stats[slot] = state["fetched_models"][client], state["fetched_statistics"][client]
            if has_queued and slot < size - 1:
                self._fetch(nodes, client, now, round)

        scales = 1 / np.sqrt(1 + staleness) if self.staleness_scaling else None
        cohort = self.delivery(nodes.settings, arrivals, scales=scales)
        trained = cohort.places.tolist()
        plans = [nodes.batches.steps(arrivals[i], updates[i] * self.local_steps, self.local_steps) for i in trained]
        rows, messages = on_device(cohort.places, starts), self.exchange.outbox(cohort)
        running_stats = running_stats[rows]
        losses = LocalSGD(lr)(nodes, cohort.trainers, plans, starts[rows], running_stats, messages, key)
        nodes.record("losses", losses)
        nodes.record("updates", messages)

        state["models"].add_(self.exchange(messages, cohort), alpha=self.server_lr)
        if cohort.has_trained_senders:
            state["statistics"][0] = torch.cat([state["statistics"], nodes.bounded(running_stats)]).mean(0)
        self.tick(nodes, now - began, np.full(size, self.local_steps), (1 if scales is None else scales) / size)
        state["published"].copy_(self.broadcast(state["models"], 0))
        if len(first_in) < size:
            self._fetch(nodes, arrivals[-1], float(state["simulated_time"]), round + 1)
        return cohort.honest_mean(losses)

    def _fetch(self, nodes: Nodes, client: int, now: float, version: int) -> None:
        state = nodes.state
        self.broadcast.count(1)
        state["fetched_models"][client] = state["published"][0]
        state["fetched_statistics"][client] = state["statistics"][0]
        state["fetched_at"][client] = version
        state["updates_sent"][client] += 1
        state["ready_at"][client] = now + self.duration(nodes, client, int(state["updates_sent"][client]))
