"""Holding a protocol's attributes and its state together."""

import torch

from monna.attributes import Attributes
from monna.training.nodes import Nodes
from monna.training.protocol import Protocol


class Keeper:
    """Made once the protocol has started."""

    def __init__(self, protocol: Protocol, nodes: Nodes) -> None:
        self._protocol, self._title = protocol, f"protocol {nodes.settings.protocol.name}"
        kept = {id(tensor) for tensor in nodes.kept}
        self._kept = {name: value for name, value in vars(protocol).items() if id(value) in kept}
        # Protocols written for release 0.1 keep nothing this way, or inherit from a built-in, and were not held to it.
        bases = [each for each in type(protocol).__mro__ if each.__module__.startswith("monna.")]
        self._others = Attributes(protocol, self._kept, kept) if kept and bases[0] is Protocol else None

    def after_round(self) -> None:
        """After `self.models = ...`, the tensor that was kept must hold the new values."""
        protocol, kept = self._protocol, self._kept
        # Copies, since one may be assigned another's old value.
        new = {
            name: torch.as_tensor(value).clone()
            for name in kept
            if (value := getattr(protocol, name)) is not kept[name]
        }
        for name, value in new.items():
            if value.shape != kept[name].shape or not torch.can_cast(value.dtype, kept[name].dtype):
                now, then = (f"{each.dtype} of shape {tuple(each.shape)}" for each in (value, kept[name]))
                raise ValueError(f"{self._title}: self.{name} is now {now}, but was kept as {then}.")
            setattr(protocol, name, kept[name].copy_(value))
        for name in self._others.changed() if self._others else ():
            raise ValueError(
                f"{self._title} changed self.{name}, which a resume would lose. Make it a tensor from nodes.keep, and "
                f"draw from nodes.key(round). If no later round reads it, call it scratch_{name}."
            )
