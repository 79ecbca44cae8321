"""The components of 73b3b95 give the ids, curves and states that they gave."""

import pytest
import safetensors.torch

import monna
from tests.released.at_73b3b95.cases import CHECKPOINTED, PLUGINS, TRIALS
from tests.released.at_73b3b95.recorded_files import RECORDED, audit_ids, recorded
from tests.released.cases import CHECKPOINT_ROUND
from tests.released.old_defaults import spelt_out
from tests.released.outcome import differences, outcome


def trial_named(name):
    monna.plugins.use(PLUGINS)
    return monna.Trial(**spelt_out(TRIALS[name]))


def test_no_recorded_case_is_dropped():
    assert TRIALS.keys() == recorded("curves").keys()


@pytest.mark.parametrize("name", TRIALS)
def test_a_trial_gives_what_it_gave(name):
    assert differences(outcome(trial_named(name)), recorded("curves")[name]) == []


@pytest.mark.parametrize("name", CHECKPOINTED)
def test_a_checkpoint_continues_to_the_recorded_end(name):
    state, expected = safetensors.torch.load_file(RECORDED / f"{name}.safetensors"), recorded("curves")[name]
    later = {round: metrics for round, metrics in expected["curves"].items() if int(round) > CHECKPOINT_ROUND}
    assert differences(outcome(trial_named(name), state), expected | {"curves": later}) == []


def test_the_frozen_audits_name_the_trials_that_they_named():
    assert audit_ids() == recorded("audits")
