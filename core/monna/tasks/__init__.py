"""Data sets, partitions and models. Importing a module registers them."""

from monna.tasks import datasets, models, partitions

__all__ = ["datasets", "models", "partitions"]
