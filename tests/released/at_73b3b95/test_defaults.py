"""Every default of 73b3b95 is frozen as it was, and those that have changed since are in CHANGELOG.md."""

from pathlib import Path

import pytest

from monna.config import choice, defaults, registry
from monna.config.registry import Default
from tests.released.at_73b3b95.recorded_files import recorded
from tests.released.old_defaults import OLD

THEN = {key: options for key, options in recorded("defaults").items() if key != "trial"}


def entry_of(key):
    kind, name = key.split()
    return registry.KINDS[kind].entries[name]


def test_the_frozen_options_are_those_of_the_release():
    def written(default):
        return default.name if isinstance(default, Default) else choice.as_written(default)

    for key, options in THEN.items():
        frozen = defaults.options_of(entry_of(key))
        optional = {option: value for option, value in options.items() if value != "required"}
        assert {option: written(frozen[option]) for option in optional} == optional, key


def test_the_listed_upgrade_steps_cover_every_default_that_has_changed():
    for key, options in THEN.items():
        entry = entry_of(key)
        upgraded = choice.defaults(entry) | OLD.get(entry.name, {})
        assert {option: upgraded[option] for option in options} == options, key


@pytest.mark.parametrize(("name", "options"), OLD.items())
def test_the_changelog_gives_the_old_spelling(name, options):
    spelling = ", ".join(f"{key}: {value}" for key, value in {"name": name, **options}.items())
    assert f"`{{{spelling}}}`" in (Path(__file__).parents[3] / "CHANGELOG.md").read_text(encoding="utf-8")
