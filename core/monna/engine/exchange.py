"""The middle of every round: messages cross the uplink, attackers forge theirs, and receivers aggregate."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from monna.engine.defence import Defence, written_out
from monna.engine.inbox import Inbox, Mixture
from monna.engine.keys import Key, on_device
from monna.engine.link import Link
from monna.engine.pool import Pool
from monna.engine.search import Search
from monna.engine.view import View
from monna.registry import Choice


@dataclass(frozen=True)
class Mail:
    """One exchange of messages, in a buffer that the exchange overwrites.

    `rows` holds, in order: `unsent` rows that serve only as pivots, one row for each of the `honest` senders, and one
    for each of the `attackers` (both are node ids). Poisoning attackers' rows are filled; forgers' are filled here.
    When no honest node takes part, the last `stand_ins` unsent rows are what the forgers would honestly have sent.
    `received` (r, k) and `pivot` (r,) index the rows, and `weights` and `scales` (r, k) belong to the slots.
    """

    rows: Tensor
    unsent: int
    honest: np.ndarray
    attackers: np.ndarray
    received: np.ndarray
    pivot: np.ndarray
    f: int
    weights: np.ndarray | None = None
    scales: np.ndarray | None = None
    stand_ins: int = 0

    @property
    def first_attacker(self) -> int:
        return self.unsent + len(self.honest)

    @property
    def visible(self) -> slice:
        return slice(self.unsent - self.stand_ins, self.first_attacker)


class Recorder:
    """Copies tensors for a snapshot, and only while one is being taken."""

    tensors: dict[str, Tensor] | None = None

    @property
    def is_on(self) -> bool:
        return self.tensors is not None

    def __call__(self, name: str, tensor: Tensor) -> None:
        if self.tensors is not None:
            self.tensors[name] = tensor.clone(memory_format=torch.contiguous_format)


@dataclass
class Exchange:
    attack: Choice
    defence: Defence
    record: Recorder
    # The share of the mixing weight that attackers won in the last exchange, if the rule has weights.
    won: Tensor | None = None

    def __call__(
        self, mail: Mail, link: Link, key: Key, out: Tensor | None = None, reference: Tensor | None = None
    ) -> Tensor:
        """The aggregates (r, d). `reference` is what the receiver decodes against."""
        first = mail.first_attacker
        link.count(int((mail.received != mail.pivot[:, None]).sum()))
        if link.needs_reference and len(mail.received) > 1:
            return self._decode_apart(mail, link, key, out)
        link.send(mail.rows[mail.unsent : first], mail.honest, key("honest"), reference)
        centre = mail.rows[mail.visible].mean(0) if first > mail.visible.start else None
        distinct = self.forge(mail, centre, key, apart=bool(link.codecs))
        link.send(mail.rows[first : first + distinct], mail.attackers, key("forged"), reference)
        return self.defend(mail, _inbox(mail, centre, key, distinct, distinct), out)

    def forge(self, mail: Mail, mean: Tensor | None, key: Key, apart: bool) -> int:
        """Fill in the attackers' rows. Returns how many are in use: one, if all send the same and need not be apart."""
        f, first = len(mail.attackers), mail.first_attacker
        distinct = f
        if f and mean is not None and not self.attack.trait("poisons"):

            def strongest(direction: Tensor, either_sign: bool) -> Tensor:
                search = Search(self.defence, _inbox(mail, mean, key, distinct=1, present=0), mean, direction)
                return search.best(mail.visible, either_sign).to(direction.dtype)

            view = View(mail.rows[mail.visible], mean, f, key("attack"), strongest)
            with _seeded(view.key, mean, [self.attack]):
                forged = torch.as_tensor(self.attack(view)).detach()
            if forged.shape not in (mean.shape, (f, len(mean))):
                shapes = f"{tuple(mean.shape)} or {(f, len(mean))}"
                raise ValueError(f"attack {self.attack.name} returned shape {tuple(forged.shape)}, not {shapes}.")
            distinct = f if apart or forged.ndim == 2 else 1
            mail.rows[first : first + distinct] = forged
        self.record("byzantine", mail.rows[first : first + distinct].expand(f, -1))
        return distinct

    def defend(self, mail: Mail, inbox: Inbox, out: Tensor | None) -> Tensor:
        with _seeded(inbox.key, mail.rows, [*self.defence.pre_aggregators, self.defence.rule]):
            result = self.defence(inbox)
        self.won = None
        if isinstance(result, Mixture):
            weights = result.coefficients.abs()
            self.won = (weights[:, mail.first_attacker :].sum(1) / weights.sum(1)).nan_to_num(0).mean()
        return written_out(result, out)

    def _decode_apart(self, mail: Mail, link: Link, key: Key, out: Tensor | None) -> Tensor:
        """Each receiver decodes against its own model, so each has a pool of its own."""
        centre = mail.rows[mail.visible].mean(0)
        f = self.forge(mail, centre, key, apart=True)
        whole = _inbox(mail, centre, key, f, f)
        out = mail.rows.new_empty(whole.r, len(centre)) if out is None else out
        senders, shares = np.r_[mail.honest, mail.attackers], []
        for receiver, (own, received) in enumerate(zip(mail.pivot, mail.received, strict=True)):
            heard = received[received != own]
            rows, index = whole.pool.vectors.clone(), on_device(heard, centre)
            decoded = rows[index]
            link.send(decoded, senders[heard - mail.unsent], key, rows[own])
            rows[index] = decoded
            inbox = replace(
                whole.of_receivers(slice(receiver, receiver + 1)), pool=Pool(rows, centre, voters=mail.visible)
            )
            self.defend(mail, inbox, out[receiver : receiver + 1])
            shares += [] if self.won is None else [self.won]
        self.won = torch.stack(shares).mean() if shares else None
        return out


def _seeded(key: Key, like: Tensor, components: list[Choice]) -> AbstractContextManager[None]:
    """Built-ins draw from keys alone, and are spared the cost."""
    return nullcontext() if all(choice.entry.built_in for choice in components) else key.for_users(like.device)


def _inbox(mail: Mail, centre: Tensor | None, key: Key, distinct: int, present: int) -> Inbox:
    """The inbox in which attackers send `distinct` different rows, of which the pool holds the first `present`."""
    first, rows = mail.first_attacker, mail.rows
    received = on_device(np.minimum(mail.received, first + distinct - 1), rows)
    weights = None if mail.weights is None else on_device(mail.weights.astype(float), rows)
    voters = None if centre is None else mail.visible
    pool, pivot = Pool(rows[: first + distinct], centre, voters=voters), on_device(mail.pivot, rows)
    inbox = Inbox(pool, received, pivot, mail.f, key("defence"), np.arange(len(received)), weights)
    if mail.scales is not None:
        inbox = inbox.scaled(on_device(mail.scales, rows))
    return inbox if present == distinct else replace(inbox, pool=Pool(rows[: first + present]))
