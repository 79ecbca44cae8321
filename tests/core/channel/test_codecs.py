import math

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st

import monna
from monna.channel.link import Link
from monna.components.codecs.hadamard import hadamard
from monna.config import registry
from monna.config.choice import choose
from monna.config.registry import Default
from monna.keys import CPU, Key

NAMES = [name for name, entry in registry.codec.entries.items() if entry.built_in]
EVERY = [
    *NAMES,
    {"name": "linear", "stochastic": True, "hadamard": True},
    [{"name": "top_k", "error_feedback": True}, "qsgd"],
]
bits = st.integers(1, 8)


@st.composite
def tensors(draw, least=2):
    """Three senders' values, of any size and scale, some with heavy tails."""
    rng, size = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(least, 700))
    values = rng.standard_t(draw(st.sampled_from([2, 30])), (3, size)) + draw(st.sampled_from([0, 3]))
    return torch.tensor(values * 10.0 ** draw(st.integers(-25, 25)), dtype=torch.float32)


def link_of(stages, sizes, senders=3):
    stages = stages if isinstance(stages, list) else [stages]
    codecs = [choose(Default(registry.codec, ""), stage, "")() for stage in stages]
    return Link(codecs, sizes, senders, {}, CPU, "uplink")


def sent(stages, x, sizes=None, link=None, reference=None, seed=0):
    decoded = x.clone()
    link = link or link_of(stages, sizes or [x.shape[1]], len(x))
    link.send(decoded, np.arange(len(x)), Key(str(seed)), reference)
    return decoded.double()


def span(x):
    return x.double().amax(1, keepdim=True) - x.double().amin(1, keepdim=True)


def norms(x):
    return x.double().norm(dim=1, keepdim=True)


def assert_within(decoded, x, bound):
    rounding = 2e-6 * x.abs().amax(1, keepdim=True).double()
    assert ((decoded - x).abs() <= bound + rounding).all()


def most_distinct(decoded):
    return max(len(row.unique()) for row in decoded)


def normal(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@given(tensors(), bits, st.booleans())
def test_linear(x, bits, stochastic):
    decoded = sent({"name": "linear", "bits": bits, "stochastic": stochastic}, x)
    assert_within(decoded, x, span(x) / (2**bits - 1) / (1 if stochastic else 2))
    assert most_distinct(decoded) <= 2**bits


@given(tensors(), bits)
def test_linear_after_hadamard(x, bits):
    decoded = sent({"name": "linear", "bits": bits, "hadamard": True}, x)
    # Rotated entries lie within ±‖x‖, and there are fewer than twice as many.
    assert (norms(decoded - x) <= norms(x) * math.sqrt(2 * x.shape[1]) / (2**bits - 1)).all()


def test_hadamard_is_the_orthonormal_transform():
    for size in (1, 2, 32, 64, 2048):
        x = normal(2, size)
        np.testing.assert_allclose(hadamard(x), x.numpy() @ scipy.linalg.hadamard(size) / size**0.5, atol=1e-5)


def test_hadamard_tames_a_spike():
    x = normal(2, 2048)
    x[:, 0] = 100
    errors = [norms(sent({"name": "linear", "bits": 4, "hadamard": flag}, x) - x) for flag in (False, True)]
    assert (errors[1] < errors[0] / 3).all()


@given(tensors(), bits, st.sampled_from([0, 0.05]))
def test_cosine(x, bits, clip_top):
    decoded = sent({"name": "cosine", "bits": bits, "clip_top": clip_top}, x)
    edge = x.double().abs().sort(descending=True).values[:, int(clip_top * x.shape[1]), None]
    half_step = (math.pi - 2 * (edge / norms(x)).acos()) / (2**bits - 1) / 2
    assert_within(decoded, x.double().clamp(-edge, edge), norms(x) * half_step * 1.001)
    assert most_distinct(decoded) <= 2**bits


@given(tensors(), bits)
def test_kmeans(x, bits):
    decoded = sent({"name": "kmeans", "bits": bits}, x)
    # Lloyd's steps start from the even levels and never add error.
    assert (norms(decoded - x) <= norms(sent({"name": "linear", "bits": bits}, x) - x) + 1e-6 * norms(x)).all()
    assert most_distinct(decoded) <= 2**bits


def test_kmeans_finds_the_clusters():
    assert sent({"name": "kmeans", "bits": 1}, torch.tensor([[0.0, 1, 2, 10, 12]])).tolist() == [[1, 1, 1, 11, 11]]


@given(tensors(least=20), bits, bits)
def test_mixed(x, bits, bits_low):
    decoded = sent({"name": "mixed", "bits": bits, "bits_low": bits_low, "share": 0.2}, x)
    parts = x.abs().argsort(descending=True).tensor_split([round(0.2 * x.shape[1])], 1)
    for part, depth in zip(parts, (bits, bits_low), strict=True):
        values = x.gather(1, part)
        assert_within(decoded.gather(1, part), values, span(values) / (2**depth - 1) / 2)
        assert most_distinct(decoded.gather(1, part)) <= 2**depth


@given(tensors(), st.integers(2, 8))
def test_qsgd(x, bits):
    decoded = sent({"name": "qsgd", "bits": bits}, x)
    assert_within(decoded, x, norms(x) / (2 ** (bits - 1) - 1))
    assert most_distinct(decoded) < 2**bits
    assert (decoded * x >= 0).all()


@given(st.integers(0, 1000), st.integers(2, 10))
def test_lattice(seed, bits):
    stage, rng = {"name": "lattice", "bits": bits, "step": 0.01}, np.random.default_rng(seed)
    reach, reference = 0.01 * 2**bits / 2, torch.tensor(rng.normal(size=(3, 100)), dtype=torch.float32)
    x = reference + torch.tensor(rng.uniform(-1, 1, (3, 100)), dtype=torch.float32) * (reach - 0.006)
    link = link_of(stage, [100])
    assert_within(sent(None, x, link=link, reference=reference), x, 0.005)
    assert link.metrics()["uplink_decoded_wrongly"] == 0

    x[:, :20] = reference[:, :20] + 1.6 * reach
    decoded = sent(None, x, link=link, reference=reference)
    assert_within(decoded, reference, reach)
    assert link.metrics()["uplink_decoded_wrongly"] == 60 / 600
    assert most_distinct(sent(stage, x * 50)) <= 2**bits + 1  # both ends of the range share a code


@given(tensors(), st.sampled_from([0.01, 0.3, 1]))
def test_sparsifiers(x, keep):
    size = x.shape[1]
    count = max(1, round(keep * size))
    top, random = (sent({"name": name, "keep": keep}, x) for name in ("top_k", "rand_k"))
    assert (top != 0).sum(1).tolist() == (random != 0).sum(1).tolist() == [count] * 3
    assert torch.equal(top, x.double() * (x.abs() >= x.abs().topk(count).values[:, -1:]))
    assert (norms(top - x) ** 2 <= (1 - count / size) * norms(x) ** 2).all()
    torch.testing.assert_close(random, x.double() * (random != 0) * size / count, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    "stages",
    [
        {"name": "linear", "bits": 1, "stochastic": True},
        {"name": "linear", "bits": 2, "stochastic": True, "hadamard": True},
        {"name": "qsgd", "bits": 2},
        {"name": "rand_k", "keep": 0.3},
        [{"name": "rand_k", "keep": 0.5}, {"name": "qsgd", "bits": 3}],
    ],
    ids=str,
)
def test_unbiased(stages):
    x = normal(1, 13)
    errors = sent(stages, x.repeat(20_000, 1)) - x
    assert (errors.mean(0).abs() <= 4 * errors.std(0) / 20_000**0.5 + 1e-6).all()
    assert errors.std() > 0.1


@pytest.mark.parametrize("name", ["top_k", "rand_k"])
def test_error_feedback_loses_nothing(name):
    link, x = (
        link_of([{"name": name, "error_feedback": True}, {"name": "linear", "bits": 2}], [30, 20]),
        normal(60, 3, 50),
    )
    x[7, 1, :30] = 2  # a constant tensor leaves the memory as it is
    total = sum(sent(None, message, link=link, seed=t) for t, message in enumerate(x))
    torch.testing.assert_close(total.float() + link.state["uplink.memory0"], x.sum(0), atol=1e-4, rtol=0)
    assert link.state["uplink.memory0"].abs().max() < 20


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([], 32 * 1000),
        ({"name": "linear", "bits": 3}, 1 + 64 + 3000),
        ({"name": "linear", "bits": 3, "hadamard": True}, 1 + 64 + 64 + 3 * 1024),
        ({"name": "cosine", "bits": 2}, 1 + 64 + 2000),
        ({"name": "kmeans", "bits": 4}, 1 + 16 * 32 + 4000),
        ("mixed", 1 + 128 + 1000 + 8 * 100 + 2 * 900),
        ({"name": "qsgd", "bits": 4}, 1 + 32 + 4000),
        ({"name": "lattice", "bits": 5}, 1 + 5000),
        ("rand_k", 1 + 64 + 32 * 100),
        ("top_k", 1 + (10 + 32) * 100),
        (["top_k", {"name": "linear", "bits": 4}], 1 + 10 * 100 + 64 + 4 * 100),
    ],
    ids=str,
)
def test_exact_bits(stages, expected):
    assert link_of(stages, [1000, 1000]).message_bits == 2 * expected


@pytest.mark.parametrize("stages", EVERY, ids=str)
def test_zero_constant_and_single_entries_arrive_unharmed(stages):
    x = torch.cat([torch.zeros(3, 7), torch.full((3, 5), -0.3), normal(3, 1), normal(3, 3) / 100], 1)
    decoded = sent(stages, x, [7, 5, 1, 3])
    assert torch.equal(decoded[:, :13].float(), x[:, :13])
    assert decoded.isfinite().all()


@pytest.mark.parametrize("poison", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("stages", EVERY, ids=str)
def test_a_broken_row_harms_only_itself(stages, poison):
    x = normal(3, 101) / 100
    clean = sent(stages, x)
    x[1, 4] = poison
    decoded = sent(stages, x)
    assert torch.equal(decoded[[0, 2]], clean[[0, 2]])
    assert decoded[1].isnan().all()


def test_bits_are_counted_in_each_direction():
    def bits_after_three_rounds(**settings):
        simulation = monna.Simulation(monna.Trial(model="linear", n=10, f=2, attack="alie", rounds=3, **settings))
        metrics = [simulation.advance() for _ in range(3)][-1]
        return metrics["uplink_bits"], metrics.get("downlink_bits")

    raw, coded, uplink = 32 * 650, 2 * 65 + 4 * 650, {"name": "linear", "bits": 4}
    assert bits_after_three_rounds(uplink=uplink) == (3 * 8 * 7 * coded, None)
    assert bits_after_three_rounds(protocol="dsgd", downlink=uplink) == (30 * raw, 30 * coded)
    scaffold = {"name": "scaffold", "clients_per_round": 4}
    assert bits_after_three_rounds(protocol=scaffold, uplink=uplink) == (24 * coded, 24 * raw)


def test_forged_messages_cross_the_codec_and_a_node_keeps_its_own_model_whole():
    seen = []
    monna.aggregator("spy")(lambda vectors: seen.append(vectors) or vectors[0])
    trial = monna.Trial(
        model="linear", n=5, f=2, attack="gaussian", aggregator="spy", uplink={"name": "linear", "bits": 1}
    )
    snapshot = monna.Simulation(trial).step()
    assert [len(row[:640].unique()) for row in seen[0][1:]] == [2, 2]
    assert torch.equal(snapshot.mixed, snapshot.local)


@pytest.mark.parametrize("protocol", ["monna", "quafl", "fedavg"])
def test_lattice_decodes_against_the_receiver_s_model(protocol):
    def run(**settings):
        simulation = monna.Simulation(monna.Trial(protocol=protocol, n=5, rounds=3, lr=0.02, **settings))
        return [simulation.advance() for _ in range(3)][-1], simulation.state_dict()["models"]

    # The range, ±0.05, holds the differences between models but not the weights, which reach 0.125.
    metrics, models = run(uplink={"name": "lattice", "bits": 10, "step": 1e-4})
    assert metrics["uplink_decoded_wrongly"] == 0
    torch.testing.assert_close(models, run()[1], atol=5e-4, rtol=0)
    assert run(uplink={"name": "lattice", "bits": 2, "step": 1e-7})[0]["uplink_decoded_wrongly"] > 0.5
