"""The round that FedAvg and its relatives share: select, broadcast, train, aggregate, apply."""

import inspect
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from monna import (
    BelowOne,
    Count,
    Delivery,
    Exposure,
    Key,
    LocalSGD,
    Nodes,
    Positive,
    Presence,
    SettingError,
    Settings,
    Size,
    nested,
    selection,
    server_optimizer,
)
from monna.components.protocols.clocked import Clocked, check_seats, selected_clients
from monna.components.protocols.optimizers import ServerOptimizer
from monna.components.protocols.selection import Selection, Uniform

LOCAL_WORK = ("local_epochs", "local_steps")


class Federated(Clocked):
    """The base of protocols that select some clients, and wait for the slowest of them to train.

    Args:
        clients_per_round: How many clients take part in a round. The default is all that are not silent. Under
            `availability` they are drawn from those that are there, and all of these take part if they are fewer.
        selection: How the clients of a round are drawn. In a round with no honest client, forgers go by the updates
            that they would honestly have sent.
        local_epochs: How often a client passes through its shard in a round.
        local_steps: A number of steps, in place of `local_epochs`.
        client_momentum: The clients' momentum, in torch's convention. It starts from zero in each round. It goes
            with the `client_optimizer` `sgd` only.
        server_optimizer: What the server makes of the aggregate. It acts after the rule.
        server_lr: The server's rate.
    """

    clients_per_round: Count | None = None
    selection: Selection = nested(selection, "uniform")
    local_epochs: Size = 1
    local_steps: Size | None = None
    client_momentum: BelowOne = 0.0
    server_optimizer: ServerOptimizer = nested(server_optimizer, "sgd")
    server_lr: Positive = 1.0

    ignores: ClassVar[tuple[str, ...]] = ("momentum",)
    takes_availability: ClassVar[bool] = True

    # What a recipe may change.

    def weighs_examples(self) -> bool:
        return True

    def local(self, lr: float) -> LocalSGD:
        return LocalSGD(lr, self.client_momentum)

    def corrections(self, nodes: Nodes, cohort: Delivery, key: Key) -> Tensor | None:
        """What each trainer adds to its gradients."""
        return None

    def before_training(self, nodes: Nodes, cohort: Delivery, model: Tensor) -> None:
        """Sees the model that the trainers start from."""

    def before_sending(self, nodes: Nodes, cohort: Delivery, key: Key, steps: np.ndarray, lr: float) -> None:
        """Sees the trainers' messages in the exchange's outbox."""

    def server_step(self, round: int) -> float:
        """The rate at which the server follows messages that are gradients."""
        return self.server_lr

    def apply(self, nodes: Nodes, aggregate: Tensor, round: int) -> None:
        nodes.state["models"].add_(self.server_optimizer.direction(aggregate, nodes.state), alpha=self.server_lr)

    # The round.

    def start(self, nodes: Nodes) -> None:
        super().start(nodes)
        model = nodes.state["models"]
        nodes.state |= {name: tensor.to(model.device) for name, tensor in self.server_optimizer.start(model).items()}
        options = nodes.settings.protocol.family()
        self.selects_purely = any(each.spec.pure and each.entry.target is type(self.selection) for each in options)
        self.selects_among_present = _takes_presence(self.selection)

    def step(self, nodes: Nodes, round: int, lr: float) -> Tensor:
        state, key, cohort = nodes.state, nodes.key(round), self.cohort(nodes, round, nodes.presence)
        if cohort is None:
            return self.skip(nodes)
        clients, trainers = cohort.clients, cohort.trainers
        model = self.broadcast(state["models"], len(clients))
        self.before_training(nodes, cohort, model)

        plans = [self.plan(nodes, client, round) for client in clients]
        steps = np.array([len(plan) for plan in plans])
        running_stats, messages = state["statistics"].repeat(len(trainers), 1), self.exchange.outbox(cohort)
        corrections = self.corrections(nodes, cohort, key)
        local = replace(self.local(lr), optimizer=self.optimizer)
        losses = local(nodes, trainers, plans[: len(trainers)], model, running_stats, messages, key, corrections)
        nodes.record("losses", losses)
        nodes.record("updates", messages)
        nodes.privacy.at_client(messages, key)
        self.before_sending(nodes, cohort, key, steps[: len(trainers)], lr)

        aggregate = self.exchange(messages, cohort, out=self.exchange.pivot, rate=self.server_step(round))
        nodes.privacy.at_server(aggregate, len(clients), key)
        self.apply(nodes, aggregate, round)
        if cohort.has_trained_senders:
            state["statistics"][0] = nodes.bounded(running_stats).mean(0)

        slowest = max(self.step_times(client, count, key).sum() for client, count in zip(clients, steps, strict=True))
        weights = self.weights(nodes, clients)
        self.tick(nodes, slowest, steps, weights / weights.sum())
        return cohort.honest_mean(losses)

    def cohort(self, nodes: Nodes, round: int, presence: Presence) -> Delivery | None:
        """The round's clients, or None if they are too few for the rule."""
        settings, key = nodes.settings, nodes.key(round, "selection")
        if not (seats := min(self.seats(settings), len(presence.senders))):
            return None
        among = {"presence": presence} if self.selects_among_present else {}
        # A selection's global draws must follow from the round alone, since `artifacts` draws again.
        with nullcontext() if self.selects_purely else key.for_users():
            clients = np.sort(self.selection.draw(settings, seats, round, key.rng(), **among))
        if not self.can_serve(settings, len(clients), presence):
            return None
        return self.delivery(settings, presence, clients, self.weights(nodes, clients))

    def weights(self, nodes: Nodes, clients: np.ndarray) -> np.ndarray:
        return nodes.batches.shard_sizes[clients] if self.weighs_examples() else np.ones(len(clients))

    def plan(self, nodes: Nodes, client: int, round: int) -> list[np.ndarray]:
        if self.local_steps:
            return nodes.batches.steps(client, round * self.local_steps, self.local_steps)
        return nodes.batches.epochs(client, round, self.local_epochs)

    def artifacts(self, nodes: Nodes, rounds: int) -> dict[str, Any]:
        return selected_clients(self.cohort(nodes, round, nodes.presence_in(round)) for round in range(rounds))

    # Planning.

    def seats(self, settings: Settings) -> int:
        return self.clients_per_round or settings.senders

    def check(self, settings: Settings) -> None:
        check_seats(self.seats(settings), settings)
        self.selection.check(settings, self.seats(settings))
        if settings.has_absences and not _takes_presence(self.selection):
            problem = (
                "it would draw absent clients. Give its `draw` the parameter `presence`, and use `presence.senders`."
            )
            raise SettingError("protocol.selection", f"under `availability`, {problem}")
        if self.client_momentum and self.optimizer:
            problem = (
                "it is the momentum of the `client_optimizer` sgd. That of adam and adamw is their option `beta1`."
            )
            raise SettingError("protocol.client_momentum", f"{self.client_momentum} is not valid: {problem}")

    def rows(self, settings: Settings) -> tuple[int, int]:
        return 2 + len(self.server_optimizer.start(Tensor())), 4 * self.seats(settings) + self.optimizer_rows(settings)

    def exposure(self, settings: Settings) -> Exposure:
        # A client may be drawn every time while others are away, so sampling then hides nothing for sure.
        is_hidden = isinstance(self.selection, Uniform) and not settings.has_absences
        population = settings.senders if is_hidden else self.seats(settings)
        weighted = "the server weighs clients by their examples; set protocol.weighting to uniform"
        return Exposure(population, self.seats(settings), server_leak=weighted if self.weighs_examples() else "")


def _takes_presence(selection: Selection) -> bool:
    return "presence" in inspect.signature(selection.draw).parameters
