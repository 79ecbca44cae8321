"""Receivers with different neighbours, their own f, and their own forged messages."""

import numpy as np
import pytest
import torch

import monna
from monna.components.protocols.monna import Monna
from tests.core.definitions import PRE_AGGREGATORS, RULES
from tests.core.plain import assert_close
from tests.core.protocols.test_every_protocol import assert_resumes

# Nodes 6 and 7 attack.
NEIGHBOURS = [[1, 2, 6, 7], [0, 2], [0, 1, 3, 4, 7], [], [2, 3, 5, 6], [4, 0, 1, 6, 7, 2]]
ASSUMED = [2, 0, 1, 0, 1, 2]


def on_a_graph(neighbours=NEIGHBOURS, f=ASSUMED, weights=None, own_rule=None, **settings):
    @monna.protocol
    class Graph(monna.Protocol):
        has_server, ignores, references = False, (), ("uplink",)

        def start(self, nodes):
            self.exchange = nodes.open_exchange("models", aggregator=own_rule)
            self.models = nodes.keep_models()
            self.momentum = nodes.keep("momentum", torch.zeros_like(self.models))

        def step(self, nodes, round, lr):
            loss = nodes.momentum_step(self.models, self.momentum, lr)
            self.models = self.exchange(self.models, monna.Delivery.among_peers(nodes.settings, neighbours, f, weights))
            return loss

    common = {"n": 8, "f": 2, "attack": "sign_flip", "momentum": 0, "model": "linear", "eval_every": 1}
    return monna.Simulation(monna.Trial(protocol="graph", **common | settings))


def expected(snapshot, rule, pre=(), forged=None):
    forged, results = snapshot.byzantine.expand(6, 2, -1) if forged is None else forged, []
    for node, (heard, f) in enumerate(zip(NEIGHBOURS, ASSUMED, strict=True)):
        x = torch.cat([snapshot.local, forged[node]])[[node, *heard]].double().numpy()
        pivot = x[0]
        for step in pre:
            x = PRE_AGGREGATORS[step](x, f)
        results.append(RULES[rule](x, f, pivot))
    return torch.tensor(np.stack(results))


@pytest.mark.parametrize("shape", [(), (2,), (6, 1), (6, 2)], ids=str)
@pytest.mark.parametrize(("rule", "pre"), [("nna", []), ("trimmed_mean", []), ("mean", ["nnm"]), ("aksel", [])])
def test_equals_a_plain_loop_over_the_receivers(rule, pre, shape, either_path):
    monna.attack("noisy")(lambda view: view.mean + 0.01 * torch.randn(*shape, len(view.mean)))
    simulation = on_a_graph(aggregator=rule, pre_aggregators=pre, attack="noisy")
    for _ in range(2):
        snapshot = simulation.step()
        assert_close(snapshot.mixed, expected(snapshot, rule, pre), atol=1e-6)
    assert simulation.events == {"attacked"}


@pytest.mark.parametrize("uplink", [{"name": "linear", "bits": 16}, {"name": "lattice", "bits": 16, "step": 1e-5}])
def test_each_receiver_s_forgery_crosses_the_uplink(uplink):
    monna.attack("away")(lambda view: (2 * view.pivots - view.mean)[:, None])
    simulation = on_a_graph(aggregator="mean", attack="away", uplink=uplink)
    snapshot = simulation.step()
    assert_close(snapshot.byzantine[:, 1], (2 * snapshot.local - snapshot.local.mean(0)).double())
    assert 1e-7 < (snapshot.mixed - expected(snapshot, "mean")).abs().max() < 1e-5
    assert_resumes(simulation.trial)


def test_the_view_says_who_hears_whom_and_what_the_defence_would_do():
    seen = {}

    @monna.attack
    def curious(view):
        forged = view.mean + torch.randn(view.r, view.f, len(view.mean))
        seen.update(hears=view.hears, tried=view.defend(forged), forged=forged, ids=[*view.senders, *view.attackers])
        return view.mean

    simulation = on_a_graph(aggregator="nna", attack="curious")
    snapshot = simulation.step()
    assert seen["hears"].tolist() == [[j == i or j in NEIGHBOURS[i] for j in range(6)] for i in range(6)]
    assert seen["ids"] == simulation.sender_ids
    assert_close(seen["tried"], expected(snapshot, "nna", forged=seen["forged"]))
    assert_close(snapshot.mixed, expected(snapshot, "nna"))


@pytest.mark.parametrize("rule", ["nna", "trimmed_mean"])
def test_the_search_reaches_a_dense_scan_on_an_irregular_graph(rule):
    snapshot = on_a_graph(aggregator=rule, attack="alie").step()
    mean, std = snapshot.local.mean(0), snapshot.local.std(0)

    def displacement(forged):
        return (expected(snapshot, rule, forged=forged.expand(6, 2, -1)).mean(0) - mean).norm()

    best = max(displacement(mean + sign * z * std) for z in np.geomspace(0.1, 100, 80) for sign in (1, -1))
    assert displacement(snapshot.byzantine) > 0.9 * best


def test_weights_and_bits_follow_the_edges():
    weights = np.random.default_rng(0).random((8, 8))
    simulation = on_a_graph(weights=weights, aggregator="mean")
    snapshot = simulation.step()
    for node, heard in enumerate(NEIGHBOURS):
        shares = torch.tensor(weights[node, [node, *heard]])
        held = torch.cat([snapshot.local, snapshot.byzantine])[[node, *heard]].double()
        assert_close(snapshot.mixed[node], shares @ held / shares.sum())
    assert simulation.state_dict()["uplink.bits"] == 21 * 650 * 32


@pytest.mark.parametrize(
    "spelling",
    [
        lambda: np.array([[j in heard for j in range(8)] for heard in NEIGHBOURS]),
        lambda: torch.tensor([[j in heard for j in range(8)] for heard in NEIGHBOURS]),
        lambda: dict(reversed([(node, set(heard)) for node, heard in enumerate([*NEIGHBOURS, [0], [1]])])),
        lambda: [[*heard, node, *heard] for node, heard in enumerate(NEIGHBOURS)],
    ],
    ids=["matrix", "tensor", "adjacency", "repeats"],
)
def test_neighbours_however_they_are_written(spelling):
    assert torch.equal(on_a_graph(spelling()).step().mixed, on_a_graph().step().mixed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"f": 2, "aggregator": "trimmed_mean"}, "at node 3, trimmed_mean needs k > 2f, but gets k = 1"),
        ({"neighbours": NEIGHBOURS[:4]}, "4 rows"),
        ({"neighbours": [[8]] * 6}, "numbers, 0 to 7"),
        ({"neighbours": np.full((6, 8), 0.125)}, "numbers, 0 to 7"),
        ({"neighbours": np.ones((8, 8), dtype=int) - np.eye(8, dtype=int)}, "zeros and ones"),
        ({"f": [1, 1]}, "one for each of 6 receivers"),
    ],
)
def test_a_delivery_that_cannot_be_served_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        on_a_graph(**arguments).step()


def test_attackers_that_nobody_hears_have_not_attacked():
    simulation = on_a_graph([[(node + 1) % 6] for node in range(6)], f=0)
    simulation.run(2)
    assert simulation.events == set()


@pytest.mark.parametrize("unused", ["mean", "median"])
def test_the_search_aims_at_a_protocol_s_own_defence(unused):
    def own(vectors, f, pivot):
        return vectors[(vectors - pivot).norm(dim=1).argsort()[: len(vectors) - f]].mean(0)

    ours = on_a_graph(own_rule=own, aggregator=unused, attack="alie").step()
    theirs = on_a_graph(aggregator="nna", attack="alie").step()
    torch.testing.assert_close((ours.byzantine, ours.mixed), (theirs.byzantine, theirs.mixed))


def test_a_server_s_protocol_on_the_public_interface_is_dsgd():
    @monna.protocol
    class Sgd(monna.Protocol):
        def start(self, nodes):
            self.exchange, self.model = nodes.open_exchange("gradients"), nodes.keep_models()

        def step(self, nodes, round, lr):
            gradients, loss = nodes.local_gradients(self.model)
            self.model = self.model - lr * self.exchange(gradients, monna.Delivery.to_server(nodes.settings))
            return loss

    settings = {"f": 2, "attack": "label_flip", "aggregator": "median", "momentum": 0, "model": "cnn_bn", "n": 5}
    ours, theirs = (monna.Simulation(monna.Trial(protocol=name, **settings)) for name in ("sgd", "dsgd"))
    ours.run(2)
    theirs.run(2)
    for name in ("models", "statistics", "aggregate", "uplink.bits"):
        torch.testing.assert_close(ours.state_dict()[name], theirs.state_dict()[name])


@pytest.mark.parametrize(
    ("start", "step", "message"),
    [
        (lambda nodes: None, None, "call nodes.keep_models"),
        (lambda nodes: nodes.open_exchange("model"), None, "Did you mean 'models'"),
        (lambda nodes: [nodes.open_exchange("models") for _ in range(2)], None, "needs a plain name of its own"),
        (lambda nodes: nodes.keep_models(), lambda nodes: nodes.open_exchange("models"), "Open each exchange in"),
        (lambda nodes: nodes.keep_models(), lambda nodes: nodes.keep("late", nodes.zeros(1)), "in `start`"),
    ],
)
def test_a_protocol_s_slip_is_named(start, step, message):
    methods = {"start": lambda self, nodes: start(nodes), "step": lambda self, nodes, round, lr: step(nodes)}
    monna.protocol("slipping")(type("Slipping", (monna.Protocol,), methods))
    with pytest.raises(ValueError, match=message):
        monna.Simulation(monna.Trial(protocol="slipping")).step()


def test_sampled_clients_with_local_steps_on_the_public_interface_are_fedavg():
    @monna.protocol
    class Averaging(monna.Protocol):
        def start(self, nodes):
            self.exchange, self.model = nodes.open_exchange("updates", name="models"), nodes.keep_models()

        def step(self, nodes, round, lr):
            delivery = monna.Delivery.to_server(nodes.settings, chosen[round], f=1)
            updates, loss = nodes.local_updates(self.model, delivery, 2, lr)
            self.model += self.exchange(updates, delivery)
            return loss

    settings = {"n": 6, "f": 2, "attack": "sign_flip", "aggregator": "nna", "model": "cnn_bn", "rounds": 3}
    theirs = monna.Simulation(
        monna.Trial(protocol={"name": "fedavg", "clients_per_round": 3, "local_steps": 2}, **settings)
    )
    theirs.run()
    chosen, ours = (
        theirs.artifacts()["selected_clients"],
        monna.Simulation(monna.Trial(protocol="averaging", **settings)),
    )
    ours.run()
    for name in ("models", "statistics"):
        torch.testing.assert_close(ours.state_dict()[name], theirs.state_dict()[name])


@pytest.mark.parametrize(
    "change",
    [
        lambda protocol: setattr(protocol, "velocity", 0.9 * protocol.velocity + 1),
        lambda protocol: protocol.velocity.add_(1),
        lambda protocol: setattr(protocol, "count", protocol.count + 1),
        lambda protocol: protocol.rng.random(),
        lambda protocol: protocol.shared.append(0),
    ],
)
def test_a_protocol_s_memory_outside_the_state_is_refused(change):
    @monna.protocol
    class Forgetful(monna.Protocol):
        shared = []  # noqa: RUF012

        def start(self, nodes):
            self.model, self.velocity, self.count, self.rng = nodes.keep_models(), nodes.zeros(1), 0, nodes.key.rng()

        def step(self, nodes, round, lr):
            self.scratch_loss = nodes.local_gradients(self.model)[1]
            if round:
                change(self)
            return self.scratch_loss

    simulation = monna.Simulation(monna.Trial(protocol="forgetful"))
    simulation.step()
    with pytest.raises(ValueError, match="which a resume would lose"):
        simulation.step()


def sending_changes(in_exchange):
    @monna.protocol
    class Changes(monna.Protocol):
        has_server = False

        def start(self, nodes):
            self.exchange = nodes.open_exchange("updates")
            self.models = nodes.keep_models(self.exchange if in_exchange else None)
            self.held = {"momentum": nodes.keep("momentum", torch.zeros_like(self.models))}

        def step(self, nodes, round, lr):
            before, everyone = self.models.clone(), monna.Delivery.among_peers(nodes.settings, [range(5)] * 5)
            loss = nodes.momentum_step(self.models, self.held["momentum"], lr)
            self.models = before + self.exchange(self.models - before, everyone)
            return loss

    return monna.Trial(protocol="changes", n=5, f=1, attack="label_flip")


def test_poisoners_have_their_models_from_the_start_of_a_round():
    assert assert_resumes(sending_changes(in_exchange=False))["momentum"].any()


def test_an_exchange_that_holds_the_models_sends_nothing_else():
    with pytest.raises(ValueError, match="holds the models"):
        monna.Simulation(sending_changes(in_exchange=True)).step()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_an_exchange_that_holds_the_models_takes_a_view_of_them(device):
    @monna.protocol
    class Viewing(Monna):
        def step(self, nodes, round, lr):
            loss = nodes.momentum_step(self.models, self.momentum, lr)
            everyone = monna.Delivery.among_peers(nodes.settings, [range(3)] * 3)
            self.exchange(self.models[:], everyone, out=self.models)
            return loss

    simulation = monna.Simulation(monna.Trial(protocol="viewing", n=3, model="linear"), device)
    assert simulation.step().round == 1
