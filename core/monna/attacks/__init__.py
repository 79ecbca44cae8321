"""Attacks. Importing a module registers them."""

from monna.attacks import ascent, backdoor, dividing, drifting, fang, forging, poisoning, sybil

__all__ = ["ascent", "backdoor", "dividing", "drifting", "fang", "forging", "poisoning", "sybil"]
