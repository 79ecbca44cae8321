"""The type of all that changes from round to round."""

from torch import Tensor

State = dict[str, Tensor]
"""Tensors by name. A component keeps what it remembers in one, so that checkpoints save it."""
