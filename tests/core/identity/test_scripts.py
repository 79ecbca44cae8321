"""The ids of components that a script or notebook defines."""

import sys
import threading

import pytest
import torch

import monna
from monna import shipping
from monna.capture import Capture
from monna.usercode import confinement

CELL = """
import argparse, dataclasses, enum, functools, typing
import numpy as np, pandas as pd, pydantic, torch
import monna

SCALE = 1.5
UNUSED = 0
NAMES = {"a", "b"}
WEIGHTS = torch.zeros(5000)
TABLE = np.zeros(5000)
FRAME = pd.DataFrame({"x": [1.25, 2], "word": ["one", "two"]})
LAYER = torch.nn.LeakyReLU(0.25)
args = argparse.Namespace(power=2, command="run")

class Mode(enum.Enum):
    FAST = 11

@dataclasses.dataclass
class Limits:
    most: int = 12

class Bounds(pydantic.BaseModel):
    least: int = 13

class Pair(typing.NamedTuple):
    left: int = 14

class Base:
    @property
    def offset(self):
        return 15

    @functools.cached_property
    def lazy(self):
        return 16

    @staticmethod
    def fixed():
        return 17

class Derived(Base):
    level = 18

@functools.lru_cache
def cached(k):
    return cached(k - 1) if k else 19

@torch.no_grad()
def wrapped():
    return 20

def adding(step):
    return lambda: step

closed, partial = adding(21), functools.partial(max, 22)

def helper(default=23):
    return [SCALE * each for each in (WEIGHTS[2500], TABLE[2500], FRAME.x[0], default)]

@monna.aggregator(on_updates=False)
def mine(vectors, *, option: float = 24.0):
    used = NAMES, LAYER, args.power, Mode.FAST, Limits(), Bounds(), Pair(), Derived().lazy, cached(1), wrapped()
    return vectors[0] + helper()[-1] + closed() + partial(0) + 25 * torch.ones(()) * bool(monna.ops)
"""


def id_of(cell):
    exec(cell, {"__name__": "__main__"})
    return monna.Trial(aggregator="mine").id


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((f" {number}", " 99") for number in (1.5, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 22, 24, 25)),
        ("(21)", "(99)"),
        ("=23", "=99"),
        ('"b"', '"c"'),
        ("TABLE =", "WEIGHTS[2500] = 1\nTABLE ="),
        ("FRAME =", "TABLE[2500] = 1\nFRAME ="),
        ('"two"', '"too"'),
        ("0.25", "0.5"),
        ("power=2", "power=3"),
        ("+ closed()", "- closed()"),
        ("on_updates=False", "on_updates=True"),
    ],
)
def test_whatever_a_component_reads_counts(old, new):
    assert CELL.count(old) == 1
    assert id_of(CELL.replace(old, new)) != id_of(CELL)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("UNUSED = 0", "UNUSED = 1"),
        ('command="run"', 'command="report"'),
        ("    return vectors[0]", "    # A comment.\n\n    return vectors[0]"),
        ("import monna\n", "import monna\n\n\ndef other():\n    pass\n"),
        ('{"a", "b"}', '{"b", "a"}'),
    ],
)
def test_nothing_else_counts(old, new):
    assert CELL.count(old) == 1
    assert id_of(CELL.replace(old, new)) == id_of(CELL)


@pytest.mark.parametrize(
    "values",
    [
        ("torch.zeros(0, 3)", "torch.zeros(3, 0)"),
        ("torch.arange(4.0)[::2][:1]", "torch.arange(4.0)[::2][1:]"),
        ("torch.tensor(1, dtype=torch.bfloat16)", "torch.tensor(2, dtype=torch.bfloat16)"),
        ("torch.eye(3).to_sparse()", "torch.ones(3, 3).to_sparse()"),
        ("torch.tensor([1j]).conj()", "torch.tensor([1j])"),
        ("torch.nn.UninitializedParameter()", "torch.zeros(1)"),
        ("np.arange(6)[::2]", "np.arange(6)[1::2]"),
        ("np.array(1.0)", "np.array(2.0)"),
        ("np.array(['a', None])", "np.array(['b', None])"),
        ("np.array(['2020'], 'datetime64[D]')", "np.array(['2021'], 'datetime64[D]')"),
        ("np.random.default_rng(0)", "np.random.default_rng(1)"),
        ("nx.path_graph(4)", "nx.cycle_graph(4)"),
    ],
)
def test_an_unusual_global_counts_by_its_value(values):
    cell = "import networkx as nx, numpy as np, torch, monna\nX = {}\nmonna.aggregator('mine')(lambda vectors: X)"
    one, other = map(cell.format, values)
    assert id_of(one) == id_of(one) != id_of(other)


def test_using_and_sending_a_component_leaves_its_id(tmp_path):
    before, capture = id_of(CELL), Capture(tmp_path)
    monna.Simulation(monna.Trial.from_settings({"aggregator": "mine", "n": 3}, capture)).step()
    shipping.Parcel.of(capture, [])
    assert monna.Trial(aggregator="mine").id == before


def test_a_cache_that_planning_fills_is_no_edit(tmp_path):
    cache, capture = {}, Capture(tmp_path)
    monna.model("cached")(lambda shape, classes: cache.setdefault(0, monna.Trial().model(shape, classes)))
    trial = monna.Trial.from_settings({"model": "cached"}, capture)
    trial.check()
    capture.overlook_changes()
    assert cache
    assert monna.Trial(model="cached").id == trial.id


def data_of(name, folder):
    """As one call of monna_sweeps loads it, after another data set."""
    capture = Capture(folder)
    monna.Trial().load_data()
    trial = monna.Trial.from_settings({"dataset": name}, capture)
    first = trial.load_data().train_x.flatten()[0].item()
    capture.overlook_changes()
    return trial.id, first


DRAWS = [
    ("np.random.default_rng(0)", "rng.random()", 0.6369617),
    ("np.random.RandomState(0)", "rng.rand()", 0.5488135),
    ("random.Random(0)", "rng.random()", 0.8444219),
    ("torch.Generator().manual_seed(0)", "torch.rand((), generator=rng).item()", 0.4962566),
]
DRAWING = """
import random, numpy as np, torch, monna
rng = {}

@monna.dataset
def drawn():
    examples = [([{draw}], row % 2) for row in range(4)]
    return examples, examples

monna.aggregator("drawing")(lambda vectors: {draw})
"""


@pytest.mark.parametrize(("generator", "draw", "first"), DRAWS)
def test_a_data_set_draws_the_same_from_a_global_generator_each_time(generator, draw, first, tmp_path):
    exec(DRAWING.format(generator, draw=draw), {"__name__": "__main__"})
    trial = monna.Trial.from_settings({"dataset": "drawn"}, capture := Capture(tmp_path))
    trial.load_data()
    monna.Trial().load_data()
    assert trial.load_data().train_x[0].item() == pytest.approx(first)
    capture.overlook_changes()
    assert data_of("drawn", tmp_path) == (trial.id, pytest.approx(first))


@pytest.mark.parametrize(("generator", "draw", "first"), DRAWS)
def test_each_trial_of_a_worker_draws_the_same(generator, draw, first, tmp_path, monkeypatch):
    exec(DRAWING.format(generator, draw=draw), {"__name__": "__main__"})
    trial = monna.Trial.from_settings({"aggregator": "drawing"}, capture := Capture(tmp_path))
    monkeypatch.setattr(confinement, "current", None)
    (parcel := shipping.Parcel.of(capture, [])).install()
    for _ in range(2):
        parcel.confine({source.digest for source in trial.sources()}, tmp_path)
        assert shipping.unpacked(shipping.packed(trial)).aggregator(None) == pytest.approx(first)


def test_a_data_set_that_uses_up_a_global_is_refused(tmp_path):
    exec(DRAWING.format("list(np.arange(8.0))", draw="rng.pop()"), {"__name__": "__main__"})
    data_of("drawn", tmp_path)
    with pytest.raises(monna.SettingError, match="drawn gives other data"):
        data_of("drawn", tmp_path)


def test_a_plug_in_s_data_set_that_draws_from_a_global_generator_is_refused(tmp_path):
    (file := tmp_path / "drawing.py").write_text(DRAWING.format("random.Random(0)", draw="rng.random()"))
    monna.plugins.use([file])
    data_of("drawn", tmp_path)
    with pytest.raises(monna.SettingError, match="make a seeded generator inside"):
        data_of("drawn", tmp_path)
    monna.plugins.use([])


def test_a_value_that_cannot_be_sent_is_refused_with_its_component(tmp_path):
    lock, capture = threading.Lock(), Capture(tmp_path)
    monna.aggregator("locking")(lambda vectors: lock and vectors[0])
    monna.Trial.from_settings({"aggregator": "locking"}, capture)
    with pytest.raises(monna.SettingError, match=r"locking cannot be sent to the workers: .*lock"):
        shipping.Parcel.of(capture, [])


HELPERS = """
import dataclasses, logging, threading, torch

class Thing:
    def __init__(self):
        self.size = 1

@dataclasses.dataclass
class Limits:
    most: int = 1
    least = 1

SCALE, LIMITS, WEIGHTS, THING = 1, Limits(), torch.tensor([1.0]), Thing()
LOG, LOCK, CACHE = logging.getLogger(__name__), threading.Lock(), {}

def two():
    return 2

def one():
    return 1

def scale():
    return SCALE * LIMITS.most * Limits.least * one() * WEIGHTS * THING.size
"""


@pytest.fixture
def helpers(tmp_path, monkeypatch):
    (file := tmp_path / "script_helpers.py").write_text(HELPERS)
    monkeypatch.syspath_prepend(tmp_path)
    yield file
    monna.plugins.use([])
    sys.modules.pop("script_helpers", None)


USES = "import monna\n{top}\n@monna.aggregator\ndef mine(vectors):\n    {inside}\n    return {call}() * vectors[0]\n"


@pytest.mark.parametrize(
    "cell",
    [
        USES.format(top="import script_helpers", inside="", call="script_helpers.scale"),
        USES.format(top="from script_helpers import scale", inside="", call="scale"),
        USES.format(top="", inside="from script_helpers import scale", call="scale"),
        USES.format(top="import importlib", inside="", call="importlib.import_module('script_helpers').scale"),
    ],
)
def test_a_module_of_the_user_s_own_counts(cell, helpers):
    before = id_of(cell)
    helpers.write_text(helpers.read_text().replace("1", "22"))
    assert id_of(cell) != before


def test_a_comment_in_that_module_does_not(helpers):
    cell = USES.format(top="import script_helpers", inside="", call="script_helpers.scale")
    before = id_of(cell)
    helpers.write_text(f"# A comment.\n{HELPERS}")
    assert id_of(cell) == before


ASSIGNMENTS = ["SCALE = 2", "LIMITS.most = 2", "Limits.least = 2", "one = lambda: 2", "WEIGHTS[0] = 2"]


@pytest.mark.parametrize("assignment", [*ASSIGNMENTS, "THING.size = 2", "one = script_helpers.two"])
@pytest.mark.parametrize(
    ("inside", "call"),
    [
        ("", "script_helpers.scale"),
        ("", "(lambda module: module.scale)(script_helpers)"),
        ("from script_helpers import scale", "scale"),
        ("", "__import__('script_helpers').scale"),
    ],
)
def test_what_the_script_sets_in_a_module_counts_and_reaches_the_worker(assignment, inside, call, helpers, monkeypatch):
    cell, capture = USES.format(top="import script_helpers", inside=inside, call=call), Capture(helpers)
    assert id_of(cell) != id_of(f"{cell}script_helpers.{assignment}")
    trial = monna.Trial.from_settings({"aggregator": "mine"}, capture)
    monkeypatch.setattr(confinement, "current", None)
    (parcel := shipping.Parcel.of(capture, [])).install()  # which imports the module anew
    parcel.confine({source.digest for source in trial.sources()}, helpers)
    assert monna.aggregate("mine", torch.ones(1, 1)) == 2
    parcel.confine((), helpers)  # a trial whose id lacks the assignment
    assert sys.modules["script_helpers"].scale() == 1


@pytest.fixture
def plugin(helpers):
    (file := helpers.with_name("plug.py")).write_text("def later():\n    import script_helpers\n")
    return file


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_setting_a_value_in_a_module_that_a_plug_in_imports_is_refused(assignment, earlier_calls, plugin):
    monna.plugins.use_for_sweep([plugin] * earlier_calls)
    exec(f"import script_helpers\nscript_helpers.{assignment}", {"__name__": "__main__"})
    for _ in range(2):
        with pytest.raises(monna.SettingError, match=r"script_helpers\.[\w.]+ is not what the text.*an option"):
            monna.plugins.use_for_sweep([plugin])


def test_setting_a_value_in_a_listed_plug_in_is_refused(helpers):
    module = __import__("script_helpers")
    monna.plugins.use_for_sweep([helpers])
    module.SCALE = 2
    with pytest.raises(monna.SettingError, match=r"script_helpers\.SCALE is not what the text"):
        monna.plugins.use_for_sweep([helpers])


def test_a_script_and_a_plug_in_may_share_a_module_that_is_edited_between_calls(plugin, helpers):
    exec("import script_helpers\nscript_helpers.CACHE[1] = 1", {"__name__": "__main__"})
    monna.plugins.use_for_sweep([plugin])
    helpers.write_text(HELPERS.replace("THING = 1", "THING = 3"))
    monna.plugins.use_for_sweep([plugin])
    assert sys.modules["script_helpers"].scale() == 3


def test_a_sweep_without_the_plug_in_has_the_script_s_module_again(plugin):
    module = __import__("script_helpers")
    monna.plugins.use_for_sweep([plugin])
    monna.plugins.use_for_sweep([])
    assert sys.modules["script_helpers"] is module


def test_a_nested_default_does_not_make_other_components_count():
    imports = "import monna\nfrom monna.components.protocols.fedavg import FedAvg\n"
    cell = imports + "@monna.protocol\nclass Mine(FedAvg):\n    pass"
    exec(cell, {"__name__": "__main__"})
    before = monna.Trial(protocol="mine").id
    monna.selection("another")(monna.selection.entries["uniform"].target)
    assert monna.Trial(protocol="mine").id == before
