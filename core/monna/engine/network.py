"""A torch module, seen as a flat vector of parameters and a flat vector of running statistics."""

from collections.abc import Mapping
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
        with torch.no_grad():
            self.output_shape = tuple(module.eval()(example).shape)  # this also sizes lazy layers
        self.smallest_batch = _smallest_batch(module, example)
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


def _smallest_batch(module: nn.Module, example: Tensor) -> int:
    """Two if BatchNorm would see a single value per channel in a batch of one."""
    values_per_channel: list[int] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs: values_per_channel.append(inputs[0][0, 0].numel()))
        for layer in module.modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm)
    ]
    if hooks:
        with torch.no_grad():
            module(example)
    for hook in hooks:
        hook.remove()
    return 2 if 1 in values_per_channel else 1
