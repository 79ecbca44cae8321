"""Holding a protocol's attributes and its state together."""

import torch

from monna.attributes import Attributes
from monna.config.options import Configurable
from monna.nodes import Nodes
from monna.protocol_base import Protocol


class Keeper:
    """Made once the protocol has started. It refuses memory that lies outside the state, and so in no checkpoint."""

    def __init__(self, protocol: Protocol, nodes: Nodes) -> None:
        self._protocol, self._title = protocol, f"protocol {nodes.settings.protocol.name}"
        kept = {id(each): on_device for given, on_device in nodes.kept for each in (given, on_device)}
        self._kept = {name: kept[id(value)] for name, value in vars(protocol).items() if id(value) in kept}
        vars(protocol).update(self._kept)  # It may still hold a tensor that `keep` has copied to the device.
        self._saved = {id(tensor) for tensor in (*kept.values(), *nodes.state.values())}
        pure = {choice.entry.target for choice in nodes.settings.components() if choice.spec.pure}
        self._others = None if type(protocol) in pure else Attributes(protocol, self._kept, self._saved)

        options = [value for value in vars(protocol).values() if isinstance(value, Configurable)]
        codecs = [codec for link in nodes.links for codec in link.codecs]
        helpers = *options, nodes.lr.schedule, *codecs, nodes.attendance.availability
        self._helpers = [each for each in helpers if each is not None and type(each) not in pure]
        self._of_helpers: list[Attributes] = []

    def after_round(self) -> None:
        self._store_assigned()
        if self._others and (changed := self._others.changed()):
            raise ValueError(
                f"{self._title} changed self.{changed[0]}, which a resume would lose. Make it a tensor from "
                f"nodes.keep, and draw from nodes.key(round). If no later round reads it, call it scratch_{changed[0]}."
            )
        self._check_helpers()

    def _store_assigned(self) -> None:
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

    def _check_helpers(self) -> None:
        """Codecs, schedules and their like are watched from the first round's end, as they may set up within it."""
        if not self._of_helpers:
            self._of_helpers = [Attributes(helper, kept=self._saved) for helper in self._helpers]
        for helper, attributes in zip(self._helpers, self._of_helpers, strict=True):
            if changed := attributes.changed():
                raise ValueError(
                    f"{type(helper).__name__} changed self.{changed[0]}, which a resume would lose. Keep it in the "
                    f"state that its `start` returns or, in a codec, in `wire.memory`. If no later round reads it, "
                    f"call it scratch_{changed[0]}."
                )
