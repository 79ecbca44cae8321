"""Compression and privacy. Importing a module registers its stages."""

from monna.channel import privacy, quantisers, sparsifiers

__all__ = ["privacy", "quantisers", "sparsifiers"]
