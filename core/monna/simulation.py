"""One trial, running: this file steps, evaluates, saves and restores it.

`Simulation._round` is a round. It calls the protocol's `step`, which trains the nodes of `nodes.py` and sends their
messages through the exchange of `exchange.py`. The protocols are in `components/protocols/`, where `monna.py` has a
short `step` to read first. `assembly.py` builds the parts before the first round.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from monna import backends, logbook
from monna.assembly import assemble
from monna.data.data import Data
from monna.data.vetting import FROZEN_DRAWS, vetted_once
from monna.keeper import Keeper
from monna.keys import Key
from monna.records.records import PREFIX
from monna.records.snapshot import Snapshot
from monna.training.client_scores import client_metrics, client_scores, clients_measures
from monna.training.copying import copied
from monna.training.evaluation import consensus_distance, has_overflowed, joined
from monna.training.scores import Scores
from monna.trial import Trial

# Models whose norm is beyond this are tried on a few examples after each round, to see whether they overflow.
_HUGE = 1e6
_TRIED_EXAMPLES = 64


class Simulation:
    """One trial, which is trained round by round.

    Args:
        trial: The settings.
        device: Where it runs.
        data: Data to use in place of loading the trial's data set.
        data_dir: The folder of downloaded data sets. The default is `MONNA_DATA`, or else `~/.cache/monna`.

    Example:
        ```python
        simulation = monna.Simulation(monna.Trial(n=16, f=3, attack="alie"))
        simulation.run(20)
        print(simulation.evaluate()["final_test_accuracy"])
        ```
    """

    def __init__(
        self,
        trial: Trial,
        device: str | torch.device = "cpu",
        *,
        data: Data | None = None,
        data_dir: str | Path | None = None,
    ) -> None:
        self._like = torch.empty(0, device=device)
        self.trial = trial
        """The trial that it runs."""
        self.device = self._like.device
        """The device that it runs on."""
        self.round = 0
        """How many rounds are done."""
        if data is None:
            data = trial.load_data(data_dir)
            if FROZEN_DRAWS in data.notes:
                warnings.warn(FROZEN_DRAWS, stacklevel=2)
        else:
            data = vetted_once(data, trial.has_classes, trial.task().per_token)
        trial.check_against(data.facts)
        self._backend = backends.of(self._like)
        self._is_pure = all(choice.spec.pure for choice in trial.components())
        with self._running("start"):
            parts = assemble(trial, data, self.device)
        self._state, self._records, self._evaluation = parts.setup.state, parts.setup.records, parts.evaluation
        self._nodes, self._protocol, self._flat = parts.nodes, parts.protocol, parts.flat
        self._setup, self._poisoning = parts.setup, parts.poisoning
        self._data, self._split, self._task = data, parts.split, parts.setup.objective.task
        self._keeper = Keeper(self._protocol, self._nodes)
        self._logbook, self._diverged = logbook.Logbook(), False
        # A round, and the scores after it for which every model saw the whole sets.
        self._evaluated: tuple[int, dict[str, Scores]] | None = None

    def _round(self) -> tuple[float, Tensor]:
        """Returns the round's rate and its training loss."""
        nodes, self._logbook = self._nodes, logbook.Logbook()
        with torch.no_grad(), self._running(self.round), logbook.writing_to(self._logbook):
            lr = nodes.lr(self.round)
            nodes.begin(self.round, lr, self._protocol.rounds_left(nodes, self.round))
            self._poisoning.begin(self._setup)
            loss = self._protocol.step(nodes, self.round, lr)  # Nodes train, exchange messages, and move their models.
            if not nodes.has_skipped:
                self._protocol.observe(nodes, loss)  # The schedule sees the loss.
            self._keeper.after_round()  # All that the protocol remembers must be in the state, for checkpoints.
            self.round += 1
            if self._may_look():
                self._flat.check_constants()
            self._watch_for_divergence()
        return lr, loss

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
        """The id under which rules see each node. `trial.roster` says which nodes attack."""
        return self._nodes.sender_ids.tolist()

    @property
    def events(self) -> frozenset[str]:
        """What has happened in the rounds that this object ran.

        It holds `attacked` once an attacker's message has reached an honest receiver, and `trusted_data` once the
        method has used that.
        """
        return frozenset(self._records.events)

    @property
    def defence_seconds(self) -> float | None:
        """The seconds that the pre-aggregators and the rule take in a round, or None before they have run.

        It is the mean over the rounds that this object ran, without the first, which also warms up. An attack's
        searches do not count. No two runs give the same, so it is in neither `advance` nor `evaluate`.
        """
        return self._records.stopwatch.seconds_a_round()

    def step(self) -> Snapshot:
        """Run one round, and return copies of what it computed."""
        tensors = self._records.snapshot.tensors = {}
        try:
            self._round()
        finally:
            self._records.snapshot.tensors = None
        return Snapshot(self.round, self._state["models"].clone(), **tensors)

    def run(self, rounds: int | None = None) -> None:
        """Run that many more rounds, by default the rest of the trial's. It stops at divergence or a time limit."""
        for _ in range(self.trial.rounds - self.round if rounds is None else rounds):
            if self._is_over():
                break
            self._round()

    def advance(self) -> dict[str, float]:
        """Run one round, and return the metrics due after it: none, except every `eval_every` rounds and at the end."""
        lr, loss = self._round()
        latest = self.round
        if self.round % self.trial.eval_every and not self.finished:
            return {}
        with self._running("curves", self.round), logbook.writing_to(self._logbook):
            # A server's one slice is the whole set, so its last point serves `evaluate` too.
            is_final = self.round == self.trial.rounds and len(self._state["models"]) == 1
            if not (scores := self._scores(sliced=not is_final)):
                if self.round < latest:  # A GPU has run on, so the rate and the logbook are those of a later round.
                    return self._evaluation.blind_curves()
                return joined({"lr": lr} | self._evaluation.blind_curves(), self._logbook.means())
            if loss is None:
                raise ValueError(f"protocol {self.trial.protocol.name}: step must return the training loss.")
            metrics = {} if self._nodes.has_skipped else {"train_loss": float(loss)}
            metrics |= {"lr": lr} | self._nodes.attendance_metrics()
            metrics["consensus_distance"] = consensus_distance(self._state["models"])
            metrics |= self._records.trust.latest_shares(with_isolated=bool(self.trial.topology))
            metrics = joined(metrics | self._class_metrics(scores["test"]), self._evaluation.curves(scores))
            for link in self._nodes.links:
                metrics |= link.metrics()
            metrics |= self._protocol.metrics(self._nodes) | self._nodes.privacy.metrics(self.round)
        metrics = joined(metrics, self._logbook.means())
        for name, share in self._records.detection.of_round(self._nodes.sender_ids).items():
            metrics.setdefault(f"detection_{name}", share)  # A plug-in that logs this name itself keeps it.
        return metrics

    def evaluate(self) -> dict[str, float]:
        """The `final_*` metrics. Every honest node scores the whole sets. A diverged trial scores as a blind guess."""
        with self._running("finals", self.round):
            if not (scores := self._scores(sliced=False)):
                return self._evaluation.blind_finals()
            metrics = self._evaluation.finals(scores)
            for measure in clients_measures(self._task):
                metrics |= client_metrics(measure, self._client_scores(scores["test"], measure).values())
            return metrics

    def artifacts(self) -> dict[str, Any]:
        """The results that are not numbers, ready for JSON.

        Where the trial has them, they are `attackers`, `selected_clients` for each round, the `confusion_matrix` with a
        row for each true class, `client_scores` by each honest client's name, and on a graph `node_scores`. Nodes go by
        their numbers in `trial.roster`. If `byzantine` has chosen the attackers, `node_names` says who each number is.
        """
        diverged, evaluation = self.diverged, self._evaluation
        with self._running("artifacts", self.round):
            artifacts = self._protocol.artifacts(self._nodes, self.round)
            if self._protocol.logs_classes or self.trial.roster.poisoners:
                artifacts["attackers"] = list(self.trial.roster.byzantine)
            if not self.trial.byzantine.is_built_in("last"):
                artifacts["node_names"] = list(self._split.names)
            if diverged:
                return artifacts
            on_test_set = self._final_test_scores()
            if self._logs_classes():
                is_one_model = len(self._state["models"]) == 1
                in_slices = on_test_set if is_one_model else evaluation.score(*evaluation.sets["test"], sliced=True)
                artifacts["confusion_matrix"] = in_slices.confusion.tolist()
            artifacts["client_scores"] = self._client_scores(on_test_set, clients_measures(self._task)[0])
            if graph := self._protocol.graph(self.trial):
                scores = on_test_set.of_each(self._task.score)
                artifacts["node_scores"] = dict(zip(graph.names[: graph.honest], scores, strict=True))
        return artifacts

    def module(self, node: int = 0) -> nn.Module:
        """A copy of an honest node's model, or of the server's, as an ordinary module in evaluation mode."""
        models, running_stats = self._state["models"], self._state["statistics"]
        if not 0 <= node < len(models):
            holders = "the server's, 0" if self._protocol.has_server else f"honest nodes', 0 to {len(models) - 1}"
            raise ValueError(f"There is no model {node}, only the {holders}.")
        self._flat.load(models[node], running_stats[node % len(running_stats)])
        module = copied(self._flat.module).eval()
        for parameter in module.parameters():
            parameter.data = parameter.data.contiguous()
        return module

    def records(self) -> dict[str, Any]:
        """What has been gathered over the rounds so far, ready for JSON.

        A rule with weights gives `sender_weights`. Its `weights` have a row for each node and a column for each `width`
        rounds, with None where the node was not heard. It also holds `attackers`, the shares `attackers_kept` and
        `honest_dropped`, `rounds`, and how many of those were `missed` after loading a state without records.

        Under attack, a rule that has weights or flags messages gives `detection`. It holds the `precision` and the
        `recall` over all rounds, as far as they are defined.

        A data attack gives `update_pca`. It holds `x`, `y`, `round`, `node` and `is_attacker` for each point, the
        `class`, and the shares of the variance `explained`.
        """
        return self._records.summaries(self._nodes.sender_ids)

    def state_dict(self, *, records: bool = False) -> dict[str, Tensor]:
        """Copies of all that later rounds depend on, as named tensors. With `records`, also what `records()` needs."""
        state = self._state | (self._records.tensors() if records else {})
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
        self._records.load(saved)
        self.round, self._diverged, self._evaluated = int(saved["round"]), False, None

    @contextmanager
    def _running(self, *labels: object) -> Iterator[None]:
        """Whatever a component draws from a global generator in here follows from the seed and the labels."""
        if torch.amp.is_autocast_available(self.device.type) and torch.is_autocast_enabled(self.device.type):
            # It would round the defence's distances, and serve all nodes from the first one's cached weights.
            raise ValueError("A simulation cannot run under torch.autocast. Use it within the model's `forward`.")
        with ExitStack() as stack:
            stack.enter_context(backends.kept(self._backend, self._like))
            if not self._is_pure:
                key = Key(str(self.trial.seed))("plug-ins", *labels)
                stack.enter_context(key.for_users(self.device, autograd=torch.is_grad_enabled()))
            yield

    # Divergence.

    def _may_look(self) -> bool:
        # Looking would stall a GPU, so there divergence is noticed at the next evaluation, and dated back.
        return not self._like.is_meta and (self._backend.reads_freely or self.round % self.trial.eval_every == 0)

    def _is_over(self) -> bool:
        if self._diverged or (self._may_look() and self.diverged):
            return True
        with self._running("end", self.round):
            return self._protocol.is_over(self._nodes)

    def _is_huge(self) -> bool:
        return not float(torch.linalg.vector_norm(self._state["models"])) <= _HUGE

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

    # Scores.

    def _scores(self, sliced: bool) -> dict[str, Scores]:
        """Empty if the trial has diverged, which the scores themselves may be the first to show."""
        if self.diverged:
            return {}
        if not sliced and self._evaluated and self._evaluated[0] == self.round:
            return self._evaluated[1]
        scores = self._evaluation.of_sets(sliced)
        if not sliced:
            self._evaluated = self.round, scores
        if self.round and has_overflowed(scores.values(), self._is_huge()):
            self._state["diverged_at"].fill_(self.round)
        return {} if self.diverged else scores

    def _final_test_scores(self) -> Scores:
        if self._evaluated and self._evaluated[0] == self.round:
            return self._evaluated[1]["test"]
        return self._evaluation.score(*self._evaluation.sets["test"], sliced=False)

    def _client_scores(self, on_test_set: Scores, measure: str) -> dict[str, float]:
        roster, marks = self.trial.roster, on_test_set.marks[measure]
        return client_scores(self._data, self._split, roster, self._task, measure, marks)

    def _logs_classes(self) -> bool:
        return self.trial.has_classes and (self._protocol.logs_classes or bool(self.trial.roster.poisoners))

    def _class_metrics(self, scores: Scores) -> dict[str, float]:
        if not self._logs_classes():
            return {}
        metrics = {f"test_{name}": value for name, value in scores.per_class().items()}
        source, target = self.trial.source_and_target
        if self.trial.roster.poisoners and source is not None and target is not None:
            predicted = scores.confusion[source]
            metrics["test_source_as_target"] = int(predicted[target]) / max(1, int(predicted.sum()))
        return metrics
