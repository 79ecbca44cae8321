"""Corrections of the simulator that left trials their ids. docs/upgrading.md explains each.

A stored run records the revision that trained it, so those from before a correction can be told apart.
"""

from collections.abc import Callable
from dataclasses import dataclass

from monna.config.settings import Settings

REVISION = 2
OVERFLOW = "overflow_diverges"
"""Of revision 1. It shows in a result, as a finished trial with no finite loss, and not in the settings."""

# These choose among equals by slot, and meet equals without any help.
_TIED_RULES = ("bulyan", "mda")
_CLIPPING_STEPS = ("arc", "clipping")


@dataclass(frozen=True)
class Correction:
    name: str
    revision: int
    may_change: Callable[[Settings], bool]


def _goes_by_slots(settings: Settings) -> bool:
    rule, steps = settings.aggregator, settings.pre_aggregators
    k, _ = settings.protocol().inbox(settings)
    meets_ties = (
        rule.name in _TIED_RULES
        or rule.options.get("neighbours") == 1
        or (rule.name in ("krum", "multi_krum") and not settings.f_declared)
        or (rule.name == "cge" and any(step.name in _CLIPPING_STEPS for step in steps))
        # A lone honest vector is as far from a forged one as that is from it, and as long as its negative.
        or (k - settings.attackers <= 1 and rule.name in ("medoid", "cge", "aksel", "nna"))
        or (rule.name == "medoid" and any(step.name == "bucketing" for step in steps))
        or (rule.name == "meamed" and bool(settings.uplink))
    )
    return bool(settings.attackers) and (meets_ties or not all(step.entry.built_in for step in (rule, *steps)))


def _averages_statistics(settings: Settings) -> bool:
    may_have_some = settings.model.name not in ("linear", "mlp", "cnn")
    return may_have_some and settings.defends and settings.protocol().has_server


CORRECTIONS = (
    Correction("shuffled_slots", 1, _goes_by_slots),
    Correction("bounded_statistics", 2, _averages_statistics),
)


def since(revision: int, settings: Settings) -> list[str]:
    """The corrections after that revision which may change this trial's result."""
    return [each.name for each in CORRECTIONS if each.revision > revision and each.may_change(settings)]
