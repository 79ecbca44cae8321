"""One trial, running: builds its parts, and steps, evaluates, saves and restores it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from monna.engine import evaluation
from monna.engine.batches import Batches
from monna.engine.data import Data
from monna.engine.defence import Defence
from monna.engine.exchange import Exchange, Recorder
from monna.engine.gradients import gradients_for
from monna.engine.keys import Key, on_device
from monna.engine.world import Protocol, World
from monna.tasks import building
from monna.trial import Trial


@dataclass(frozen=True)
class Snapshot:
    """Copies of what one round computed, a row for each node. What a protocol does not have is None.

    `local` are the models after the local step, `updates` what clients send to a server, `byzantine` what attackers
    send, and `mixed` the honest models (or the server's) that the round ends with.
    """

    round: int
    mixed: Tensor
    losses: Tensor | None = None
    gradients: Tensor | None = None
    momentum: Tensor | None = None
    local: Tensor | None = None
    updates: Tensor | None = None
    byzantine: Tensor | None = None


class Simulation:
    """Runs `trial` on `device`. `data` takes the place of loading its data set from `data_dir`."""

    def __init__(
        self,
        trial: Trial,
        device: str | torch.device = "cpu",
        *,
        data: Data | None = None,
        data_dir: str | Path | None = None,
    ) -> None:
        self.trial = trial
        self.device = torch.empty(0, device=device).device  # with its index
        self.round = 0
        data = data or trial.load_data(data_dir)
        trial._check_against(data.facts)
        self._classes, self._recorder, key = data.facts.classes, Recorder(), Key(str(trial.seed))

        network = building.network(trial.model, data.facts, key("model"), self.device)
        shards, validation = building.split(trial.partition, data.train_y.cpu().numpy(), trial.n, trial.validation, key)
        x, y = data.train_x.to(self.device), data.train_y.to(self.device)
        self._sets = {"test": (data.test_x.to(self.device), data.test_y.to(self.device))}
        if len(validation):
            self._sets["val"] = x[on_device(validation, x)], y[on_device(validation, y)]
        poison = torch.as_tensor(trial.attack(self._classes)).to(y) if trial.attack.trait("poisons") else None
        batches = Batches(
            *(x, y, shards, trial.batch_size, key),
            honest=trial.honest,
            poison=poison,
            augment=bool(trial.dataset.trait("augments") and trial.dataset.options["augment"]),
            smallest=network.smallest_batch,
        )
        exchange = Exchange(trial.attack, Defence(trial.aggregator, trial.pre_aggregators), self._recorder)
        backend = gradients_for(network, building.example(data.facts))
        state = {"diverged_at": torch.zeros((), dtype=torch.int64, device=self.device)}
        self._world = World(trial, key, network, backend, batches, exchange, trial._privacy(data.facts), state)
        self._protocol: Protocol = trial.protocol()
        self._protocol.start(self._world)
        self._diverged = False

    @property
    def diverged(self) -> bool:
        """Whether the honest models have stopped being finite. The trial then ends at that round."""
        if not self._diverged and not self._world.state["diverged_at"].is_meta:
            self.round = (at := int(self._world.state["diverged_at"])) or self.round
            self._diverged = at > 0
        return self._diverged

    @property
    def finished(self) -> bool:
        """Whether the trial has run its rounds, reached its time limit or diverged."""
        return self.round >= self.trial.rounds or self._is_over()

    def step(self) -> Snapshot:
        """One round, and what it computed."""
        tensors = self._recorder.tensors = {}
        try:
            self._round()
        finally:
            self._recorder.tensors = None
        return Snapshot(self.round, self._world.state["models"].clone(), **tensors)

    def run(self, rounds: int | None = None) -> None:
        """That many more rounds, by default the rest of the trial's. Stops at divergence or the time limit."""
        for _ in range(self.trial.rounds - self.round if rounds is None else rounds):
            if self._is_over():
                break
            self._round()

    def advance(self) -> dict[str, float]:
        """One round, and the metrics due after it: none, except every `eval_every` rounds and at the end."""
        lr, loss = self._round()
        if self.round % self.trial.eval_every and not self.finished:
            return {}
        world = self._world
        if self.diverged:
            return {"lr": lr} | {f"{name}_accuracy": 1 / self._classes for name in self._sets}
        metrics = {"train_loss": float(loss), "lr": lr}
        metrics["consensus_distance"] = evaluation.consensus_distance(world.state["models"])
        if world.exchange.won is not None:
            metrics["byzantine_weight"] = float(world.exchange.won)
        for name in self._sets:
            scores = self._score(name, sliced=True)
            metrics |= {f"{name}_accuracy": scores.accuracy, f"{name}_loss": scores.loss}
            if name == "test":
                metrics |= self._class_metrics(scores)
        for link in world.links:
            metrics |= link.metrics()
        return metrics | self._protocol.metrics(world) | world.privacy.metrics(self.round)

    def evaluate(self) -> dict[str, float]:
        """The final metrics: every honest node scores the whole sets. A diverged trial scores as a blind guess."""
        if self.diverged:
            accuracies = dict.fromkeys([*(f"final_{name}_accuracy" for name in self._sets)], 1 / self._classes)
            return accuracies | {
                "final_test_loss": math.log(self._classes),
                "final_test_accuracy_worst": 1 / self._classes,
            }
        scores = {name: self._score(name, sliced=False) for name in self._sets}
        accuracies = {f"final_{name}_accuracy": score.accuracy for name, score in scores.items()}
        test = scores["test"]
        return accuracies | {"final_test_loss": test.loss, "final_test_accuracy_worst": test.worst_accuracy}

    def artifacts(self) -> dict[str, Any]:
        """What is not a number, ready for JSON: who attacked, who was selected, and the confusion on the test set."""
        diverged, artifacts = self.diverged, self._protocol.artifacts(self._world, self.round)
        if self._logs_classes():
            artifacts["attackers"] = list(range(self.trial.honest, self.trial.n))
            if not diverged:
                artifacts["confusion_matrix"] = self._score("test", sliced=True).confusion.tolist()
        return artifacts

    def state_dict(self) -> dict[str, Tensor]:
        """Copies of all that changes between rounds."""
        state = self._world.state
        copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
        return copies | {"round": torch.tensor(self.round)}

    def load_state_dict(self, saved: Mapping[str, Tensor]) -> None:
        """Continue from a `state_dict` of the same trial, made on any device."""
        state = self._world.state
        expected = {name: tensor.shape for name, tensor in state.items()} | {"round": torch.Size()}
        found = {name: tensor.shape for name, tensor in saved.items()}
        if odd := sorted({name for name, _ in expected.items() ^ found.items()}):
            raise ValueError(f"This state is from another trial: it does not match in {', '.join(odd)}.")
        for name, tensor in state.items():
            tensor.copy_(saved[name])
        self.round, self._diverged = int(saved["round"]), False

    def _is_over(self) -> bool:
        # Looking would stall a GPU, so there divergence is noticed at the next evaluation, and dated back.
        looks = self.device.type == "cpu" or self.round % self.trial.eval_every == 0
        return self._diverged or (looks and self.diverged) or self._protocol.is_over(self._world)

    @torch.no_grad()
    def _round(self) -> tuple[float, Tensor]:
        world, lr = self._world, self._world.lr(self.round)
        loss = self._protocol.step(world, self.round, lr)
        self._protocol.observe(world, loss)
        self.round += 1
        finite, at = torch.stack(world.state["models"].aminmax()).isfinite().all(), world.state["diverged_at"]
        at.masked_fill_(~finite & (at == 0), self.round)
        return lr, loss

    def _score(self, name: str, sliced: bool) -> evaluation.Scores:
        world = self._world
        models, statistics = world.state["models"], world.state["statistics"]
        return evaluation.score(world.network, models, statistics, *self._sets[name], sliced=sliced)

    def _logs_classes(self) -> bool:
        return self._protocol.logs_classes or bool(self.trial.attack.trait("poisons"))

    def _class_metrics(self, scores: evaluation.Scores) -> dict[str, float]:
        if not self._logs_classes():
            return {}
        metrics = {f"test_{name}": value for name, value in scores.per_class().items()}
        source, target = (self.trial.attack.options.get(option) for option in ("source", "target"))
        if self.trial.attack.trait("poisons") and source is not None and target is not None:
            predicted = scores.confusion[source]
            metrics["test_source_as_target"] = int(predicted[target]) / max(1, int(predicted.sum()))
        return metrics
