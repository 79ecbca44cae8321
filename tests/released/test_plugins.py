"""Plug-in files written for the release load unchanged, and give what they gave."""

import pytest

import monna
from tests.released.cases import PLUGGED_IN, PLUGINS
from tests.released.old_defaults import spelt_out
from tests.released.outcome import differences, outcome, recorded


def test_no_recorded_case_is_dropped():
    assert PLUGGED_IN.keys() == recorded("plugins").keys()


@pytest.mark.parametrize("name", PLUGGED_IN)
def test_a_trial_gives_what_it_gave(name):
    monna.plugins.use(PLUGINS)
    assert differences(outcome(monna.Trial(**spelt_out(PLUGGED_IN[name]))), recorded("plugins")[name]) == []
