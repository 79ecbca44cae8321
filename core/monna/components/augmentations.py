"""The built-in augmentation."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from monna import Index, augmentation


@augmentation(draws=3, pure=True)
def crop(images: Tensor, draws: Tensor, *, margin: Index = 4, flip: bool = True) -> Tensor:
    """Shifts each image at random, pads it with zeros, and mirrors half of the images.

    Args:
        margin: The largest shift in each direction, in pixels. It must be less than an image's sides.
        flip: Whether to mirror images from left to right.
    """
    if images.ndim != 4 or margin >= min(images.shape[2:]):
        raise ValueError(f"crop needs images (channels, height, width) that are larger than its margin of {margin}.")
    _, _, height, width = images.shape
    shifts = (draws[:, :2] * (2 * margin + 1)).long()
    rows = shifts[:, :1] + torch.arange(height, device=images.device)
    columns = shifts[:, 1:] + torch.arange(width, device=images.device)
    if flip:
        columns = torch.where(draws[:, 2:] < 0.5, columns.flip(1), columns)
    padded = pad(images, (margin,) * 4)
    return padded.take_along_dim(rows[:, None, :, None], 2).take_along_dim(columns[:, None, None, :], 3)
