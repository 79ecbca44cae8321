"""Compression. Importing a module registers its codecs."""

from monna.components.codecs import quantisers, sparsifiers

__all__ = ["quantisers", "sparsifiers"]
