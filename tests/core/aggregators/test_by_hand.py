import pytest
import torch

import monna

LINE = torch.tensor([[0.0], [1], [2], [4], [7], [11], [100]])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("mean", 125 / 7),
        ("median", 4),
        ("trimmed_mean", 5),
        ("meamed", 25 / 6),
        ("nna", 25 / 6),
        ({"name": "nna", "num_closest": 2}, 0.5),
        ("krum", 2),  # its four nearest give 1 + 4 + 4 + 25; those of 4 give 4 + 9 + 9 + 16
        ({"name": "multi_krum", "m": 2}, 3),
        ("medoid", 4),
        ("geometric_median", 4),
        ({"name": "centered_clipping", "radius": 2}, 11 / 7),
    ],
)
def test_on_a_line(rule, expected):
    assert monna.aggregate(rule, LINE, f=1).item() == pytest.approx(expected, abs=1e-4)


def test_ties_go_to_the_lower_index(either_path):
    assert monna.aggregate({"name": "nna", "num_closest": 1}, torch.tensor([[5.0], [1], [-1]])).item() == 1
    assert monna.aggregate("meamed", torch.tensor([[3.0, 1], [2, 2], [1, 3]]), f=1).tolist() == [2.5, 1.5]
    assert monna.aggregate("median", torch.tensor([[1.0], [2], [4], [9]])).item() == 3


def test_krum_returns_a_received_vector_exactly():
    x = torch.randn(9, 1000, generator=torch.Generator().manual_seed(0))
    assert (monna.aggregate("krum", x, f=2) == x).all(1).sum() == 1


def test_bucketing_averages_disjoint_random_groups():
    seen = []
    monna.aggregator("spy")(lambda vectors: seen.append(vectors) or vectors[0])
    for seed in (0, 1):
        monna.aggregate("spy", torch.eye(7), pre_aggregators=[{"name": "bucketing", "size": 3}], seed=seed)
        assert (seen[-1] > 0).sum(1).tolist() == [3, 3, 1]
        assert (seen[-1] > 0).sum(0).tolist() == [1] * 7
        torch.testing.assert_close(seen[-1].sum(1), torch.ones(3))
    assert not torch.equal(*seen)


def test_a_bound_applies_to_what_reaches_the_rule():
    with pytest.raises(monna.BoundError, match="k = 4 vectors with f = 2"):
        monna.aggregate("trimmed_mean", torch.eye(8), f=2, pre_aggregators=["bucketing"])


@pytest.mark.parametrize(("given", "returned"), [(torch.float16, torch.float16), (torch.int64, torch.float32)])
def test_vectors_of_another_type_and_layout(given, returned):
    result = monna.aggregate("median", torch.tensor([[1, 2, 9], [4, 6, 8]], dtype=given).T)
    torch.testing.assert_close(result, torch.tensor([2, 6], dtype=returned), atol=0, rtol=0)


def test_vectors_in_float64_keep_their_digits(in_float64):
    vectors = torch.tensor([[1], [1 + 1e-12], [9]], dtype=torch.float64)
    assert monna.aggregate("median", vectors).item() == 1 + 1e-12
