"""Options of kinds that JSON lacks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import monna
from monna import shipping
from tests.core.identity import test_scripts

PLUGIN = """
import dataclasses, enum, typing
import numpy as np, pydantic, torch
import monna

class Mode(enum.Enum):
    FAST = "fast"
    SLOW = "slow"

@dataclasses.dataclass
class Group:
    members: set[str]

class Box:
    def __init__(self, content):
        self.content = content

UNSET = object()

@monna.aggregator
def rule(
    vectors,
    *,
    words: set[str] = frozenset(),
    frozen: frozenset[str | None] = frozenset(),
    nested: dict[str, list[frozenset[frozenset[str]]]] = {},
    group: Group | None = None,
    box: typing.Annotated[typing.Any, pydantic.AfterValidator(Box)] = None,
    function: pydantic.ImportString = lambda x: x,
    boxes=[Box(1)],
    array=np.zeros(3),
    sentinel=UNSET,
    numbers: set[int] = frozenset(),
    mode: Mode = Mode.FAST,
    weights: dict = {},
    typed: dict[int, int] = {},
):
    return locals()
"""
WORDS = list("abcdefgh")
OPTIONS = {
    "words": (WORDS, WORDS[1:]),
    "frozen": ([None, *WORDS], WORDS),
    "nested": ({"x": [[WORDS, WORDS[1:]]]}, {"x": [[WORDS, WORDS[2:]]]}),
    "group": ({"members": WORDS}, {"members": WORDS[1:]}),
    "box": (1, 2),
    "function": ("torch.nn.functional.relu", "torch.nn.functional.elu"),
    "array": (torch.zeros(5000), torch.zeros(5000).index_fill(0, torch.tensor(2500), 1)),
    "weights": ({1: 2}, {"1": 2}),
}
PROGRAM = """
import sys, monna
from tests.core.identity import test_options, test_scripts

monna.plugins.use([sys.argv[1]])
print(*test_options.ids(), test_scripts.id_of(test_scripts.CELL))
"""


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "rule.py").write_text(PLUGIN)
    monna.plugins.use([tmp_path / "rule.py"])
    return tmp_path / "rule.py"


def trial_with(**options):
    return monna.Trial(aggregator={"name": "rule", **options})


def ids():
    return [trial_with(**{key: values[0]}).id for key, values in OPTIONS.items()]


@pytest.mark.slow
def test_another_process_gives_the_same_ids(plugin):
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    command, environment = [sys.executable, "-c", PROGRAM, plugin], os.environ | {"PYTHONHASHSEED": seed}
    printed = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[3], text=True)
    assert printed.split() == [*ids(), test_scripts.id_of(test_scripts.CELL)]


@pytest.mark.parametrize("key", OPTIONS)
def test_another_value_gives_another_id(key, plugin):
    one, other = (trial_with(**{key: value}).id for value in OPTIONS[key])
    assert one != other


@pytest.mark.parametrize(
    ("options", "released"),
    [
        ({"numbers": [3, 1, 2]}, "3cc4051287573669"),
        ({"words": ["a"]}, "579e0827b792a2f2"),
        ({"mode": "slow"}, "d91d054e9477ec0f"),
        ({"typed": {1: 2}, "weights": {"a": [1.5]}}, "971d1badc68bb26c"),
    ],
)
def test_an_id_that_was_the_same_in_every_process_stays(options, released, tmp_path):
    (tmp_path / "rule.py").write_text(PLUGIN.replace("    boxes=[Box(1)],\n    array=np.zeros(3),\n", ""))
    monna.plugins.use([tmp_path / "rule.py"])
    assert trial_with(**options).id == released


def test_a_set_is_shown_sorted_and_a_function_without_its_address(plugin):
    flat = trial_with(words=["b", "c", "a"]).flat()
    assert flat["aggregator.words"] == "['a', 'b', 'c']"
    assert flat["aggregator.function"] == "<function <lambda>>"


def test_a_worker_gets_the_validated_values(plugin):
    sent = trial_with(box=1, mode="slow", weights={2: 0, 1: 0})
    got = shipping.unpacked(shipping.packed(sent)).aggregator(None)
    assert got["box"].content == 1
    assert got["mode"] is sent.aggregator.options["mode"]
    assert got["sentinel"] is sent.aggregator.options["sentinel"]
    assert list(got["weights"]) == [1, 2]
