"""A torch module, seen as a flat vector of parameters and a flat vector of running statistics."""

from collections.abc import Mapping
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from monna import backends
from monna.keys import Key
from monna.layers import Layers
from monna.torch_internals import is_batch_norm


class Tensors(Layers):
    """Some of a module's tensors, copied to and from a flat vector."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__({name: tuple(tensor.shape) for name, tensor in tensors.items()})
        self.tensors = dict(tensors)

    @torch.no_grad()
    def load(self, row: Tensor) -> None:
        for tensor, view in zip(self.tensors.values(), self.views(row), strict=True):
            tensor.copy_(view)

    @torch.no_grad()
    def save(self, row: Tensor) -> Tensor:
        for tensor, view in zip(self.tensors.values(), self.views(row), strict=True):
            view.copy_(tensor)
        return row


class FlatModel:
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
        self.parameters = Tensors({name: p for name, p in module.named_parameters() if p.requires_grad})
        self.running_stats = Tensors(
            {
                name: buffer
                for name, buffer in module.named_buffers()
                if name in saved and (buffer.is_floating_point() or name.endswith("num_batches_tracked"))
            }
        )
        # A mean of BatchNorm's counts is no whole number, as torch's are. With a momentum, nothing reads them.
        self._counters = [
            self.running_stats[counter]
            for name, layer in module.named_modules()
            if is_batch_norm(layer)
            and layer.momentum
            and (counter := f"{name}.num_batches_tracked") in self.running_stats
        ]
        self.initial = self.parameters.save(torch.empty(1, self.parameters.size, device=device)[0])
        self.initial_running_stats = self.running_stats.save(torch.empty(self.running_stats.size, device=device))

    def load(self, model: Tensor, running_stats: Tensor) -> None:
        self.parameters.load(model)
        self.running_stats.load(running_stats)

    @torch.no_grad()
    def outputs(self, model: Tensor, running_stats: Tensor, x: Tensor) -> Tensor:
        """As the model is scored."""
        self.load(model, running_stats)
        self.module.eval()
        parts = x.split(max(1, backends.of(x).scoring_elements // x[0].numel()))
        with Key("evaluation").as_global(model.device):
            return torch.cat([self.module(part.contiguous()) for part in parts])

    @torch.no_grad()
    def save_running_stats(self, row: Tensor) -> None:
        for name, buffer in self.running_stats.tensors.items():
            path, _, attribute = name.rpartition(".")
            owner = self.module.get_submodule(path)
            if (current := getattr(owner, attribute)) is not buffer:  # `forward` assigned a new tensor
                setattr(owner, attribute, buffer.copy_(current))
        fractions = [(span, row[span].frac()) for span in self._counters]
        self.running_stats.save(row)
        for span, fraction in fractions:
            row[span] += fraction


def _probe(module: nn.Module, example: Tensor) -> tuple[tuple[int, ...], int, int]:
    """The output's shape, the numbers that the layers put out for one input, and the smallest batch for training."""
    activations, smallest_batch = 0, 1

    def note(layer: nn.Module, _: object, output: object) -> None:
        nonlocal activations, smallest_batch
        if isinstance(output, Tensor):
            activations += output.numel() // len(example)
            # BatchNorm cannot train on a single value per channel.
            if is_batch_norm(layer) and output[0, 0].numel() == 1:
                smallest_batch = 2

    leaves = [layer for layer in module.modules() if not [*layer.children()]]
    with torch.no_grad(), ExitStack() as hooks:
        for layer in leaves:
            if not isinstance(layer, torch.jit.ScriptModule):  # these take no hooks
                hooks.enter_context(layer.register_forward_hook(note))
        return tuple(module.eval()(example).shape), activations, smallest_batch
