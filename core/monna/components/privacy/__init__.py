"""Differential privacy. Importing a module registers its mechanism."""

from monna.components.privacy import gaussian

__all__ = ["gaussian"]
