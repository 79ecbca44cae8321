"""A torch module, seen as a flat vector of parameters and a flat vector of running statistics."""

from collections.abc import Mapping
from contextlib import ExitStack
from itertools import accumulate

import torch
from torch import Tensor, nn


class Layout:
    """Where each of some named tensors lies in a flat vector."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.tensors = dict(tensors)
        self.sizes = [tensor.numel() for tensor in tensors.values()]
        self.size = sum(self.sizes)
        self._spans = [
            (slice(end - tensor.numel(), end), tensor.shape)
            for tensor, end in zip(tensors.values(), accumulate(self.sizes), strict=True)
        ]

    def views(self, rows: Tensor) -> list[Tensor]:
        """Each tensor's part of `rows` (..., size), in its own shape."""
        lead = rows.shape[:-1]
        return [rows[..., span].view(lead + shape) for span, shape in self._spans]

    @torch.no_grad()
    def load(self, row: Tensor) -> None:
        for tensor, view in zip(self.tensors.values(), self.views(row), strict=True):
            tensor.copy_(view)

    @torch.no_grad()
    def save(self, row: Tensor) -> Tensor:
        for tensor, view in zip(self.tensors.values(), self.views(row), strict=True):
            view.copy_(tensor)
        return row


class Network:
    """One module that serves all nodes. Frozen parameters and constant buffers stay in it, shared.

    `example` is a batch of two inputs, on the CPU.
    """

    def __init__(self, module: nn.Module, example: Tensor, device: torch.device) -> None:
        # This also sizes lazy layers.
        self.output_shape, self.activations, self.smallest_batch = _probe(module, example)
        self.module = module.to(device)
        # Users' own forward methods may call `view`, which needs the standard layout.
        self.is_standard = all(type(part).__module__.startswith("torch") for part in module.modules())
        if self.is_standard and example.ndim == 4 and all(p.ndim <= 4 for p in module.parameters()):
            module.to(memory_format=torch.channels_last)
        saved = module.state_dict().keys()
        self.parameters = Layout({name: p for name, p in module.named_parameters() if p.requires_grad})
        self.statistics = Layout(
            {
                name: buffer
                for name, buffer in module.named_buffers()
                if name in saved and (buffer.is_floating_point() or name.endswith("num_batches_tracked"))
            }
        )
        self.initial = self.parameters.save(torch.empty(1, self.parameters.size, device=device)[0])
        self.initial_statistics = self.statistics.save(torch.empty(self.statistics.size, device=device))

    def load(self, model: Tensor, statistics: Tensor) -> None:
        self.parameters.load(model)
        self.statistics.load(statistics)

    @torch.no_grad()
    def save_statistics(self, row: Tensor) -> None:
        for name, buffer in self.statistics.tensors.items():
            path, _, attribute = name.rpartition(".")
            owner = self.module.get_submodule(path)
            if (current := getattr(owner, attribute)) is not buffer:  # `forward` assigned a new tensor
                setattr(owner, attribute, buffer.copy_(current))
        self.statistics.save(row)


def _probe(module: nn.Module, example: Tensor) -> tuple[tuple[int, ...], int, int]:
    """The output's shape, the numbers that the layers put out for one input, and the smallest batch for training."""
    activations, smallest_batch = 0, 1

    def note(layer: nn.Module, _: object, output: object) -> None:
        nonlocal activations, smallest_batch
        if isinstance(output, Tensor):
            activations += output.numel() // len(example)
            # BatchNorm cannot train on a single value per channel.
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and output[0, 0].numel() == 1:
                smallest_batch = 2

    leaves = [layer for layer in module.modules() if not [*layer.children()]]
    with torch.no_grad(), ExitStack() as hooks:
        for layer in leaves:
            if not isinstance(layer, torch.jit.ScriptModule):  # these take no hooks
                hooks.enter_context(layer.register_forward_hook(note))
        return tuple(module.eval()(example).shape), activations, smallest_batch
