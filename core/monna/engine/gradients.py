"""The cross-entropy gradients of many nodes at once.

The way is chosen by a fixed rule, never by timing, so that results are reproducible: hand-written products for a
stack of linear layers, compiled loops for pooled convolutions on the CPU, `vmap` for other models on a GPU, and
otherwise a loop over the nodes.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from monna.engine.batches import Batch
from monna.engine.columns import has_kernels
from monna.engine.convolution import Block, leading_blocks
from monna.engine.kernels import dense
from monna.engine.keys import Key, on_device
from monna.engine.network import Network

VMAP_EXAMPLES = 2048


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
                _store(target, gradient.to_dense(), keep, scale)
            network.save_statistics(statistics[row])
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
        group = max(1, VMAP_EXAMPLES // batch.y.shape[1])
        for start in range(0, len(models), group):
            rows = slice(start, start + group)
            parameters = [view.detach().requires_grad_() for view in network.parameters.views(models[rows])]
            running = [view.clone() for view in network.statistics.views(statistics[rows])]
            with torch.enable_grad(), batch.key("dropout", batch.nodes[start]).as_global(models.device):
                run = torch.vmap(self._loss, randomness="different")
                loss, running = run([*parameters, *running], batch.x[rows], batch.y[rows])
                gradients = torch.autograd.grad(loss.sum(), parameters, materialize_grads=True)
            for target, gradient in zip(network.parameters.views(into[rows]), gradients, strict=True):
                _store(target, gradient, keep, scale)
            for target, updated in zip(network.statistics.views(statistics[rows]), running, strict=True):
                target.copy_(updated.detach())
            losses.append(loss.detach())
        return torch.cat(losses)

    def _loss(self, tensors: list[Tensor], x: Tensor, y: Tensor) -> tuple[Tensor, list[Tensor]]:
        network = self.network
        named = dict(zip([*network.parameters.tensors, *network.statistics.tensors], tensors, strict=True))
        loss = cross_entropy(torch.func.functional_call(network.module, named, (x,)), y)
        return loss, [named[name] for name in network.statistics.tensors]


class Dense(Looped):
    """Linear layers with ReLU between them, differentiated by hand straight into the target's rows."""

    def accumulate(
        self, models: Tensor, statistics: Tensor, batch: Batch, into: Tensor, keep: float = 0, scale: float = 1
    ) -> Tensor:
        views, targets = self.network.parameters.views(models), self.network.parameters.views(into)
        real = np.arange(batch.y.shape[1]) < batch.sizes[:, None]
        shares = on_device((real / batch.sizes[:, None]).astype(np.float32)[..., None], models)
        return _through_dense(batch.x.flatten(2), batch.y, shares, views, targets, keep, scale, inputs_too=False)[0]


class FusedDense(Dense):
    """The same layers on the CPU, where `train` also does all that follows the gradient in one pass."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        weights = list(network.parameters.tensors.values())[::2]
        self.widths = np.array([weights[0].shape[1], *(len(weight) for weight in weights)])

    def train(
        self,
        models: Tensor,
        batch: Batch,
        decay: Tensor,
        lr: float,
        momentum: Tensor | None,
        beta: float,
        gradients: Tensor | None,
    ) -> Tensor:
        rows = (models if models.stride(0) else models[:1]).numpy()
        outputs = (np.empty((0, 0), np.float32) if out is None else out.numpy() for out in (gradients, momentum))
        x, y, rates = batch.x.flatten(2).numpy(), batch.y.numpy(), (np.float32(1 - beta), np.float32(lr))
        return torch.from_numpy(dense.train(rows, self.widths, x, y, batch.sizes, decay.numpy(), *outputs, *rates))


class Convolutional(Looped):
    """Blocks of convolution and pooling and then dense layers, by hand and node after node."""

    def __init__(self, network: Network, blocks: list[Block]) -> None:
        super().__init__(network)
        self.blocks = blocks

    def accumulate(
        self, models: Tensor, statistics: Tensor, batch: Batch, into: Tensor, keep: float = 0, scale: float = 1
    ) -> Tensor:
        views, targets = self.network.parameters.views(models), self.network.parameters.views(into)
        running, losses = self.network.statistics.views(statistics), []
        head = sum(block.parameter_count for block in self.blocks)
        for row, size in enumerate(batch.sizes):
            parameters, buffers = ((view[row].numpy() for view in group) for group in (views, running))
            images = batch.x[row, :size].permute(0, 2, 3, 1).numpy()
            with np.errstate(all="ignore"):  # a diverging model overflows, and is noticed after the round
                for block in self.blocks:
                    own = list(islice(parameters, block.parameter_count)), list(islice(buffers, block.statistic_count))
                    images = block.forward(images, *own)

                features, node = torch.from_numpy(images).permute(0, 3, 1, 2), slice(row, row + 1)
                x, y, shares = features.flatten(1)[None], batch.y[node, :size], torch.full((1, size, 1), 1 / size)
                layers, layer_targets = ([view[node] for view in group[head:]] for group in (views, targets))
                loss, error = _through_dense(x, y, shares, layers, layer_targets, keep, scale, inputs_too=True)
                losses.append(loss)

                errors, gradients = error.view(features.shape).permute(0, 2, 3, 1).numpy(), list[np.ndarray]()
                for block in reversed(self.blocks):
                    gradients[:0], errors = block.backward(errors, inputs_too=block is not self.blocks[0])
            for target, gradient in zip(targets[:head], gradients, strict=True):
                _store(target[row], torch.from_numpy(gradient), keep, scale)
        return torch.cat(losses)


def _through_dense(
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
    inputs: list[Tensor] = []
    for weight, bias in zip(views[::2], views[1::2], strict=True):
        inputs.append(x.relu_() if inputs else x)
        if weight.stride(0):
            x = torch.bmm(x, weight.mT).add_(bias[:, None])
        else:  # all nodes hold the same model
            x = nn.functional.linear(x, weight[0], bias[0])

    labels, log_odds = y[..., None], x.log_softmax(2)
    losses = log_odds.gather(2, labels).mul_(shares).sum((1, 2)).neg_()
    error = log_odds.exp_().mul_(shares).scatter_add_(2, labels, -shares)

    for layer in reversed(range(len(inputs))):
        # Taken before this layer's weights change, in case the target is the models.
        below = torch.bmm(error, views[2 * layer]) if layer or inputs_too else error
        targets[2 * layer].baddbmm_(error.mT, inputs[layer], beta=keep, alpha=scale)
        _store(targets[2 * layer + 1], error.sum(1), keep, scale)
        error = below.mul_(inputs[layer].sign()) if layer else below
    return losses, error


def gradients_for(network: Network, example: Tensor) -> Looped:
    if _is_plain_sequence(network):
        blocks, head = leading_blocks(list(network.module.children()))
        if _is_dense(head, is_flat=example.ndim == 2):
            if not blocks:
                return FusedDense(network) if has_kernels(network.initial) else Dense(network)
            if has_kernels(network.initial):
                return Convolutional(network, blocks)
    return Looped(network) if has_kernels(network.initial) or not can_vmap(network, example) else Vmapped(network)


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


def _is_plain_sequence(network: Network) -> bool:
    """No layer is used twice, hooked, frozen or reparametrised, and each with weights has a bias."""
    module = network.module
    if type(module) is not nn.Sequential or len(list(module.children())) != len(module):
        return False
    if any(part._forward_hooks or part._forward_pre_hooks or part._backward_hooks for part in module.modules()):
        return False
    weighted = [name for name, layer in module.named_children() if hasattr(layer, "weight")]
    return list(network.parameters.tensors) == [f"{name}.{part}" for name in weighted for part in ("weight", "bias")]


def _is_dense(layers: Sequence[nn.Module], is_flat: bool) -> bool:
    if layers and repr(layers[0]) == repr(nn.Flatten()):
        layers, is_flat = layers[1:], True
    kinds = [type(layer) for layer in layers]
    return is_flat and bool(kinds) and kinds == [nn.Linear, nn.ReLU] * (len(kinds) // 2) + [nn.Linear]


def _store(target: Tensor, gradient: Tensor, keep: float, scale: float) -> None:
    if keep:
        target.add_(gradient, alpha=scale)
    else:
        torch.mul(gradient, scale, out=target)
