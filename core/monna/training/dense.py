"""Linear layers with ReLU between them, for many models at once, and their cross-entropy differentiated by hand."""

import torch
from torch import Tensor, nn


def forward(x: Tensor, views: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The logits (nodes, width, classes) and each layer's inputs. `views` are the weights and biases in turn."""
    inputs: list[Tensor] = []
    for weight, bias in zip(views[::2], views[1::2], strict=True):
        inputs.append(x.relu_() if inputs else x)
        if weight.stride(0):
            x = torch.bmm(x, weight.mT).add_(bias[:, None])
        else:  # all nodes hold the same model
            x = nn.functional.linear(x, weight[0], bias[0])
    return x, inputs


def differentiate(
    x: Tensor,
    y: Tensor,
    shares: Tensor,
    views: list[Tensor],
    targets: list[Tensor],
    keep: float,
    scale: float,
    inputs_too: bool,
) -> tuple[Tensor, Tensor]:
    """Forwards and backwards through the layers whose weights and biases are `views`.

    `shares` (nodes, width, 1) weigh the examples. Returns the losses, and the inputs' errors if they are wanted.
    """
    x, inputs = forward(x, views)
    labels, log_odds = y[..., None], x.log_softmax(2)
    losses = log_odds.gather(2, labels).mul_(shares).sum((1, 2)).neg_()
    error = log_odds.exp_().mul_(shares).scatter_add_(2, labels, -shares)

    for layer in reversed(range(len(inputs))):
        # Taken before this layer's weights change, in case the target is the models.
        below = torch.bmm(error, views[2 * layer]) if layer or inputs_too else error
        targets[2 * layer].baddbmm_(error.mT, inputs[layer], beta=keep, alpha=scale)
        store(targets[2 * layer + 1], error.sum(1), keep, scale)
        error = below.mul_(inputs[layer].sign()) if layer else below
    return losses, error


def store(target: Tensor, gradient: Tensor, keep: float, scale: float) -> None:
    """Sets `target` to keep x target + scale x gradient, where `keep` is 0 or 1."""
    if keep:
        target.add_(gradient, alpha=scale)
    else:
        torch.mul(gradient, scale, out=target)
