"""Gossip's rules and attacks against a float64 loop over the nodes, with the weights as exact fractions."""

from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
import torch

import monna
from tests.core import definitions
from tests.core.definitions import ROBUST_SUMS, RULES, lengths
from tests.core.protocols.test_every_protocol import assert_resumes

GRAPH_RULES = [*ROBUST_SUMS, "ios", "balance"]
BALANCE = {"gamma": 0.17, "kappa": 0.5, "alpha": 0.3, "horizon": 10}
NOISE, DISSENSUS = {"name": "gaussian", "std": 0.05}, {"name": "dissensus", "z": 0.7}


def irregular(n):
    return nx.connected_watts_strogatz_graph(n, 6, 0.6, seed=1)


class Network:
    """`weights[i][j]`, by the simulator's numbers, worked out from NetworkX's graph."""

    def __init__(self, trial):
        options, self.honest = trial.protocol.options, trial.honest
        if options["attackers"] == "attached":
            graph = irregular(trial.honest)
            degrees = {i: graph.degree[i] + trial.f for i in graph} | dict.fromkeys(range(trial.honest, trial.n), 0)
            graph.add_edges_from((i, j) for i in range(trial.honest) for j in range(trial.honest, trial.n))
        else:
            names = trial.protocol().graph(trial).names
            graph = nx.relabel_nodes(irregular(trial.n), {int(name): node for node, name in enumerate(names)})
            degrees = graph.degree
        self.is_unit = options["weights"] == "unit"
        for i, j, data in graph.edges(data=True):
            data["w"] = Fraction(1, 1 if self.is_unit else 1 + max(degrees[i], degrees[j]))
            data["weight"] = float(data["w"])
        self.weights = [{j: graph[i][j]["w"] for j in sorted(graph[i])} for i in range(trial.honest)]
        laplacian = nx.laplacian_matrix(graph.subgraph(range(trial.honest)), range(trial.honest)).toarray()
        self.values, self.vectors = np.linalg.eigh(laplacian)

    def mixed(self, rule, i, x, forged, f, b=None, t=0):
        """Node i's new model, if each of its Byzantine neighbours j sends `forged(j)`."""
        held = np.array([x[j] if j < self.honest else forged(j - self.honest) for j in self.weights[i]])
        w, step = list(self.weights[i].values()), 1 / self.values[-1]
        if rule in ROBUST_SUMS:
            return x[i] + step * ROBUST_SUMS[rule](held, x[i], w, f * max(w) if b is None else Fraction(b))
        if rule == "mean":
            return x[i] + step * np.array(w, dtype=float) @ (held - x[i])
        if rule == "balance":
            return definitions.balance(held, x[i], t=t, **BALANCE)
        if rule == "ios":
            own = 1 if self.is_unit else 1 - sum(w)
            return definitions.ios(np.vstack([x[i], held]), f, np.array([own, *w], dtype=float), spared=[0])
        return RULES[rule](np.vstack([x[i], held]), f, x[i])

    def direction(self, attack, i, x):
        if attack == "spectral":
            return self.vectors[i, 1] * (self.vectors[:, 1] @ x)
        return sum(float(w) * (x[i] - x[j]) for j, w in self.weights[i].items() if j < self.honest)


def started(rule, attack, n=14, f=2, protocol=(), **settings):
    monna.topology(irregular)
    common = {"model": "linear", "partition": "dirichlet", "lr": 0.2, "momentum": 0.5, "topology": "irregular"}
    aggregator = {"name": rule, **BALANCE} if rule == "balance" else rule
    protocol = {"name": "gossip", **dict(protocol)}
    trial = monna.Trial(protocol=protocol, n=n, f=f, attack=attack, aggregator=aggregator, **common | settings)
    return monna.Simulation(trial), Network(trial)


def assert_rounds_match(simulation, network):
    trial = simulation.trial
    for t in range(2):
        snapshot = simulation.step()
        x, forged = snapshot.local.double().numpy(), snapshot.byzantine.double().expand(trial.honest, -1, -1).numpy()
        for i, row in enumerate(snapshot.mixed):
            b = trial.protocol.options["b"]
            expected = network.mixed(trial.aggregator.name, i, x, forged[i].__getitem__, trial.f_declared, b, t)
            np.testing.assert_allclose(row, expected, atol=2e-6, err_msg=f"round {t}, node {i}")


@pytest.mark.parametrize("attack", [NOISE, DISSENSUS], ids=["one message for all", "one for each"])
@pytest.mark.parametrize(
    "protocol", [{}, {"weights": "unit"}, {"attackers": "placed"}, {"b": 0.1}, {"attackers": "placed", "b": 0}], ids=str
)
@pytest.mark.parametrize("rule", [*GRAPH_RULES, "mean"])
def test_a_rule_with_weights(rule, protocol, attack):
    assert_rounds_match(*started(rule, attack, protocol=protocol))


@pytest.mark.parametrize(("attack", "attackers"), [(NOISE, "placed"), (DISSENSUS, "attached")], ids=str)
@pytest.mark.parametrize("rule", [*GRAPH_RULES, "mean"])
def test_a_rule_with_weights_on_a_gpu(rule, attack, attackers, as_on_a_gpu):
    assert_rounds_match(*started(rule, attack, protocol={"attackers": attackers}))


@pytest.mark.parametrize("rule", ["nna", "median", "trimmed_mean", "cge", "aksel", "caf"])
def test_a_rule_without_weights_returns_the_new_model(rule):
    assert_rounds_match(*started(rule, "gaussian", f=1))


@pytest.mark.parametrize(
    ("rule", "attack"),
    [
        ("cs_plus", "gaussian"),
        ("cs_plus", {"name": "spectral", "z": 3}),
        ("ios", {"name": "spectral", "z": 3}),
        ("ios", "label_flip"),
        ("trimmed_mean", "gaussian"),
        ("trimmed_mean", {"name": "spectral", "z": 3}),
    ],
    ids=str,
)
def test_a_large_graph_is_served_in_neighbourhoods(rule, attack, either_path, monkeypatch):
    sizes, centred_gram = [], monna.ops.centred_gram
    monkeypatch.setattr(monna.ops, "centred_gram", lambda x, *rest: sizes.append(len(x)) or centred_gram(x, *rest))
    assert_rounds_match(*started(rule, attack, n=90, f=4, f_declared=1, protocol={"attackers": "placed"}))
    assert max(sizes, default=0) < 30


def test_balance_accepts_some_and_not_others():
    simulation, network = started("balance", "sign_flip")
    x = simulation.step().local.double().numpy()
    links = [(i, j) for i in range(12) for j in network.weights[i] if j < 12]
    assert 0.1 < np.mean([lengths(x[j] - x[i]) <= BALANCE["gamma"] * lengths(x[i]) for i, j in links]) < 0.9


@pytest.mark.parametrize("n", [14, 70])
@pytest.mark.parametrize("attackers", ["attached", "placed"])
@pytest.mark.parametrize("attack", ["dissensus", "spectral"])
def test_an_attack_of_given_strength(attack, attackers, n, either_path):
    simulation, network = started("gts", {"name": attack, "z": 2.5}, n=n, protocol={"attackers": attackers})
    simulation.run(1)
    snapshot = simulation.step()
    x = snapshot.local.double().numpy()
    for i, forged in enumerate(snapshot.byzantine):
        np.testing.assert_allclose(forged, [x[i] + 2.5 * network.direction(attack, i, x)] * 2, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attack", "n", "f", "attackers"),
    [("dissensus", 14, 2, "attached"), ("spectral", 30, 2, "attached"), ("dissensus", 70, 1, "placed")],
)
@pytest.mark.parametrize("rule", [*GRAPH_RULES, "trimmed_mean"])
def test_each_receiver_s_z_does_nearly_what_a_dense_scan_does(rule, attack, n, f, attackers):
    simulation, network = started(rule, attack, n=n, f=f, protocol={"attackers": attackers})
    simulation.run(3)
    snapshot = simulation.step()
    x, gains = snapshot.local.double().numpy(), []
    exposed = [i for i in range(len(x)) if max(network.weights[i]) >= len(x)]
    for i in exposed[:: 1 + len(exposed) // 5]:
        along = network.direction(attack, i, x)
        along /= lengths(along)
        sizes = np.geomspace(1e-3, 1e3, 120) * lengths(x - x.mean(0)).mean()
        moves = [network.mixed(rule, i, x, lambda j, at=x[i] + z * along: at, f, t=3) @ along for z in sizes]
        gains.append((snapshot.mixed[i].double().numpy() @ along - min(moves)) / (max(moves) - min(moves)))
        sent = snapshot.byzantine[i, 0].double().numpy() - x[i]
        assert sent @ along > 0.999 * lengths(sent)
    assert min(gains) > 0.85, gains
    assert np.mean(gains) > 0.95, gains


@pytest.mark.parametrize("attack", ["alie", "ascent", {"name": "ascent", "apart": True}], ids=str)
def test_a_search_finds_the_few_nodes_that_hear_an_attacker(attack):
    protocol = {"name": "gossip", "attackers": "placed"}
    trial = monna.Trial(
        protocol=protocol, topology="ring", n=300, f=1, attack=attack, aggregator="mean", model="linear"
    )
    snapshot = monna.Simulation(trial).step()
    assert (snapshot.mixed.norm(dim=1) > 10 * snapshot.local.norm(dim=1)).sum() == 2


@pytest.mark.slow
@pytest.mark.parametrize("attack", monna.GRAPH_SUITES["suite_1"], ids=str)
def test_the_suite_runs_on_a_large_graph_with_a_codec_and_failing_links(attack):
    protocol = {"name": "gossip", "dropout": 0.2}
    settings = {"topology": "torus", "honest": 72, "f": 1, "uplink": "qsgd", "model": "linear", "rounds": 1}
    metrics = monna.Simulation(monna.Trial(protocol=protocol, attack=attack, **settings)).advance()
    assert 0 <= metrics["byzantine_weight"] < 0.3
    assert metrics["consensus_distance"] < 0.1


def test_a_plug_in_s_rehearsal_on_a_large_graph_is_what_then_happens():
    rehearsed = []

    @monna.attack
    def rehearsing(view):
        rehearsed.append(view.defend(messages := 1.01 * view.pivots[:, None]))
        return messages

    simulation, _ = started("cs_plus", "rehearsing", n=70, f=1)
    assert torch.equal(simulation.step().mixed, rehearsed[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("topology", "n", "weights", "rate"),
    [
        ({"name": "two_worlds", "bridges": 8}, 26, "unit", 1 - 16 / 24.907),
        ("ring", 12, "metropolis", 1 - (2 - 2 * np.cos(np.pi / 6)) / 4),
        ({"name": "torus", "rows": 6}, 72, "metropolis", 1 - (2 - 2 * np.cos(np.pi / 6)) / 8),
    ],
)
def test_the_mean_shrinks_the_disagreement_at_the_rate_of_the_spectrum(topology, n, weights, rate):
    protocol = {"name": "gossip", "weights": weights}
    trial = monna.Trial(
        protocol=protocol, topology=topology, n=n, aggregator="mean", lr=0, eval_every=1, model="linear"
    )
    simulation = monna.Simulation(trial)
    models = torch.randn(n, 650, generator=torch.Generator().manual_seed(0))
    models[: n // 2] += 10
    simulation.load_state_dict(simulation.state_dict() | {"models": models})
    simulation.run(int(np.log(0.02) / np.log(rate)))
    before, after = (simulation.advance()["consensus_distance"] for _ in range(2))
    assert after / before == pytest.approx(rate, abs=0.01 * min(rate, 1 - rate))
    torch.testing.assert_close(simulation.state_dict()["models"].mean(0), models.mean(0))


def test_links_fail_both_ways_at_the_given_rate():
    protocol = {"name": "gossip", "dropout": 0.3}
    trial = monna.Trial(protocol=protocol, n=40, aggregator="mean", lr=0, eval_every=1, model="linear")
    simulation, heard = monna.Simulation(trial), []
    for _ in range(2):
        simulation.load_state_dict(simulation.state_dict() | {"models": torch.eye(40, 650)})
        mixing = simulation.step().mixed[:, :40]
        assert torch.equal(mixing, mixing.T)
        torch.testing.assert_close(mixing.sum(1), torch.ones(40))
        heard.append(mixing.fill_diagonal_(0) > 0)
        assert heard[-1].sum() / (40 * 39) == pytest.approx(0.7, abs=0.05)
    assert not torch.equal(*heard)
    assert simulation.state_dict()["uplink.bits"] == sum(each.sum() for each in heard) * 650 * 32


@pytest.mark.parametrize("rule", ["trimmed_mean", "krum", "cs_plus", "ios"])
def test_a_node_that_failed_links_leave_with_too_few_keeps_its_model(rule):
    protocol = {"name": "gossip", "dropout": 0.4 if rule == "krum" else 0.7}
    trial = monna.Trial(protocol=protocol, topology="torus", honest=16, f=1, attack="dissensus", aggregator=rule)
    simulation = monna.Simulation(trial)
    snapshot = simulation.step()
    assert 0 < (snapshot.mixed == snapshot.local).all(1).sum() < 16
    simulation.run(5)
    assert not simulation.diverged


@pytest.mark.parametrize(
    "settings",
    [
        {"topology": "erdos_renyi", "attack": "spectral", "aggregator": "clipped_gossip"},
        {"topology": "ring", "honest": 70, "attack": "dissensus", "aggregator": "gts"},
        {"topology": "geometric", "attack": {"name": "ascent", "apart": True, "smoothing": 0.9}, "uplink": "lattice"},
    ],
    ids=lambda settings: settings["topology"],
)
def test_resume_with_failing_links(settings):
    protocol = {"name": "gossip", "dropout": 0.25, "mixing_rounds": 1 + (settings["topology"] != "ring")}
    common = {"protocol": protocol, "honest": 10, "f": 1, "model": "linear", "eval_every": 2}
    assert_resumes(monna.Trial(**common | settings), lengths=(2, 2))


def test_each_node_s_score_is_kept_under_its_name():
    simulation, _ = started("gts", "dissensus", protocol={"attackers": "placed"})
    simulation.run(3)
    scores, finals = simulation.artifacts()["node_scores"], simulation.evaluate()
    assert scores == simulation.artifacts()["node_scores"]
    assert len(scores) == 12
    assert set(scores) < set(map(str, range(14)))
    assert np.mean(list(scores.values())) == pytest.approx(finals["final_test_accuracy"])
    assert min(scores.values()) == finals["final_test_accuracy_worst"]


@pytest.mark.parametrize("honest", [10, 70])
@pytest.mark.parametrize(("f", "expected"), [(1, 0), (2, 1)])
def test_nodes_that_clip_everything_to_nothing_count_as_isolated(f, expected, honest):
    trial = monna.Trial(
        protocol="gossip", topology="ring", honest=honest, f=f, attack="sign_flip", model="linear", rounds=1
    )
    assert monna.Simulation(trial).advance()["isolated_share"] == expected
