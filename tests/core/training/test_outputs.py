"""Models with one logit, in lower precision, or with complex numbers."""

import copy
import math

import pytest
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score, log_loss, roc_auc_score
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils import parameters_to_vector

import monna
from tests.core.plain import assert_close
from tests.core.training.test_own_models import finals, trial_with


class Ending(nn.Linear):
    def __init__(self, outputs, ending):
        super().__init__(64, outputs)
        self.ending = ending

    def forward(self, x):
        return self.ending(super().forward(x.flatten(1)))


class Autocast(nn.Sequential):
    def __init__(self, dtype=torch.bfloat16):
        super().__init__(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 10))
        self.dtype = dtype

    def forward(self, x):
        with torch.autocast(x.device.type, self.dtype):
            return super().forward(x)


ONE_LOGIT = {
    "dense": lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 1)),
    "convolutional": lambda: nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(256, 1)
    ),
    "squeezed": lambda: Ending(1, torch.squeeze),
    "named": lambda: Ending(1, lambda z: {"logits": z[:, 0], "other": -z}),
    "in a tuple": lambda: Ending(1, lambda z: (z, z.repeat(1, 5))),
}


@pytest.fixture
def zeros():
    """Whether a digit is a zero."""
    digits = monna.Trial().load_data()
    monna.dataset("zeros")(lambda: monna.Data(digits.train_x, digits.train_y == 0, digits.test_x, digits.test_y == 0))
    return "zeros"


@pytest.mark.parametrize("name", ONE_LOGIT)
def test_one_logit_trains_on_the_binary_cross_entropy(name, zeros, either_path):
    module = ONE_LOGIT[name]()
    reference, trial = copy.deepcopy(module), trial_with(lambda: module, dataset=zeros, n=1)
    simulation, data = monna.Simulation(trial), trial.load_data()
    for round in range(3):
        rows = simulation._nodes.batches.draw(0, round)
        outputs = reference(data.train_x[rows])
        logits = outputs["logits"] if name == "named" else outputs[0] if name == "in a tuple" else outputs
        reference.zero_grad()
        binary_cross_entropy_with_logits(logits.flatten(), data.train_y[rows].float()).backward()
        torch.optim.SGD(reference.parameters(), 0.3).step()
        assert_close(simulation.step().mixed[0], parameters_to_vector(reference.parameters()).detach().double())


def test_one_logit_is_scored_as_scikit_learn_scores_it(zeros):
    simulation = monna.Simulation(trial_with(ONE_LOGIT["dense"], dataset=zeros, protocol="dsgd", rounds=15))
    simulation.run()
    data, metrics = simulation.trial.load_data(), simulation.evaluate()
    odds = simulation.module()(data.test_x).detach().double().sigmoid()[:, 0]
    assert metrics["final_test_accuracy"] == accuracy_score(data.test_y, odds > 0.5)
    assert metrics["final_test_balanced_accuracy"] == pytest.approx(balanced_accuracy_score(data.test_y, odds > 0.5))
    assert metrics["final_test_loss"] == pytest.approx(log_loss(data.test_y, odds), rel=1e-5)


def test_a_diverged_trial_with_one_logit_scores_as_a_guess_between_two_classes(zeros):
    metrics = finals(trial_with(ONE_LOGIT["dense"], dataset=zeros, f=1, attack="nan", aggregator="mean"))
    assert metrics["final_test_accuracy"] == 0.5
    assert metrics["final_test_loss"] == math.log(2)


@pytest.mark.parametrize("attack", ["label_flip", {"name": "backdoor", "target": 1}, "ascent"], ids=str)
def test_attacks_on_one_logit_do_what_they_do_to_two_of_which_one_is_zero(attack, zeros):
    settings = {"dataset": zeros, "protocol": "dsgd", "aggregator": "median", "n": 5, "f": 2, "attack": attack}
    one, two = (
        finals(trial_with(lambda ending=ending: Ending(1, ending), rounds=5, **settings))
        for ending in (lambda z: z, lambda z: torch.cat([0 * z, z], 1))
    )
    assert one == pytest.approx(two, rel=1e-4)


def test_the_pca_view_shows_the_one_logit_s_weights(zeros):
    simulation = monna.Simulation(trial_with(ONE_LOGIT["dense"], dataset=zeros, f=1, attack="label_flip"))
    simulation.step()
    assert simulation.records()["update_pca"]["is_attacker"] == [False, False, False, True]


def test_a_task_sees_the_one_logit_as_the_model_gives_it(zeros):
    @monna.task
    class Weighted(monna.Task):
        def loss(self, outputs, y):
            return super().loss(outputs, y) * (1 + 8 * y)

        def scores(self, outputs, y):
            return {"auc": roc_auc_score(y, outputs[:, 0])}

    assert finals(trial_with(ONE_LOGIT["squeezed"], dataset=zeros, task="weighted"))["final_test_auc"] > 0.99


def test_a_task_for_two_logits_is_refused_with_one(zeros):
    monna.task("second")(type("Second", (monna.Task,), {"scores": lambda self, outputs, y: {"z": outputs[:, 1]}}))
    with pytest.raises(monna.SettingError, match="second fails on the model's one logit"):
        trial_with(ONE_LOGIT["dense"], dataset=zeros, task="second").check()


@pytest.mark.parametrize("ending", [torch.sigmoid, lambda z: z.sigmoid().squeeze(1), lambda z: z.sigmoid().view(-1)])
def test_a_probability_is_not_taken_for_a_logit(ending, zeros):
    with pytest.raises(monna.SettingError, match="ends in a sigmoid"):
        trial_with(lambda: Ending(1, ending), dataset=zeros).check()


def test_one_output_is_refused_for_ten_classes():
    with pytest.raises(monna.SettingError, match=r"outputs of shape \(1,\), but there are 10 classes"):
        trial_with(ONE_LOGIT["dense"]).check()


def test_one_output_is_refused_for_two_targets():
    x, y = torch.ones(40, 64), torch.ones(40, 2)
    monna.dataset("pairs")(lambda: monna.Data(x, y, x, y))
    with pytest.raises(monna.SettingError, match="one output, but there are 2 targets"):
        trial_with(ONE_LOGIT["dense"], dataset="pairs", task="regression").check()


def test_a_single_class_is_refused():
    x, y = torch.ones(40, 64), torch.zeros(40)
    with pytest.raises(monna.SettingError, match="no classes to tell apart"):
        monna.Simulation(monna.Trial(), data=monna.Data(x, y, x, y))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_ascent_and_fltrust_do_what_they_do_in_float32(dtype, either_path):
    settings = {"protocol": "dsgd", "n": 7, "f": 2, "attack": "ascent", "aggregator": "fltrust", "trusted": 50}
    low, full = (
        finals(trial_with(build, **settings)) for build in (lambda: Autocast(dtype), lambda: nn.Sequential(*Autocast()))
    )
    assert low["final_test_loss"] == pytest.approx(full["final_test_loss"], rel=0.05)
    assert low["final_test_accuracy"] > 0.5


@pytest.mark.parametrize(
    "build", [Autocast, lambda: Ending(10, torch.Tensor.double)], ids=["autocast", "float64 outputs"]
)
def test_examples_give_losses_and_gradients_of_the_models_type(build):
    examples = monna.Simulation(trial_with(build, trusted=9))._nodes.trusted
    models = monna.Simulation(trial_with(build)).state_dict()["models"]
    assert {examples.loss(models).dtype, examples.gradient(models[0]).dtype} == {torch.float32}


def test_scikit_learn_can_score_a_model_under_autocast():
    @monna.task
    class Auc(monna.Task):
        def scores(self, outputs, y):
            return {"auc": roc_auc_score(y == 0, outputs[:, 0])}

    assert finals(trial_with(Autocast, task="auc"))["final_test_auc"] > 0.9


def test_autocast_around_a_whole_simulation_is_refused():
    simulation = monna.Simulation(monna.Trial())
    with torch.autocast("cpu"), pytest.raises(ValueError, match="within the model's `forward`"):
        simulation.step()


class Complex(nn.Module):
    def __init__(self, store=lambda weight: weight, read=lambda weight: weight, ending=torch.abs):
        super().__init__()
        self.weight = nn.Parameter(store(torch.randn(64, 10, dtype=torch.complex64) / 8))
        self.read, self.ending = read, ending

    def forward(self, x):
        return self.ending(x.flatten(1).cfloat() @ self.read(self.weight))


def test_complex_weights_are_refused_at_plan_time():
    with pytest.raises(monna.SettingError, match=r"complex weight weight.*view_as_real"):
        trial_with(Complex).check()


def test_complex_weights_train_when_kept_as_the_refusal_says():
    assert finals(trial_with(lambda: Complex(torch.view_as_real, torch.view_as_complex)))["final_test_accuracy"] > 0.8


def test_complex_outputs_are_refused_at_plan_time():
    with pytest.raises(monna.SettingError, match="complex outputs"):
        trial_with(lambda: Complex(torch.view_as_real, torch.view_as_complex, torch.clone)).check()
