"""A torch module, seen as a flat vector of parameters and a flat vector of running statistics."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from monna import backends
from monna.keys import Key
from monna.layers import Layers
from monna.torch_internals import is_batch_norm
from monna.training.traits import logits, probe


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

    `example` is a batch of two inputs, on the CPU. `width` tells the logits from a module's other outputs.
    """

    def __init__(self, module: nn.Module, example: Tensor, device: torch.device, width: int | None = None) -> None:
        self.width, traits = width, probe(module, example, width)
        self.output_shape, self.activations = traits.output_shape, traits.activations
        self.smallest_batch, self.smallest_scored = traits.smallest_batch, traits.smallest_scored
        self.edits_parameters = traits.edits_parameters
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
        like = torch.empty(0, dtype=torch.float32, device=device)
        self.initial = self.parameters.save(like.new_empty(1, self.parameters.size)[0])
        self.initial_running_stats = self.running_stats.save(like.new_empty(self.running_stats.size))

    def load(self, model: Tensor, running_stats: Tensor) -> None:
        self.parameters.load(model)
        self.running_stats.load(running_stats)

    @torch.no_grad()
    def outputs(self, model: Tensor, running_stats: Tensor, x: Tensor) -> Tensor:
        """As the model is scored."""
        self.load(model, running_stats)
        self.module.eval()
        size = max(self.smallest_scored, backends.of(x).scoring_elements // x[0].numel())
        parts = list(x.split(size))
        if len(parts[-1]) < self.smallest_scored:
            parts[-2:] = [torch.cat([*parts[-2:], x[:1]])]
        with Key("evaluation").as_global(model.device):
            return torch.cat([self(part) for part in parts])[: len(x)]

    def __call__(self, x: Tensor) -> Tensor:
        """The logits of the loaded model. It gets a copy, since trials share the data and it may write to its input."""
        return logits(self.module(x.clone(memory_format=torch.contiguous_format)), self.width)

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
