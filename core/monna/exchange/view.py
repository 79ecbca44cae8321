"""What attackers see."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from monna import ops
from monna.exchange.defence import Defence
from monna.exchange.examples import Examples
from monna.exchange.pool import Pool
from monna.exchange.search import Search
from monna.exchange.transit import Transit

_SAMPLE = 256


class AttackView:
    """The `honest` messages (h, d) of a round, which an attack must not change, and their `mean`.

    `f` attackers send this round, to `r` receivers.
    """

    def __init__(self, transit: Transit, mean: Tensor, defence: Defence, poisons: bool, title: str) -> None:
        self._transit, self._context, self._defence = transit, transit.context, defence
        self._poisons, self._title = poisons, title
        self.honest, self.mean, self.key = transit.rows[transit.visible], mean, transit.key("attack")
        self.f, self.r = len(transit.attackers), len(transit.pivots)
        self.round, self.layers = transit.context.round, transit.context.layers
        self.has_searched = False

    @property
    def n(self) -> int:
        return len(self.honest) + self.f

    @cached_property
    def std(self) -> Tensor:
        """The sample standard deviation of each coordinate."""
        return ops.deviation(self.honest, self.mean)

    @property
    def poisoned(self) -> Tensor:
        """(f, d): what a data attack's training has made of the attackers' messages."""
        if not self._poisons:
            raise ValueError("Only a monna.DataAttack trains, and so has `poisoned` messages.")
        first = self._transit.first_attacker
        return self._transit.rows[first : first + self.f].clone()

    # Who is who.

    @property
    def senders(self) -> Tensor:
        """(h,): the ids under which rules see the honest messages."""
        transit = self._transit
        return ops.on_device(transit.sender_ids[transit.attackers if transit.stand_ins else transit.honest], self.mean)

    @property
    def attackers(self) -> Tensor:
        """(f,): the attackers' own ids."""
        return ops.on_device(self._transit.sender_ids[self._transit.attackers], self.mean)

    @property
    def pivots(self) -> Tensor:
        """(r, d): each peer's own message, or the server's pivot."""
        return self._transit.rows[ops.on_device(self._transit.pivots, self.mean)]

    @property
    def hears(self) -> Tensor:
        """(r, h): which honest messages each receiver holds."""
        transit = self._transit
        hears = np.zeros((self.r, len(transit.nodes)), dtype=bool)
        for group in transit.groups:
            hears[group.receivers[:, None], group.held] = True
        hears = hears[:, transit.visible]
        return ops.on_device(hears if self._context.has_server else hears | np.eye(*hears.shape, dtype=bool), self.mean)

    # The same under every protocol.

    @cached_property
    def previous(self) -> Tensor:
        """(d,): the server's model, or the honest peers' mean, at the start of the round."""
        return self._context.previous_of(None)

    @property
    def updates(self) -> Tensor:
        """(h, d): the honest messages as changes of `previous`."""
        return self.to_update(self.honest)

    @property
    def models(self) -> Tensor:
        """(h, d): the models that they lead to."""
        return self._context.to_model(self.honest, self.previous)

    def to_update(self, messages: Tensor) -> Tensor:
        return self._context.to_update(messages, self.previous)

    def to_message(self, updates: Tensor) -> Tensor:
        return self._context.to_message(updates, self.previous)

    # The loss.

    def examples(self, size: int = _SAMPLE, own: bool = False) -> Examples:
        """A fresh sample of all nodes' shards, or of the attackers' `own`. Never of validation or test data."""
        shards = self._transit.attackers if own else None
        return self._context.sample(shards, size, self.key("examples"), None)

    def loss(self, models: Tensor) -> Tensor:
        return self._examples.loss(models)

    def gradient(self, model: Tensor) -> Tensor:
        return self._examples.gradient(model)

    @cached_property
    def _examples(self) -> Examples:
        return self.examples()

    # The defence, in its present state. Trying it out never advances it.

    def defend(self, messages: Tensor) -> Tensor:
        """(r, d): the receivers' aggregates, as messages, if the attackers sent `messages`."""
        self.has_searched = True
        transit = self._transit.with_forged(self.shaped(messages), in_place=False)
        inboxes = [replace(each, key=each.key("search")) for each in transit.inboxes(transit.pool(self.mean))]
        return self._defence.serve(inboxes, advance=False).written_out()

    def strongest(self, direction: Tensor, either_sign: bool = False) -> Tensor:
        """The z at which mean + z x direction moves the receivers' mean aggregate furthest from the honest mean."""
        self.has_searched = True
        transit, direction = self._transit, direction.detach().to(self.mean).contiguous()
        inboxes = replace(transit, strides=(0, 0)).inboxes(Pool(transit.rows[: transit.first_attacker + 1]))
        with torch.no_grad():
            search = Search(self._defence, inboxes, self.mean, direction)
            return search.best(transit.visible, either_sign).to(direction.dtype)

    def push(self, direction: Tensor, either_sign: bool = False) -> Tensor:
        """The message that moves the models furthest along `direction`: the mean, plus the strongest step that way."""
        along = direction if self._context.scale > 0 else -direction
        return self.mean + self.strongest(along, either_sign) * along

    def shaped(self, messages: object) -> Tensor:
        """An attack's result as (1 or r, 1 or f, d)."""
        forged, d = torch.as_tensor(messages).detach(), len(self.mean)
        shapes = [(d,), (self.f, d), (self.r, 1, d), (self.r, self.f, d)]
        if forged.shape not in shapes:
            allowed = " or ".join(map(str, dict.fromkeys(shapes)))
            raise ValueError(f"{self._title} returned shape {tuple(forged.shape)}, not {allowed}.")
        return forged[(None,) * (3 - forged.ndim)]
