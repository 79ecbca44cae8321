"""What is learnt: the loss, the scores, and which end of a score is the good one."""

import math
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from monna.config.options import Configurable
from monna.config.registry import task
from monna.data.tokens import PADDING, lengths_of


@task("classification", pure=True)
class Task(Configurable):
    """Learns classes by the cross-entropy, and scores them by accuracy.

    A task of your own subclasses this, `Regression` or `NextToken`, to change the loss or to add scores. Its annotated
    attributes are its options. Another loss goes through autograd, which is slower than the kernels for the
    cross-entropy.

    Example:
        ```python
        from torch.nn.functional import cross_entropy

        import monna


        @monna.task
        class Smoothed(monna.Task):
            smoothing: monna.Share = 0.1

            def loss(self, outputs, y):
                return cross_entropy(outputs, y, reduction="none", label_smoothing=self.smoothing)

            def scores(self, outputs, y):
                return {"top_2": (outputs.topk(2).indices == y[:, None]).any(1)}
        ```
    """

    has_classes: ClassVar[bool] = True
    """Whether each example has one label, which is a class."""
    per_token: ClassVar[bool] = False
    """Whether each token of a text has a label. The methods then get a row for each token that is not padding."""
    score: ClassVar[str] = "accuracy"
    """What reports and searches rank by: `accuracy`, `rmse` in regression, `loss`, or one of `scores`.

    Set it together with `lower_is_better`, and with no annotation, which would make it an option.
    """
    lower_is_better: ClassVar[bool] = False
    """Whether a lower `score` is the better one."""

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns the loss of each example (examples,). By default it is the cross-entropy.

        `outputs` is (examples, classes), or (examples, 1) from a model that gives one logit for two classes.
        """
        if outputs.shape[1] == 1:
            return binary_cross_entropy_with_logits(outputs[:, 0], y.to(outputs.dtype), reduction="none")
        return cross_entropy(outputs, y, reduction="none")

    def predict(self, outputs: Tensor) -> Tensor:
        """Returns each example's class (examples,), from which accuracy follows.

        By default it is the class with the largest output. With one logit, it is class 1 if that is positive.
        """
        if outputs.shape[1] == 1:
            return (outputs[:, 0] > 0).long()
        return outputs.argmax(1)

    def scores(self, outputs: Tensor, y: Tensor) -> Mapping[str, Tensor | float]:
        """Returns further scores by name, each a number or a value for each example. By default there are none.

        It sees a whole set at once and on the CPU, so scikit-learn's F1 and AUC work too. A score is logged as
        `val_NAME` and `test_NAME`. `final_val_NAME` and `final_test_NAME` are the means of the honest nodes' own
        scores.
        """
        return {}

    def test_sets(self, x: Tensor, y: Tensor) -> Mapping[str, tuple[Tensor, Tensor]]:
        """Makes further test sets from a copy of the test set on the CPU, and returns their (inputs, labels) by name.

        The `score` on each is logged as `test_NAME` and `final_test_NAME`. By default there are none.
        """
        return {}

    def blind(self, classes: int) -> Mapping[str, float]:
        """Returns the scores, by name, that a trial logs once it has diverged.

        By default they are a blind guess's: 1/C for `accuracy` and ln C for `loss`. Any other `score` is infinitely
        bad.
        """
        return {"accuracy": 1 / classes, "loss": math.log(classes)}


@task(pure=True)
class Regression(Task):
    """Learns real targets by the mean squared error, and scores them by its root.

    It logs `rmse` wherever classification logs `accuracy`, and lower is better. Targets are not scaled, and may be
    several an example. A trial that diverges scores infinity, which is `null` in JSON.
    """

    has_classes: ClassVar[bool] = False
    score: ClassVar[str] = "rmse"
    lower_is_better: ClassVar[bool] = True

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Returns each example's mean squared error. `outputs` and `y` are both (examples, targets)."""
        return (outputs - y).square().mean(1)

    def blind(self, classes: int) -> Mapping[str, float]:
        # An error has no bound, so any finite value could beat a trial that did not diverge.
        return {"rmse": math.inf, "loss": math.inf}


@task(pure=True)
class NextToken(Task):
    """Learns to predict each token of a text from those before it, and scores that by the perplexity.

    The loss is the cross-entropy. It and `accuracy` are means over the tokens that are not padding, so a long text
    counts for more than a short one. The `perplexity` is e to the power of the mean cross-entropy, and lower is better.
    A trial that diverges has an infinite one.

    In a subclass, `loss`, `predict` and `scores` get the outputs `(tokens, vocabulary)` and the labels `(tokens,)` of a
    few texts at a time. Each of its `scores` is therefore a mean over the tokens.
    """

    has_classes: ClassVar[bool] = False
    per_token: ClassVar[bool] = True
    score: ClassVar[str] = "perplexity"
    lower_is_better: ClassVar[bool] = True

    def blind(self, classes: int) -> Mapping[str, float]:
        return {**super().blind(classes), "perplexity": math.inf}


CLASSIFICATION = Task()


def losses_of(task: Task, outputs: Tensor, y: Tensor) -> Tensor:
    """A loss for each label, and so for each row of the outputs."""
    labels = labels_in(task, y)
    return per_example("loss", task.loss(outputs, labels), labels)


def labels_in(task: Task, y: Tensor) -> Tensor:
    """A copy of the examples' labels, with one for each row of a model's outputs."""
    return y[y != PADDING] if task.per_token else y.clone()


def label_counts(task: Task, y: Tensor) -> Tensor:
    """How many of those each example has."""
    return lengths_of(y) if task.per_token else y.new_ones(len(y), dtype=torch.int64)


def has_accuracy(task: Task) -> bool:
    return task.has_classes or task.per_token


def per_example(name: str, values: Tensor, y: Tensor) -> Tensor:
    if values.shape != (len(y),):
        raise ValueError(f"The task's {name} has shape {tuple(values.shape)}; give one for each of {len(y)} examples.")
    return values


def has_cross_entropy(task: Task) -> bool:
    """Whether the gradients that are worked out by hand are this task's."""
    return type(task).loss is Task.loss
