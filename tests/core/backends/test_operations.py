import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import monna
from monna import ops
from monna.backends.plain import Plain
from monna.context.meaning import Meaning
from monna.defence.pool import Pool
from tests.core.definitions import near_median


@pytest.mark.parametrize("k", range(1, 14))
def test_the_network_sorts_every_column_of_zeros_and_ones(k):
    x = torch.tensor(list(itertools.product([0.0, 1.0], repeat=k))).T.contiguous()
    for trim in range((k + 1) // 2):
        expected = x.sort(0).values[trim : k - trim].mean(0)
        torch.testing.assert_close(ops.trimmed_mean(x, torch.arange(k)[None], trim)[0], expected)


@given(st.integers(1, 40), st.sampled_from([1, 7, 49, 65]), st.sampled_from([1, 8, 223, 225, 513, 1100]), st.data())
def test_any_shape_with_repeats_and_ties(either_path, k, r, d, data):
    rng, trim = np.random.default_rng(k), data.draw(st.integers(0, (k - 1) // 2))
    x, received = rng.integers(-5, 5, (k + 1, d)).astype(np.float32), rng.integers(0, k + 1, (r, k))
    arguments, weights = (torch.tensor(x), torch.tensor(received)), rng.normal(size=(r, k + 1))
    expected = np.sort(x[received], 1)[:, trim : k - trim].mean(1)
    np.testing.assert_allclose(ops.trimmed_mean(*arguments, trim), expected, atol=1e-6)
    expected = [near_median(x[held], k - trim) for held in received]
    np.testing.assert_allclose(ops.mean_near_median(*arguments, k - trim), expected, atol=1e-6)
    pool = Pool(arguments[0])
    np.testing.assert_allclose(pool.combine(torch.tensor(weights)), weights @ x, atol=1e-4)
    np.testing.assert_array_equal(pool.distances, ((x[:, None] - x) ** 2).sum(2))


@pytest.mark.parametrize("is_spoilt", [False, True], ids=["finite", "one is not"])
@pytest.mark.parametrize(("r", "k", "trim"), [(1, 1, 0), (1, 26, 5), (3, 26, 12), (49, 9, 2), (2, 99, 30)])
@pytest.mark.parametrize(("m", "count", "d"), [(1, 1, 1), (23, 13, 224), (3, 18, 225), (9, 5, 700)])
def test_the_trimmed_mean_of_blends(either_path, m, count, d, r, k, trim, is_spoilt):
    rng = np.random.default_rng(d)
    x, factors = rng.standard_normal((m, d), np.float32), rng.normal(size=(count, m)) / m
    received, factors[1:, 0] = rng.integers(0, count, (r, k)), 0
    blends = factors @ x
    if is_spoilt:
        x[0, 0], blends[0] = np.nan, np.inf
    pool = Pool(torch.tensor(x), torch.zeros(d))
    assert pool.distances.isinf().any() == is_spoilt
    expected = np.sort(blends[received], 1)[:, trim : k - trim].mean(1)
    found = pool.trimmed_mean(torch.tensor(factors), torch.tensor(received), trim)
    np.testing.assert_allclose(found, expected, atol=2e-6)


@pytest.mark.parametrize(("k", "trim"), [(21, 10), (60, 15), (60, 29), (208, 52)])
@pytest.mark.parametrize("count", [1, 2, 9])
def test_many_copies_of_few_blends_give_the_bits_that_a_sort_does(count, k, trim):
    rng = np.random.default_rng(k)
    x = np.c_[rng.integers(-1, 2, (count, 150)), rng.normal(size=(count, 150))].astype(np.float32)
    factors, received = torch.eye(count), torch.tensor(rng.integers(0, count, (3, k)))
    factors[1:2, 0], received[0] = torch.nan, 0
    pool = Pool(torch.tensor(x), torch.zeros(300))
    assert pool.distances.isfinite().all()
    expected = ops.trimmed_mean(pool.combine(factors), received, trim)
    assert torch.equal(pool.trimmed_mean(factors, received, trim), expected)


def test_a_blend_that_is_nan_counts_as_the_largest(either_path):
    pool, factors = Pool(torch.tensor([[1.0], [3.0]])), torch.tensor([[torch.nan, 0], [1, 0], [0, 1]])
    assert pool.distances.isfinite().all()
    assert pool.trimmed_mean(factors, torch.arange(3)[None], 1).item() == 3


@pytest.mark.parametrize("count", range(8))
def test_the_lowest_with_ties_and_nan(count, either_path):
    scores = np.random.default_rng(0).choice([-np.inf, -0.0, 0, 1, 2, np.inf, np.nan], (30, 7, 6))
    ranks = np.argsort(np.argsort(scores, kind="stable"))
    np.testing.assert_array_equal(ops.lowest(torch.tensor(scores), count), ranks < count)


@pytest.mark.parametrize("odd_values", [[], [np.inf, -np.inf, np.nan]], ids=["finite", "not finite"])
@pytest.mark.parametrize(("k", "keep"), [(50, 1), (50, 37), (51, 26), (51, 51)])
def test_many_receivers_near_their_medians_equal_each_alone(k, keep, odd_values):
    rng = np.random.default_rng(k)
    tied, distinct = rng.choice([*range(-9, 9), *odd_values * 3], (60, 40)), rng.normal(size=(60, 40))
    x, received = torch.tensor(np.c_[tied, distinct], dtype=torch.float32), torch.tensor(rng.integers(0, 60, (49, k)))
    expected = Plain().mean_near_median(x, received, keep)
    torch.testing.assert_close(ops.mean_near_median(x, received, keep), expected, equal_nan=True)


@pytest.mark.parametrize("m", [9, 40], ids=["a shared sort", "a table each"])
def test_sums_of_the_nearest_with_repeats_and_a_broken_vector(either_path, m):
    rng = np.random.default_rng(m)
    x, received = rng.integers(-9, 9, (m, 3)).astype(np.float32), rng.integers(0, m, (19, 7))
    distances = ((x[:, None] - x) ** 2).sum(2)
    x[0], distances[0], distances[:, 0] = np.nan, np.inf, np.inf
    pool, rows = Pool(torch.tensor(x), torch.zeros(3)), torch.tensor(received)
    meaning = Meaning(0, monna.Layers({"vector": (3,)}), "models", 1.0, None)
    inbox = monna.BatchedInbox(pool, rows, rows[:, 0], 0, monna.Key("0"), np.arange(19), meaning)
    for count in (1, 4, 6):
        expected = [
            [sum(sorted(distances[own, np.delete(held, slot)])[:count]) for slot, own in enumerate(held)]
            for held in received
        ]
        np.testing.assert_array_equal(inbox.nearest_sums(count), expected)


@pytest.mark.parametrize(
    ("weigh", "expected"),
    [
        (lambda x: ops.lowest(x.double().norm(dim=1), 2), [1, 1, 0]),
        (lambda x: ops.lowest(ops.squared_distances(ops.centred_gram(x, x[0], x[:0])).sum(1), 1), [0, 1, 0]),
        (lambda x: ops.lowest(torch.tensor([3, 1, 2]), 2) / 2, [0, 0.5, 0.5]),
        (lambda x: ops.on_device(np.array([0.5, 0.25, 0.25]), x), [0.5, 0.25, 0.25]),
        (lambda x: ops.sorted_rows(-x)[:, 0], [-1, -2, -6]),
        (lambda x: ops.deviation(x.T, x.mean(1)) * 2**0.5, [1, 2, 6]),
    ],
    ids=["lowest", "lowest distances", "lowest whole numbers", "on_device", "sorted_rows", "deviation"],
)
def test_results_can_weigh_the_updates(weigh, expected, either_path):
    updates = torch.tensor([[1.0, 0], [2, 0], [6, 0]])
    torch.testing.assert_close(weigh(updates) @ updates, torch.tensor(expected, dtype=torch.float32) @ updates)


def test_a_rule_can_multiply_its_choice_with_its_updates():
    @monna.aggregator
    class Shortest(monna.Rule):
        def apply(self, state, inbox):
            return ops.lowest(inbox.norms(), 2) @ inbox.updates / 2, state

    assert monna.aggregate("shortest", torch.tensor([[1.0], [9], [2]])).tolist() == [1.5]
