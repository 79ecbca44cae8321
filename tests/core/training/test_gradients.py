"""Every way of taking gradients, against autograd in float64."""

import copy
import itertools

import numpy as np
import pytest
import torch
from torch import nn

import monna
from monna.backends.step import Step
from monna.data.batches import Batch
from monna.keys import CPU, Key
from monna.training import gradients
from monna.training.flat_model import FlatModel
from tests.core.plain import assert_close, statistics_of


class Branching(nn.Module):
    """Control flow on the data, a `view`, a frozen layer and an unused one."""

    def __init__(self):
        super().__init__()
        self.convolution, self.out, self.unused = nn.Conv2d(3, 2, 3), nn.Linear(2 * 7 * 9, 4), nn.Linear(2, 2)
        self.frozen = nn.Linear(4, 4).requires_grad_(False)

    def forward(self, x):
        x = self.convolution(x).view(len(x), -1)
        return self.frozen(self.out(x if x.sum() > 0 else -x))


def built_in(name):
    return lambda: monna.Trial(model=name).model((3, 9, 11), 4)


def odd_blocks():
    return nn.Sequential(
        *(nn.Conv2d(3, 5, 2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(5, 17, 3, padding=2), nn.BatchNorm2d(17, momentum=0.3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(17, 3, 1), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(3, 4)),
    )


def with_dropout():
    return nn.Sequential(
        *(nn.Conv2d(3, 5, 3, padding=1), nn.ReLU(), nn.Conv2d(5, 17, 2), nn.ReLU()),
        *(nn.Conv2d(17, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout()),
        *(nn.Linear(36, 9), nn.ReLU(), nn.Dropout(0.3), nn.Linear(9, 4)),
    )


def unpooled():
    return nn.Sequential(*(layer for layer in with_dropout() if type(layer) is not nn.Dropout))


def strided():
    return nn.Sequential(nn.Conv2d(3, 2, 3, stride=2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 4))


def tied():
    layer = nn.Linear(4, 4)
    return nn.Sequential(nn.Flatten(), nn.Linear(297, 4), nn.ReLU(), layer, nn.ReLU(), layer)


@pytest.mark.parametrize("sizes", [[6, 6, 6], [6, 2, 5]], ids=["even", "padded"])
@pytest.mark.parametrize(
    ("build", "way"),
    [
        (built_in("linear"), "Dense"),
        (built_in("mlp"), "Dense"),
        (built_in("cnn"), "Convolutional"),
        (built_in("cnn_bn"), "Convolutional"),
        (odd_blocks, "Convolutional"),
        (unpooled, "Convolutional"),
        (built_in("cnn_bn"), "Vmapped"),
        (tied, "Vmapped"),
        (strided, "Looped"),
        (tied, "Looped"),
        (Branching, "Looped"),
    ],
)
def test_equals_autograd(build, way, sizes):
    torch.manual_seed(0)
    module, x, y = build(), torch.randn(3, 6, 3, 9, 11), torch.randint(4, (3, 6))
    reference = copy.deepcopy(module).double()
    network = FlatModel(module, x[0, :2], CPU)
    backend = gradients.Vmapped(network) if way == "Vmapped" else gradients.gradients_for(network, x[0, :2])
    assert type(backend).__name__ == way
    models = network.initial + 0.05 * torch.randn(3, len(network.initial))
    batch, statistics = Batch(x, y, np.array(sizes), np.arange(3), Key("0")), network.initial_running_stats.repeat(3, 1)
    result, stepped = torch.full_like(models, torch.nan), models.clone()
    backend.accumulate(stepped, statistics.clone(), batch, stepped, keep=1, scale=-0.1)
    losses = backend.accumulate(models, statistics, batch, result)

    for row, size in enumerate(sizes):
        node = copy.deepcopy(reference)
        parameters = [parameter for parameter in node.parameters() if parameter.requires_grad]
        nn.utils.vector_to_parameters(models[row].double(), parameters)
        loss = nn.functional.cross_entropy(node(x[row, :size].double()), y[row, :size])
        expected = torch.cat([g.flatten() for g in torch.autograd.grad(loss, parameters, materialize_grads=True)])
        assert_close(result[row], expected)
        assert_close(stepped[row], models[row] - 0.1 * expected)
        assert_close(losses[row], loss.detach())
        assert_close(statistics[row], statistics_of(node))


@pytest.mark.parametrize("name", ["mlp", "cnn", "cnn_bn"])
def test_a_model_as_it_is_scored_equals_autograd(name):
    torch.manual_seed(0)
    module, x, y, shares = built_in(name)(), torch.randn(150, 3, 9, 11), torch.randint(4, (150,)), torch.rand(150) / 75
    reference, flat = copy.deepcopy(module).double().eval(), FlatModel(module, x[:2], CPU)
    outputs, way = reference(x.double()), gradients.gradients_for(flat, x[:2])
    loss = nn.functional.cross_entropy(outputs, y, reduction="none") @ shares.double()
    expected = torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(reference.parameters()))])
    assert_close(way.outputs_of_one(flat.initial, flat.initial_running_stats, x), outputs.detach())
    assert_close(way.as_scored(flat.initial, flat.initial_running_stats, x, y, shares), expected)


@pytest.mark.parametrize("count", [1, 16, 33, 401])
@pytest.mark.parametrize(
    ("build", "shape"),
    [(lambda: monna.Trial(model="cnn").model((1, 28, 28), 4), (1, 28, 28)), (unpooled, (3, 9, 11))],
    ids=["cnn", "unpooled"],
)
def test_any_number_of_images_is_scored_as_by_the_module(build, shape, count):
    torch.manual_seed(0)
    module, x = build(), torch.randn(count, *shape)
    expected, example = copy.deepcopy(module).double()(x.double()).detach(), torch.zeros(2, *shape)
    flat = FlatModel(module, example, CPU)
    way = gradients.gradients_for(flat, example)
    way.outputs_of_one(-flat.initial, flat.initial_running_stats, x)  # another model must leave nothing behind
    assert_close(way.outputs_of_one(flat.initial, flat.initial_running_stats, x), expected)


@pytest.mark.parametrize(("build", "expected"), [(built_in("cifar_cnn"), True), (Branching, False)])
def test_the_probe_tells_what_vmap_can_batch(build, expected):
    example = torch.zeros(2, 3, 9, 11)
    assert gradients.can_vmap(FlatModel(build(), example, CPU), example) is expected


def test_the_kernels_under_dropout_equal_autograd_with_the_same_masks():
    torch.manual_seed(0)
    x, y = torch.randn(3, 6, 3, 9, 11), torch.randint(4, (3, 6))
    flat, batch = FlatModel(with_dropout(), x[0, :2], CPU), Batch(x, y, np.array([6, 2, 5]), np.arange(3), Key("0"))
    models, way = flat.initial + 0.05 * torch.randn(3, len(flat.initial)), gradients.gradients_for(flat, x[0, :2])
    assert type(way) is gradients.WithDropout
    stepped, expected = models.clone(), torch.empty_like(models)
    losses = way.accumulate(stepped, torch.empty(3, 0), batch, stepped, keep=1, scale=-1)
    torch.testing.assert_close(losses, gradients.Looped(flat).accumulate(models, torch.empty(3, 0), batch, expected))
    torch.testing.assert_close(models - stepped, expected)


def test_dropout_differs_by_node_and_round_and_leaves_torch_s_generator_alone():
    monna.model("dropped")(lambda shape, classes: nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, classes)))
    before = torch.get_rng_state()
    simulation = monna.Simulation(monna.Trial(model="dropped", n=2, batch_size=1))
    masks = torch.cat([simulation.step().gradients[:, :64] == 0 for _ in range(2)])
    assert len(masks.unique(dim=0)) == 4
    assert 0.3 < masks.float().mean() < 0.7
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("sizes", [[6, 6, 6], [6, 1, 5]], ids=["even", "padded"])
@pytest.mark.parametrize("widths", [[1, 2], [33, 7, 4], [16, 17, 1, 13, 3]], ids=str)
def test_the_fused_step_equals_its_parts(widths, sizes):
    torch.manual_seed(0)
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    x, y = torch.randn(3, 6, widths[0]), torch.randint(widths[-1], (3, 6))
    network = FlatModel(nn.Sequential(*layers[:-1]), x[0, :2], CPU)
    batch, decay = Batch(x, y, np.array(sizes), np.arange(3), Key("0")), torch.tensor([0, 0.1, 0.2])
    models, momentum, expected, stored = torch.randn(4, 3, len(network.initial))
    losses = gradients.Looped(network).accumulate(models, torch.empty(3, 0), batch, expected)
    expected += decay[:, None] * models
    expected_momentum = 0.7 * momentum + 0.3 * expected
    expected_models = models - 0.5 * expected_momentum
    step = Step(decay, 0.5, momentum, 0.7, stored)
    fused_losses = gradients.Dense(network).descend(models, torch.empty(3, 0), batch, step)
    torch.testing.assert_close(
        (fused_losses, stored, momentum, models),
        (losses, expected, expected_momentum, expected_models),
        atol=2e-5,
        rtol=1e-5,
    )


@pytest.mark.parametrize("build", [built_in("cnn"), built_in("cnn_bn"), odd_blocks, unpooled])
def test_the_fused_step_of_a_cnn_equals_its_parts(build):
    torch.manual_seed(0)
    x, y = torch.randn(3, 6, 3, 9, 11), torch.randint(4, (3, 6))
    flat, batch = FlatModel(build(), x[0, :2], CPU), Batch(x, y, np.array([6, 2, 5]), np.arange(3), Key("0"))
    noise, momentum, expected, stored = torch.randn(4, 3, len(flat.initial))
    models, decay = flat.initial + 0.05 * noise, torch.tensor([0, 0.1, 0.2])
    statistics, expected_statistics = flat.initial_running_stats.repeat(2, 3, 1)
    losses = gradients.Looped(flat).accumulate(models, expected_statistics, batch, expected)
    expected += decay[:, None] * models
    expected_momentum = 0.7 * momentum + 0.3 * expected
    expected_models = models - 0.5 * expected_momentum
    step = Step(decay, 0.5, momentum, 0.7, stored)
    fused_losses = gradients.gradients_for(flat, x[0, :2]).descend(models, statistics, batch, step)
    torch.testing.assert_close(
        (fused_losses, stored, momentum, models, statistics),
        (losses, expected, expected_momentum, expected_models, expected_statistics),
        atol=2e-5,
        rtol=1e-4,
    )
