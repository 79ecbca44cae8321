"""Attacks. Importing a module registers them."""

from monna.attacks import forging, poisoning

__all__ = ["forging", "poisoning"]
