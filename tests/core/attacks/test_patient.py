"""`swell` and `planned`, and what the view offers to attacks that plan ahead."""

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

import monna

SERVER = {"protocol": "dsgd", "n": 7, "f": 2, "momentum": 0.9, "lr": 0.3, "model": {"name": "mlp", "hidden": 8}}
ADAMW = {"name": "adamw", "eps": 1e-3, "weight_decay": 0.5}
PATIENT = [
    {"name": "swell", "strike": 0.5},
    {"name": "steady", "strike": 0.5, "pace": 0.8},
    {"name": "planned", "horizon": 3, "steps": 1},
]


def seen_by_attackers(look, **settings):
    """What `look` makes of the view in the second round."""
    seen = []

    @monna.attack(knows_length=True)
    def looking(view):
        seen.append(look(view) if view.round else None)
        return view.mean

    monna.Simulation(monna.Trial(**SERVER | settings, attack="looking")).run(2)
    return seen[-1]


def by_hand(model, x, activation=torch.relu):
    """The hidden activations and the logits."""
    first, first_bias, second, second_bias = model.split([64 * 8, 8, 8 * 10, 10])
    hidden = activation(x.flatten(1).to(model) @ first.view(8, 64).T + first_bias)
    return hidden, hidden @ second.view(10, 8).T + second_bias


ODD_MODELS = ["a layer twice", "max norm", "sparse", "checkpointed"]


class Odd(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.embedding = nn.Embedding(2, 1, max_norm=0.1 if kind == "max norm" else None, sparse=kind == "sparse")
        self.first, self.middle, self.last = nn.Linear(64, 4), nn.Linear(4, 4), nn.Linear(4, 10)
        self.again = self.middle if kind == "a layer twice" else nn.Identity()

    def forward(self, x):
        x = self.first(self.embedding((x > 0).long()).flatten(1)).tanh()
        x = checkpoint(self.middle, x, use_reentrant=False) if self.kind == "checkpointed" else self.middle(x)
        return self.last(self.again(x.tanh()))


class TestExamples:
    @pytest.fixture
    def examples_and_model(self):
        return seen_by_attackers(lambda view: (view.examples(20), view.mean_model))

    def test_outputs_are_the_logits(self, examples_and_model):
        examples, model = examples_and_model
        torch.testing.assert_close(examples.outputs(model), by_hand(model, examples.x)[1])

    def test_activations_are_the_inputs_of_the_layers_with_weights(self, examples_and_model):
        examples, model = examples_and_model
        expected = {"1": examples.x.flatten(1), "3": by_hand(model, examples.x)[0]}
        torch.testing.assert_close(examples.activations(model), expected)

    def test_one_pass_gives_both(self, examples_and_model):
        examples, model = examples_and_model
        both = examples.activations(model), examples.outputs(model)
        torch.testing.assert_close(examples.activations_and_outputs(model), both, rtol=0, atol=0)

    def test_autograd_reaches_the_model_and_the_inputs(self, examples_and_model):
        examples, model = examples_and_model
        leaves = model.requires_grad_(), (2 * examples.x).requires_grad_()
        found = torch.autograd.grad(examples.losses(examples.outputs(*leaves)).mean(), leaves)
        expected = torch.autograd.grad(cross_entropy(by_hand(*leaves)[1], examples.y), leaves)
        torch.testing.assert_close(found, expected)

    def test_several_passes_share_one_backward_pass(self):
        def found_and_expected(view):
            model, each = view.mean_model.requires_grad_(), view.examples_of_each(8)
            sum(examples.losses(examples.outputs(model)).mean() for examples in each).backward()
            return model.grad, sum(examples.gradient(model) for examples in each)

        torch.testing.assert_close(*seen_by_attackers(found_and_expected, model="mlp_norm"))

    @pytest.mark.parametrize("kind", ODD_MODELS)
    def test_the_gradient_is_right_for_an_odd_model_that_has_since_held_other_weights(self, kind):
        def found_and_expected(view):
            model, examples = view.mean_model.requires_grad_(), view.examples(8)
            loss = examples.losses(examples.outputs(model)).mean()
            examples.loss(2 * view.mean_model)
            return torch.autograd.grad(loss, model)[0], examples.gradient(model)

        monna.model("odd")(lambda shape, classes: Odd(kind))
        torch.testing.assert_close(*seen_by_attackers(found_and_expected, model="odd"))

    def test_each_node_has_examples_of_its_own_shard(self):
        labels = seen_by_attackers(
            lambda view: [set(examples.y.tolist()) for examples in view.examples_of_each(30)],
            partition={"name": "shards", "classes_per_node": 1},
            n=10,
        )
        assert len(labels) == 8
        assert max(map(len, labels)) == 1
        assert len(set().union(*labels)) == 8


class TestRehearsal:
    @pytest.fixture
    def one_example_each(self):
        """A node then has only one batch, so the attackers' batches are the real ones."""
        x, y = torch.randn(7, 64, generator=torch.Generator().manual_seed(0)), torch.arange(7)

        @monna.dataset
        def seven():
            return monna.Data(train_x=x, train_y=y, test_x=x.repeat(2, 1)[:10], test_y=torch.arange(10))

        return {"dataset": "seven", "validation": 0}

    @pytest.mark.parametrize(
        "training",
        [
            {},
            {"clip_norm": 0.5, "weight_decay": 0.1},
            {"protocol": {"name": "fedavg", "local_steps": 2}, "momentum": None},
            {"protocol": {"name": "fedavg", "local_steps": 2, "client_optimizer": ADAMW}, "momentum": None, "lr": 0.01},
        ],
        ids=str,
    )
    def test_with_no_push_it_foresees_the_honest_run(self, one_example_each, training):
        settings = one_example_each | training
        foreseen = seen_by_attackers(lambda view: view.rehearse(torch.zeros(3, len(view.mean))), **settings)
        simulation = monna.Simulation(monna.Trial(**SERVER | settings, attack="looking"))
        simulation.run(4)
        torch.testing.assert_close(foreseen, simulation.state_dict()["models"][0])

    def test_a_push_is_f_over_h_times_the_spread(self):
        def push_and_updates(view):
            return view.rehearse(7 * torch.eye(len(view.mean))[:1]) - view.mean_model, view.updates

        push, updates = seen_by_attackers(push_and_updates)
        torch.testing.assert_close(push[0], 2 / 5 * updates.var(0, correction=0).sum().sqrt())
        assert not push[1:].any()

    def test_adam_s_steep_slopes_at_zero_do_not_drown_its_gradient(self):
        def slope(view):
            directions = torch.ones(4, len(view.mean), requires_grad=True)
            return torch.autograd.grad(view.rehearse(directions).square().sum(), directions)[0].norm(dim=1)

        protocol = {"name": "fedavg", "local_steps": 3, "client_optimizer": "adam"}
        slopes = seen_by_attackers(slope, protocol=protocol, momentum=None, lr=0.003, partition="shards", model="mlp")
        assert slopes.max() < 10 * slopes[-1]

    def test_its_gradient_is_that_of_a_plain_loop(self, one_example_each):
        @monna.model
        def smooth(shape, classes):
            """With one example, a finite difference across a kink of ReLU would be far from the derivative."""
            return nn.Sequential(nn.Linear(64, 8), nn.Sigmoid(), nn.Linear(8, 10))

        def logits(model, x):
            return by_hand(model, x, torch.sigmoid)[1]

        def found_and_expected(view):
            directions = view.key("directions").normal((4, len(view.mean)), view.mean).requires_grad_()
            nodes, model, updates = view.examples_of_each(1), view.mean_model.double(), view.updates.double()
            for round, direction in enumerate(directions.double()):
                if round:
                    losses = [cross_entropy(logits(model, node.x), node.y) for node in nodes]
                    gradients = torch.stack([torch.autograd.grad(loss, model, create_graph=True)[0] for loss in losses])
                    updates = 0.9 * updates - 0.1 * 0.3 * gradients
                    model = model + updates.mean(0)
                model = model + 2 / 5 * updates.var(0, correction=0).sum().sqrt() * direction / direction.norm()
            aims = [logits(final, nodes[0].x)[0, 0] for final in (view.rehearse(directions), model)]
            return [torch.autograd.grad(aim, directions)[0] for aim in aims]

        found, expected = seen_by_attackers(found_and_expected, model="smooth", **one_example_each)
        assert ((found - expected).norm(dim=1) < 0.03 * expected.norm(dim=1)).all()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, (1, 0.9)), ({"protocol": {"name": "fedavg", "local_steps": 3}, "momentum": None}, (3, 0))],
)
def test_the_view_tells_how_the_senders_train(settings, expected):
    assert seen_by_attackers(lambda view: (view.local_steps, view.momentum), **settings) == expected


class TestLength:
    def test_the_rounds_left_include_this_one(self):
        assert seen_by_attackers(lambda view: view.rounds_left, rounds=9) == 8

    def test_a_time_limit_shortens_them(self):
        protocol = {"name": "fedavg", "local_steps": 1, "interaction_time": 1000, "time_limit": 5000}
        assert seen_by_attackers(lambda view: view.rounds_left, protocol=protocol, momentum=None, rounds=99) == 4

    def test_an_attack_that_asks_for_them_must_say_so(self):
        monna.attack("nosy")(lambda view: view.rounds_left * view.mean)
        with pytest.raises(ValueError, match="knows_length=True"):
            monna.Simulation(monna.Trial(**SERVER, attack="nosy")).step()

    @pytest.mark.parametrize(("attack", "ids"), [("swell", 2), ("planned", 2), ("steady", 2), ("ascent", 1)])
    def test_rounds_count_in_the_id_of_such_an_attack(self, attack, ids):
        assert len({monna.Trial(f=1, attack=attack, rounds=rounds).id for rounds in (10, 20)}) == ids

    def test_without_attackers_they_do_not(self):
        assert monna.Trial(f=0, attack="swell", rounds=10).id == monna.Trial(f=0, rounds=20).id


@pytest.mark.parametrize("attack", PATIENT, ids=lambda attack: attack["name"])
class TestBoth:
    @pytest.mark.parametrize("stop", [2, 4])
    @pytest.mark.parametrize("protocol", ["monna", "dsgd"])
    def test_it_resumes_bit_for_bit(self, attack, protocol, stop):
        trial = monna.Trial(**SERVER | {"protocol": protocol}, aggregator="median", attack=attack, rounds=6)
        whole, resumed = monna.Simulation(trial), monna.Simulation(trial)
        whole.run(stop)
        resumed.load_state_dict(whole.state_dict())
        whole.run()
        resumed.run()
        torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)

    @pytest.mark.parametrize("kind", ODD_MODELS)
    def test_it_leaves_an_odd_model_training(self, attack, kind):
        monna.model("odd")(lambda shape, classes: Odd(kind))
        simulation = monna.Simulation(
            monna.Trial(**SERVER | {"model": "odd"}, aggregator="median", attack=attack, rounds=4)
        )
        simulation.run(1)
        assert simulation.module().middle.weight.is_leaf
        assert simulation.step().gradients[:, simulation._nodes.layers["middle.weight"]].all()

    @pytest.mark.filterwarnings("ignore:The .grad attribute", "ignore:`torch.jit.script`")
    @pytest.mark.parametrize("kind", ["batch norm", "dropout", "scripted", "one logit", "regression", "linear"])
    def test_it_harms_any_model(self, attack, kind):
        @monna.model
        def own(shape, classes):
            middle = {"batch norm": nn.BatchNorm1d(4), "dropout": nn.Dropout()}.get(kind, nn.Tanh())
            width = 1 if kind == "one logit" else classes
            module = nn.Sequential(nn.Flatten(), nn.Linear(torch.Size(shape).numel(), 4), middle, nn.Linear(4, width))
            return torch.jit.script(module) if kind == "scripted" else module

        @monna.dataset
        def signs():
            x = torch.randn(200, 5, generator=torch.Generator().manual_seed(0))
            return monna.Data(train_x=x, train_y=(x[:, 0] > 0).long(), test_x=x, test_y=(x[:, 0] > 0).long())

        dataset = {"one logit": "signs", "regression": "least_squares"}.get(kind, "digits")
        settings = SERVER | {"model": "linear" if kind == "linear" else "own", "dataset": dataset, "rounds": 4}
        losses = []
        for each in (attack, "none"):
            simulation = monna.Simulation(monna.Trial(**settings, aggregator="median", attack=each))
            simulation.run()
            losses.append(simulation.evaluate()["final_test_loss"])
        assert losses[0] > losses[1]


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["swell", "planned"])
def test_patience_breaks_a_rule_that_withstands_greed(attack):
    """`benchmarks/plain_planned.py` finds the same without the simulator."""
    settings = SERVER | {"n": 15, "f": 3, "model": {"name": "mlp", "hidden": 32}, "partition": "dirichlet"}
    accuracies = {}
    for each in (attack, "ascent"):
        simulation = monna.Simulation(monna.Trial(**settings, aggregator="geometric_median", attack=each))
        simulation.run()
        accuracies[each] = simulation.evaluate()["final_test_accuracy"]
    assert accuracies[attack] < 0.45 < 0.65 < accuracies["ascent"]


def test_the_zeros_of_an_honest_message_get_past_a_rule_that_counts_them():
    @monna.aggregator
    def sparse_only(vectors):
        return vectors[(vectors == 0).sum(1) >= (vectors == 0).sum(1).max() / 3].mean(0)

    trial = monna.Trial(**SERVER | {"batch_size": 1, "momentum": 0}, aggregator="sparse_only", attack="swell")
    seen = monna.Simulation(trial).step()
    assert (seen.byzantine[0] == 0).sum() == (seen.gradients == 0).sum(1).median()
    assert seen.byzantine[0].norm() > 100 * seen.gradients.norm()


PEERS = SERVER | {"protocol": "monna", "n": 13, "partition": "dirichlet"}


@pytest.mark.parametrize(("rule", "is_apart"), [("nna", True), ("bulyan", False)])
def test_planned_sends_each_peer_a_message_of_its_own_only_where_that_gains(rule, is_apart):
    """`nna` trusts what lies near a peer's own model, and `bulyan` what lies amid the others."""
    simulation = monna.Simulation(monna.Trial(**PEERS, aggregator=rule, attack="planned"))
    simulation.run(11)
    assert (len(simulation.step().byzantine.flatten(0, -2).unique(dim=0)) > 1) == is_apart


@pytest.mark.slow
@pytest.mark.parametrize("defence", [{"aggregator": "nna"}, {"aggregator": "trimmed_mean", "pre_aggregators": ["nnm"]}])
def test_planned_breaks_peers_whichever_way_suits_their_rule(defence):
    settings = PEERS | {"lr": 0.1, "model": {"name": "mlp", "hidden": 32}}
    simulation = monna.Simulation(monna.Trial(**settings | defence, attack="planned"))
    simulation.run()
    assert simulation.evaluate()["final_test_accuracy"] < 0.45
