"""Who takes part in a round. Tolpegin et al. (2020). Rounds count from 0."""

import numpy as np
from numpy.random import Generator

from monna import Configurable, Index, SettingError, Settings, Share, selection


class Selection(Configurable):
    def check(self, settings: Settings, seats: int) -> None:
        """Refuse a draw that might not be filled."""

    def draw(self, settings: Settings, seats: int, round: int, rng: Generator) -> np.ndarray:
        raise NotImplementedError


@selection
class Uniform(Selection):
    """Every client is as likely as any other."""

    def draw(self, settings: Settings, seats: int, round: int, rng: Generator) -> np.ndarray:
        return rng.choice(settings.senders, seats, replace=False)


@selection
class AttackersFrom(Selection):
    """Attackers are eligible only once `round` rounds are done."""

    round: Index

    def check(self, settings: Settings, seats: int) -> None:
        if self.round:
            _fillable(seats, settings.honest, "honest")

    def draw(self, settings: Settings, seats: int, round: int, rng: Generator) -> np.ndarray:
        return rng.choice(settings.senders if round >= self.round else settings.honest, seats, replace=False)


@selection
class AttackersUntil(Selection):
    """Attackers are eligible only in the first `round` rounds."""

    round: Index

    def check(self, settings: Settings, seats: int) -> None:
        _fillable(seats, settings.honest, "honest")

    def draw(self, settings: Settings, seats: int, round: int, rng: Generator) -> np.ndarray:
        return rng.choice(settings.senders if round < self.round else settings.honest, seats, replace=False)


@selection
class AttackerShare(Selection):
    """Each seat goes to an attacker with probability `before` in the first `round` rounds, and `after` from then on."""

    after: Share
    before: Share = 0.0
    round: Index = 0

    def check(self, settings: Settings, seats: int) -> None:
        shares = [self.before, self.after] if self.round else [self.after]
        if max(shares) > 0:
            _fillable(seats, settings.attackers, "attacking")
        if min(shares) < 1:
            _fillable(seats, settings.honest, "honest")

    def draw(self, settings: Settings, seats: int, round: int, rng: Generator) -> np.ndarray:
        bad = rng.binomial(seats, self.before if round < self.round else self.after)
        honest = rng.choice(settings.honest, seats - bad, replace=False)
        return np.r_[honest, settings.honest + rng.choice(settings.attackers, bad, replace=False)]


def _fillable(seats: int, eligible: int, kind: str) -> None:
    if seats > eligible:
        problem = f"all {seats} seats of a round may go to {kind} clients, but only {eligible} are eligible."
        raise SettingError("protocol.selection", problem)
