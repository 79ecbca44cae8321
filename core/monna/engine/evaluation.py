"""Scoring of the honest models on the validation and test sets."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from monna.engine.keys import Key
from monna.engine.network import Network

_INPUT_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class Scores:
    """For each model, its summed loss and its confusion matrix (true class, predicted class)."""

    losses: Tensor
    confusions: Tensor

    @property
    def confusion(self) -> Tensor:
        return self.confusions.sum(0)

    @property
    def loss(self) -> float:
        return float(self.losses.sum() / self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return int(self.confusion.trace()) / int(self.confusion.sum())

    @property
    def worst_accuracy(self) -> float:
        return min(int(matrix.trace()) / int(matrix.sum()) for matrix in self.confusions)

    def per_class(self) -> dict[str, float]:
        """Recall and precision, which are zero for a class that never occurs or is never predicted."""
        confusion = self.confusion.double()
        ratios = {"recall": confusion.diag() / confusion.sum(1), "precision": confusion.diag() / confusion.sum(0)}
        return {
            f"{name}_{label}": value
            for name, values in ratios.items()
            for label, value in enumerate(values.nan_to_num(0).tolist())
        }


@torch.no_grad()
def predict(network: Network, model: Tensor, statistics: Tensor, x: Tensor) -> Tensor:
    network.load(model, statistics)
    network.module.eval()
    elements = _INPUT_ELEMENTS if x.is_cpu else 8 * _INPUT_ELEMENTS
    with Key("evaluation").as_global(model.device):
        return torch.cat([network.module(part.contiguous()) for part in x.split(max(1, elements // x[0].numel()))])


def score(network: Network, models: Tensor, statistics: Tensor, x: Tensor, y: Tensor, *, sliced: bool) -> Scores:
    """Every model scores the whole set or, if `sliced`, model i of r scores the examples i, i + r, i + 2r, ..."""
    classes, losses, confusions = network.output_shape[1], [], []
    for row in range(min(len(models), len(y)) if sliced else len(models)):
        part = slice(row, None, len(models)) if sliced else slice(None)
        logits = predict(network, models[row], statistics[row], x[part])
        losses.append(cross_entropy(logits, y[part], reduction="none").double().sum())
        confusions.append(torch.bincount(y[part] * classes + logits.argmax(1), minlength=classes * classes))
    return Scores(torch.stack(losses).cpu(), torch.stack(confusions).view(-1, classes, classes).cpu())


def consensus_distance(models: Tensor) -> float:
    """The root mean square distance of the models from their mean."""
    total = models.new_zeros((), dtype=torch.float64)
    for part in models.split(max(1, _INPUT_ELEMENTS // len(models)), 1):
        wide = part.double()
        total += wide.sub_(wide.mean(0)).square_().sum()
    return float((total / len(models)).sqrt())
