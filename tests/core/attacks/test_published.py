"""ascent, poisoned_fl, rop and fang, against plain float64 code."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import monna
from tests.core.definitions import RULES
from tests.core.plain import Plain, assert_close
from tests.core.protocols.test_every_protocol import EVERY_EXCHANGE, assert_resumes, trial_of

ATTACKS = [
    {"name": "ascent", "smoothing": 0.9, "apart": True},
    {"name": "ascent", "shadow": 0.3, "direction": "signs"},
    {"name": "poisoned_fl", "every": 2},
    "rop",
    "fang",
    {"name": "fang", "against": "krum"},
]


def simulation_of(attack, protocol="dsgd", **settings):
    common = {"n": 9, "f": 2, "momentum": 0, "aggregator": "trimmed_mean", "model": "linear"}
    return monna.Simulation(monna.Trial(protocol=protocol, attack=attack, **common | settings))


def gradient_on(plain, model, examples):
    module = plain.node(model, plain.start_statistics).eval()
    loss = cross_entropy(module(plain.data.train_x[examples].double()), plain.data.train_y[examples])
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, [*module.parameters()])])


@pytest.mark.slow
@pytest.mark.parametrize("attack", ATTACKS, ids=str)
@pytest.mark.parametrize("name", EVERY_EXCHANGE)
def test_resumes_in_every_kind_of_exchange(name, attack):
    trial = trial_of(name, attack=attack, aggregator="median", model="linear")
    assert assert_resumes(trial, lengths=(3, 2))["models"].isfinite().all()


@pytest.mark.parametrize("knowledge", ["all", "own"])
@pytest.mark.parametrize("direction", ["gradient", "signs"])
@pytest.mark.parametrize(("protocol", "model"), [("monna", "mlp"), ("dsgd", "linear"), ("dsgd", "cnn")])
def test_ascent(protocol, model, direction, knowledge):
    attack = {"name": "ascent", "z": 0.5, "smoothing": 0.75, "batch_size": 2000}
    simulation = simulation_of(attack | {"direction": direction, "knowledge": knowledge}, protocol, model=model)
    plain, smoothed = Plain(simulation), 0
    examples = np.concatenate(plain.nodes.batches.shards[0 if knowledge == "all" else 7 :])
    for _ in range(2):
        before, snapshot = simulation.state_dict()["models"][0].double(), simulation.step()
        honest = (snapshot.local if protocol == "monna" else snapshot.momentum).double()
        model = honest.mean(0) if protocol == "monna" else before - 0.1 * honest.mean(0)
        smoothed = 0.75 * smoothed + 0.25 * gradient_on(plain, model, examples)
        uphill = smoothed if direction == "gradient" else honest.std(0) * smoothed.sign()
        expected, is_clear = honest.mean(0) + (0.5 if protocol == "monna" else -0.5) * uphill, smoothed.abs() > 1e-6
        assert_close(snapshot.byzantine[1][is_clear], expected[is_clear])


def test_ascent_from_a_shadow():
    simulation = simulation_of(
        {"name": "ascent", "z": 2, "shadow": 0.25, "shadow_lr": 0.5, "batch_size": 2000}, "monna"
    )
    plain, shadow = Plain(simulation), None
    for _ in range(3):
        snapshot = simulation.step()
        model = snapshot.local.double().mean(0)
        shadow = model if shadow is None else shadow
        step = gradient_on(plain, shadow, np.concatenate(plain.nodes.batches.shards))
        shadow = shadow - 0.5 * step + 0.25 * (model - shadow)
        assert_close(snapshot.byzantine[0], model + 2 * (model - shadow))


def test_poisoned_fl():
    simulation = simulation_of({"name": "poisoned_fl", "every": 2}, aggregator="nna")
    signs = simulation.state_dict()["attack.signs"][0].double()
    models, sent, factor, factors = [], torch.zeros(650).double(), 8, []
    for t in range(7):
        models.append(simulation.state_dict()["models"][0].double())
        if t and t % 2 == 0 and ((models[t] - models[t - 2]) * signs > 0).sum() < 325 + 1.163 * 650**0.5:
            factor = max(0.5, 0.7 * factor)
        if t:
            change = models[t] - models[t - 1]
            rest = (change - (change.norm() / sent.norm() * sent if t > 1 else 0)).abs()
            sent = factor * change.norm() * rest / rest.norm() * signs
        factors.append(factor)
        assert_close(-0.1 * simulation.step().byzantine[0], sent)
    assert factors[::2][:3] == pytest.approx([8, 5.6, 3.92])
    assert abs(signs.mean()) < 0.15


def test_rop():
    simulation = simulation_of({"name": "rop", "z": 3})
    for _ in range(3):
        v, snapshot = simulation.state_dict()["aggregate"][0].double(), simulation.step()
        u = 0.9 * v + 0.1 * snapshot.momentum.double().mean(0)
        q = 1 - u.sum() / (u @ u) * u
        assert_close(snapshot.byzantine[0], v - 3 * q / q.norm())


@pytest.mark.parametrize("radius", [0.1, 30])
def test_searched_rop_goes_at_least_to_the_clipping_radius(radius):
    simulation = simulation_of("rop", aggregator={"name": "centered_clipping", "radius": radius})
    simulation.run(2)
    v, offset = simulation.state_dict()["aggregate"][0], simulation.step().byzantine[0]
    assert (offset - v).norm() >= 0.95 * radius
    assert (offset - v).sum() < 0


def test_fang_against_the_trimmed_mean():
    simulation = simulation_of("fang", "monna")
    before, snapshot = simulation.state_dict()["models"][0], simulation.step()
    updates, forged, places = snapshot.local - before, snapshot.byzantine - before, []
    for column, values in zip(updates.T.tolist(), forged.T.tolist(), strict=True):
        if sum(column) > 0:
            edge, far = min(column), min(column) / 2 if min(column) > 0 else min(column) * 2
        else:
            edge, far = max(column), max(column) * 2 if max(column) > 0 else max(column) / 2
        places += [(value - edge) / (far - edge) for value in values if abs(edge) > 1e-4]
    np.testing.assert_allclose(np.quantile(places, [0, 0.25, 0.5, 0.75, 1]), [0, 0.25, 0.5, 0.75, 1], atol=0.04)


def test_fang_against_krum_is_picked_and_twice_as_much_is_not():
    snapshot = simulation_of({"name": "fang", "against": "krum"}, partition="dirichlet", aggregator="krum").step()
    honest, forged = snapshot.momentum.double().numpy(), snapshot.byzantine.double().numpy()
    np.testing.assert_allclose(forged[0], -np.abs(forged).max() * np.sign(honest.mean(0)), atol=1e-6)
    for factor, is_picked in ((1, True), (2, False)):
        assert (
            np.allclose(RULES["krum"](np.vstack([honest, factor * forged]), 2, None), factor * forged[0]) == is_picked
        )
