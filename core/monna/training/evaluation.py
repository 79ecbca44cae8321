"""Scoring of the honest models on the validation and test sets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from monna.exchange.link import State
from monna.training.gradients import Looped
from monna.training.tasks import losses_of, per_example

_CONSENSUS_ELEMENTS = 1 << 18

Pair = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Scores:
    """The `sums` of the loss and the task's scores, and each model's confusion matrix (true class, predicted class)."""

    sums: dict[str, Tensor]
    confusions: Tensor
    most_undefined: float = 0.0
    """The largest share of its examples on which any model's loss is NaN."""

    @property
    def confusion(self) -> Tensor:
        return self.confusions.sum(0)

    @property
    def accuracy(self) -> float:
        return _accuracy(self.confusion)

    @property
    def loss(self) -> float:
        return self.means()["loss"]

    def accuracies(self) -> list[float]:
        return [_accuracy(matrix) for matrix in self.confusions]

    def means(self) -> dict[str, float]:
        examples = int(self.confusions.sum())
        return {"accuracy": self.accuracy} | {name: float(total) / examples for name, total in self.sums.items()}

    def per_class(self) -> dict[str, float]:
        """Recall and precision, which are zero for a class that never occurs or is never predicted."""
        confusion = self.confusion.double()
        ratios = {"recall": confusion.diag() / confusion.sum(1), "precision": confusion.diag() / confusion.sum(0)}
        return {
            f"{name}_{label}": value
            for name, values in ratios.items()
            for label, value in enumerate(values.nan_to_num(0).tolist())
        }


def _accuracy(confusion: Tensor) -> float:
    return int(confusion.trace()) / int(confusion.sum())


class Evaluation:
    """Scores the models of `state` on `sets`, which are `test` and perhaps `val`, and on `further` test sets."""

    def __init__(self, model: Looped, state: State, sets: Mapping[str, Pair], further: Mapping[str, Pair]) -> None:
        self._model, self._task, self._state = model, model.task, state
        self.sets, self._classes = sets, model.flat.output_shape[1]
        self._further = {name: self._checked(name, *pair) for name, pair in further.items()}

    def of_sets(self, sliced: bool) -> dict[str, Scores]:
        return {name: self.score(*pair, sliced=sliced) for name, pair in self.sets.items()}

    def curves(self, scores: Mapping[str, Scores]) -> dict[str, float]:
        metrics = {f"{name}_{score}": value for name in scores for score, value in scores[name].means().items()}
        return self._with_further(metrics, "test", sliced=True)

    def finals(self, scores: Mapping[str, Scores]) -> dict[str, float]:
        metrics = {f"final_{name}_{score}": value for name in scores for score, value in scores[name].means().items()}
        metrics.pop("final_val_loss", None)
        metrics["final_test_accuracy_worst"] = self._task.worst(scores["test"].accuracies())
        return self._with_further(metrics, "final_test", sliced=False)

    def blind_curves(self) -> dict[str, float]:
        return {f"{name}_accuracy": self._task.blind(self._classes)["accuracy"] for name in self.sets}

    def blind_finals(self) -> dict[str, float]:
        blind = self._task.blind(self._classes)
        accuracies = {f"final_{name}": value for name, value in self.blind_curves().items()}
        return accuracies | {"final_test_loss": blind["loss"], "final_test_accuracy_worst": blind["accuracy"]}

    @torch.no_grad()
    def score(self, x: Tensor, y: Tensor, *, sliced: bool) -> Scores:
        """Every model scores the whole set or, if `sliced`, model i of r scores the examples i, i + r, i + 2r, ..."""
        models, running_stats, classes = self._state["models"], self._state["statistics"], self._classes
        sums, confusions, undefined = defaultdict(list), [], []
        for row in range(min(len(models), len(y)) if sliced else len(models)):
            part = slice(row, None, len(models)) if sliced else slice(None)
            outputs, labels = self._model.outputs_of_one(models[row], running_stats[row], x[part]), y[part]
            measures = self._measures(outputs, labels)
            undefined.append(measures["loss"].isnan().float().mean())
            for name, values in measures.items():
                sums[name].append(values.double().sum())
            pairs = labels * classes + per_example("prediction", self._task.predict(outputs), labels)
            confusions.append(torch.bincount(pairs, minlength=classes * classes))
        totals = {name: torch.stack(parts).cpu().sum() for name, parts in sums.items()}
        return Scores(
            totals, torch.stack(confusions).view(-1, classes, classes).cpu(), float(torch.stack(undefined).max())
        )

    def _measures(self, outputs: Tensor, y: Tensor) -> dict[str, Tensor]:
        scores = {name: per_example(name, values, y) for name, values in self._task.scores(outputs, y).items()}
        for name in scores.keys() & {"loss", "accuracy", "accuracy_worst"}:
            raise ValueError(f"The task cannot name a score {name!r}, which is logged already.")
        return {"loss": losses_of(self._task, outputs, y)} | scores

    def _with_further(self, metrics: dict[str, float], prefix: str, sliced: bool) -> dict[str, float]:
        further = {
            f"{prefix}_{name}": self.score(*pair, sliced=sliced).accuracy for name, pair in self._further.items()
        }
        return joined(metrics, further)

    def _checked(self, name: str, x: Tensor, y: Tensor) -> Pair:
        like_x, like_y = self.sets["test"]
        x, y = torch.as_tensor(x).detach().to(like_x), torch.as_tensor(y).to(like_y)
        if not (name.isidentifier() and len(x) and x.shape[1:] == like_x.shape[1:] and y.shape == (len(x),)):
            shapes = f"{tuple(x.shape)} and {tuple(y.shape)}"
            raise ValueError(f"The test set {name!r} needs a plain name, and inputs with a label each, not {shapes}.")
        return x, y


def joined(metrics: Mapping[str, float], more: Mapping[str, float]) -> dict[str, float]:
    for name in sorted(metrics.keys() & more.keys()):
        raise ValueError(f"A component logs {name!r}, which is logged already. Give it another name.")
    return {**metrics, **more}


def has_overflowed(scores: Iterable[Scores], is_huge: bool) -> bool:
    """A sound model may have no finite loss on an odd example, so that alone counts only for a huge one."""
    return any(each.most_undefined > 0.5 or (is_huge and not math.isfinite(each.loss)) for each in scores)


def consensus_distance(models: Tensor) -> float:
    """The root mean square distance of the models from their mean."""
    total = models.new_zeros((), dtype=torch.float64)
    for part in models.split(max(1, _CONSENSUS_ELEMENTS // len(models)), 1):
        wide = part.double()
        total += wide.sub_(wide.mean(0)).square_().sum()
    return float((total / len(models)).sqrt())
