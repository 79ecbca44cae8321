"""The built-in data sets."""

from monna.datasets.arrays import npz
from monna.datasets.images import cifar10, cifar100, digits, fashion_mnist, mnist
from monna.datasets.synthetic import least_squares
from monna.datasets.tables import csv

__all__ = ["cifar10", "cifar100", "csv", "digits", "fashion_mnist", "least_squares", "mnist", "npz"]
