import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monna import ops
from monna.exchange.pool import Pool
from tests.core.definitions import near_median


@pytest.mark.parametrize("k", range(1, 14))
def test_the_network_sorts_every_column_of_zeros_and_ones(k):
    x = torch.tensor(list(itertools.product([0.0, 1.0], repeat=k))).T.contiguous()
    for trim in range((k + 1) // 2):
        expected = x.sort(0).values[trim : k - trim].mean(0)
        torch.testing.assert_close(ops.trimmed_mean(x, torch.arange(k)[None], trim)[0], expected)


@given(st.integers(1, 40), st.sampled_from([1, 7, 49, 65]), st.sampled_from([1, 8, 207, 209, 513, 1100]), st.data())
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


@pytest.mark.parametrize("count", range(8))
def test_the_lowest_with_ties_and_nan(count, either_path):
    scores = np.random.default_rng(0).choice([-np.inf, -0.0, 0, 1, 2, np.inf, np.nan], (30, 7, 6))
    ranks = np.argsort(np.argsort(scores, kind="stable"))
    np.testing.assert_array_equal(ops.lowest(torch.tensor(scores), count), ranks < count)
