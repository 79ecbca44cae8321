"""One trial, running: steps, evaluates, saves and restores it."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from monna import backends, logbook
from monna.assembly import assemble
from monna.data.data import Data
from monna.data.vetting import FROZEN_DRAWS, vetted_once
from monna.defence.weighing import isolated_share
from monna.keeper import Keeper
from monna.keys import Key
from monna.records.records import PREFIX
from monna.training.copying import copied
from monna.training.evaluation import Scores, consensus_distance, has_overflowed, joined
from monna.trial import Trial

# Models whose norm is beyond this are tried on a few examples after each round, to see whether they overflow.
_HUGE = 1e6
_TRIED_EXAMPLES = 64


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
        self._like = torch.empty(0, device=device)
        self.trial, self.device, self.round = trial, self._like.device, 0
        if data is None:
            data = trial.load_data(data_dir)
            if FROZEN_DRAWS in data.notes:
                warnings.warn(FROZEN_DRAWS, stacklevel=2)
        else:
            data = vetted_once(data, trial.has_classes)
        trial.check_against(data.facts)
        self._backend = backends.of(self._like)
        self._has_plugin = not all(choice.entry.built_in for choice in trial.components())
        with self._running("start"):
            parts = assemble(trial, data, self.device)
        self._context, self._state, self._evaluation = parts.context, parts.context.state, parts.evaluation
        self._nodes, self._protocol, self._flat = parts.nodes, parts.protocol, parts.flat
        self._keeper = Keeper(self._protocol, self._nodes, self._context.links)
        self._logbook, self._diverged = logbook.Logbook(), False
        # A round, and the test scores that `evaluate` found after it.
        self._evaluated: tuple[int, Scores] | None = None

    @property
    def diverged(self) -> bool:
        """Whether the honest models, or their outputs, have stopped being finite. The trial then ends at that round."""
        if not self._diverged and not self._state["diverged_at"].is_meta:
            self.round = (at := int(self._state["diverged_at"])) or self.round
            self._diverged = at > 0
        return self._diverged

    @property
    def finished(self) -> bool:
        """Whether the trial has run its rounds, reached its time limit or diverged."""
        return self.round >= self.trial.rounds or self._is_over()

    @property
    def sender_ids(self) -> list[int]:
        """The id under which rules see each node. The last f are the attackers'."""
        return self._context.sender_ids.tolist()

    @property
    def events(self) -> frozenset[str]:
        """Which of `attacked`, `blind_search` and `trusted_data` have happened in the rounds that this object ran."""
        return frozenset(event.value for event in self._context.events)

    def step(self) -> Snapshot:
        """One round, and what it computed."""
        recorder = self._context.record
        tensors = recorder.tensors = {}
        try:
            self._round()
        finally:
            recorder.tensors = None
        return Snapshot(self.round, self._state["models"].clone(), **tensors)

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
        with self._running("curves", self.round), logbook.writing_to(self._logbook):
            if not (scores := self._scores(sliced=True)):
                return joined({"lr": lr} | self._evaluation.blind_curves(), self._logbook.means())
            if loss is None:
                raise ValueError(f"protocol {self.trial.protocol.name}: step must return the training loss.")
            metrics = {"train_loss": float(loss), "lr": lr}
            metrics["consensus_distance"] = consensus_distance(self._state["models"])
            if (share := self._context.attackers_share) is not None:
                metrics["byzantine_weight"] = float(share)
                if self.trial.topology:
                    metrics["isolated_share"] = float(isolated_share(self._context.weighings))
            metrics = joined(metrics | self._class_metrics(scores["test"]), self._evaluation.curves(scores))
            for link in self._context.links:
                metrics |= link.metrics()
            metrics |= self._protocol.metrics(self._nodes) | self._nodes.privacy.metrics(self.round)
        return joined(metrics, self._logbook.means())

    def evaluate(self) -> dict[str, float]:
        """The final metrics: every honest node scores the whole sets. A diverged trial scores as a blind guess."""
        with self._running("finals", self.round):
            scores = self._scores(sliced=False)
            self._evaluated = (self.round, scores["test"]) if scores else None
            return self._evaluation.finals(scores) if scores else self._evaluation.blind_finals()

    def artifacts(self) -> dict[str, Any]:
        """What is not a number, ready for JSON: who attacked or was selected, the confusion, each node's score."""
        diverged, evaluation = self.diverged, self._evaluation
        with self._running("artifacts", self.round):
            artifacts = self._protocol.artifacts(self._nodes, self.round)
            if self._protocol.logs_classes or self.trial.attack.spec.poisons:
                artifacts["attackers"] = list(range(self.trial.honest, self.trial.n))
            if self._logs_classes() and not diverged:
                confusion = evaluation.score(*evaluation.sets["test"], sliced=True).confusion
                artifacts["confusion_matrix"] = confusion.tolist()
            if (graph := self._protocol.graph(self.trial)) and not diverged:
                scores = self._final_test_scores().of_each(self.trial.task().score)
                artifacts["node_scores"] = dict(zip(graph.names[: graph.honest], scores, strict=True))
        return artifacts

    def module(self, node: int = 0) -> nn.Module:
        """A copy of an honest node's model, or of the server's, as an ordinary module in evaluation mode."""
        models, running_stats = self._state["models"], self._state["statistics"]
        if not 0 <= node < len(models):
            holders = "the server's, 0" if self._context.has_server else f"honest nodes', 0 to {len(models) - 1}"
            raise ValueError(f"There is no model {node}, only the {holders}.")
        self._flat.load(models[node], running_stats[node % len(running_stats)])
        module = copied(self._flat.module).eval()
        for parameter in module.parameters():
            parameter.data = parameter.data.contiguous()
        return module

    def records(self) -> dict[str, Any]:
        """Of the rounds so far, ready for JSON: `sender_weights` and `update_pca`, where the trial has them."""
        return self._context.records.summaries(self._context.sender_ids)

    def state_dict(self, *, records: bool = False) -> dict[str, Tensor]:
        """Copies of all that later rounds depend on and, if asked for, of what `records` has gathered."""
        state = self._state | (self._context.records.tensors() if records else {})
        copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
        return copies | {"round": torch.tensor(self.round)}

    def load_state_dict(self, saved: Mapping[str, Tensor]) -> None:
        """Continue from a `state_dict` of the same trial, made on any device."""
        state, saved = self._state, dict(saved)
        saved |= {name: self._flat.completed(rows) for name, rows in saved.items() if name.endswith("statistics")}
        expected = {name: tensor.shape for name, tensor in state.items()} | {"round": torch.Size()}
        found = {name: tensor.shape for name, tensor in saved.items() if not name.startswith(PREFIX)}
        if odd := sorted({name for name, _ in expected.items() ^ found.items()}):
            raise ValueError(f"This state is from another trial: it does not match in {', '.join(odd)}.")
        for name, tensor in state.items():
            tensor.copy_(saved[name])
        self._context.records.load(saved)
        self.round, self._diverged, self._evaluated = int(saved["round"]), False, None

    @contextmanager
    def _running(self, *labels: object) -> Iterator[None]:
        """Whatever a plug-in draws from a global generator in here follows from the seed and the labels."""
        if torch.amp.is_autocast_available(self.device.type) and torch.is_autocast_enabled(self.device.type):
            # It would round the defence's distances, and serve all nodes from the first one's cached weights.
            raise ValueError("A simulation cannot run under torch.autocast. Use it within the model's `forward`.")
        with ExitStack() as stack:
            stack.enter_context(backends.kept(self._backend, self._like))
            if self._has_plugin:
                key = Key(str(self.trial.seed))("plug-ins", *labels)
                stack.enter_context(key.for_users(self.device, autograd=torch.is_grad_enabled()))
            yield

    def _may_look(self) -> bool:
        # Looking would stall a GPU, so there divergence is noticed at the next evaluation, and dated back.
        return not self._like.is_meta and (self._backend.reads_freely or self.round % self.trial.eval_every == 0)

    def _is_over(self) -> bool:
        if self._diverged or (self._may_look() and self.diverged):
            return True
        with self._running("end", self.round):
            return self._protocol.is_over(self._nodes)

    @torch.no_grad()
    def _round(self) -> tuple[float, Tensor]:
        nodes, self._logbook = self._nodes, logbook.Logbook()
        with self._running(self.round), logbook.writing_to(self._logbook):
            lr = nodes.lr(self.round)
            nodes.begin(self.round, lr)
            loss = self._protocol.step(nodes, self.round, lr)
            self._protocol.observe(nodes, loss)
            self._keeper.after_round()
            self.round += 1
            if self._may_look():
                self._flat.check_constants()
            self._watch_for_divergence()
        return lr, loss

    def _is_huge(self) -> bool:
        weights = self._state["models"].flatten()
        return not float(weights @ weights) <= _HUGE**2

    def _watch_for_divergence(self) -> None:
        may_look, at = self._may_look(), self._state["diverged_at"]
        if may_look and not self._is_huge():
            return
        is_finite = torch.stack(self._state["models"].aminmax()).isfinite().all()
        at.masked_fill_(~is_finite & (at == 0), self.round)
        if may_look and not at:
            x, y = self._nodes.batches.x[:_TRIED_EXAMPLES].clone(), self._nodes.batches.y[:_TRIED_EXAMPLES]
            if has_overflowed([self._evaluation.score(x, y, sliced=True)], is_huge=True):
                at.fill_(self.round)

    def _scores(self, sliced: bool) -> dict[str, Scores]:
        """Empty if the trial has diverged, which the scores themselves may be the first to show."""
        if self.diverged:
            return {}
        scores = self._evaluation.of_sets(sliced)
        if self.round and has_overflowed(scores.values(), self._is_huge()):
            self._state["diverged_at"].fill_(self.round)
        return {} if self.diverged else scores

    def _final_test_scores(self) -> Scores:
        if self._evaluated and self._evaluated[0] == self.round:
            return self._evaluated[1]
        return self._evaluation.score(*self._evaluation.sets["test"], sliced=False)

    def _logs_classes(self) -> bool:
        return self.trial.has_classes and (self._protocol.logs_classes or self.trial.attack.spec.poisons)

    def _class_metrics(self, scores: Scores) -> dict[str, float]:
        if not self._logs_classes():
            return {}
        metrics = {f"test_{name}": value for name, value in scores.per_class().items()}
        source, target = (self.trial.attack.options.get(option) for option in ("source", "target"))
        if self.trial.attack.spec.poisons and source is not None and target is not None:
            predicted = scores.confusion[source]
            metrics["test_source_as_target"] = int(predicted[target]) / max(1, int(predicted.sum()))
        return metrics
