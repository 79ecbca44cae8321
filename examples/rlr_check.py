"""The model of Ozdayi et al. (2021), for the published check of the rule `rlr`."""

from torch import nn

import monna


@monna.model
def dropout_cnn(shape, classes):
    """Convolutions of 32 and 64 channels, pooling, and 128 units between two dropouts."""
    channels, height, width = shape
    return nn.Sequential(
        nn.Conv2d(channels, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(64 * ((height - 4) // 2) * ((width - 4) // 2), 128),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(128, classes),
    )
