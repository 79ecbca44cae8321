"""The cross-entropy gradients of many nodes at once.

The way is chosen by a fixed rule, never by timing, so that results are reproducible: batched matrix products for a
stack of linear layers, `vmap` for other models on a GPU, and otherwise a loop over the nodes.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from monna.engine.batches import Batch
from monna.engine.keys import Key, on_device
from monna.engine.network import Network

_VMAP_EXAMPLES = 2048


class Looped:
    """Node after node through the module itself, which works for any module."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def accumulate(
        self, models: Tensor, statistics: Tensor, batch: Batch, into: Tensor, keep: float = 0, scale: float = 1
    ) -> Tensor:
        """Set `into` to keep x into + scale x gradients, update `statistics`, and return the losses (nodes,).

        `keep` is 0 or 1, and `into` may be `models` itself.
        """
        network, losses = self.network, models.new_empty(len(models))
        parameters = list(network.parameters.tensors.values())
        network.module.train()
        for row, (node, size) in enumerate(zip(batch.nodes, batch.sizes, strict=True)):
            network.load(models[row], statistics[row])
            with torch.enable_grad(), batch.key("dropout", node).as_global(models.device):
                loss = cross_entropy(network.module(batch.x[row, :size]), batch.y[row, :size])
                gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            for target, gradient in zip(network.parameters.views(into[row]), gradients, strict=True):
                _store(target, gradient, keep, scale)
            network.statistics.save(statistics[row])
            losses[row] = loss.detach()
        return losses


class Vmapped(Looped):
    """All nodes in one pass of the module."""

    def accumulate(
        self, models: Tensor, statistics: Tensor, batch: Batch, into: Tensor, keep: float = 0, scale: float = 1
    ) -> Tensor:
        if batch.is_padded:  # padding would leak into BatchNorm's statistics
            return super().accumulate(models, statistics, batch, into, keep, scale)
        network, losses = self.network, []
        network.module.train()
        group = max(1, _VMAP_EXAMPLES // batch.y.shape[1])
        for start in range(0, len(models), group):
            rows = slice(start, start + group)
            parameters = [view.detach().requires_grad_() for view in network.parameters.views(models[rows])]
            running = [view.clone() for view in network.statistics.views(statistics[rows])]
            with torch.enable_grad(), batch.key("dropout", batch.nodes[start]).as_global(models.device):
                run = torch.vmap(self._loss, randomness="different")
                loss = run([*parameters, *running], batch.x[rows], batch.y[rows])
                gradients = torch.autograd.grad(loss.sum(), parameters, materialize_grads=True)
            for target, gradient in zip(network.parameters.views(into[rows]), gradients, strict=True):
                _store(target, gradient, keep, scale)
            for target, updated in zip(network.statistics.views(statistics[rows]), running, strict=True):
                target.copy_(updated)
            losses.append(loss.detach())
        return torch.cat(losses)

    def _loss(self, tensors: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        network = self.network
        named = dict(zip([*network.parameters.tensors, *network.statistics.tensors], tensors, strict=True))
        return cross_entropy(torch.func.functional_call(network.module, named, (x,)), y)


class Dense(Looped):
    """Linear layers with ReLU between them, differentiated by hand straight into the target's rows."""

    def accumulate(
        self, models: Tensor, statistics: Tensor, batch: Batch, into: Tensor, keep: float = 0, scale: float = 1
    ) -> Tensor:
        views, targets = self.network.parameters.views(models), self.network.parameters.views(into)
        inputs, logits = [], batch.x.flatten(2)
        for weight, bias in zip(views[::2], views[1::2], strict=True):
            inputs.append(logits.relu_() if inputs else logits)
            if models.stride(0):
                logits = torch.bmm(logits, weight.mT).add_(bias[:, None])
            else:  # all nodes hold the same model
                logits = nn.functional.linear(logits, weight[0], bias[0])

        real = np.arange(batch.y.shape[1]) < batch.sizes[:, None]
        shares = on_device((real / batch.sizes[:, None]).astype(np.float32)[..., None], models)
        labels, log_odds = batch.y[..., None], logits.log_softmax(2)
        losses = log_odds.gather(2, labels).mul_(shares).sum((1, 2)).neg_()
        error = log_odds.exp_().mul_(shares).scatter_add_(2, labels, -shares)

        for layer in reversed(range(len(inputs))):
            # Taken before this layer's weights change, in case the target is the models.
            below = torch.bmm(error, views[2 * layer]).mul_(inputs[layer].sign()) if layer else error
            targets[2 * layer].baddbmm_(error.mT, inputs[layer], beta=keep, alpha=scale)
            _store(targets[2 * layer + 1], error.sum(1), keep, scale)
            error = below
        return losses


def gradients_for(network: Network, example: Tensor) -> Looped:
    if _is_dense(network, example):
        return Dense(network)
    return Vmapped(network) if not network.initial.is_cpu and can_vmap(network, example) else Looped(network)


def can_vmap(network: Network, example: Tensor) -> bool:
    """Whether two nodes get through `vmap`, which refuses data-dependent control flow and some layers."""
    models, statistics = network.initial.repeat(2, 1), network.initial_statistics.repeat(2, 1)
    x = torch.stack([example, example]).to(models.device)
    batch = Batch(x, x.new_zeros(2, 2, dtype=torch.int64), np.full(2, 2), np.arange(2), Key("probe"))
    try:
        Vmapped(network).accumulate(models, statistics, batch, torch.empty_like(models))
    except (RuntimeError, ValueError):
        return False
    return True


def _is_dense(network: Network, example: Tensor) -> bool:
    if type(network.module) is not nn.Sequential:
        return False
    kinds = [type(layer) for layer in network.module]
    if kinds[:1] == [nn.Flatten] and (network.module[0].start_dim, network.module[0].end_dim) == (1, -1):
        kinds = kinds[1:]
    elif example.ndim != 2:
        return False
    layers = (len(kinds) + 1) // 2
    plain = [name.rpartition(".")[2] for name in network.parameters.tensors] == ["weight", "bias"] * layers
    return plain and kinds == ([nn.Linear, nn.ReLU] * layers)[:-1]


def _store(target: Tensor, gradient: Tensor, keep: float, scale: float) -> None:
    if keep:
        target.add_(gradient, alpha=scale)
    else:
        torch.mul(gradient, scale, out=target)
