"""Quicker ways to the peaks of a rule that says nothing about itself. The first that passes its checks is taken.

1. On a completed stand-in, if the rule does there just what it does on the real vectors.
2. On a rough stand-in, if the rule is blind to the coordinates' order. Its peaks are climbed on the real vectors.
3. On the real vectors.

On each, the rule serves many candidates in one call if `vmap` can follow it.

Each search chooses afresh and by values alone, so a resumed trial chooses the same.
"""

import numpy as np
import torch
from torch import Tensor

from monna.attackers.ladder import COARSE_STEP, FINE_STEP, Ladder, Peaks, around, best_of
from monna.attackers.rehearsal import Rehearsal
from monna.attackers.scene import Change, Scene
from monna.attackers.stand_ins import StandIns
from monna.defence.vmapped import allowed_to_fail
from monna.ops import is_free_to_read

# Below these, stand-ins cost more than they save: coordinates, and numbers that the rule reads at one rung.
_LEAST_COORDINATES, _LEAST_NUMBERS = 2000, 150_000
# A place at which most rules let a forgery in.
_PROBE = 1.0
# Two aggregates agree within this share of their size and the honest spread, and within this share of the mean.
_TOLERANCE, _ROUNDING = 2e-3, 1e-6
# Of the receivers. At the others, rounding may have decided.
_LEAST_AGREEING = 0.85
# A smaller gain, as a share of the score, may be rounding.
_LEAST_GAIN = 1e-5


def peaks_by_shortcuts(real: Rehearsal, ladder: Ladder) -> Peaks | None:
    """None if the rule allows no shortcut, or fails on all. It then tells its error in a call of the plain kind."""
    if not real.scene.opponent.defence.allows_shortcuts:
        return None
    if _suits_stand_ins(real.scene):
        with allowed_to_fail():
            shortcuts = _OnStandIns(real, ladder)
            if peaks := shortcuts.exact_peaks() or shortcuts.climbed_peaks():
                return peaks
    with allowed_to_fail():
        vmapped = real.vmapped()
        return ladder.peaks(vmapped, vmapped.draws_needed())
    return None


def _suits_stand_ins(scene: Scene) -> bool:
    """Codecs need whole vectors, and the checks would stall a GPU."""
    d, held = len(scene.mean), sum(inbox.r * inbox.k for inbox in scene.inboxes)
    is_large = d >= _LEAST_COORDINATES and d * held >= _LEAST_NUMBERS
    return is_large and not scene.opponent.preview and is_free_to_read(scene.mean)


class _OnStandIns:
    def __init__(self, real: Rehearsal, ladder: Ladder) -> None:
        self._real, self._ladder, self._stand_ins = real, ladder, StandIns(real.scene)
        self._probe = ladder.on_each_line(np.array([_PROBE]), real)
        # Before any stand-in, so that whatever the rule sets up in its first call fits the real vectors.
        self._at_probe = self._at_receiver(0, real, self._probe)

    def exact_peaks(self) -> Peaks | None:
        """A selection may agree by chance, so it is checked where that is hardest: on either side of a peak.

        It is also checked at the ladder's top, since a rule may treat extreme messages in another way.
        """
        ladder, real, stand_ins = self._ladder, self._real, self._stand_ins
        if not stand_ins.can_complete():
            return None
        narrow = stand_ins.narrow().vmapped()
        probed = self._at_receiver(0, narrow, self._probe)
        if not self._agree(self._at_probe, probed, in_length=False):
            return None
        is_mix, wide = self._agree(self._at_probe, probed, in_length=True), stand_ins.wide().vmapped()
        searched = narrow if is_mix else wide
        peaks = ladder.peaks(searched, searched.draws_needed())

        checked = torch.cat([peaks.place, peaks.place + FINE_STEP, torch.full_like(peaks.place, ladder.top)], 2)
        on_narrow, on_wide = (each.offsets(*ladder.candidates(checked)) for each in (narrow, wide))
        if not self._agree(on_wide, on_narrow, is_mix):
            return None
        jumps = _length(self._shared(on_narrow[0::3] - on_narrow[1::3])).nan_to_num(0).sum(0)
        truth, told = (self._at_receiver(int(jumps.argmax()), each, checked) for each in (real, narrow))
        return peaks if self._agree(truth, told, is_mix) else None

    def climbed_peaks(self) -> Peaks | None:
        """Where no real peak is found near a rough one, or the ladder's top beats it, the whole ladder is tried."""
        ladder, real, rough = self._ladder, self._real.vmapped(), self._stand_ins.rough().vmapped()
        draws = rough.draws_needed()
        guess = ladder.peaks(rough, draws)
        if not self._is_blind_to_order(guess.place + 2 * COARSE_STEP):
            return None

        def scores_at(places: Tensor) -> Tensor:
            return real.scores(*ladder.candidates(places), draws).reshape(places.shape)

        has_own_z = real.scene.is_apart or len(real.scene.receivers) == 1
        place, score, is_peak = (_bisected if has_own_z else _scanned)(scores_at, guess.place)
        is_peak &= ~_is_above(scores_at(torch.full_like(place, ladder.top)), score)
        peaks = Peaks(place, score, guess.is_rising)
        if len(unsure := np.flatnonzero(~is_peak.flatten(1).all(1))):
            some = real.of_receivers(unsure) if real.scene.is_apart else real
            for column, rows in zip(peaks, ladder.of_receivers(unsure).peaks(some, draws), strict=True):
                column[unsure] = rows
        return peaks

    def _is_blind_to_order(self, places: Tensor) -> bool:
        """Tried at the probe and these places. A rule that goes by layers is not, and has a peak for each layer."""
        scene, first = self._real.scene, np.array([0])
        order = torch.from_numpy(scene.inboxes[0].key("order").rng().permutation(len(scene.mean)))
        shuffled = Rehearsal(scene.of_receivers(first).in_other_coordinates(lambda rows: rows.index_select(-1, order)))
        truths = self._at_probe, self._at_receiver(0, self._real, places)
        for tried, truth in zip((self._probe, places), truths, strict=True):
            told = shuffled.offsets(*self._ladder.of_receivers(first).candidates(tried[:1]))
            if not (_length(told - truth[..., order]) <= self._tolerance(truth, lambda rows: rows)).all():
                return False
        return True

    def _at_receiver(self, number: int, rehearsal: Rehearsal, places: Tensor) -> Tensor:
        """The `offsets` of just one receiver."""
        one, own = np.array([number]), places[number, None] if rehearsal.scene.is_apart else places
        return rehearsal.of_receivers(one).offsets(*self._ladder.of_receivers(one).candidates(own))

    def _agree(self, offsets: Tensor, others: Tensor, in_length: bool) -> bool:
        """Whether most receivers' aggregates agree on the shared coordinates, and perhaps in their whole length."""
        gaps = _length(self._shared(offsets) - self._shared(others))
        agrees = gaps <= self._tolerance(offsets, self._shared)
        if in_length:
            agrees &= (_length(offsets) - _length(others)).abs() <= self._tolerance(offsets, lambda rows: rows)
        return bool(agrees.all(0).float().mean() >= _LEAST_AGREEING)

    def _tolerance(self, offsets: Tensor, part_of: Change) -> Tensor:
        size, spread, mean = (
            _length(part_of(each)) for each in (offsets, self._stand_ins.deviation, self._real.scene.mean)
        )
        return _TOLERANCE * (size + spread) + _ROUNDING * mean

    def _shared(self, rows: Tensor) -> Tensor:
        shared = self._stand_ins.shared
        return rows[..., shared] if rows.shape[-1] == len(self._real.scene.mean) else rows[..., : len(shared)]


def _bisected(scores_at: Change, guess: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The best place within half a rung of the guess, its score, and whether it is a peak and no end of that span."""
    steps = FINE_STEP * np.array([8, 4, 2, 1])
    place = lowest = guess - steps[0]
    score = scores_at(place)
    for step in steps:
        tried = scores_at(place + step)
        gains = _is_above(tried, score)
        place, score = torch.where(gains, place + step, place), torch.where(gains, tried, score)
    return place, score, (place > lowest) & (place < lowest + steps.sum())


def _scanned(scores_at: Change, guess: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The same for receivers that share a z. Each adds a tooth to the score, so bisecting might climb a lower one."""
    places = ((guess / COARSE_STEP).floor() + torch.arange(-3, 4)) * COARSE_STEP
    scores = scores_at(places)
    place, score = best_of(places, scores)
    is_peak, nearby = _is_above(score, scores[..., :1].maximum(scores[..., -1:])), around(place, FINE_STEP)
    return *best_of(torch.cat([place, nearby], 2), torch.cat([score, scores_at(nearby)], 2)), is_peak


def _is_above(score: Tensor, other: Tensor) -> Tensor:
    return score > other + _LEAST_GAIN * other.abs()


def _length(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=-1)
