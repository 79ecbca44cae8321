"""What is learnt: the loss, the scores, and which end of a score is the good one."""

import math
from collections.abc import Iterable, Mapping

from torch import Tensor
from torch.nn.functional import cross_entropy

from monna.config.options import Configurable
from monna.config.registry import task


@task("classification")
class Task(Configurable):
    """Cross-entropy and accuracy. A subclass changes the loss, or adds scores."""

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """(examples,), from the model's outputs (examples, classes)."""
        return cross_entropy(outputs, y, reduction="none")

    def predict(self, outputs: Tensor) -> Tensor:
        """(examples,): the classes, from which accuracy follows."""
        return outputs.argmax(1)

    def scores(self, outputs: Tensor, y: Tensor) -> Mapping[str, Tensor]:
        """Further values by name, one for each example. Their means are logged as `val_NAME` and `test_NAME`."""
        return {}

    def test_sets(self, x: Tensor, y: Tensor) -> Mapping[str, tuple[Tensor, Tensor]]:
        """From a copy of the test set, further sets by name. The accuracy on each is logged as `test_NAME`."""
        return {}

    def blind(self, classes: int) -> Mapping[str, float]:
        """What a guess scores, and so a trial that has diverged."""
        return {"accuracy": 1 / classes, "loss": math.log(classes)}

    def worst(self, accuracies: Iterable[float]) -> float:
        return min(accuracies)


CLASSIFICATION = Task()


def losses_of(task: Task, outputs: Tensor, y: Tensor) -> Tensor:
    return per_example("loss", task.loss(outputs, y), y)


def per_example(name: str, values: Tensor, y: Tensor) -> Tensor:
    if values.shape != (len(y),):
        raise ValueError(f"The task's {name} has shape {tuple(values.shape)}; give one for each of {len(y)} examples.")
    return values


def has_cross_entropy(task: Task) -> bool:
    """Whether the gradients that are worked out by hand are this task's."""
    return type(task).loss is Task.loss
