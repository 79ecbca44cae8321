"""The search for the best z along some directions. This file chooses the receivers that it is rehearsed on."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from monna.attackers.coordinates import Coordinates
from monna.attackers.ladder import GRAPH_RUNGS, RUNGS, Found, Ladder
from monna.attackers.rehearsal import Rehearsal
from monna.attackers.scene import Harm, Opponent, Scene
from monna.attackers.shortcuts import peaks_by_shortcuts
from monna.channel.buffer import Buffer
from monna.channel.turn import Turn
from monna.defence.batched_inbox import BatchedInbox
from monna.defence.inboxes import Inboxes
from monna.logbook import log
from monna.ops import on_device

_MOST_RECEIVERS = 24
# Where the defence cannot be sketched. A mean of rises settles on fewer than the length of a mean aggregate does.
_FEW_RECEIVERS_BY_DISTANCE, _FEW_RECEIVERS_BY_HARM = 8, 3


class Search:
    """A `Ladder` gives the sizes to try, and a `Rehearsal` scores them."""

    def __init__(
        self, sent: Buffer, turn: Turn, opponent: Opponent, directions: Tensor, harm: Harm | None, either_sign: bool
    ) -> None:
        assert sent.mean is not None
        self._turn, self._inboxes, self._mean = turn, Inboxes(sent.with_one_forged_row(), turn), sent.mean
        self._opponent, self._directions, self._harm = opponent, directions, harm
        self._signs = np.array([1.0, -1.0] if either_sign else [1.0])

    def for_all(self) -> Found:
        """One z, rehearsed on a sample of the receivers."""
        receivers = None
        if self._turn.delivery.graph:
            receivers = np.sort(self._turn.key("rehearsed").rng().permutation(self._exposed())[:_MOST_RECEIVERS])
        few = _FEW_RECEIVERS_BY_HARM if self._harm else _FEW_RECEIVERS_BY_DISTANCE
        most = _MOST_RECEIVERS if self._opponent.defence.is_sketchable else few
        with torch.no_grad():
            rehearsal, ladder = self._prepared(self._scene(receivers), most)
            peaks = peaks_by_shortcuts(rehearsal, ladder) or ladder.peaks(rehearsal, rehearsal.draws_needed())
        found = ladder.found(peaks)
        if self._harm:
            log("search_at_limit", found.is_at_limit)
        return found

    def for_each(self) -> Found:
        """A z for each receiver."""
        count = self._turn.delivery.receivers
        runs = self._inboxes.runs(self._exposed()) if self._turn.delivery.graph else [np.arange(count)]
        parts, rehearsed = [], []
        for run in runs:
            for receivers in np.array_split(run, -(-len(run) // _MOST_RECEIVERS)):
                with torch.no_grad():
                    rehearsal, ladder = self._prepared(self._scene(receivers), _MOST_RECEIVERS)
                    peaks = peaks_by_shortcuts(rehearsal, ladder) or ladder.peaks(rehearsal, rehearsal.draws_needed())
                parts.append(ladder.found(peaks))
                rehearsed.append(rehearsal.scene.receivers)
        found = Found(*map(torch.cat, zip(*parts, strict=True)))
        log("search_at_limit", found.is_at_limit)
        # A receiver that hears no attacker gets the first row, which never reaches it.
        rows = np.zeros(count, dtype=int)
        rows[np.concatenate(rehearsed)] = np.arange(len(found.z))
        return Found(*(column[on_device(rows, column)] for column in found))

    def _exposed(self) -> np.ndarray:
        """If all the attackers' links have failed, any receiver will do."""
        exposed = self._turn.delivery.exposed_receivers()
        return exposed if len(exposed) else np.zeros(1, dtype=int)

    def _scene(self, receivers: np.ndarray | None) -> Scene:
        if self._turn.delivery.graph and receivers is not None:
            near = self._inboxes.around(receivers, with_forged_row=True)
            inboxes = near.inboxes
        else:
            near = self._inboxes.together()
            inboxes = near.inboxes if receivers is None else _only(near.inboxes, receivers)
        # Attackers know the defence, but not its random draws.
        inboxes = [replace(inbox, key=inbox.key("search")) for inbox in inboxes]
        vectors = inboxes[0].pool.vectors[:-1]
        return Scene(self._opponent, inboxes, vectors, near.honest, self._mean, self._directions, self._harm)

    def _prepared(self, scene: Scene, most_receivers: int) -> tuple[Rehearsal, Ladder]:
        rng, is_sketchable = scene.inboxes[0].key.rng(), self._opponent.defence.is_sketchable
        if len(scene.receivers) > most_receivers:
            scene = scene.of_receivers(rng.choice(len(scene.receivers), most_receivers, replace=False))
        rehearsal = Rehearsal(scene, Coordinates.of_sketch(scene.tried_directions, rng) if is_sketchable else None)
        return rehearsal, Ladder(GRAPH_RUNGS if self._turn.delivery.graph else RUNGS, rehearsal.spreads(), self._signs)


def _only(inboxes: list[BatchedInbox], receivers: np.ndarray) -> list[BatchedInbox]:
    places = [np.flatnonzero(np.isin(inbox.receivers, receivers)) for inbox in inboxes]
    return [inbox.of_receivers(some) for inbox, some in zip(inboxes, places, strict=True) if len(some)]
