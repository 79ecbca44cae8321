"""The round that FedAvg and its relatives share: select, broadcast, train, aggregate, apply."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from monna import registry
from monna.engine.keys import Key
from monna.engine.local import LocalSGD, Plan
from monna.engine.settings import Settings
from monna.engine.world import Exposure, World
from monna.options import BelowOne, Count, Positive
from monna.protocols.clocked import Clocked, check_seats
from monna.protocols.optimizers import ServerOptimizer
from monna.protocols.selection import Selection, Uniform
from monna.protocols.server import Cohort, Mailbox
from monna.registry import nested

LOCAL_WORK = ("local_epochs", "local_steps")


class Federated(Clocked):
    """`clients_per_round` (default: all) run `local_epochs` or `local_steps`. A round lasts as long as its slowest."""

    clients_per_round: Count | None = None
    selection: Selection = nested(registry.selection, "uniform")
    local_epochs: Count = 1
    local_steps: Count | None = None
    client_momentum: BelowOne = 0.0
    server_optimizer: ServerOptimizer = nested(registry.server_optimizer, "sgd")
    server_lr: Positive = 1.0

    ignores: ClassVar[tuple[str, ...]] = ("momentum",)

    # What a recipe may change.

    def weighs_examples(self) -> bool:
        return True

    def local(self, lr: float) -> LocalSGD:
        return LocalSGD(lr, self.client_momentum)

    def corrections(self, world: World, cohort: Cohort, key: Key) -> Tensor | None:
        """What each trainer adds to its gradients."""
        return None

    def before_training(self, world: World, cohort: Cohort, model: Tensor) -> None:
        """Sees the model that the trainers start from."""

    def before_sending(self, world: World, cohort: Cohort, key: Key, steps: np.ndarray, lr: float) -> None:
        """Sees the trainers' messages in the mailbox."""

    def apply(self, world: World, aggregate: Tensor, round: int) -> None:
        world.state["models"].add_(self.server_optimizer.direction(aggregate, world.state), alpha=self.server_lr)

    # The round.

    def start(self, world: World) -> None:
        super().start(world)
        self.mailbox = Mailbox(world, world.link("uplink", statistics=True), *self.inbox(world.settings))
        world.state |= self.server_optimizer.start(world.state["models"])

    def step(self, world: World, round: int, lr: float) -> Tensor:
        state, key, cohort = world.state, world.key(round), self.cohort(world, round)
        clients, trainers = cohort.clients, cohort.trainers
        model = self.downlink.broadcast(state["models"], len(clients), key)
        self.before_training(world, cohort, model)

        plans = [self.plan(world, client, round) for client in clients]
        steps = np.array([len(plan) for plan in plans])
        statistics, messages = state["statistics"].repeat(len(trainers), 1), self.mailbox.messages(cohort)
        corrections = self.corrections(world, cohort, key)
        losses = self.local(lr)(world, trainers, plans[: len(trainers)], model, statistics, messages, key, corrections)
        world.record("losses", losses)
        world.record("updates", messages)
        world.privacy.at_client(messages, key)
        self.before_sending(world, cohort, key, steps[: len(trainers)], lr)

        weights = world.batches.shard_sizes[clients] if self.weighs_examples() else np.ones(len(clients))
        aggregate = self.mailbox.aggregate(cohort, key, weights)
        world.privacy.at_server(aggregate, len(clients), key)
        self.apply(world, aggregate, round)
        if not cohort.stand_ins:
            state["statistics"][0] = statistics.mean(0)

        slowest = max(self.step_times(client, count, key).sum() for client, count in zip(clients, steps, strict=True))
        self.tick(world, slowest, steps, weights / weights.sum())
        return cohort.honest_mean(losses)

    def cohort(self, world: World, round: int) -> Cohort:
        settings, rng = world.settings, world.key(round, "selection").rng()
        return Cohort.of(np.sort(self.selection.draw(settings, self.seats(settings), round, rng)), settings)

    def plan(self, world: World, client: int, round: int) -> Plan:
        if self.local_steps:
            return world.batches.steps(client, round * self.local_steps, self.local_steps)
        return world.batches.epochs(client, round, self.local_epochs)

    def artifacts(self, world: World, rounds: int) -> dict[str, Any]:
        # Drawn again from the seed, so that the list is whole after a resume and no checkpoint grows with it.
        return {"selected_clients": [self.cohort(world, round).clients.tolist() for round in range(rounds)]}

    # Planning.

    def seats(self, settings: Settings) -> int:
        return self.clients_per_round or settings.senders

    def check(self, settings: Settings) -> None:
        check_seats(self.seats(settings), settings)
        self.selection.check(settings, self.seats(settings))

    def rows(self, settings: Settings) -> tuple[int, int]:
        return 2 + len(self.server_optimizer.start(Tensor())), 4 * self.seats(settings)

    def exposure(self, settings: Settings) -> Exposure:
        population = settings.senders if isinstance(self.selection, Uniform) else self.seats(settings)
        weighted = "the server weighs clients by their examples; set protocol.weighting to uniform"
        return Exposure(population, self.seats(settings), server_leak=weighted if self.weighs_examples() else "")
