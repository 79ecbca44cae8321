"""A torch module, seen as a flat vector of parameters and a flat vector of running statistics."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from monna import backends
from monna.keys import Key
from monna.layers import Layers
from monna.training.buffers import Saved, untrained
from monna.training.running_stats import RunningStats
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
    """One module that serves all nodes. What is neither trained nor a running statistic stays in it, shared.

    `example` is a batch of two inputs, on the CPU. `width` tells the logits from a module's other outputs.
    """

    def __init__(self, module: nn.Module, example: Tensor, device: torch.device, width: int | None = None) -> None:
        self.width, traits = width, probe(module, example, width)
        self.output_shape, self.activations = traits.output_shape, traits.activations
        self.smallest_batch, self.smallest_scored = traits.smallest_batch, traits.smallest_scored
        self.edits_parameters, self.changes_when_scored = traits.edits_parameters, traits.changes_when_scored
        self.changes_running_stats = bool(traits.changing)
        self.module = module.to(device)
        # Users' own forward methods may call `view`, which needs the standard layout.
        self.is_standard = all(type(part).__module__.startswith("torch") for part in module.modules())
        if self.is_standard and example.ndim == 4 and all(p.ndim <= 4 for p in module.parameters()):
            module.to(memory_format=torch.channels_last)
        self.parameters = Tensors({name: p for name, p in module.named_parameters() if p.requires_grad})
        self.running_stats = RunningStats(module, traits.changing, traits.caches)
        self._constants = Saved(module, self._constant_buffers(traits.caches))
        like = torch.empty(0, dtype=torch.float32, device=device)
        self.initial = self.parameters.save(like.new_empty(1, self.parameters.size)[0])
        self.initial_running_stats = self.running_stats.save(
            like.new_zeros(self.running_stats.size, dtype=self.running_stats.dtype)
        )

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

    def save_running_stats(self, row: Tensor) -> None:
        self.running_stats.save(row)

    def completed(self, running_stats: Tensor) -> Tensor:
        """Rows from a checkpoint that predates the `further` running statistics get those at their first values."""
        usual = self.running_stats.usual_size
        if not self.running_stats.further or running_stats.shape[-1:] != (usual,):
            return running_stats
        further = self.initial_running_stats[usual:].to(running_stats.device)
        return torch.cat([running_stats, further.expand(*running_stats.shape[:-1], -1)], -1)

    def check_constants(self) -> None:
        """A buffer that changes too seldom for the probe to see it would be shared by all nodes, and not be saved."""
        if changed := self._constants.changed():
            raise ValueError(
                f"The model changed its buffer {min(changed)}, which looked constant in its first steps, so that all "
                "nodes share it. Register it as a persistent buffer of floats: each node always has its own of those."
            )

    def _constant_buffers(self, caches: set[str]) -> set[str]:
        buffers = untrained(self.module).keys() & dict(self.module.named_buffers()).keys()
        return buffers - self.running_stats.keys() - caches
