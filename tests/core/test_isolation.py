"""No trial can change what another reads."""

from pathlib import Path

import pytest
import torch

import monna

ILL_BEHAVED = Path(__file__).with_name("ill_behaved.py")


def finals(**settings):
    simulation = monna.Simulation(monna.Trial(n=6, rounds=3, **settings))
    while not simulation.finished:
        simulation.advance()
    return simulation.evaluate()


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "scaling", "f": 1, "attack": "ascent"},
        {"model": "scaling", "protocol": {"name": "fedavg", "local_steps": 1}},
        {"model": "in_place_layer"},
        {"attack": "scribbling", "f": 1},
        {"attack": "smearing", "f": 1},
        {"aggregator": "erasing", "trusted": 20},
        {"task": "shifting"},
        {"partition": "sorting"},
        {"augmentation": "blanking"},
        {"protocol": "vandal"},
    ],
    ids=str,
)
def test_a_plain_trial_is_the_same_after_an_ill_behaved_one(settings, either_path):
    monna.plugins.use([ILL_BEHAVED])
    data = monna.Trial().load_data()
    before, alone = [tensor.clone() for tensor in (data.train_x, data.train_y, data.test_x, data.test_y)], finals()
    first = finals(**settings)
    assert finals() == alone
    assert all(map(torch.equal, before, (data.train_x, data.train_y, data.test_x, data.test_y)))
    assert finals(**settings) == first


def test_a_model_that_scales_its_input_in_place_scores_as_one_that_copies_it():
    monna.plugins.use([ILL_BEHAVED])
    in_place, copying = ({"name": "scaling", "in_place": flag} for flag in (True, False))
    assert finals(model=in_place, f=1, attack="ascent") == finals(model=copying, f=1, attack="ascent")
