"""What is learnt: the loss, the scores, and which end of a score is the good one."""

import math
from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from monna.config.options import Configurable
from monna.config.registry import task


@task("classification")
class Task(Configurable):
    """Cross-entropy and accuracy. A subclass changes the loss, or adds scores."""

    has_classes: ClassVar[bool] = True
    # What a report ranks by: `accuracy`, `loss`, or one of `scores`.
    score: ClassVar[str] = "accuracy"
    lower_is_better: ClassVar[bool] = False

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """(examples,), from the model's outputs: (examples, classes), or (examples, 1) for the logit of class 1."""
        if outputs.shape[1] == 1:
            return binary_cross_entropy_with_logits(outputs[:, 0], y.to(outputs.dtype), reduction="none")
        return cross_entropy(outputs, y, reduction="none")

    def predict(self, outputs: Tensor) -> Tensor:
        """(examples,): the classes, from which accuracy follows."""
        if outputs.shape[1] == 1:
            return (outputs[:, 0] > 0).long()
        return outputs.argmax(1)

    def scores(self, outputs: Tensor, y: Tensor) -> Mapping[str, Tensor | float]:
        """Further scores by name, logged as `val_NAME` and `test_NAME`: a number, or one for each example."""
        return {}

    def test_sets(self, x: Tensor, y: Tensor) -> Mapping[str, tuple[Tensor, Tensor]]:
        """From a copy of the test set, further sets by name. The score on each is logged as `test_NAME`."""
        return {}

    def blind(self, classes: int) -> Mapping[str, float]:
        """What a trial that has diverged scores. A `score` that is left out is infinitely bad."""
        return {"accuracy": 1 / classes, "loss": math.log(classes)}


@task
class Regression(Task):
    """The mean squared error, scored by its root. Outputs and targets are (examples, targets)."""

    has_classes: ClassVar[bool] = False
    score: ClassVar[str] = "rmse"
    lower_is_better: ClassVar[bool] = True

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs - y).square().mean(1)

    def blind(self, classes: int) -> Mapping[str, float]:
        # An error has no bound, so any finite value could beat a trial that did not diverge.
        return {"rmse": math.inf, "loss": math.inf}


CLASSIFICATION = Task()


def losses_of(task: Task, outputs: Tensor, y: Tensor) -> Tensor:
    return per_example("loss", task.loss(outputs, y.clone()), y)


def per_example(name: str, values: Tensor, y: Tensor) -> Tensor:
    if values.shape != (len(y),):
        raise ValueError(f"The task's {name} has shape {tuple(values.shape)}; give one for each of {len(y)} examples.")
    return values


def has_cross_entropy(task: Task) -> bool:
    """Whether the gradients that are worked out by hand are this task's."""
    return type(task).loss is Task.loss
