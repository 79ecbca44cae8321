"""The gradients of many nodes at once.

`Looped` defines them, and its subclasses are faster for some models. `gradients_for` chooses by a fixed rule and never
by timing, so that results are reproducible.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from monna import backends
from monna.backends import cuda
from monna.backends.plain import Convolutions
from monna.backends.step import Step
from monna.data.batches import Batch
from monna.keys import Key
from monna.ops import on_device
from monna.torch_internals import has_hooks
from monna.training import dense
from monna.training.calling import logits
from monna.training.flat_model import FlatModel
from monna.training.tasks import CLASSIFICATION, Task, has_cross_entropy, label_counts, losses_of
from monna.training.texts import TextCall, groups_by_length

VMAP_EXAMPLES = 2048
# Few enough for their activations to stay in the cache.
_CONVOLVED_EXAMPLES = 64
# Enough for the dense layers' weights to be read seldom.
_SCORED_EXAMPLES = 384


class Looped:
    """Runs the module itself for one node after another, which works for any module."""

    can_descend = False
    """Whether it has `descend`, which is faster than a gradient and then a step."""

    def __init__(self, flat: FlatModel, task: Task = CLASSIFICATION) -> None:
        self.flat, self.task = flat, task

    def accumulate(
        self, models: Tensor, running_stats: Tensor, batch: Batch, into: Tensor, keep: float = 0, scale: float = 1
    ) -> Tensor:
        """Set `into` to keep x into + scale x gradients, update `running_stats`, and return the losses (nodes,).

        `keep` is 0 or 1, and `into` may be `models` itself.
        """
        flat, losses = self.flat, models.new_empty(len(models))
        flat.module.train()
        for row, (node, size) in enumerate(zip(batch.nodes, batch.sizes, strict=True)):
            flat.load(models[row], running_stats[row])
            with torch.enable_grad(), batch.key("dropout", node).as_global(models.device):
                loss, gradients = self._loss_and_gradients(models[row], batch.x[row, :size], batch.y[row, :size])
            if flat.edits_parameters:
                flat.parameters.save(models[row])
            for target, gradient in zip(flat.parameters.views(into[row]), gradients, strict=True):
                dense.store(target, gradient.to_dense(), keep, scale)
            flat.running_stats.save(running_stats[row])
            losses[row] = loss.detach()
        return losses

    def descend(self, models: Tensor, running_stats: Tensor, batch: Batch, step: Step) -> Tensor:
        """Takes the gradients and the whole `step` in one pass, updates `running_stats`, and returns the losses."""
        raise NotImplementedError

    def _loss_and_gradients(self, model: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """One node's loss and its parameters' gradients. `model` has been loaded into the module already."""
        loss = losses_of(self.task, self.flat(x), y).mean()
        return loss, _gradients(loss, list(self.flat.parameters.tensors.values()))

    def outputs_of_one(self, model: Tensor, running_stats: Tensor, x: Tensor) -> Tensor:
        """One model's outputs in evaluation mode, on any number of inputs."""
        return self.flat.outputs(model, running_stats, x)

    def outputs(self, models: Tensor, running_stats: Tensor, x: Tensor) -> Tensor:
        """Each model's outputs (models, examples, classes) in evaluation mode, on the same inputs."""
        return torch.stack([self.outputs_of_one(model, running_stats, x) for model in models])

    def losses(self, models: Tensor, running_stats: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Each model's mean loss (models,) in evaluation mode, on the same examples."""
        outputs = self.outputs(models, running_stats, x).flatten(0, 1)
        return losses_of(self.task, outputs, torch.cat([y] * len(models))).view(len(models), -1).mean(1)

    def loss_of_one(self, model: Tensor, running_stats: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """One model's mean loss in evaluation mode, on any number of examples."""
        return losses_of(self.task, self.flat.outputs(model, running_stats, x), y).mean()

    def as_scored(self, model: Tensor, running_stats: Tensor, x: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        """The gradient (d,) of one model's losses, weighted by `shares`, in evaluation mode."""
        flat = self.flat
        flat.load(model, running_stats)
        flat.module.eval()
        with torch.enable_grad(), Key("evaluation").as_global(model.device):
            loss = losses_of(self.task, flat(x), y).to(shares.dtype) @ shares
            gradients = _gradients(loss, list(flat.parameters.tensors.values()))
        return torch.cat([gradient.to_dense().flatten() for gradient in gradients])


class OnTexts(Looped):
    """Trains as `Looped` does. A whole set passes in groups of about equal length, which wastes little on padding."""

    def in_groups(self, model: Tensor, running_stats: Tensor, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each group's indices, and its outputs in evaluation mode. The caller need never hold those of all."""
        self.flat.load(model, running_stats)
        self.flat.module.eval()
        for rows in groups_by_length(x):
            with torch.no_grad(), Key("evaluation").as_global(model.device):
                outputs = self.flat(x[rows])
            yield rows, outputs

    def outputs_of_one(self, model: Tensor, running_stats: Tensor, x: Tensor) -> Tensor:
        order, outputs = map(torch.cat, zip(*self.in_groups(model, running_stats, x), strict=True))
        return outputs[order.argsort()]

    def losses(self, models: Tensor, running_stats: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return torch.stack([self.loss_of_one(model, running_stats, x, y) for model in models])

    def loss_of_one(self, model: Tensor, running_stats: Tensor, x: Tensor, y: Tensor) -> Tensor:
        groups = self.in_groups(model, running_stats, x)
        return torch.cat([losses_of(self.task, outputs, y[rows]) for rows, outputs in groups]).mean()

    def as_scored(self, model: Tensor, running_stats: Tensor, x: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        # Where a text has many labels, each label counts the same.
        counts, gradient = label_counts(self.task, y), torch.zeros_like(model)
        shares = shares * len(y) / counts.sum()
        for rows in groups_by_length(x):
            of_labels = shares[rows].repeat_interleave(counts[rows])
            gradient += super().as_scored(model, running_stats, x[rows], y[rows], of_labels)
        return gradient


class Vmapped(Looped):
    """Runs the module once for many nodes, under `vmap`. This is the faster way on a GPU."""

    def accumulate(
        self, models: Tensor, running_stats: Tensor, batch: Batch, into: Tensor, keep: float = 0, scale: float = 1
    ) -> Tensor:
        if batch.is_padded:  # padding would leak into BatchNorm's statistics
            return super().accumulate(models, running_stats, batch, into, keep, scale)
        flat, losses = self.flat, []
        flat.module.train()
        group = max(1, VMAP_EXAMPLES // batch.y.shape[1])
        for start in range(0, len(models), group):
            rows = slice(start, start + group)
            parameters = [view.detach().requires_grad_() for view in flat.parameters.views(models[rows])]
            running = [view.clone() for view in flat.running_stats.views(running_stats[rows])]
            with torch.enable_grad(), batch.key("dropout", batch.nodes[start]).as_global(models.device):
                run = torch.vmap(self._loss, randomness="different")
                loss, running = run([*parameters, *running], batch.x[rows], batch.y[rows])
                gradients = _gradients(loss.sum(), parameters)
            for target, gradient in zip(flat.parameters.views(into[rows]), gradients, strict=True):
                dense.store(target, gradient, keep, scale)
            for target, updated in zip(flat.running_stats.views(running_stats[rows]), running, strict=True):
                target.copy_(updated.detach())
            losses.append(loss.detach())
        return torch.cat(losses)

    def _loss(self, tensors: list[Tensor], x: Tensor, y: Tensor) -> tuple[Tensor, list[Tensor]]:
        flat = self.flat
        named = dict(zip([*flat.parameters.tensors, *flat.running_stats.tensors], tensors, strict=True))
        outputs = logits(torch.func.functional_call(flat.module, named, (x.clone(),)), flat.call.width)
        loss = losses_of(self.task, outputs, y).mean()
        return loss, [named[name] for name in flat.running_stats.tensors]


class Dense(Looped):
    """Linear layers with ReLU between them, differentiated by hand straight into the target's rows."""

    def __init__(self, flat: FlatModel, task: Task = CLASSIFICATION) -> None:
        super().__init__(flat, task)
        self._fused_step = backends.of(flat.initial).dense_step(_widths(flat, 0))
        self.can_descend = self._fused_step is not None

    def descend(self, models: Tensor, running_stats: Tensor, batch: Batch, step: Step) -> Tensor:
        assert self._fused_step
        return self._fused_step(models, batch.x.flatten(2), batch.y, batch.sizes, step)

    def accumulate(
        self, models: Tensor, running_stats: Tensor, batch: Batch, into: Tensor, keep: float = 0, scale: float = 1
    ) -> Tensor:
        views, targets = self.flat.parameters.views(models), self.flat.parameters.views(into)
        real = np.arange(batch.y.shape[1]) < batch.sizes[:, None]
        shares = on_device((real / batch.sizes[:, None]).astype(np.float32)[..., None], models)
        x = batch.x.flatten(2)
        losses, _ = dense.differentiate(x, batch.y, shares, views, targets, keep, scale, inputs_too=False)
        return losses

    def outputs(self, models: Tensor, running_stats: Tensor, x: Tensor) -> Tensor:
        return dense.forward(x.flatten(1).expand(len(models), -1, -1), self.flat.parameters.views(models))[0]

    def as_scored(self, model: Tensor, running_stats: Tensor, x: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        gradient, views = torch.empty_like(model), self.flat.parameters.views
        examples = x.flatten(1)[None], y[None], shares[None, :, None]
        dense.differentiate(*examples, views(model[None]), views(gradient[None]), keep=0, scale=1, inputs_too=False)
        return gradient


class Convolutional(Looped):
    """The backend's convolutions and then linear layers, differentiated by hand for one node after another."""

    can_descend = True

    def __init__(self, flat: FlatModel, task: Task, convolutions: Convolutions) -> None:
        super().__init__(flat, task)
        self.convolutions, self._widths = convolutions, _widths(flat, convolutions.parameter_count)

    def descend(self, models: Tensor, running_stats: Tensor, batch: Batch, step: Step) -> Tensor:
        views = self.flat.parameters.views(models)[: self.convolutions.parameter_count]
        running = self.flat.running_stats.views(running_stats)
        return self.convolutions.descend(self._widths, models, views, running, batch.x, batch.y, batch.sizes, step)

    def accumulate(
        self, models: Tensor, running_stats: Tensor, batch: Batch, into: Tensor, keep: float = 0, scale: float = 1
    ) -> Tensor:
        views, targets = self.flat.parameters.views(models), self.flat.parameters.views(into)
        running, losses = self.flat.running_stats.views(running_stats), []
        for row, size in enumerate(batch.sizes):
            own_views, own_running, own_targets = ([view[row] for view in group] for group in (views, running, targets))
            examples = batch.x[row, :size], batch.y[row, :size], torch.full((size,), 1 / size)
            losses.append(self._differentiate(*examples, own_views, own_running, own_targets, keep, scale))
        return torch.cat(losses)

    # The backend's BatchNorm only trains, so a model that has one is scored through its module.

    @torch.no_grad()
    def outputs_of_one(self, model: Tensor, running_stats: Tensor, x: Tensor) -> Tensor:
        if self.flat.running_stats.size:
            return super().outputs_of_one(model, running_stats, x)
        views, head = self.flat.parameters.views(model), self.convolutions.parameter_count
        layers, outputs = [view[None] for view in views[head:]], model.new_empty(len(x), self._widths[-1])
        for part, out in zip(x.split(_SCORED_EXAMPLES), outputs.split(_SCORED_EXAMPLES), strict=True):
            out.copy_(dense.forward(self.convolutions.features(part, views[:head]).flatten(1)[None], layers)[0][0])
        return outputs

    def as_scored(self, model: Tensor, running_stats: Tensor, x: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        if self.flat.running_stats.size:
            return super().as_scored(model, running_stats, x, y, shares)
        gradient, views = torch.zeros_like(model), self.flat.parameters.views
        for start in range(0, len(y), _CONVOLVED_EXAMPLES):
            part = slice(start, start + _CONVOLVED_EXAMPLES)
            self._differentiate(x[part], y[part], shares[part], views(model), [], views(gradient), keep=1, scale=1)
        return gradient

    def _differentiate(
        self,
        x: Tensor,
        y: Tensor,
        shares: Tensor,
        views: list[Tensor],
        running: list[Tensor],
        targets: list[Tensor],
        keep: float,
        scale: float,
    ) -> Tensor:
        """Stores one model's gradients in `targets`, as `accumulate` does, and returns its loss (1,)."""
        head = self.convolutions.parameter_count
        features = self.convolutions.forward(x, views[:head], running)
        layers, layer_targets = ([view[None] for view in group[head:]] for group in (views, targets))
        examples = features.flatten(1)[None], y[None], shares[None, :, None]
        loss, error = dense.differentiate(*examples, layers, layer_targets, keep, scale, inputs_too=True)
        gradients = self.convolutions.backward(error.view(features.shape))
        for target, gradient in zip(targets[:head], gradients, strict=True):
            dense.store(target, gradient, keep, scale)
        return loss


class WithDropout(Looped):
    """The backend's convolutions by hand, and then linear layers with dropout through torch, which draws the masks."""

    def __init__(self, flat: FlatModel, task: Task, convolutions: Convolutions) -> None:
        super().__init__(flat, task)
        self.convolutions, self._head = convolutions, nn.Sequential(*list(flat.module.children())[convolutions.depth :])

    def _loss_and_gradients(self, model: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        views = self.flat.parameters.views(model)[: self.convolutions.parameter_count]
        features = self.convolutions.forward(x, views, []).requires_grad_()
        loss = losses_of(self.task, self._head(features), y).mean()
        error, *gradients = torch.autograd.grad(loss, [features, *self._head.parameters()])
        return loss, [*self.convolutions.backward(error), *gradients]


def gradients_for(flat: FlatModel, example: Tensor, task: Task = CLASSIFICATION) -> Looped:
    """The fastest way that is right for this model and task. `example` is a batch of two inputs."""
    if isinstance(flat.call, TextCall):
        return OnTexts(flat, task)
    if by_hand := _by_hand(flat, example, task):
        return by_hand
    if backends.of(flat.initial).batches_nodes and can_vmap(flat, example, task):
        return Vmapped(flat, task)
    return Looped(flat, task)


def _by_hand(flat: FlatModel, example: Tensor, task: Task) -> Looped | None:
    has_one_logit = flat.output_shape[1] == 1
    if has_one_logit or not has_cross_entropy(task) or not _is_plain_sequence(flat):
        return None
    layers, is_flat = list(flat.module.children()), example.ndim == 2
    convolutions = backends.of(flat.initial).convolutions(layers)
    if not convolutions:
        return Dense(flat, task) if _is_dense(layers, is_flat) else None
    head = layers[convolutions.depth :]
    if _is_dense(head, is_flat):
        return Convolutional(flat, task, convolutions)
    without_dropout = [layer for layer in head if type(layer) is not nn.Dropout or layer.inplace]
    if _is_dense(without_dropout, is_flat) and not flat.running_stats.size:
        return WithDropout(flat, task, convolutions)
    return None


def can_vmap(flat: FlatModel, example: Tensor, task: Task = CLASSIFICATION) -> bool:
    """Whether two nodes get through `vmap`, which refuses data-dependent control flow and some layers."""
    if flat.edits_parameters or flat.running_stats.further:
        return False
    models, running_stats = flat.initial.repeat(2, 1), flat.initial_running_stats.repeat(2, 1)
    x = torch.stack([example, example]).to(models.device)
    y = x.new_zeros(2, 2, dtype=torch.int64) if task.has_classes else models.new_zeros(2, *flat.output_shape)
    batch = Batch(x, y, np.full(2, 2), np.arange(2), Key("probe"))
    try:
        Vmapped(flat, task).accumulate(models, running_stats, batch, torch.empty_like(models))
    except (RuntimeError, ValueError) as error:
        if cuda.is_fault(error):
            raise
        return False
    return True


def _widths(flat: FlatModel, first: int) -> list[int]:
    """The width of the input and of each output, for the linear layers whose parameters start at index `first`."""
    weights = list(flat.parameters.shapes.values())[first::2]
    return [weights[0][1], *(shape[0] for shape in weights)]


def _is_plain_sequence(flat: FlatModel) -> bool:
    """Whether it is a `Sequential` with no layer that is used twice, hooked, frozen, reparametrised or without bias."""
    module = flat.module
    if type(module) is not nn.Sequential or len(list(module.children())) != len(module):
        return False
    if any(map(has_hooks, module.modules())):
        return False
    weighted = [name for name, layer in module.named_children() if hasattr(layer, "weight")]
    return list(flat.parameters.tensors) == [f"{name}.{part}" for name in weighted for part in ("weight", "bias")]


def _is_dense(layers: Sequence[nn.Module], is_flat: bool) -> bool:
    """Whether these are linear layers with ReLU between them, on inputs that are flat or that they flatten first."""
    if layers and repr(layers[0]) == repr(nn.Flatten()):
        layers, is_flat = layers[1:], True
    kinds = [type(layer) for layer in layers]
    return is_flat and kinds == [nn.Linear, nn.ReLU] * (len(kinds) // 2) + [nn.Linear]


def _gradients(loss: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Zeros for an unused parameter. They are detached, since in torch 2.9 those zeros require a gradient."""
    return [gradient.detach() for gradient in torch.autograd.grad(loss, parameters, materialize_grads=True)]
