import copy

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

import monna
from tests.core.plain import assert_close


class Wrapped(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.layer, self.wrap = nn.Linear(64, 10), wrap

    def forward(self, x):
        return self.wrap(self.layer(x.flatten(1)), x.flatten(1))


class Packed(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.embedding, self.rnn = nn.Embedding(9, 4, padding_idx=0), nn.GRU(4, classes, batch_first=True)

    def forward(self, x):
        packed = nn.utils.rnn.pack_padded_sequence(self.embedding(x), (x != 0).sum(1), True, enforce_sorted=False)
        return 5 * self.rnn(packed)[1][0]


class Clamped(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 2)

    def forward(self, x):
        self.embedding.weight.data.clamp_(-0.5, 0.5)
        return self.embedding(x[:, 0])


def trial_with(build, **settings):
    monna.model("mine")(lambda shape, classes: build())
    return monna.Trial(**{"model": "mine", "n": 4, "momentum": 0, "rounds": 30, "lr": 0.3} | settings)


def finals(trial):
    trial.check()
    simulation = monna.Simulation(trial)
    while not simulation.finished:
        simulation.advance()
    return simulation.evaluate()


@pytest.fixture
def tokens():
    x = torch.randint(1, 9, (200, 3), generator=torch.Generator().manual_seed(0))
    x[:, 0], x[::2, 1:] = x[:, 0] % 2 + 1, 0
    monna.dataset("tokens")(lambda: monna.Data(x, x[:, 0] - 1, x, x[:, 0] - 1))
    return "tokens"


def test_padded_tokens_train(tokens):
    assert finals(trial_with(lambda: Packed(2), dataset=tokens, n=1, rounds=100))["final_test_accuracy"] > 0.95


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(nn.Flatten(), nn.LazyBatchNorm1d(), nn.LazyLinear(10)),
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.BatchNorm1d(10, track_running_stats=False)),
        lambda: Wrapped(lambda logits, _: logits.squeeze()),
    ],
    ids=["lazy", "no running statistics", "squeeze"],
)
def test_models_that_are_lazy_or_cannot_take_one_example_train(build, either_path):
    # Three validation examples for four nodes.
    assert finals(trial_with(build, validation=0.002))["final_test_accuracy"] > 0.8


@pytest.mark.parametrize(
    "wrap",
    [lambda z, x: (z, x), lambda z, x: [x, None, z], lambda z, x: {"logits": z, "aux": -z}, lambda z, x: {"out": z}],
)
def test_the_logits_are_found_among_several_outputs(wrap, either_path):
    wrapped, bare = (finals(trial_with(lambda each=each: Wrapped(each), rounds=3)) for each in (wrap, lambda z, x: z))
    assert wrapped == bare


def test_two_outputs_that_could_be_the_logits_are_refused_also_if_only_training_has_them():
    class Auxiliary(Wrapped):
        def forward(self, x):
            return (super().forward(x),) * 2 if self.training else super().forward(x)

    with pytest.raises(monna.SettingError, match=r"tuple with 2 tensors .* name them `logits`"):
        trial_with(lambda: Auxiliary(lambda z, x: z)).check()


def test_googlenet_trains_on_its_logits():
    x, y = torch.randn(8, 3, 32, 32), torch.arange(8) % 2
    monna.dataset("photos")(lambda: monna.Data(x, y, x, y))
    trial = trial_with(lambda: torchvision.models.googlenet(num_classes=2, init_weights=False), dataset="photos", n=1)
    snapshot = monna.Simulation(trial).step()
    assert snapshot.losses.isfinite().all()
    assert snapshot.gradients[0, -2:].abs().min() > 0


def test_a_shard_of_one_example_is_refused_where_batch_norm_needs_two():
    monna.partition("lopsided")(lambda labels, n, rng: np.split(np.arange(len(labels)), [1, 9, 99]))
    trial = trial_with(lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.BatchNorm1d(10)), partition="lopsided")
    with pytest.raises(monna.SettingError, match="leaves node 0 one example"):
        trial.check()


@pytest.mark.parametrize("protocol", ["monna", "dsgd"])
@pytest.mark.parametrize(
    "build", [lambda: nn.Sequential(nn.Embedding(9, 4, max_norm=1), nn.Flatten(), nn.Linear(12, 2)), Clamped]
)
def test_a_module_that_edits_its_weights_trains_as_in_torch(build, protocol, tokens, either_path):
    module = build()
    reference, trial = copy.deepcopy(module), trial_with(lambda: module, dataset=tokens, n=1, protocol=protocol)
    simulation, data, optimizer = (
        monna.Simulation(trial),
        trial.load_data(),
        torch.optim.SGD(reference.parameters(), 0.3),
    )
    for round in range(4):
        rows = simulation._nodes.batches.draw(0, round)
        optimizer.zero_grad()
        cross_entropy(reference(data.train_x[rows]), data.train_y[rows]).backward()
        optimizer.step()
        assert_close(simulation.step().mixed[0], parameters_to_vector(reference.parameters()).detach().double())


def test_a_frozen_part_is_counted_but_neither_changed_nor_sent_nor_saved():
    backbone = nn.Sequential(
        nn.Flatten(), nn.Linear(64, 4000), nn.BatchNorm1d(4000), nn.Dropout(), nn.Linear(4000, 500)
    )
    trial = trial_with(lambda: nn.Sequential(monna.Frozen(backbone), nn.Linear(500, 10)), protocol="dsgd", rounds=1)
    simulation = monna.Simulation(trial)
    assert simulation.advance()["uplink_bits"] == 4 * 5010 * 32
    assert {tensor.shape[-1] for tensor in simulation.state_dict().values() if tensor.ndim == 2} == {0, 5010}
    assert not simulation._nodes._flat.module.train()[0].module[2].running_mean.any()
    assert trial.footprint().memory_bytes > 4 * 4000 * 564 > 50 * trial.footprint().checkpoint_bytes


@pytest.mark.parametrize(
    ("protocol", "pixel"),
    [
        ("fedavg", -9999),
        ("fedavg", 1e30),
        ("dsgd", -9999),
        ("quafl", -9999),
        ({"name": "fedbuff", "buffer_size": 6}, -9999),
    ],
    ids=str,
)
def test_one_client_cannot_ruin_the_running_statistics_under_a_robust_rule(protocol, pixel):
    digits = monna.Trial().load_data()
    momentum = {"momentum": 0.5, "rounds": 20} if protocol == "dsgd" else {"rounds": 3 if protocol == "fedavg" else 12}
    trial = monna.Trial(protocol=protocol, aggregator="median", model="cnn_bn", n=6, f_declared=1, **momentum)
    x = digits.train_x.clone()
    x[monna.Simulation(trial)._nodes.batches.draw(0, 0)[0], 0, 3, 3] = pixel
    accuracies = []
    for inputs in (digits.train_x, x):
        simulation = monna.Simulation(trial, data=monna.Data(inputs, digits.train_y, digits.test_x, digits.test_y))
        simulation.run()
        accuracies.append(simulation.evaluate()["final_test_accuracy"])
    assert accuracies[1] > accuracies[0] - 0.08 > 0.6


def test_freezing_a_shared_backbone_leaves_it_trainable_for_other_trials():
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.BatchNorm1d(8))
    monna.model("head")(lambda shape, classes: nn.Sequential(monna.Frozen(backbone), nn.Linear(8, classes)))
    monna.model("whole")(lambda shape, classes: nn.Sequential(backbone, nn.Linear(8, classes)))
    trials = monna.Trial(model="head", batch_size=1), monna.Trial(model="whole")
    assert [monna.Simulation(trial).step().mixed.shape[1] for trial in trials] == [90, 626]


def test_what_fails_only_in_training_is_refused_at_plan_time():
    class Shy(nn.Linear):
        def forward(self, x):
            return super().forward(x.flatten(1 + 2 * self.training))

    monna.model("shy")(lambda shape, classes: Shy(64, classes))
    with pytest.raises(monna.SettingError, match="shy fails in training"):
        monna.Trial(model="shy").check()


def test_a_loss_with_no_gradient_is_refused_at_plan_time():
    @monna.task
    class Counting(monna.Task):
        def loss(self, outputs, y):
            return (outputs.argmax(1) != y).float()

    with pytest.raises(monna.SettingError, match=r"counting fails: .* does not require grad"):
        monna.Trial(task="counting").check()


def test_a_score_that_refuses_nan_lets_the_trial_diverge():
    from sklearn.metrics import roc_auc_score

    @monna.task
    class Auc(monna.Task):
        score, lower_is_better = "auc", False

        def scores(self, outputs, y):
            return {"auc": roc_auc_score(y == 0, outputs.softmax(1)[:, 0])}

    simulation = monna.Simulation(monna.Trial(task="auc", lr=1e4, momentum=0, eval_every=1))
    while not simulation.finished:
        simulation.advance()
    assert simulation.diverged
    assert simulation.evaluate()["final_test_auc"] == -torch.inf
