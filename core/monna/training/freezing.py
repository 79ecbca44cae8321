"""Making a pretrained part of a model constant."""

from typing import Self

from torch import Tensor, nn

from monna.training.copying import copied


class Frozen(nn.Module):
    """A copy of a module that never changes: it runs as it is scored, and nothing of it is sent or checkpointed."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = copied(module).requires_grad_(False).eval()
        # Only buffers that torch would save count as running statistics.
        for layer in self.module.modules():
            for name, buffer in list(layer.named_buffers(recurse=False)):
                layer.register_buffer(name, buffer, persistent=False)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)
