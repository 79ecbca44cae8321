"""The rules that act on updates, in running simulations, beside float64 loops over their definitions."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import monna
from monna.components.aggregators import clustering
from tests.core import definitions
from tests.core.plain import Plain

RULES = ["dnc", "sign_guard", "flame", "fltrust", "foolsgold", "rlr"]
CERTAIN = {"sign_guard": {"share": 1}, "flame": {"noise": 0}}
COMMON = {"n": 9, "f": 2, "trusted": 40, "model": {"name": "mlp", "hidden": 8}, "partition": "dirichlet", "lr": 0.2}
PROTOCOLS = {
    "dsgd": {"momentum": 0.5},
    "fedavg": {"protocol": {"name": "fedavg", "local_steps": 3, "client_momentum": 0.5}},
    "monna": {"momentum": 0.5},
}


def simulation_of(rule, protocol, **settings):
    given = {"protocol": protocol, "aggregator": rule, "attack": {"name": "gaussian", "std": 0.05}}
    return monna.Simulation(monna.Trial(**COMMON | given | PROTOCOLS.get(protocol, {}) | settings))


def numbers(tensor):
    return tensor.double().numpy()


class Loop:
    """One receiver's rule. It takes the messages from the simulation, and works out the rest."""

    def __init__(self, name, simulation):
        self.name, self.plain, self.histories = name, Plain(simulation), np.zeros((9, 80))
        self.rounds = 0
        self.trusted, self.is_local = (
            simulation._nodes._setup.objective._trusted,
            simulation.trial.protocol.name == "fedavg",
        )

    def __call__(self, updates, senders, previous, weights=None):
        if self.name == "fltrust":
            start, batches = torch.tensor(previous), [self.trusted] * (3 if self.is_local else 1)
            trained, _ = self.plain.train(start, self.plain.start_statistics, batches, 0.2, 0.5)
            self.rounds += 1
            warmth = 1 if self.is_local else 1 - 0.5**self.rounds
            return definitions.fltrust(updates, warmth * (numbers(trained) - previous))
        if self.name == "foolsgold":
            self.histories[senders] += updates[:, -90:-10]
            return definitions.foolsgold(updates, self.histories[senders])
        return {
            "dnc": lambda: definitions.dnc(updates, 2),
            "sign_guard": lambda: definitions.sign_guard(updates),
            "flame": lambda: definitions.flame(updates, previous),
            "rlr": lambda: definitions.rlr(updates, 3, weights),
        }[self.name]()


@pytest.mark.parametrize("protocol", ["dsgd", "fedavg"])
@pytest.mark.parametrize("name", RULES)
def test_a_server_follows_the_definition_over_rounds(name, protocol, either_path):
    simulation = simulation_of({"name": name, **CERTAIN.get(name, {})}, protocol)
    loop, sizes = Loop(name, simulation), simulation._nodes.batches.shard_sizes if protocol == "fedavg" else None
    for _ in range(5):
        previous, seen = numbers(simulation.state_dict()["models"][0]), simulation.step()
        sent = numbers(torch.cat([seen.momentum if protocol == "dsgd" else seen.updates, seen.byzantine]))
        expected = loop(-0.2 * sent if protocol == "dsgd" else sent, np.arange(9), previous, sizes)
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(numbers(seen.mixed[0]) - previous, expected, atol=2e-6)


@pytest.mark.parametrize("name", RULES)
def test_each_peer_follows_the_definition_from_its_own_model(name, either_path):
    simulation = simulation_of({"name": name, **CERTAIN.get(name, {})}, "monna")
    loops, nodes = [Loop(name, simulation) for _ in range(7)], simulation._nodes
    for round in range(3):
        before, seen = numbers(simulation.state_dict()["models"]), simulation.step()
        sent = numbers(torch.cat([seen.local, seen.byzantine]))
        heard = simulation._protocol.received(simulation.trial, nodes.key(round, "mixing", 0))
        for loop, senders, previous, mixed in zip(loops, heard, before, numbers(seen.mixed), strict=True):
            np.testing.assert_allclose(mixed - previous, loop(sent[senders] - previous, senders, previous), atol=1e-5)


EVERY = ["monna", "gossip", "learn", "dsgd", "fedavg", "scaffold", "adaptive_fedavg", "fedbuff", "quafl"]
CELLS = [(name, protocol) for name in RULES for protocol in EVERY if (name, protocol) != ("fltrust", "scaffold")]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "protocol"), CELLS)
def test_each_resumes_bit_for_bit_under_every_protocol(name, protocol):
    rule = {"name": name, "coordinates": 50, "iterations": 2} if name == "dnc" else name
    straight, resumed = (simulation_of(rule, protocol, attack="backdoor", n=7, lr=0.05) for _ in range(2))
    straight.run(2)
    resumed.load_state_dict(straight.state_dict(records=True))
    straight.run(2)
    resumed.run(2)
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)
    assert resumed.records() == straight.records()


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["dsgd", "monna"])
@pytest.mark.parametrize("name", RULES)
def test_the_search_finds_most_of_the_harm_that_a_scan_of_the_real_rule_does(name, protocol):
    found, scanned = [], []

    @monna.attack
    def compares(view):
        uphill = view.gradient(view.mean_model)
        along, best = view.sign * uphill, view.most_harmful(uphill, uphill)
        unit = (view.honest - view.mean).norm(dim=1).mean() / uphill.norm()
        rises = [(view.defend(sent) - view.mean).mean(0) @ along for sent in [best, *view.mean + unit * sizes * along]]
        found.append(rises[0] - min(rises))
        scanned.append(max(rises) - min(rises))
        return view.mean

    sizes = torch.logspace(-0.6, 1.5, 16)[:, None]
    # Three peers are as many as a search rehearses.
    few = {"n": 4, "f": 1} if protocol == "monna" else {}
    simulation_of({"name": name, **CERTAIN.get(name, {})}, protocol, attack="compares", **few).run(4)
    assert sum(found) >= 0.9 * sum(scanned) > 0


@pytest.mark.parametrize("k", [1, 2, 3, 6, 11, 30])
def test_the_clusters_are_scikit_learns(k, either_path):
    rng = np.random.default_rng(k)
    points = rng.normal(size=(6, k, 3)) * rng.uniform(0.05, 1, (6, k, 1)) + 2 * rng.integers(0, 2, (6, k, 1))
    points = (4096 * points).round() / 4096  # or scikit-learn's rounding puts a point beyond its own reach
    points[::2, : k // 4] = points[::2, -1:]  # attackers often send one vector
    distances = np.stack([cdist(each, each) for each in points])
    shifted = clustering.largest_by_mean_shift(torch.tensor(points))
    assert shifted.tolist() == [definitions.largest_by_mean_shift(each).tolist() for each in points]
    assert clustering.first_majority(torch.tensor(distances)).tolist() == [
        definitions.majority(each).tolist() for each in distances
    ]


def test_dnc_misses_an_outlier_as_often_as_its_draws_miss_the_coordinate():
    x = torch.randn(8, 40, generator=torch.Generator().manual_seed(0))
    x[3, 17] = 1e6

    def missed(**options):
        results = [monna.aggregate({"name": "dnc", **options}, x, 1, seed=seed) for seed in range(120)]
        return np.mean([result[17] > 1e4 for result in results])

    assert missed(coordinates=40) == 0
    assert missed(coordinates=20) == pytest.approx(0.5, abs=0.12)
    assert missed(coordinates=20, iterations=2) == pytest.approx(0.22, abs=0.12)


def test_sign_guard_drops_odd_signs_and_lengths_and_clips_the_rest():
    usual = torch.tensor([1.0, 1, 1, -1]).repeat(50)
    x = torch.stack([0.01 * usual, usual, 2 * usual, 2 * usual, 5 * usual, 7 * usual, -2 * usual])
    torch.testing.assert_close(monna.aggregate("sign_guard", x), (1 + 2 + 2 + 2) / 4 * usual)


def test_flames_noise_has_the_stated_deviation_and_differs_by_seed():
    x = torch.ones(5, 10_000) * torch.tensor([1.0, 2, 3, 4, 50])[:, None]
    quiet = monna.aggregate({"name": "flame", "noise": 0}, x)
    first, second = (monna.aggregate("flame", x, seed=seed) - quiet for seed in (0, 1))
    assert first.std() == pytest.approx(0.001 * 300, rel=0.03)
    assert abs(torch.cosine_similarity(first, second, 0)) < 0.05


def test_fltrust_by_hand():
    x = torch.tensor([[3.0, 4], [1e-6, 0], [-5, 1]])
    # Cosines 0.6, 1 and none; each is scaled to length 2.
    expected = (0.6 * torch.tensor([1.2, 1.6]) + torch.tensor([2.0, 0])) / 1.6
    torch.testing.assert_close(monna.aggregate("fltrust", x, trusted_update=[2.0, 0]), expected)
    assert monna.aggregate("fltrust", -x[:2], trusted_update=[2.0, 0]).tolist() == [0, 0]


def test_rlr_by_hand():
    x = torch.tensor([[1.0, 1, 1], [2, 2, 0], [3, -9, 2]])
    assert monna.aggregate({"name": "rlr", "threshold": 2}, x).tolist() == [2, 2, 1]
    assert monna.aggregate({"name": "rlr", "threshold": 3}, x).tolist() == [2, 2, -1]


def test_fltrust_sums_its_gradients_where_the_clients_do():
    protocol = {"name": "adaptive_fedavg", "local_steps": 4, "server_lr": 0.01}
    simulation = monna.Simulation(monna.Trial(protocol=protocol, aggregator="fltrust", trusted=40, lr=0, n=1))
    start = simulation.state_dict()["models"][0]
    gradient = simulation._nodes.trusted.gradient(start)
    torch.testing.assert_close((simulation.step().mixed[0] - start).norm(), 4 * 0.01 * gradient.norm())


@pytest.mark.parametrize("protocol", ["dsgd", "monna", "learn", "fedavg"])
def test_fltrust_takes_no_longer_steps_than_clipping_and_momentum_leave_the_senders(protocol):
    steps = []
    for rule in ("mean", "fltrust"):
        local = {"name": protocol} | ({"local_steps": 1} if protocol == "fedavg" else {})
        trial = monna.Trial(protocol=local, aggregator=rule, trusted=40, n=1, clip_norm=0.01, lr=10)
        simulation = monna.Simulation(trial)
        start = simulation.state_dict()["models"][0]
        steps.append((simulation.step().mixed[0] - start).norm())
    torch.testing.assert_close(*steps, rtol=1e-3, atol=0)


def test_foolsgold_does_not_take_a_senders_two_messages_for_two_senders():
    simulation = simulation_of("foolsgold", "fedbuff", n=2, f=0)
    simulation.run(2)
    assert simulation.records()["sender_weights"]["honest_dropped"] == 0


@pytest.mark.parametrize("pre", [["nnm"], [{"name": "clipping", "radius": 2}], ["bucketing"]], ids=str)
def test_a_plain_function_on_updates_gets_what_a_class_does(pre):
    @monna.aggregator(on_updates=True)
    def clamped(vectors):
        return vectors.clamp(-0.01, 0.01).mean(0)

    @monna.aggregator
    class Clamping(monna.Rule):
        def apply(self, state, inbox):
            return inbox.updates.clamp(-0.01, 0.01).mean(0), state

    function, method = (simulation_of(rule, "monna", pre_aggregators=pre) for rule in ("clamped", "clamping"))
    for _ in range(3):
        torch.testing.assert_close(function.step().mixed, method.step().mixed)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"aggregator": "fltrust"}, "fltrust needs trusted data"),
        ({"aggregator": "fltrust", "trusted": 9, "protocol": "scaffold"}, "scaffold also sends changes of control"),
        ({"aggregator": "foolsgold", "pre_aggregators": ["bucketing"]}, "bucketing leaves no senders"),
        ({"aggregator": {"name": "rlr", "threshold": 17}}, "17 is more than k = 16 signs"),
    ],
)
def test_what_makes_no_sense_is_refused_at_plan_time(settings, message):
    with pytest.raises(monna.SettingError, match=message):
        monna.Trial(**settings)
