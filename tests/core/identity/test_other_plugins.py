"""A component that reaches another file's component by its name."""

import pytest
import torch

import monna
from monna import shipping
from monna.capture import Capture
from monna.config import identity
from monna.usercode import confinement

INNER = """
from pathlib import Path
import monna

@monna.aggregator
def inner_rule(vectors):
    return vectors[0]

@monna.aggregator
def flame(vectors):
    return vectors[0]

@monna.pre_aggregator
def inner_step(vectors):
    return vectors

@monna.aggregator
def reader(vectors, *, table: Path = Path("table.txt")):
    return vectors[0]
"""
OUTER = """
import monna
{top}

@monna.aggregator
def outer(vectors, *, rule: str = "median"):
    return {call}

@monna.aggregator
def apart(vectors):
    return vectors[0]
"""


def use(folder, top="", call="vectors[0]", inner=INNER):
    (folder / "a.py").write_text(inner)
    (folder / "b.py").write_text(OUTER.format(top=top, call=call))
    monna.plugins.use([folder / "a.py", folder / "b.py"])


def ids_around_an_edit(folder, aggregator, identify=lambda trial: trial.id, **outer):
    for inner in (INNER, INNER.replace("[0]", "[1]")):
        use(folder, inner=inner, **outer)
        yield identify(monna.Trial(aggregator=aggregator))


@pytest.mark.parametrize(
    ("top", "call"),
    [
        ("", 'monna.aggregate("inner_rule", vectors)'),
        ("", 'monna.aggregate("Inner-Rule", vectors)'),
        ("", 'monna.aggregate("flame", vectors)'),
        ("", 'monna.aggregate({"name": "inner_rule"}, vectors)'),
        ("", 'monna.aggregate("mean", vectors, pre_aggregators=["inner_step"])'),
        ("", 'monna.Trial(aggregator="inner_rule").aggregator(vectors)'),
        ("from monna import aggregate as combine\nRULES = ['inner_rule']", "combine(RULES[0], vectors)"),
        ("def helper(vectors):\n    return monna.aggregate('inner_rule', vectors)", "helper(vectors)"),
        ("inner = monna.aggregator.entries['inner_rule'].target", "inner(vectors)"),
    ],
)
def test_a_component_named_in_the_code_counts(top, call, tmp_path):
    before, after = ids_around_an_edit(tmp_path, "outer", top=top, call=call)
    assert before != after


def test_a_component_named_by_an_option_counts(tmp_path):
    rule = {"name": "outer", "rule": "inner_rule"}
    before, after = ids_around_an_edit(tmp_path, rule, call="monna.aggregate(rule, vectors)")
    assert before != after


def test_its_edit_is_no_mere_comment(tmp_path):
    def code_id(trial):
        return identity.id_of(trial, identity.of_syntax)

    before, after = ids_around_an_edit(tmp_path, "outer", code_id, call='monna.aggregate("inner_rule", vectors)')
    assert before != after


def test_a_chain_of_files_counts_to_its_end(tmp_path):
    def identity(inner):
        use(tmp_path, call='monna.aggregate("inner_rule", vectors)', inner=inner)
        monna.aggregator("outermost")(lambda vectors: monna.aggregate("outer", vectors))
        return monna.Trial(aggregator="outermost").id

    assert identity(INNER) != identity(INNER.replace("[0]", "[1]"))


@pytest.mark.parametrize(
    ("rule", "call"),
    [
        ("outer", "monna.aggregate(rule, vectors)"),
        ("outer", '{"inner_rule": vectors[0]}["inner_rule"]'),
        ("apart", 'monna.aggregate("inner_rule", vectors)'),
    ],
)
def test_a_file_that_the_component_does_not_use_stays_out(rule, call, tmp_path):
    use(tmp_path, call=call)
    beside_the_other = monna.Trial(aggregator=rule).id
    monna.plugins.use([tmp_path / "b.py"])
    assert monna.Trial(aggregator=rule).id == beside_the_other


def test_a_protocol_may_have_another_file_s_rule_as_its_own(tmp_path):
    @monna.protocol
    class Borrowing(monna.Protocol):
        def start(self, nodes):
            nodes.open_exchange("updates", aggregator="inner_rule")
            nodes.keep_models()

        def step(self, nodes, round, lr):
            return torch.zeros(())

    use(tmp_path)
    assert tmp_path / "a.py" in monna.Simulation(monna.Trial(protocol="borrowing")).trial.plugin_files()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('monna.aggregate("_".join(["inner", "rule"]), vectors)', "inner_rule, whose code does not count"),
        ('monna.aggregate("emalf"[::-1], vectors)', "flame, whose code does not count"),
        ('monna.aggregate("reader", vectors)', "table.txt, which does not count"),
    ],
)
def test_a_worker_refuses_what_the_id_has_missed(call, message, tmp_path, monkeypatch):
    use(tmp_path, call=call)
    capture = Capture(tmp_path)
    trial = monna.Trial.from_settings({"aggregator": "outer", "n": 3}, capture)
    monkeypatch.setattr(confinement, "current", None)
    shipping.Parcel.of(capture, monna.plugins.loaded()).confine(
        {each.digest for each in trial.sources()}, tmp_path / "x"
    )
    with pytest.raises(monna.SettingError, match=message):
        monna.Simulation(trial).step()


def test_a_sweep_that_lacks_the_program_s_plug_in_does_not_run_the_built_in(tmp_path):
    use(tmp_path)
    monna.plugins.use_for_sweep([])
    with pytest.raises(monna.SettingError, match=r"another flame from .*a\.py\. List that file under `plugins`"):
        monna.Trial.from_settings({"aggregator": "flame"}, Capture(tmp_path))
