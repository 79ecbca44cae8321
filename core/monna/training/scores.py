"""How some models do on one set, example by example or token by token."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from monna.keys import CPU
from monna.training.gradients import Looped, OnTexts
from monna.training.tasks import Task, has_accuracy, has_cross_entropy, label_counts, labels_in, losses_of, per_example

# No task can give a score this name.
_UNDEFINED = "NaN losses"


class Turn(NamedTuple):
    """One model, and the examples that it scores."""

    model: Tensor
    running_stats: Tensor
    x: Tensor
    y: Tensor


@dataclass(frozen=True)
class Scores:
    """How the models did on one set.

    `values` has the loss and the task's scores: a number for each model, or one for all if each scored only a slice.
    For classes, `confusions` has each model's confusion matrix (true class, predicted class).
    """

    values: dict[str, Tensor]
    confusions: Tensor
    marks: dict[str, Tensor]
    """What clients are scored by, for each model and example, as a sum over the example's labels. Slices have none.

    It is the right answers for `accuracy`, the squared error for `rmse`, and the cross-entropy for `perplexity`.
    """
    most_undefined: float = 0.0
    """The largest share of its examples on which any model's loss is NaN."""

    @property
    def confusion(self) -> Tensor:
        return self.confusions.sum(0)

    @property
    def accuracy(self) -> float:
        return _accuracy(self.confusion)

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that the set has."""
        right, examples = self.confusion.diag().double(), self.confusion.sum(1)
        return float((right / examples)[examples > 0].mean())

    @property
    def loss(self) -> float:
        return self.means()["loss"]

    def of_each(self, score: str) -> list[float]:
        return self.values[score].tolist() if score in self.values else [_accuracy(each) for each in self.confusions]

    def means(self) -> dict[str, float]:
        accuracy = {"accuracy": self.accuracy} if len(self.confusions) else {}
        return accuracy | {name: float(values.mean()) for name, values in self.values.items()}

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


def scores_of_examples(runner: Looped, turns: Sequence[Turn], sliced: bool, classes: int) -> Scores:
    """For a task with one row of outputs for each example. Its `scores` see all of them at once."""
    task = runner.task
    confusions, marks, undefined, slices, measured = [], [], [], [], []
    for model, running_stats, x, y in turns:
        outputs = runner.outputs_of_one(model, running_stats, x)
        losses = losses_of(task, outputs.clone(), y)
        undefined.append(losses.isnan().float().mean())
        if task.has_classes:
            predicted = per_example("prediction", task.predict(outputs.clone()), y)
            confusions.append(torch.bincount(y * classes + predicted, minlength=classes**2).view(classes, classes))
        if sliced:
            slices.append((outputs, y, losses))
        else:
            measured.append(measures(task, outputs, y, losses))
            marks.append(predicted == y if task.has_classes else (outputs.double() - y).square().mean(1))
    if sliced:  # as one set, since a root or an F1 is no mean of those of the slices
        measured.append(measures(task, *map(torch.cat, zip(*slices, strict=True))))
    by_name = {} if sliced else {"accuracy" if task.has_classes else "rmse": _stacked(marks)}
    return Scores(_by_name(measured), _stacked(confusions), by_name, float(torch.stack(undefined).max()))


def measures(task: Task, outputs: Tensor, y: Tensor, losses: Tensor) -> dict[str, Tensor]:
    """The loss and every score but accuracy, over one whole set. Each is a number in float64."""
    values = {"loss": losses.double().mean()}
    if not task.has_classes:
        values["rmse"] = (outputs.double() - y).square().mean().sqrt()
    return values | {name: score.mean() for name, score in _own_scores(task, outputs, y, values.keys()).items()}


def scores_of_tokens(runner: OnTexts, turns: Sequence[Turn], sliced: bool) -> Scores:
    """For a task with a label for each token. Only a few texts' logits are in memory at a time."""
    tables = [_sums_by_text(runner, turn) for turn in turns]
    sizes = [int(label_counts(runner.task, turn.y).sum()) for turn in turns]
    undefined = max(float(table.pop(_UNDEFINED).sum()) / size for table, size in zip(tables, sizes, strict=True))
    totals = _by_name([{name: sums.sum() for name, sums in table.items()} for table in tables])
    values = {name: each.sum(0, True) / sum(sizes) if sliced else each / sizes[0] for name, each in totals.items()}
    values["perplexity"] = values["perplexity"].exp()
    names = () if sliced else ("accuracy", "perplexity")
    marks = {name: _stacked([table[name] for table in tables]) for name in names}
    return Scores(values, torch.empty(0), marks, undefined)


def token_measures(task: Task, outputs: Tensor, y: Tensor) -> dict[str, Tensor]:
    """The loss and every score, for each token of the texts' labels `y`. `perplexity` is still its logarithm."""
    labels, is_plain = labels_in(task, y), has_cross_entropy(task)
    losses = losses_of(task, outputs if is_plain else outputs.clone(), y)
    predicted = task.predict(outputs if type(task).predict is Task.predict else outputs.clone())
    values = {
        "accuracy": per_example("prediction", predicted, labels) == labels,
        "loss": losses,
        "perplexity": losses if is_plain else cross_entropy(outputs, labels, reduction="none"),
    }
    for name, score in _own_scores(task, outputs, labels, values.keys()).items():
        values[name] = score.reshape(len(labels), -1).mean(1) if score.ndim else score.expand(len(labels))
    return values | {_UNDEFINED: losses.isnan()}


def _sums_by_text(runner: OnTexts, turn: Turn) -> dict[str, Tensor]:
    sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(turn.y), dtype=torch.float64))
    for rows, outputs in runner.in_groups(turn.model, turn.running_stats, turn.x):
        text_of_token = rows.repeat_interleave(label_counts(runner.task, turn.y[rows])).cpu()
        for name, values in token_measures(runner.task, outputs, turn.y[rows]).items():
            sums[name].index_add_(0, text_of_token, values.cpu().double())
    return dict(sums)


def _own_scores(task: Task, outputs: Tensor, y: Tensor, logged: Collection[str]) -> dict[str, Tensor]:
    """What the task's `scores` gives, checked: for each name a number, or a value for each label."""
    known, values = [*logged, "accuracy"] if has_accuracy(task) else [*logged], {}
    try:
        # NumPy, and so scikit-learn, has neither a GPU nor the bfloat16 that a model under autocast returns.
        wide = torch.promote_types(outputs.dtype, torch.float32)
        has_own = type(task).scores is not Task.scores
        scores = task.scores(outputs.to(CPU, wide, copy=True), y.to(CPU, copy=True)) if has_own else {}
    except ValueError:
        if outputs.isfinite().all():
            raise
        # As scikit-learn's scores do. The model is diverging, which is a result and no failure.
        return {} if task.score in known else {task.score: outputs.new_full((), torch.nan, dtype=torch.float64)}
    for name, value in scores.items():
        if name in (*logged, "accuracy", "accuracy_worst") or not (name.isidentifier() and name.isascii()):
            raise ValueError(f"The task cannot name a score {name!r}: it is logged already, or is no plain name.")
        values[name] = torch.as_tensor(value, dtype=torch.float64, device=outputs.device)
        if values[name].ndim and len(values[name]) != len(y):
            shape = tuple(values[name].shape)
            raise ValueError(f"The task's {name} has shape {shape}; give a number, or one an example.")
    if task.score not in (*known, *values):
        names = ", ".join(dict.fromkeys([*logged, *values, *known]))
        raise ValueError(f"The task's `score` is {task.score!r}, but its scores are {names}.")
    return values


def _by_name(measured: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Each score's value for every model. A model that is diverging may lack some."""
    names, unknown = max(measured, key=len), torch.full_like(measured[0]["loss"], torch.nan)
    return {name: torch.stack([each.get(name, unknown) for each in measured]).cpu() for name in names}


def _stacked(rows: list[Tensor]) -> Tensor:
    return torch.stack(rows).cpu() if rows else torch.empty(0)
