"""The attack that a rule which predicts its senders cannot tell from them."""

import torch

import monna

SERVER = {"protocol": "dsgd", "n": 15, "f": 3, "momentum": 0.9, "lr": 0.3, "model": {"name": "mlp", "hidden": 8}}


def test_its_first_push_is_z_times_the_pace_times_the_honest_deviation():
    seen = monna.Simulation(monna.Trial(**SERVER, attack="steady")).step()
    push = (seen.byzantine[0] - seen.momentum.mean(0)).abs()
    torch.testing.assert_close(push[-20:-10], 1.3 * 0.07 * seen.momentum.std(0)[-20:-10])


def test_fl_detector_catches_a_search_and_misses_it():
    def recall(attack):
        simulation = monna.Simulation(monna.Trial(**SERVER, aggregator="fl_detector", attack=attack))
        simulation.run(25)
        return simulation.records()["detection"]["recall"]

    assert recall("steady") == 0
    assert recall("ascent") > 0.3
