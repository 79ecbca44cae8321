"""What the protocols share in which every peer may hear every other, and waits for all but f."""

from typing import ClassVar, Literal

import numpy as np

from monna import BoundError, Key, Protocol, Settings


class AllToAll(Protocol):
    reach: Literal["all", "fixed", "sampled"] = "all"

    has_server: ClassVar[bool] = False

    def received(self, settings: Settings, key: Key) -> np.ndarray:
        """(honest, k): whose models reach each honest node first. Its own is always there."""
        key = Key(str(settings.seed)) if self.reach == "fixed" else key
        delays = key("delivery").rng().random((settings.honest, settings.senders))
        if self.reach != "sampled":
            delays[:, settings.honest :] = -1
        np.fill_diagonal(delays, -2)
        k, _ = self.inbox(settings)
        return delays.argsort(1)[:, :k]

    # Planning.

    def check(self, settings: Settings) -> None:
        for key, f in (("f", settings.f), ("f_declared", settings.f_declared)):
            if settings.n <= 2 * f:
                raise BoundError(key, f"{settings.protocol.name} needs n > 2f, but n = {settings.n} and {key} = {f}.")

    def caveats(self, settings: Settings) -> list[str]:
        k, _ = self.inbox(settings)
        if self.reach == "all" and settings.defence_remembers and settings.attackers and k < settings.senders:
            return [
                f"Under {settings.protocol.name}'s `reach: all`, attackers arrive in every round and honest peers do "
                "not, so a rule that remembers can tell them apart by counting. Check its result with "
                "`protocol.reach: fixed`."
            ]
        return []

    def inbox(self, settings: Settings) -> tuple[int, int]:
        return min(settings.n - settings.f_declared, settings.senders), settings.f_declared
