import numpy as np
import pytest
import torch

import monna
from tests.core.definitions import RULES


def test_a_round_aggregates_the_gradients_steps_and_aggregates_the_models():
    trial = monna.Trial(protocol="learn", n=7, f=2, f_declared=0, attack="sign_flip", aggregator="median", lr=0.5)
    simulation = monna.Simulation(trial)

    def median(rows):
        rows = rows.double().numpy()
        return np.tile(RULES["median"](np.vstack([rows, -rows.mean(0), -rows.mean(0)]), 0, None), (5, 1))

    for _ in range(3):
        state = simulation.state_dict()
        state["models"] += 0.01 * torch.randn(state["models"].shape, generator=torch.Generator().manual_seed(0))
        simulation.load_state_dict(state)
        snapshot = simulation.step()
        np.testing.assert_allclose(
            snapshot.local, state["models"].numpy() - 0.5 * median(snapshot.gradients), atol=1e-6
        )
        np.testing.assert_allclose(snapshot.mixed, median(snapshot.local), atol=1e-6)


def test_round_t_has_batches_of_t_plus_one_until_the_shard_is_used_whole():
    sizes = []

    @monna.attack
    class Watching(monna.DataAttack):
        def poison(self, batch):
            sizes.append(len(set(batch.examples.tolist())))
            return batch.x, batch.y

    data = monna.Data(torch.rand(20, 3), torch.arange(20) % 2, torch.rand(4, 3), torch.arange(4) % 2)
    trial = monna.Trial(protocol="learn", n=5, f=1, attack="watching", validation=0, rounds=6)
    monna.Simulation(trial, data=data).run()
    assert trial.aggregator.name == "trimmed_mean"
    assert sizes == [1, 2, 3, 4, 4, 4]


def test_it_learns_under_attack():
    simulation = monna.Simulation(monna.Trial(protocol="learn", n=10, f=1, attack="sign_flip", lr=0.3, rounds=40))
    simulation.run()
    assert simulation.evaluate()["final_test_accuracy"] > 0.85


def test_a_setting_that_it_would_ignore_is_refused_unless_null():
    assert monna.Trial(protocol="learn", batch_size=None, momentum=None).id == monna.Trial(protocol="learn").id
    with pytest.raises(monna.SettingError, match="write `batch_size: null`"):
        monna.Trial(protocol="learn", batch_size=50)
