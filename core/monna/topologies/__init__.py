"""Graphs, from NetworkX. Importing a module registers its topologies."""

from monna.topologies import listed, shapes

__all__ = ["listed", "shapes"]
