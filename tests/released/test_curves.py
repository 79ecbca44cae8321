"""The built-in components give the ids, curves and states that they gave at the release."""

from contextlib import nullcontext

import pytest
import safetensors.torch

import monna
from monna import corrections
from tests.released.cases import BUILT_IN, CHECKPOINT_ROUND, CHECKPOINTED
from tests.released.old_defaults import spelt_out
from tests.released.outcome import RECORDED, differences, outcome, recorded, without_kernels, without_shuffling

# These rules meet ties, which at the release went to the honest nodes. Nothing else about them has moved.
CORRECTED = ["rule-bulyan-monna", "rule-bulyan-dsgd", "rule-mda-monna"]


def as_released(name):
    with without_shuffling() if name in CORRECTED else nullcontext():
        return outcome(monna.Trial(**spelt_out(BUILT_IN[name])))


def test_no_recorded_case_is_dropped():
    assert BUILT_IN.keys() == recorded("curves").keys()


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_trial_gives_what_it_gave(name):
    assert differences(as_released(name), recorded("curves")[name]) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_trial_gives_the_same_without_the_kernels(name):
    with without_kernels():
        assert differences(as_released(name), recorded("curves")[name]) == []


@pytest.mark.parametrize("name", CORRECTED)
def test_a_trial_that_has_moved_keeps_its_id_and_names_its_correction(name):
    trial, expected = monna.Trial(**spelt_out(BUILT_IN[name])), recorded("curves")[name]
    assert trial.id == expected["id"]
    assert differences(outcome(trial), expected)
    assert corrections.since(0, trial) == ["shuffled_slots"]


@pytest.mark.parametrize("name", CHECKPOINTED)
def test_a_checkpoint_continues_to_the_recorded_end(name):
    state, expected = safetensors.torch.load_file(RECORDED / f"{name}.safetensors"), recorded("curves")[name]
    later = {round: metrics for round, metrics in expected["curves"].items() if int(round) > CHECKPOINT_ROUND}
    assert differences(outcome(monna.Trial(**spelt_out(CHECKPOINTED[name])), state), expected | {"curves": later}) == []


def test_a_rate_off_by_a_thousandth_shows_in_the_state():
    settings = BUILT_IN["monna-honest"]
    found = outcome(monna.Trial(**settings | {"lr": 1.001 * settings["lr"]}))
    assert differences(found["state"], recorded("curves")["monna-honest"]["state"])


@pytest.mark.parametrize(
    ("rule", "seats", "expected"), [("medoid", 2, 1), ("cge", 3, 1), ("cge", 8, 0), ("median", 2, 0)]
)
def test_rounds_with_a_lone_honest_sender_meet_ties_too(rule, seats, expected):
    protocol = {"name": "fedavg", "clients_per_round": seats}
    trial = monna.Trial(protocol=protocol, n=8, f=3, attack="sign_flip", aggregator=rule)
    assert corrections.since(0, trial) == ["shuffled_slots"] * expected
