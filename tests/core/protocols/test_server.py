import json

import numpy as np
import pytest
import torch

import monna
from monna.backends.plain import PlainOnCpu
from tests.core.definitions import RULES
from tests.core.plain import Plain, assert_close, narrow_cnn

UNEQUAL = {"n": 8, "partition": {"name": "dirichlet", "alpha": 0.5}, "batch_size": 64, "lr": 0.05}


def simulate(rounds, name, settings=(), **options):
    simulation = monna.Simulation(monna.Trial(protocol={"name": name, **options}, **UNEQUAL | dict(settings)))
    simulation.run(rounds)
    return simulation


def model_of(simulation):
    return simulation.state_dict()["models"][0]


@pytest.mark.parametrize("model", ["mlp", "narrow_cnn"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fedavg", {"local_epochs": 2}),
        ("fedavg", {"client_momentum": 0.5, "prox_mu": 0.3, "weighting": "uniform"}),
        ("fedavg", {"local_steps": 3, "server_optimizer": {"name": "sgd", "momentum": 0.7}, "server_lr": 0.8}),
        ("scaffold", {}),
        ("adaptive_fedavg", {"server_lr": 0.02}),
    ],
)
def test_equals_a_sequential_torch_optim_loop(name, options, model, monkeypatch):
    monna.model(narrow_cnn)
    d = {"mlp": 7510, "narrow_cnn": 214}[model]
    monkeypatch.setattr(PlainOnCpu, "training_elements", 3 * d)  # more than one group
    simulation = simulate(0, name, {"model": model}, clients_per_round=5, **options)
    plain, batches = Plain(simulation), simulation._nodes.batches
    server, statistics = plain.start.clone(), plain.start_statistics
    momentum = options.get("server_optimizer", {}).get("momentum", 0)
    optimizer = torch.optim.SGD([server], options.get("server_lr", 1), momentum)
    control, controls = torch.zeros_like(server), [torch.zeros_like(server)] * 8
    simulation.run(3)
    for t, clients in enumerate(simulation.artifacts()["selected_clients"]):
        changes, new_statistics, old_control = [], [], control
        for i in clients:
            plan = (
                batches.steps(i, 3 * t, 3)
                if "local_steps" in options
                else batches.epochs(i, t, options.get("local_epochs", 1))
            )

            def extra(flat, drift=old_control - controls[i]):
                return options.get("prox_mu", 0) / 2 * (flat - server).square().sum() + drift @ flat

            trained, after = plain.train(server, statistics, plan, 0.05, options.get("client_momentum", 0), extra)
            changes.append(trained - server)
            new_statistics.append(after)
            if name == "scaffold":
                new = controls[i] - old_control + (server - trained) / (len(plan) * 0.05)
                control, controls[i] = control + (new - controls[i]) / 8, new
        uniform = name == "scaffold" or options.get("weighting") == "uniform"
        weights = torch.tensor([1 if uniform else len(batches.shards[i]) for i in clients]).double()
        server.grad = -(weights / weights.sum()) @ torch.stack(changes) / (0.05 if name == "adaptive_fedavg" else 1)
        optimizer.step()
        statistics = torch.stack(new_statistics).mean(0)
    # torch counts batches in whole numbers, and the simulator averages the counts.
    is_count = torch.tensor([b.ndim == 0 for b in plain.module.buffers() for _ in range(b.numel())], dtype=bool)
    assert len(set(batches.shard_sizes)) > 4
    assert (model_of(simulation) - server).norm() < 5e-4 * (server - plain.start).norm()
    assert_close(simulation.state_dict()["statistics"][0][~is_count], statistics[~is_count], atol=1e-4)


@pytest.mark.parametrize(("rule", "attack"), [("centered_clipping", "sign_flip"), ("nna", "label_flip")])
def test_dsgd_equals_a_plain_loop(rule, attack, either_path):
    monna.model(narrow_cnn)
    settings = {"f": 2, "attack": attack, "momentum": 0.5, "model": "narrow_cnn", "weight_decay": 0.01}
    options = {"radius": 0.5} if rule == "centered_clipping" else {}
    simulation = simulate(0, "dsgd", settings | {"aggregator": {"name": rule, **options}})
    plain, trainers = Plain(simulation), 8 if attack == "label_flip" else 6
    server, statistics, momenta, pivot = plain.start, plain.start_statistics, 0, np.zeros(len(plain.start))
    for t in range(4):
        steps = [plain.gradient(server, statistics, plain.nodes.batches.draw(i, t), i >= 6) for i in range(trainers)]
        momenta = 0.5 * momenta + 0.5 * torch.stack([step[0] for step in steps])
        messages = torch.cat([momenta, -momenta.mean(0).expand(8 - trainers, -1)])
        pivot = RULES[rule](messages.numpy(), 2, pivot, **options)
        server, statistics = server - 0.05 * torch.tensor(pivot), torch.stack([step[1] for step in steps]).mean(0)
    simulation.run(4)
    assert_close(model_of(simulation), server)
    assert_close(simulation.state_dict()["statistics"][0], statistics)


@pytest.mark.parametrize(
    ("settings", "is_copied"),
    [
        ({"attack": "sign_flip", "pre_aggregators": ["nnm"], "aggregator": "trimmed_mean"}, False),
        ({"attack": "label_flip"}, False),
        ({"attack": {"name": "backdoor", "boost": 5}}, True),
        ({"attack": "sign_flip", "uplink": {"name": "linear", "bits": 2}}, True),
        ({"attack": "sign_flip", "privacy": {"name": "gaussian", "clip": 0.1, "noise_multiplier": 1}}, True),
        ({"attack": "sign_flip", "aggregator": "in_place"}, True),
    ],
)
def test_sending_leaves_dsgd_s_momentum_alone(settings, is_copied, either_path):
    monna.aggregator("in_place")(
        lambda inbox: inbox.columnwise(lambda vectors, received: vectors.mul_(2)[received[:, 0]])
    )
    simulation = simulate(0, "dsgd", settings | {"f": 2, "momentum": 0.5})
    plain, momenta = Plain(simulation), 0
    for t in range(3):
        model, draws = model_of(simulation).double(), [plain.nodes.batches.draw(i, t) for i in range(6)]
        momenta = 0.5 * momenta + 0.5 * torch.stack(
            [plain.gradient(model, plain.start_statistics, each)[0] for each in draws]
        )
        outbox = simulation._protocol.exchange.outbox(simulation._protocol.everyone).fill_(torch.nan)
        simulation.run(1)
        assert_close(simulation.state_dict()["momentum"][:6], momenta)
        if plain.nodes._differentiator.can_descend:
            assert outbox.isfinite().all() == is_copied


def test_a_poisoner_s_momentum_is_not_what_it_forges():
    plain, boosted = (simulate(1, "dsgd", {"f": 2, "attack": {"name": "backdoor", "boost": boost}}) for boost in (1, 5))
    assert not model_of(plain).equal(model_of(boosted))
    assert plain.state_dict()["momentum"].equal(boosted.state_dict()["momentum"])


def test_fedprox_at_zero_is_fedavg():
    assert simulate(0, "fedavg", prox_mu=0).trial.id == simulate(0, "fedavg").trial.id
    # A vanishing μ takes the proximal code's path.
    torch.testing.assert_close(model_of(simulate(3, "fedavg", prox_mu=1e-20)), model_of(simulate(3, "fedavg")))


@pytest.mark.parametrize("attack", [{}, {"f": 2, "attack": "sign_flip", "aggregator": "trimmed_mean"}])
def test_fedavg_with_one_step_is_dsgd(attack):
    fedavg = simulate(5, "fedavg", attack, local_steps=1, weighting="uniform")
    torch.testing.assert_close(model_of(fedavg), model_of(simulate(5, "dsgd", attack | {"momentum": 0})))


def test_adaptive_fedavg_at_client_rate_zero_is_fedsgd():
    simulation = simulate(0, "adaptive_fedavg", {"lr": 0, "batch_size": 2000}, server_lr=0.1)
    plain = Plain(simulation)
    expected, _ = plain.train(
        plain.start, plain.start_statistics, [np.concatenate(plain.nodes.batches.shards)] * 4, 0.1
    )
    simulation.run(4)
    assert_close(model_of(simulation), expected)


@pytest.mark.parametrize("uplink", [[], [{"name": "linear", "bits": 4}]])
def test_scaffold_s_control_stays_the_mean_of_the_clients(uplink):
    state = simulate(12, "scaffold", {"uplink": uplink}, clients_per_round=3).state_dict()
    assert state["control"].abs().max() > 0.01
    torch.testing.assert_close(state["control"][0], state["client_controls"].mean(0))


def test_scaffold_reaches_the_optimum_that_fedavg_drifts_from():
    task = {"model": "linear", "partition": "shards", "n": 5, "batch_size": 2000, "weight_decay": 0.3, "lr": 0.05}
    gaps = {}
    for name, options in (("scaffold", {}), ("fedavg", {"weighting": "uniform"})):
        simulation = simulate(80, name, task, local_steps=10, **options)
        plain, model = Plain(simulation), model_of(simulation).double()
        gradients = [plain.gradient(model, plain.start_statistics, shard)[0] for shard in plain.nodes.batches.shards]
        gaps[name] = torch.stack(gradients).mean(0).norm()
    assert gaps["scaffold"] < 1e-4
    assert gaps["fedavg"] > 1e-2


def test_scaffold_s_rule_guards_both_messages():
    simulation = simulate(5, "scaffold", {"f": 2, "attack": "nan", "aggregator": "median"})
    assert all(tensor.isfinite().all() for tensor in simulation.state_dict().values())


def test_idle_clients_cost_no_state():
    sizes = {
        sum(t.nbytes for t in simulate(2, "fedavg", {"n": n}, clients_per_round=10).state_dict().values())
        for n in (10, 600)
    }
    assert len(sizes) == 1


@pytest.mark.parametrize(
    ("selection", "early", "late"),
    [
        ("uniform", 0.25, 0.25),
        ({"name": "attackers_from", "round": 500}, 0, 0.25),
        ({"name": "attackers_until", "round": 500}, 0.25, 0),
        ({"name": "attacker_share", "round": 500, "before": 0.1, "after": 0.9}, 0.1, 0.9),
    ],
)
def test_selection(selection, early, late):
    simulation = simulate(
        0, "fedavg", {"n": 20, "f": 5, "attack": "sign_flip"}, clients_per_round=4, selection=selection
    )
    selected = np.array(simulation._protocol.artifacts(simulation._nodes, 1000)["selected_clients"])
    assert (np.diff(selected) > 0).all()
    for rounds, share in ((selected[:500], early), (selected[500:], late)):
        assert (rounds >= 15).mean() == pytest.approx(share, abs=0.03 if share else 0)


def test_the_rule_assumes_its_share_of_the_seats():
    def inbox(**options):
        trial = monna.Trial(protocol={"name": "fedavg", "clients_per_round": 10, **options}, n=50, f=11, attack="nan")
        return trial.protocol().inbox(trial)

    assert inbox() == (10, 3)
    assert inbox(assumed_bad=1) == (10, 1)


@pytest.mark.parametrize("attack", ["sign_flip", "alie", "min_max"])
def test_a_round_of_only_attackers_forges_from_their_own_updates(attack):
    selection = {"name": "attacker_share", "after": 1}
    simulation = simulate(0, "fedavg", {"f": 3, "attack": attack}, clients_per_round=2, selection=selection)
    before, snapshot = model_of(simulation), simulation.step()
    torch.testing.assert_close(snapshot.mixed[0], before + snapshot.byzantine[0])
    if attack == "sign_flip":
        torch.testing.assert_close(snapshot.byzantine[0], -snapshot.updates.mean(0))


def test_targeted_poisoning_shows_in_the_metrics_and_artifacts():
    attack = {"name": "label_flip", "source": 1, "target": 9}
    simulation = simulate(19, "fedavg", {"f": 7, "attack": attack, "partition": "iid", "rounds": 20, "lr": 0.3})
    metrics, artifacts = simulation.advance(), json.loads(json.dumps(simulation.artifacts()))
    confusion = np.array(artifacts["confusion_matrix"])
    assert artifacts["attackers"] == [1, 2, 3, 4, 5, 6, 7]
    assert artifacts["selected_clients"] == [list(range(8))] * 20
    assert confusion.sum(1).tolist() == np.bincount(simulation.trial.load_data().test_y).tolist()
    assert metrics["test_source_as_target"] == confusion[1, 9] / confusion[1].sum() > 0.7
    assert metrics["test_recall_1"] < 0.1 < 0.9 < metrics["test_recall_0"]
    assert metrics["test_precision_9"] == confusion[9, 9] / confusion[:, 9].sum()
    assert metrics["byzantine_weight"] == pytest.approx(7 / 8, abs=0.01)
