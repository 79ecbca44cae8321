"""Making a pretrained part of a model constant."""

from typing import Self

from torch import Tensor, nn

from monna.training.copying import copied


class Frozen(nn.Module):
    """A constant copy of a module, such as a pretrained backbone.

    It is never trained, sent or checkpointed, and all nodes share it. Its buffers stay as they are, and its dropout and
    BatchNorm always run as they do when a model is scored.

    Args:
        module: What to copy. It is left unchanged.

    Example:
        ```python
        import math

        from torch import nn

        import monna


        @monna.model
        def random_features(shape, classes):
            backbone = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), 200), nn.ReLU())
            return nn.Sequential(monna.Frozen(backbone), nn.Linear(200, classes))
        ```
    """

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
