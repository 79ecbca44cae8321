import pytest
import torch

import monna


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("linear", (1, 28, 28), 7_850),
        ("mlp", (1, 28, 28), 79_510),
        ("cnn", (1, 28, 28), 431_080),
        ("cnn_bn", (1, 28, 28), 29_034),
        ("cifar_cnn", (3, 32, 32), 1_310_922),
        ("resnet18", (3, 32, 32), 11_181_642),
    ],
)
def test_sizes(name, shape, parameters):
    module = monna.Trial(model=name).model(shape, 10)
    assert sum(parameter.numel() for parameter in module.parameters()) == parameters
    assert module(torch.zeros(2, *shape)).shape == (2, 10)


@pytest.mark.parametrize("name", ["cifar_cnn", "resnet18"])
def test_each_node_keeps_its_own_batch_norm_statistics(name):
    simulation = monna.Simulation(monna.Trial(model=name, n=2, batch_size=4))
    simulation.run(1)
    state = simulation.state_dict()
    assert torch.equal(*state["models"])
    assert not torch.equal(*state["statistics"])
