"""A component of the user's may take the name of any built-in, and is never mistaken for it."""

import functools

import pytest
import torch

import monna

FIRST = "import monna\n\n@monna.aggregator\ndef median(vectors):\n    return vectors[0]\n"
VECTORS = torch.tensor([[5.0], [1.0], [2.0]])


@pytest.fixture
def hiding(tmp_path):
    (tmp_path / "rule.py").write_text(FIRST)
    monna.plugins.use([tmp_path / "rule.py"])
    yield
    monna.plugins.use([])


def test_the_name_stands_for_the_user_s_component(hiding):
    assert monna.aggregate("median", VECTORS) == 5


def test_the_built_in_is_back_once_the_plug_in_is_gone(hiding):
    monna.plugins.use([])
    assert monna.aggregate("median", VECTORS) == 2


@pytest.mark.parametrize("name", ["flame", "nna"])
def test_its_trials_have_other_ids_even_if_it_is_the_default(name):
    built_in = monna.Trial(aggregator=name).id
    monna.aggregator(name)(lambda vectors: vectors[0])
    assert monna.Trial(aggregator=name).id != built_in


def test_so_have_those_in_which_it_is_a_nested_default():
    built_in = monna.Trial(protocol="fedavg").id
    monna.server_optimizer("sgd")(monna.server_optimizer.entries["adam"].target)
    assert monna.Trial(protocol="fedavg").id != built_in


@pytest.mark.parametrize("wrap", [lambda rule: rule, lambda rule: functools.wraps(rule)(lambda inbox: rule(inbox))])
def test_a_built_in_s_function_under_another_name_is_the_user_s(wrap):
    monna.aggregator("median")(wrap(monna.aggregator.entries["mean"].target))
    assert monna.Trial(aggregator="median").is_scripted


def test_an_attack_that_is_named_none_attacks():
    monna.attack("none")(lambda view: -view.mean)
    assert monna.Trial(f=2, attack="none").attackers == 2


def test_a_rule_that_is_named_mean_gets_no_guarantee_of_the_mean_s():
    monna.aggregator("mean")(lambda vectors: vectors[0])
    trial = monna.Trial(protocol="dsgd", privacy={"clip": 1, "noise_multiplier": 1, "where": "server"})
    assert "calibrated to the plain mean" in trial.notes()[0]
