"""Corrections of the simulator that left trials their ids. CHANGELOG.md explains each.

A stored run records the revision that trained it, so a trial whose run is from before a correction is trained again.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from monna.config.choice import Choice
from monna.config.settings import Settings
from monna.errors import SettingError

if TYPE_CHECKING:
    from monna.training.building import Outline

REVISION = 3
OVERFLOW = "overflow_diverges"
"""Of revision 1. It shows in a result, as a finished trial with no finite loss, and not in the settings."""

# These choose among equals by slot, and meet equals without any help.
_TIED_RULES = ("bulyan", "mda")
_CLIPPING_STEPS = ("arc", "clipping")
_ONCE_SEARCHED_APART = 24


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


def _mentions(choice: Choice, pattern: str) -> bool:
    """What a plug-in calls cannot be told from the settings, so its text has to do."""
    return any(re.search(pattern, text) for source in choice.sources() for text in source.texts().values())


def _shared_one_z(settings: Settings) -> bool:
    attack = settings.attack
    is_ascent_apart = attack.options.get("apart") and attack.options.get("z") == "search"
    has_many_peers = settings.honest > _ONCE_SEARCHED_APART and not settings.protocol().has_server
    return has_many_peers and not settings.topology and bool(is_ascent_apart or _mentions(attack, r"\bapart\s*="))


def _searched_blindly(settings: Settings) -> bool:
    attack, steps = settings.attack, (*settings.pre_aggregators, settings.aggregator)
    seeks_z = _mentions(attack, r"\.(strongest|push)\(")
    tries_messages = attack.options.get("boost") == "search" or _mentions(attack, r"\.defend\(")
    may_draw = any(step.spec.random or _mentions(step, r"rand|\.key\b|\.shuffles\(") for step in steps)
    return (seeks_z and may_draw) or ((seeks_z or tries_messages) and bool(settings.uplink))


def _calls_clipping_by_name(settings: Settings) -> bool:
    """As through `monna.aggregate`, where the id does not show that the default radius has changed."""
    return any(_mentions(choice, r"""["'](centered_)?clipping["']""") for choice in settings.components())


def _model_may(settings: Settings, trait: Callable[["Outline"], bool]) -> bool:
    # Commands that only read the store need `REVISION`, and should not wait for torch.
    from monna.data import loading
    from monna.training import building

    if settings.model.entry.built_in:
        return False
    try:
        return trait(building.outline(settings.model, loading.facts(settings.dataset, None, settings)))
    except SettingError:  # it keeps state outside its buffers, and is now refused
        return True


def _shared_buffers(settings: Settings) -> bool:
    return _model_may(settings, lambda outline: outline.has_unusual_buffers)


def _edited_weights_in_private(settings: Settings) -> bool:
    sends_every_edit = settings.protocol.name in ("fedavg", "scaffold", "adaptive_fedavg")
    if not settings.privacy or sends_every_edit:
        return False
    return _model_may(settings, lambda outline: outline.edits_parameters)


CORRECTIONS = (
    Correction("shuffled_slots", 1, _goes_by_slots),
    Correction("bounded_statistics", 2, _averages_statistics),
    Correction("own_z_for_each", 3, _shared_one_z),
    Correction("search_sees_the_channel", 3, _searched_blindly),
    Correction("radius_follows_the_scale", 3, _calls_clipping_by_name),
    Correction("own_buffers", 3, _shared_buffers),
    Correction("private_edits", 3, _edited_weights_in_private),
)


def since(revision: int, settings: Settings) -> list[str]:
    """The corrections after that revision which may change this trial's result."""
    return [each.name for each in CORRECTIONS if each.revision > revision and each.may_change(settings)]
