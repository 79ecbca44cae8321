"""Attacks. Importing a module registers them."""

from monna.attacks import aligned, ascent, backdoor, dividing, drifting, fang, forging, poisoning, sybil

__all__ = ["aligned", "ascent", "backdoor", "dividing", "drifting", "fang", "forging", "poisoning", "sybil"]
