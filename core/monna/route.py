"""The middle of every round: messages cross the uplink, attackers forge theirs, and receivers aggregate."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from monna.attackers.attackers import Attackers
from monna.channel.link import Link
from monna.channel.transit import Transit
from monna.context.context import Carries, Event, TrialContext
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.defence import Aggregates, Defence
from monna.defence.neighbourhoods import Neighbourhoods, is_sparse
from monna.defence.pool import Pool
from monna.defence.weighing import Weighing, shared_out
from monna.ops import on_device


class Route:
    """The attack and the defence that one kind of message meets. `lane` sets their states apart from other kinds'."""

    def __init__(self, trial: TrialContext, defence: Defence, receivers: int, lane: str, carries: Carries) -> None:
        # Release 0.1's own buffers name no receivers, and do not say what their messages mean.
        self._trial, self._is_main = trial, not lane and receivers > 0
        self.attackers = Attackers(trial, lane)
        self.defence = defence.started(trial.for_init("defence"), receivers, trial.state, lane)
        if self.defence.memories or self.defence.converts or trial.settings.attack.spec.knows_receivers:
            trial.remembers = "models"
        elif (self.attackers.may_look_back or carries != "models") and trial.remembers == "nothing":
            trial.remembers = "mean"
        # Without attackers there is nobody to hide. A class is shuffled anyway, lest it learn to go by the slots.
        self.shuffles = bool(trial.settings.attackers or self.defence.memories)
        self._results: Tensor | None = None

    def __call__(self, transit: Transit, link: Link, out: Tensor | None, reference: Tensor | None) -> Tensor:
        """The aggregates (r, d). `reference` is what a server decodes against; peers decode against their own."""
        link.count(transit.deliveries())
        if link.needs_reference and len(transit.pivots) > 1:
            return self._decode_apart(transit, link, out)
        link.send(
            transit.rows[transit.unsent : transit.first_attacker], transit.honest, transit.key("honest"), reference
        )
        mean = transit.mean()
        transit = self.attackers.forge(
            transit, mean, self.defence, bool(link.codecs), _preview(transit, link, reference)
        )
        _send_forged(transit, link, reference)
        self._project(transit)
        return self.defend(transit, mean, out)

    def defend(self, transit: Transit, mean: Tensor | None, out: Tensor | None) -> Tensor:
        if out is not None and is_sparse(transit):
            return self._defend_in_neighbourhoods(transit, out)
        aggregates = self._serve(transit.inboxes(transit.pool(mean)))
        self._note(transit, [_weighing(aggregates, transit.first_attacker, transit.pivots)])
        return aggregates.written_out(out)

    def _defend_in_neighbourhoods(self, transit: Transit, out: Tensor) -> Tensor:
        results, weights = out, []
        if out.untyped_storage().data_ptr() == transit.rows.untyped_storage().data_ptr():
            # Later neighbourhoods still read the rows that the earlier ones would overwrite.
            results = self._results = transit.empty(len(out)) if self._results is None else self._results
        for receivers, near in Neighbourhoods(transit):
            aggregates = self._serve(near.inboxes)
            aggregates.written_out(results[receivers])
            weights.append(_weighing(aggregates, near.honest, near.pivots))
        self._note(transit, weights)
        return out.copy_(results)

    def _decode_apart(self, transit: Transit, link: Link, out: Tensor | None) -> Tensor:
        """Each receiver decodes against its own model, so each has a pool of its own."""
        mean = transit.mean()
        transit = self.attackers.forge(transit, mean, self.defence, True, _preview(transit, link, mean))
        self._project(transit)
        out = transit.rows.new_empty(len(transit.pivots), transit.rows.shape[1]) if out is None else out
        weights = []
        for group, inbox in zip(transit.groups, transit.inboxes(transit.pool(mean)), strict=True):
            located = transit.rows_of(group.receivers, group.held)
            for place, receiver in enumerate(group.receivers):
                own, rows = transit.pivots[receiver], transit.rows.clone()
                is_heard = group.held[place] != own
                index = on_device(located[place, is_heard], rows)
                decoded = rows[index]
                link.send(decoded, transit.nodes[group.held[place, is_heard]], transit.key, rows[own])
                rows[index] = decoded
                pool = Pool(rows, mean, voters=transit.visible)
                aggregates = self._serve([replace(inbox.of_receivers(slice(place, place + 1)), pool=pool)])
                aggregates.written_out(out[receiver : receiver + 1])
                weights.append(_weighing(aggregates, transit.first_attacker, own[None]))
        self._note(transit, weights)
        return out

    def _serve(self, inboxes: list[BatchedInbox]) -> Aggregates:
        parts = [self.defence(inbox, advance=True) for inbox in inboxes]
        for inbox, part in zip(inboxes, parts, strict=True):
            # A receiver that was left too few vectors has judged none of them.
            if part.coefficients is not None and (inbox.k, inbox.f) not in self.defence.too_few:
                weights = shared_out(part.coefficients, inbox.received) if part.by_slot is None else part.by_slot
                self._trial.records.trust.note(weights, inbox.senders, inbox.has_own)
        return Aggregates.of(inboxes, parts)

    def _project(self, transit: Transit) -> None:
        if self._is_main and (projection := self._trial.records.projection):
            sent = np.arange(transit.unsent, len(transit.nodes))
            rows = transit.rows_of(np.zeros(1, dtype=int), sent[None])[0]
            projection.note(transit.rows, rows, transit.nodes[sent], transit.context.to_update)

    def _note(self, transit: Transit, weights: list[Weighing | None]) -> None:
        trial = self._trial
        if Event.ATTACKED not in trial.events and transit.reaches_attackers():
            trial.events.add(Event.ATTACKED)
        trial.weighings = list(filter(None, weights)) if all(weights) else []


def _weighing(aggregates: Aggregates, honest: int, pivots: np.ndarray) -> Weighing | None:
    return None if aggregates.coefficients is None else Weighing(aggregates.coefficients, honest, pivots)


def _preview(transit: Transit, link: Link, reference: Tensor | None) -> Callable[[Tensor], Tensor] | None:
    """How the first attacker's message would arrive, under other draws than the real ones."""
    if not (link.codecs and len(transit.attackers)):
        return None
    return partial(link.preview, sender=transit.attackers[0], key=transit.key("preview"), reference=reference)


def _send_forged(transit: Transit, link: Link, reference: Tensor | None) -> None:
    forged, key = transit.rows[transit.first_attacker :], transit.key("forged")
    if not (link.codecs and transit.strides[0]):
        link.send(forged, transit.attackers, key, reference)
        return
    # A message for each receiver: only those that are delivered may leave a trace in a codec's memory.
    held = np.concatenate([transit.rows_of(group.receivers, group.held).ravel() for group in transit.groups])
    delivered = np.unique(held[held >= transit.first_attacker]) - transit.first_attacker
    index = on_device(delivered, forged)
    decoded = forged[index]
    link.send(decoded, transit.attackers[delivered % len(transit.attackers)], key, reference)
    forged[index] = decoded
