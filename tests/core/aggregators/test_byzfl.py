"""Agreement with ByzFL, with options set where the definitions differ."""

import byzfl
import numpy as np
import pytest
import torch

import monna

K, F = 11, 2


@pytest.fixture(params=range(3))
def x(request, in_float64):
    rng = np.random.default_rng(request.param)
    return rng.normal(size=(K, 30)) * rng.uniform(0.5, 3, size=(K, 1))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("mean", byzfl.Average),
        ("median", byzfl.Median),
        ("trimmed_mean", lambda: byzfl.TrMean(F)),
        ("meamed", lambda: byzfl.Meamed(F)),
        ({"name": "krum", "neighbours": K - F - 1}, lambda: byzfl.Krum(F)),
        ({"name": "multi_krum", "neighbours": K - F - 1}, lambda: byzfl.MultiKrum(F)),
        ({"name": "geometric_median", "iterations": 3, "smoothing": 0.1, "start": "zero"}, byzfl.GeometricMedian),
        ({"name": "centered_clipping", "radius": 100}, byzfl.CenteredClipping),
        ({"name": "centered_clipping", "radius": 2, "iterations": 3}, lambda: byzfl.CenteredClipping(L=3, tau=2.0)),
        ("mda", lambda: byzfl.MDA(F)),
    ],
)
def test_rule(x, ours, theirs):
    np.testing.assert_allclose(monna.aggregate(ours, torch.tensor(x), F), theirs()(x.copy()), atol=1e-10)


def test_nna(x):
    np.testing.assert_allclose(monna.aggregate("nna", torch.tensor(x), F, x[3]), byzfl.MoNNA(F, idx=3)(x), atol=1e-10)


@pytest.mark.parametrize(("ours", "theirs"), [("smea", byzfl.SMEA), ("caf", byzfl.CAF)])
def test_spectral_rule(x, ours, theirs, monkeypatch):
    """ByzFL fixes its number of power steps at 1 in a nested function's default, which this raises until it converges.

    Its CAF also scales by vectors that have lost all weight, so the two agree while the first two passes decide.
    """
    code = theirs.__call__.__code__
    constants = tuple((400,) if constant == (1,) else constant for constant in code.co_consts)
    monkeypatch.setattr(theirs.__call__, "__code__", code.replace(co_consts=constants))
    np.random.seed(0)
    f = F if ours == "smea" else 1
    np.testing.assert_allclose(monna.aggregate(ours, torch.tensor(x), f), theirs(f)(x), atol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("nnm", byzfl.NNM(F)), ("arc", byzfl.ARC(F)), ({"name": "clipping", "radius": 2}, byzfl.Clipping())],
)
def test_pre_aggregator(x, ours, theirs):
    np.testing.assert_allclose(after(ours, x), theirs(x.copy()), atol=1e-10)


def test_bucketing(x, monkeypatch):
    """Given the same shuffle, which one-hot vectors reveal."""
    step = {"name": "bucketing", "size": 3}
    order = np.concatenate([np.flatnonzero(bucket) for bucket in after(step, np.eye(K))])
    monkeypatch.setattr(np.random, "permutation", lambda vectors: vectors[order])
    np.testing.assert_allclose(after(step, x), byzfl.Bucketing(3)(x), atol=1e-10)


def after(step, x):
    seen = []
    monna.aggregator("spy")(lambda vectors: seen.append(vectors.numpy()) or vectors[0])
    monna.aggregate("spy", torch.tensor(x), F, pre_aggregators=[step])
    return seen[0]
