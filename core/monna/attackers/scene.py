"""All that one search is about: the defence, some receivers, what they hold, and the attackers' aim."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from monna.context.meaning import Meaning
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.defence import Defence
from monna.layers import Layers
from monna.ops import on_device

Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Harm:
    """The aim of raising the loss, to first order: of moving the aggregates along its `gradient`, a message.

    The anchor is the honest mean, or `start`, or if `apart` each receiver's pivot. With no gradient, each receiver has
    a direction of its own, to be moved along.
    """

    gradient: Tensor | None
    apart: bool = False
    start: Tensor | None = None


@dataclass(frozen=True)
class Opponent:
    """What a search is rehearsed against."""

    defence: Defence
    preview: Callable[[Tensor], Tensor] | None
    """Gives forged vectors as the uplink's codecs would deliver them."""
    averages_draws: bool = True
    """Whether a random defence is tried several times."""


@dataclass(frozen=True)
class Scene:
    """The `inboxes` hold rows of `vectors`. The row after the last stands for what the attackers send."""

    opponent: Opponent
    inboxes: list[BatchedInbox]
    vectors: Tensor
    honest: slice
    mean: Tensor
    directions: Tensor
    harm: Harm | None
    """With none, the aim is to move the receivers' mean aggregate far from `mean`."""

    @cached_property
    def receivers(self) -> np.ndarray:
        return np.concatenate([inbox.receivers for inbox in self.inboxes])

    @property
    def pivots(self) -> Tensor:
        """Each receiver's, as a row of `vectors`."""
        return torch.cat([inbox.pivot for inbox in self.inboxes])

    @property
    def is_apart(self) -> bool:
        return self.harm is not None and self.harm.apart

    @property
    def has_own_lines(self) -> bool:
        """Whether `directions` has a row for each receiver of the exchange."""
        return self.harm is not None and self.harm.gradient is None

    @property
    def tried_directions(self) -> Tensor:
        """Without those of other receivers."""
        if not self.has_own_lines:
            return self.directions
        return self.directions.index_select(0, on_device(self.receivers, self.directions))

    @property
    def is_on_graph(self) -> bool:
        return self.inboxes[0].stepping is not None

    def of_receivers(self, places: np.ndarray) -> "Scene":
        """With just the receivers at these places among `receivers`."""
        starts = np.cumsum([0, *(inbox.r for inbox in self.inboxes)])
        owners = np.searchsorted(starts[1:], places, side="right")
        inboxes = [self.inboxes[at].of_receivers(places[owners == at] - starts[at]) for at in np.unique(owners)]
        return replace(self, inboxes=inboxes)

    def in_other_coordinates(self, change: Change) -> "Scene":
        """With every vector changed, those that the rule remembers too. They are passed in a fixed order.

        The rule can then consult no data, since its vectors are no models.
        """
        harm, meaning, d = self.harm, self.inboxes[0].meaning, len(self.mean)
        vectors, mean = change(self.vectors), change(self.mean)
        directions = (
            _by_owner(self.directions, self.receivers, change) if self.has_own_lines else change(self.directions)
        )
        if harm:
            gradient, start = (None if each is None else change(each) for each in (harm.gradient, harm.start))
            harm = Harm(gradient, harm.apart, start)

        def of_state(rows: Tensor) -> Tensor:
            return (
                _by_owner(rows, map(meaning.node_of, self.receivers), change) if rows.shape[1:][-1:] == (d,) else rows
            )

        opponent = replace(self.opponent, defence=self.opponent.defence.with_states(of_state))
        changed = replace(self._meaning_with(change), layers=Layers({"vector": (len(mean),)}), data=None)
        inboxes = [replace(inbox, meaning=changed) for inbox in self.inboxes]
        return Scene(opponent, inboxes, vectors, self.honest, mean, directions, harm)

    def _meaning_with(self, change: Change) -> Meaning:
        meaning = self.inboxes[0].meaning
        previous, trusted_updates = meaning.previous, {}
        if previous is not None:
            previous = _by_owner(previous, self.receivers % len(previous), change)
        if meaning.trusted_updates:  # the rule has asked for one
            trusted_updates = {each: change(meaning.trusted_update(each)) for each in self.receivers.tolist()}
        return replace(meaning, previous=previous, trusted_updates=trusted_updates)


def _by_owner(table: Tensor, owners: Iterable[int], change: Change) -> Tensor:
    """The table with those owners' rows changed. Nobody reads the others."""
    rows = {owner: change(table[owner]) for owner in sorted(set(owners))}
    changed = table.new_zeros(len(table), *next(iter(rows.values())).shape)
    for owner, row in rows.items():
        changed[owner] = row
    return changed
