"""Both ways to convolve, against autograd in float64."""

import numpy as np
import pytest
import torch

from monna.backends.cpu import windows
from monna.backends.cpu.lanes import WIDE


@pytest.mark.parametrize("way", [windows.Direct, windows.Transformed])
@pytest.mark.parametrize(
    ("height", "width", "channels", "outputs", "size", "margin"),
    [(12, 12, 20, 50, 5, 0), (14, 14, 16, 32, 5, 2), (7, 5, 7, 17, 3, 2), (2, 3, 9, 3, 4, 3), (33, 6, 3, 2, 1, 0)],
)
def test_a_convolution_and_its_gradients(way, height, width, channels, outputs, size, margin):
    torch.manual_seed(0)
    x = torch.randn(3, channels, height, width, dtype=torch.float64, requires_grad=True)
    weights = torch.randn(outputs, channels, size, size, dtype=torch.float64, requires_grad=True)
    y = torch.nn.functional.conv2d(x, weights, padding=margin)
    y.backward(errors := torch.randn_like(y))

    def channels_last(images):
        return images.detach().float().permute(0, 2, 3, 1).numpy()

    convolution = way(channels_last(x), weights.detach().float().numpy(), margin)
    found = convolution.outputs()[..., :outputs]
    of_weights, of_images = convolution.gradients(windows.widened(channels_last(errors)), inputs_too=True)
    for value, expected in [
        (found, channels_last(y)),
        (of_weights[:outputs], weights.grad.numpy()),
        (of_images, channels_last(x.grad)),
    ]:
        np.testing.assert_allclose(value, expected, rtol=0, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize("way", [windows.Direct, windows.Transformed])
@pytest.mark.parametrize("margin", [0, 2])
def test_images_abreast_give_the_same_bits(way, margin):
    rng = np.random.default_rng(0)
    images, weights = rng.standard_normal((WIDE, 7, 6, 5), np.float32), rng.standard_normal((13, 5, 3, 3), np.float32)
    convolution = way(images, weights, margin)
    expected = convolution.outputs()[..., :13].transpose(1, 2, 3, 0)
    found = convolution.outputs_abreast(images.transpose(1, 2, 3, 0).copy().reshape(1, 7, 6, -1))
    np.testing.assert_array_equal(found.reshape(expected.shape), expected)


def test_only_a_convolution_with_many_channels_is_transformed():
    first, second = (np.zeros(shape, np.float32) for shape in [(1, 28, 28, 1), (1, 12, 12, 20)])
    assert type(windows.convolution(first, np.zeros((20, 1, 5, 5)), 0)) is windows.Direct
    assert type(windows.convolution(second, np.zeros((50, 20, 5, 5)), 0)) is windows.Transformed
