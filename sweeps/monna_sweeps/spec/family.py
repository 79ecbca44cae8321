"""Planning once for all the trials that differ only in numbers such as the rate and the seed."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any, NamedTuple, Self, TypeVar, cast

import monna
from monna.capture import Capture
from monna.config.options import validated
from monna.config.settings import DIALS, Settings
from monna.planning import resolving
from monna_sweeps.spec import labels

T = TypeVar("T")

_looked_at: ContextVar[set[str] | None] = ContextVar("looked_at", default=None)


def dials_in(values: dict[str, Any]) -> dict[str, Any]:
    """Those of a cell's values in which the trials of a family may differ. Null is none, since it unsets a setting."""
    return {key: value for key, value in values.items() if key in DIALS and type(value) in (int, float, str)}


class Family:
    """The trials that have these `written` settings, but for the values of the `varied` dials."""

    def __init__(self, written: dict[str, Any], varied: list[str], capture: Capture) -> None:
        self.written, self._varied = written, varied
        attack, self.attack_label = labels.split(written.get("attack"))
        settings = resolving.resolved(written | {"attack": attack} if self.attack_label else written, capture)
        self.first = monna.Trial.model_construct(**settings)
        """Each of its settings is valid. Whether they go together is for `consistency.check` to say."""
        self._first_dials = self.first.dials()
        self._read: list[str] = []
        """The varied dials that some question has read."""
        self._answers: dict[tuple[object, ...], Any] = {}

    def member(self, written: dict[str, Any]) -> Member:
        """The one with these values of the varied dials."""
        valid = validated(Settings, written)
        return Member(self, self._first_dials | {key: getattr(valid, key) for key in written})

    def answer(self, question: Callable[[monna.Trial], T], member: Member) -> T:
        if not self._varied:
            return question(self.first)
        if (case := self._case(question, member)) not in self._answers:
            answer, read = _watched(question, member.trial())
            self._read = [key for key in self._varied if key in read or key in self._read]
            case = self._case(question, member)
            self._answers[case] = answer
        return cast(T, self._answers[case])

    def _case(self, question: object, member: Member) -> tuple[object, ...]:
        return question, *[(key, member.dials[key]) for key in self._read]


class Member(NamedTuple):
    """One trial of a family."""

    family: Family
    dials: dict[str, Any]

    def trial(self) -> monna.Trial:
        return self.family.first.model_copy(update=self.dials)

    def ask(self, question: Callable[[monna.Trial], T]) -> T:
        """`question(self.trial())`. Another member's answer serves, unless it rests on a dial in which they differ."""
        return self.family.answer(question, self)


def _watched(question: Callable[[monna.Trial], T], trial: monna.Trial) -> tuple[T, set[str]]:
    """The answer, and the names of the attributes that the question has read."""
    stand_in, read = _Watched.model_construct(**vars(trial)), set[str]()
    token = _looked_at.set(read)
    try:
        answer = question(stand_in)
    finally:
        _looked_at.reset(token)
    # Iterating over the settings, or dumping them, reads them all.
    return answer, set(DIALS) if "__dict__" in read else read


class _Watched(monna.Trial):
    def __getattribute__(self, name: str) -> Any:
        if (read := _looked_at.get()) is not None:
            read.add(name)
        return object.__getattribute__(self, name)

    def model_copy(self, **options: Any) -> Self:
        # The copy is watched in its turn, so making it counts as no reading.
        return Context().run(super().model_copy, **options)
