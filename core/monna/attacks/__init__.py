"""Attacks. Importing a module registers them."""

from monna.attacks import ascent, dividing, drifting, fang, forging, poisoning

__all__ = ["ascent", "dividing", "drifting", "fang", "forging", "poisoning"]
