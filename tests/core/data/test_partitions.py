import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import monna

LABELS = np.arange(1000) % 10


def deal(partition, n, seed=0):
    return monna.Trial(partition=partition, n=n).partition(LABELS, n, np.random.default_rng(seed))


def counts(shards):
    return np.stack([np.bincount(LABELS[shard], minlength=10) for shard in shards])


@pytest.mark.parametrize(
    "partition", ["iid", "dirichlet", {"name": "dirichlet", "alpha": 1e-3}, "shards", "similarity"], ids=str
)
@given(st.integers(5, 300), st.integers(0, 99))
def test_disjoint_complete_and_never_empty(partition, n, seed):
    shards = deal(partition, n, seed)
    assert len(shards) == n
    assert sorted(np.concatenate(shards)) == list(range(1000))
    assert min(map(len, shards)) >= 2


@pytest.mark.parametrize("alpha", [0.2, 5])
def test_dirichlet_shares_have_the_right_variance(alpha):
    shares = np.stack([counts(deal({"name": "dirichlet", "alpha": alpha}, 5, seed)) for seed in range(100)]) / 100
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.1)


def test_shards_hold_exactly_their_number_of_classes():
    assert (counts(deal({"name": "shards", "classes_per_node": 3}, 7)) > 0).sum(1).tolist() == [3] * 7


def test_similarity_runs_from_sorted_to_random():
    for gamma, least, most in ((0, 100, 100), (0.5, 45, 62), (1, 10, 22)):
        assert least <= counts(deal({"name": "similarity", "gamma": gamma}, 10)).max(1).mean() <= most


def test_an_empty_shard_is_refused():
    monna.partition("greedy")(lambda labels, n, rng: [np.arange(len(labels))] + [[]] * (n - 1))
    with pytest.raises(monna.SettingError, match="leaves node 1 none"):
        monna.Simulation(monna.Trial(partition="greedy"))
