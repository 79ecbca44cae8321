"""Attacks. Importing a module registers them."""

from monna.attacks import ascent, drifting, fang, forging, poisoning

__all__ = ["ascent", "drifting", "fang", "forging", "poisoning"]
