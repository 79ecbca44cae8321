"""Scripts written for the release run, and with the old defaults spelt out they get what they got."""

import pytest

import monna
from tests.released.old_defaults import spelt_out
from tests.released.outcome import differences, recorded, script_results


def without_ids(results):
    return {name: {key: value for key, value in each.items() if key != "id"} for name, each in results.items()}


@pytest.mark.slow
def test_a_script_gets_what_it_got(monkeypatch):
    build = monna.Trial.__init__
    monkeypatch.setattr(monna.Trial, "__init__", lambda *given, **settings: build(*given, **spelt_out(settings)))
    assert differences(script_results("simulator"), recorded("scripts")["simulator"]) == []


def test_a_notebook_gets_what_it_got_under_ids_that_now_cover_its_code():
    assert differences(without_ids(script_results("notebook")), without_ids(recorded("scripts")["notebook"])) == []
