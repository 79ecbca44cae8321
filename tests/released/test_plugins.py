"""Plug-ins written from the docs of release 0.1 give what they gave. So do the others, once they are upgraded."""

import pytest

import monna
from tests.released.cases import PLUGGED_IN, PLUGINS, UPGRADED
from tests.released.old_defaults import spelt_out
from tests.released.outcome import differences, outcome, recorded

# Its protocol chose the key from which `rand_k` draws, which the exchange now does.
DRAWS_OTHERWISE = "plugin-mail-label_flip"


def outcome_of(settings):
    monna.plugins.use(PLUGINS)
    return outcome(monna.Trial(**spelt_out(settings)))


def test_no_recorded_case_is_dropped():
    assert PLUGGED_IN.keys() | UPGRADED.keys() == recorded("plugins").keys()


@pytest.mark.parametrize("name", PLUGGED_IN)
def test_a_trial_gives_what_it_gave(name):
    assert differences(outcome_of(PLUGGED_IN[name]), recorded("plugins")[name]) == []


@pytest.mark.parametrize("name", [name for name in UPGRADED if name != DRAWS_OTHERWISE])
def test_an_upgraded_protocol_gives_the_curves_that_it_gave(name):
    assert differences(outcome_of(UPGRADED[name])["curves"], recorded("plugins")[name]["curves"]) == []
