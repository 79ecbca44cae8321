"""Graphs, from NetworkX. Importing a module registers its topologies."""

from monna.components.topologies import listed, shapes

__all__ = ["listed", "shapes"]
