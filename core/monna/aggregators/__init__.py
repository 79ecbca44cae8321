"""Aggregation rules and pre-aggregators, each written once over the inbox. Importing a module registers its rules."""

from monna.aggregators import averages, coordinatewise, gossip, iterative, krum, pre, subsets

__all__ = ["averages", "coordinatewise", "gossip", "iterative", "krum", "pre", "subsets"]
