"""What a rule sees and remembers, and what it must not be told."""

from collections import deque

import numpy as np
import pytest
import torch

import monna
from tests.core.plain import Plain, assert_close
from tests.core.protocols.test_every_protocol import AMONG_PEERS, EVERY_EXCHANGE, PROTOCOLS, assert_resumes, trial_of


def rule_of(apply, init=None, kind=monna.aggregator, name="mine", **spec):
    methods = {"apply": lambda self, state, inbox: apply(state, inbox)}
    if init:
        methods["init"] = lambda self, context: init()
    kind(name, **spec)(type("Mine", (monna.Rule,), methods))
    return name


def spying():
    """A rule that averages, and the list of the inboxes that it got."""
    seen = []

    def apply(state, inbox):
        seen.append({name: getattr(inbox, name) for name in ("senders", "updates", "models", "previous", "round")})
        seen[-1] |= {"distances": inbox.distances(), "norms": inbox.norms()}
        return inbox.mix(inbox.weights), state

    return rule_of(apply), seen


def accuracy(**settings):
    simulation = monna.Simulation(monna.Trial(**settings))
    simulation.run()
    return simulation.evaluate()["final_test_accuracy"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "rule",
    [
        lambda inbox: inbox.mean_of_lowest(inbox.ones() * 0, inbox.k - inbox.f),
        lambda inbox: inbox.mean_of_lowest(inbox.ones() * torch.nan, inbox.k - inbox.f),
        lambda vectors, f: vectors[: len(vectors) - f].mean(0),
        lambda inbox: inbox.mean_of_lowest(inbox.senders.double(), inbox.k - inbox.f),
    ],
    ids=["constant", "nan", "first slots", "lowest ids"],
)
def test_a_rule_that_looks_at_nothing_collapses(rule, seed):
    monna.aggregator("blind")(rule)
    small = {"model": {"name": "mlp", "hidden": 16}, "rounds": 60}
    assert accuracy(n=16, f=5, attack="sign_flip", lr=0.5, aggregator="blind", seed=seed, **small) < 0.2


@pytest.mark.parametrize("name", PROTOCOLS)
def test_attackers_lie_in_any_slot_and_ids_follow_their_senders(name):
    rule, seen = spying()
    monna.attack("marked")(lambda view: view.to_message(torch.full_like(view.mean, 1e-3)))
    simulation = monna.Simulation(trial_of(name, aggregator=rule, attack="marked", model="linear"))
    has_server = name not in AMONG_PEERS
    simulation.run(40 if has_server else 4)
    attackers, slots = simulation.sender_ids[11:], set()
    for inbox in seen:
        is_forged = inbox["updates"].std(1) < 1e-6 if has_server else (inbox["updates"] > 0).all(1)
        is_forged &= inbox["updates"].mean(1) > 1e-4
        if has_server or not inbox["round"]:
            assert is_forged.tolist() == [sender in attackers for sender in inbox["senders"].tolist()]
        slots |= {slot for slot, sender in enumerate(inbox["senders"].tolist()) if sender in attackers}
    assert len(slots) >= 10
    assert sorted(simulation.sender_ids) == list(range(13)) != simulation.sender_ids


def test_a_peer_s_own_message_stays_first():
    rule, seen = spying()
    simulation = monna.Simulation(monna.Trial(aggregator=rule, n=7, f=2, attack="sign_flip", uplink="linear"))
    local = simulation.step().local
    assert [int(inbox["senders"][0]) for inbox in seen] == simulation.sender_ids[:5]
    assert torch.equal(torch.stack([inbox["models"][0] for inbox in seen]), local)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_the_mean_of_the_updates_is_the_built_in_mean_under_every_protocol(name, either_path):
    rule, seen = spying()
    common = {"attack": "sign_flip", "model": {"name": "mlp", "hidden": 8}, "eval_every": 1}
    ours, theirs = (monna.Simulation(trial_of(name, aggregator=each, **common)) for each in (rule, "mean"))
    for t in range(3):
        before, seen[:] = ours.state_dict()["models"], []
        metrics, expected = ours.advance(), theirs.advance()
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-6, rtol=1e-3)
        assert metrics["byzantine_weight"] == pytest.approx(expected["byzantine_weight"])
        for inbox in seen[-len(before) :]:
            previous = before[ours.sender_ids.index(inbox["senders"][0]) if name in AMONG_PEERS else 0]
            updates = inbox["updates"].double()
            assert inbox["round"] == t
            assert inbox["previous"].equal(previous)
            torch.testing.assert_close(inbox["models"], previous + inbox["updates"])
            torch.testing.assert_close(inbox["norms"], updates.square().sum(1), rtol=1e-3, atol=1e-9)
            torch.testing.assert_close(inbox["distances"], torch.cdist(updates, updates).square(), rtol=1e-2, atol=1e-6)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_an_update_of_zero_leaves_the_model_and_a_step_down_the_trusted_gradient_learns(name):
    options = {"local_steps": 1} if name in ("fedavg", "scaffold", "adaptive_fedavg") else {}
    settings = {"protocol": {"name": name, **options}, "n": 10, "trusted": 300, "model": "linear", "rounds": 10}
    still = monna.Simulation(
        monna.Trial(aggregator=rule_of(lambda s, inbox: (inbox.mix(torch.zeros(inbox.k)), s)), **settings)
    )
    start = still.state_dict()["models"]
    torch.testing.assert_close(still.step().mixed, start)
    descent = rule_of(lambda state, inbox: (-inbox.trusted.gradient(inbox.previous), state))
    assert accuracy(aggregator=descent, **settings) > 0.85


@pytest.mark.parametrize("model", ["mlp", "cnn_bn"])
def test_the_trusted_loss_and_gradient_are_torch_s(model, either_path):
    simulation = monna.Simulation(monna.Trial(trusted=30, model=model))
    plain, trusted = Plain(simulation), simulation._nodes.trusted
    models = plain.start.float() + 0.01 * torch.randn(3, len(plain.start), generator=torch.manual_seed(0))
    models[2, 0] = torch.nan
    module = plain.node(models[1].double(), plain.start_statistics).eval()
    loss = torch.nn.functional.cross_entropy(module(trusted.x.double()), trusted.y)
    assert_close(trusted.loss(models)[1], loss.detach())
    assert_close(trusted.loss(models[1]), loss.detach())
    assert trusted.loss(models)[2] == torch.inf
    assert_close(
        trusted.gradient(models[1]), torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*module.parameters()])])
    )


def test_trusted_examples_are_in_no_shard_and_not_in_validation():
    simulation, without = (monna.Simulation(monna.Trial(trusted=count)) for count in (100, 0))
    shards = simulation.trial.load_data().train_x[np.concatenate(simulation._nodes.batches.shards)]
    parts = [shards, simulation._nodes.trusted.x, simulation._evaluation.sets["val"][0]]
    assert [len(part) for part in parts] == [1193, 100, 144]
    assert len(torch.cat(parts).unique(dim=0)) == 1437
    assert torch.equal(parts[2], without._evaluation.sets["val"][0])
    with pytest.raises(monna.SettingError, match="trusted: 1290 leaves too few"):
        monna.Trial(trusted=1290).check()


def test_a_peer_samples_its_own_shard():
    labels = []
    rule = rule_of(lambda s, inbox: (labels.append(set(inbox.own_examples(500).y.tolist())), (inbox.updates[0], s))[1])
    simulation = monna.Simulation(monna.Trial(aggregator=rule, n=5, partition="shards"))
    simulation.run(1)
    y = simulation.trial.load_data().train_y
    assert labels == [set(y[shard].tolist()) for shard in simulation._nodes.batches.shards]


def test_layers_name_the_coordinates():
    found = {}
    rule = rule_of(lambda state, inbox: (found.update(inbox.layers), (inbox.updates[0], state))[1])
    monna.Simulation(monna.Trial(aggregator=rule, n=1)).run(1)
    spans = {"1.weight": (0, 6400), "1.bias": (6400, 6500), "3.weight": (6500, 7500), "3.bias": (7500, 7510)}
    assert found == {name: slice(*span) for name, span in spans.items()}


@pytest.mark.parametrize(
    ("protocol", "shape", "calls"), [("dsgd", 1, 3), ({"name": "monna", "mixing_rounds": 2}, 4, 6)]
)
def test_the_search_neither_advances_the_state_nor_logs(protocol, shape, calls):
    tried = []

    def counting(state, inbox):
        tried.append(int(state["calls"]))
        monna.log("inbox_sum", inbox.updates.sum())
        monna.log("calls", state["calls"])
        return inbox.updates.median(0).values, {"calls": state["calls"].add_(1)}

    rule = rule_of(counting, lambda: {"calls": 0})
    simulation = monna.Simulation(monna.Trial(protocol=protocol, aggregator=rule, n=5, f=1, attack="foe", rounds=3))
    metrics = [simulation.advance() for _ in range(3)][-1]
    assert simulation.state_dict()["aggregator.calls"].tolist() == [calls] * shape
    assert len(tried) > 20 * calls * shape
    assert metrics["calls"] == (2 if protocol == "dsgd" else 4.5)


def test_the_search_aims_at_the_rule_s_present_state():
    """The rule drops what lies beyond a radius, which it halves each round. The best attack lies just inside."""

    def shrinking(state, inbox):
        offsets = (inbox.updates - inbox.updates.median(0).values).norm(dim=1)
        inside = offsets <= state["radius"]
        monna.log("used", (offsets * inside).max() / state["radius"])
        return inbox.average(inside), {"radius": state["radius"] / 2}

    rule = rule_of(shrinking, lambda: {"radius": 8.0})
    trial = monna.Trial(protocol="dsgd", aggregator=rule, n=9, f=2, attack="alie", eval_every=1, lr=0.01)
    simulation = monna.Simulation(trial)
    assert all(0.85 < simulation.advance()["used"] <= 1 for _ in range(6))


@pytest.mark.parametrize("name", EVERY_EXCHANGE)
def test_a_pre_aggregator_that_remembers_resumes(name):
    def smoothing(state, inbox):
        state["past"][inbox.senders] = (state["past"][inbox.senders] + inbox.updates) / 2
        return state["past"][inbox.senders], state

    step = rule_of(smoothing, lambda: {"past": torch.zeros(13, 650)}, monna.pre_aggregator)
    trial = trial_of(name, pre_aggregators=["nnm", step], aggregator="median", attack="sign_flip", model="linear")
    assert assert_resumes(trial)["pre_aggregator1.past"].any()


def test_each_of_scaffold_s_messages_has_its_own_state():
    rule = rule_of(lambda state, inbox: (inbox.updates[0], {"calls": state["calls"] + 1}), lambda: {"calls": 0})
    simulation = monna.Simulation(monna.Trial(protocol="scaffold", aggregator=rule, n=3))
    simulation.run(2)
    state = simulation.state_dict()
    assert state["aggregator.calls"].item() == 2
    assert state["aggregator.control.calls"].item() == 2


def test_a_class_runs_on_a_plain_tensor():
    rule = rule_of(lambda state, inbox: (inbox.average(inbox.norms() < 100), state))
    assert monna.aggregate(rule, torch.tensor([[1.0], [torch.nan], [4.0], [50.0]])).item() == 2.5


def test_a_class_never_waits_for_the_device():
    rule = rule_of(lambda state, inbox: (inbox.average(inbox.trusted.loss(inbox.models)), state), lambda: {"x": 0})
    assert monna.Simulation(monna.Trial(aggregator=rule, trusted=9, n=3), "meta").step().mixed.is_meta


@pytest.mark.parametrize(
    ("apply", "settings", "message"),
    [
        (lambda state, inbox: inbox.updates[0], {}, "must return a pair"),
        (lambda state, inbox: (inbox.updates, state), {}, "mine returned shape"),
        (lambda state, inbox: (inbox.updates.median(0), state), {}, "mine returned median, not a tensor"),
        (lambda state, inbox: (inbox.updates[0], {}), {}, r"returned the state \[\], but init gave \['seen'\]"),
        (lambda state, inbox: (inbox.updates[0], {"seen": 0.5}), {}, "init made 'seen' torch.int64"),
        (lambda state, inbox: (inbox.updates[0], {"seen": [1, 2]}), {}, r"of shape \(2,\)"),
        (lambda state, inbox: (inbox.updates[0], {"seen": None}), {}, "dictionary of tensors or numbers"),
        (lambda state, inbox: inbox.trusted, {}, "needs trusted data"),
        (lambda state, inbox: inbox.senders, {"pre_aggregators": ["bucketing"]}, "have no senders"),
        (lambda state, inbox: inbox.own_examples(5), {"protocol": "dsgd"}, "server has no shard"),
        (lambda state, inbox: monna.log("final_x", 1), {}, "cannot name a curve"),
        (lambda state, inbox: (monna.log("test_loss", 1), (inbox.updates[0], state))[1], {}, "logged already"),
    ],
)
def test_a_slip_is_named(apply, settings, message):
    rule = rule_of(apply, lambda: {"seen": 0})
    with pytest.raises(ValueError, match=message):
        monna.Simulation(monna.Trial(aggregator=rule, n=4, rounds=1, **settings)).advance()


@pytest.mark.parametrize(
    "change",
    [
        lambda rule: setattr(rule, "count", rule.count + 1),
        lambda rule: setattr(rule, "new", None),
        lambda rule: rule.history.append(1),
        lambda rule: rule.tensor.add_(1),
        lambda rule: rule.array.__iadd__(1),
        lambda rule: rule.table.update(a=2),
        lambda rule: rule.queue.append(1),
        lambda rule: rule.layer.weight.detach().add_(1),
    ],
)
def test_memory_outside_the_state_is_refused(change):
    @monna.aggregator
    class Forgetful(monna.Rule):
        def init(self, context):
            self.count, self.history, self.tensor, self.array, self.table = 0, [], torch.ones(1), np.ones(1), {"a": 1}
            self.queue, self.layer = deque(), torch.nn.Linear(1, 1)
            return {}

        def apply(self, state, inbox):
            change(self)
            return inbox.updates[0], state

    with pytest.raises(ValueError, match=r"changed self\.\w+, which a resume would lose"):
        monna.Simulation(monna.Trial(aggregator="forgetful")).run(1)


def test_a_class_needs_its_base():
    monna.aggregator("bare")(type("Bare", (), {"apply": None}))
    with pytest.raises(monna.SettingError, match=r"subclass of monna\.Rule"):
        monna.Trial(aggregator="bare")


def test_autograd_flows_through_the_mix_and_the_loss():
    def apply(state, inbox):
        weights, updates = torch.full((inbox.k,), 0.25, requires_grad=True), inbox.updates
        model = inbox.previous + inbox.mix(weights)
        inbox.trusted.loss(model).backward()
        torch.testing.assert_close(weights.grad, updates @ inbox.trusted.gradient(model))
        return updates[0], {"size": weights.grad.norm()}

    simulation = monna.Simulation(monna.Trial(aggregator=rule_of(apply, lambda: {"size": 0.0}), trusted=20, n=4))
    simulation.run(1)
    assert (simulation.state_dict()["aggregator.size"] > 0).all()


def test_the_gram_matrix_does_not_point_at_the_honest_mean():
    seen = []
    monna.aggregator("noting")(lambda inbox: (seen.append((inbox.gram(), inbox.senders)), inbox.median())[1])
    simulation = monna.Simulation(monna.Trial(protocol="dsgd", n=5, f=2, attack="sign_flip", aggregator="noting"))
    simulation.run(1)
    pivot, snapshot = simulation.state_dict()["aggregate"], simulation.step()
    gram, senders = seen[-1]
    held = torch.cat([snapshot.momentum, snapshot.byzantine])[[simulation.sender_ids.index(i) for i in senders[0]]]
    offsets = (torch.cat([held, pivot]) - pivot).double()
    torch.testing.assert_close(gram[0], offsets @ offsets.T, atol=1e-9, rtol=1e-4)


def test_counting_arrivals_fails_by_default_and_is_warned_of_where_it_would_work():
    def counting(state, inbox):
        state["seen"][inbox.senders] += 1
        return inbox.average(monna.ops.lowest(state["seen"][inbox.senders], inbox.k - inbox.f)), state

    settings = {"aggregator": rule_of(counting, lambda: {"seen": torch.zeros(16)}), "f": 5, "attack": "sign_flip"}
    everyone = {"protocol": {"name": "monna", "reach": "all"}}
    assert "tell them apart by counting" in monna.Trial(**settings | everyone).notes()[0]
    assert monna.Trial(**settings).notes() == monna.Trial(**settings | everyone | {"aggregator": "nna"}).notes() == []
    assert accuracy(**settings, lr=0.5, rounds=40) < 0.2
