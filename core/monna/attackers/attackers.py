"""The attackers' turn in an exchange."""

from contextlib import nullcontext

import numpy as np

from monna.attackers.running import RunningAttack, reshapes
from monna.attackers.scene import Opponent
from monna.attackers.team import Team
from monna.attackers.view import AttackView
from monna.channel.buffer import Buffer
from monna.channel.turn import Turn
from monna.channel.uplink import Uplink
from monna.context.setup import Setup
from monna.defence.defence import Defence


class Attackers:
    """The trial's attack on one kind of message. It keeps its state under names that hold the `suffix`."""

    def __init__(self, setup: Setup, uplink: Uplink, suffix: str) -> None:
        settings, context = setup.settings, setup.context.labelled("attack")
        self._attack, self._uplink, self._snapshot = settings.attack, uplink, setup.records.snapshot
        self._running = setup.attacks[suffix] = RunningAttack(settings, context, setup.state, f"attack{suffix}")
        self._nodes = np.array(settings.roster.attackers)
        self.forges = bool(settings.attackers) and reshapes(settings.attack)
        """Whether attackers send anything but what they have trained."""
        self.looks_back = self.forges and settings.attack.spec.looks_back

    def reach_anybody(self, turn: Turn) -> bool:
        """Whether an honest receiver holds a message of theirs, in a round in which they misbehave."""
        return turn.delivery.hears_attackers() and self._running.attacks_in(turn.meaning.round)

    def forge(self, sent: Buffer, turn: Turn, against: Defence) -> Buffer:
        """The buffer with the attackers' messages."""
        f = len(turn.delivery.attackers)
        if not (f and self.forges):
            self._snapshot.note("byzantine", sent.attackers_messages)
            return sent
        opponent, team = Opponent(against, self._uplink.preview(sent, turn)), Team(self._nodes, turn.delivery.attackers)
        view = AttackView(sent, turn, opponent, self._attack, team)
        with nullcontext() if self._attack.spec.pure else view.key.for_users(sent.matrix.device):
            forged = view.shaped(self._running.forger(advance=True)(view))
        of_each = forged.expand(-1, f, -1)
        self._snapshot.note("byzantine", of_each[0] if len(of_each) == 1 else of_each)
        # Equal messages share a row, unless codecs are about to treat each in its own way.
        return sent.with_forged(of_each if self._uplink.link.codecs else forged)
