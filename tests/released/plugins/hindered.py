"""Components that fail or stall on cue while the store is recorded, and are ordinary otherwise."""

import itertools
import os
import time
from pathlib import Path

import monna

rule_calls, attack_calls = itertools.count(1), itertools.count(1)


@monna.aggregator
def fragile_median(vectors):
    if "MONNA_TEST_HINDER" in os.environ and next(rule_calls) == 7:
        raise ArithmeticError("ordered to fail")
    return vectors.median(0).values


@monna.attack
def stalling(view):
    # After the 12 rounds of the first seed, and 4 of the second.
    if "MONNA_TEST_HINDER" in os.environ and next(attack_calls) > 16:
        Path(os.environ["MONNA_TEST_HINDER"]).touch()
        time.sleep(2)
    return view.mean - view.std
