"""Later versions may add names, parameters and flags, but remove none."""

import importlib

import pytest

from tests.released import interface
from tests.released.outcome import recorded

NAMES = recorded("names")


@pytest.mark.parametrize("module", NAMES["defined"])
def test_a_module_keeps_its_names(module):
    imported = importlib.import_module(module)
    assert [name for name in NAMES["defined"][module] if not hasattr(imported, name)] == []


@pytest.mark.parametrize("name", NAMES["parameters"])
def test_an_export_takes_what_it_took(name):
    then, now = NAMES["parameters"][name], interface.parameters(name)
    assert now["positional"][: len(then["positional"])] == then["positional"]
    assert set(now["keyword"]) >= set(then["keyword"])
    assert set(now["required"]) <= set(then["required"])


@pytest.mark.parametrize("command", NAMES["flags"])
def test_a_command_keeps_its_flags(command):
    assert set(interface.flags()[command]) >= set(NAMES["flags"][command])
