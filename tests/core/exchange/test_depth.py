"""A rule runs only a few calls below `Simulation.step`, so that its traceback can be read."""

import sys
import traceback

import pytest

import monna
from monna.components.aggregators.averages import mean
from monna.components.aggregators.coordinatewise import rlr
from monna.components.aggregators.pre import nnm

MOST_FRAMES = 13


def deepest_call(function, **settings):
    """How many frames below `Simulation.step` the function runs at most, its own included."""
    simulation, depths = monna.Simulation(monna.Trial(n=7, f=2, model="linear", **settings)), []

    def note(frame, event, _):
        if event == "call" and frame.f_code is function.__code__:
            depth = 0
            while frame.f_code is not monna.Simulation.step.__code__:
                frame, depth = frame.f_back, depth + 1
            depths.append(depth)

    sys.setprofile(note)
    try:
        simulation.step()
    finally:
        sys.setprofile(None)
    return max(depths)


def plain_median(vectors):
    return vectors.median(0).values


@pytest.mark.parametrize("protocol", ["monna", "gossip", "dsgd"])
@pytest.mark.parametrize("rule", [mean, rlr, plain_median], ids=["built-in", "on updates", "plain function"])
def test_a_rule_under_a_search(rule, protocol):
    monna.aggregator(shortcuts=False)(plain_median)
    assert deepest_call(rule, protocol=protocol, attack="alie", aggregator=rule.__name__) <= MOST_FRAMES


def test_a_pre_aggregator_under_a_search():
    assert deepest_call(nnm, attack="alie", pre_aggregators=["nnm"], aggregator="median") <= MOST_FRAMES


def test_a_class_needs_one_more_for_its_state():
    @monna.aggregator(shortcuts=False)
    class Averaging(monna.Rule):
        def apply(self, state, inbox):
            return inbox.mix(inbox.weights), state

    assert deepest_call(Averaging.apply, protocol="dsgd", attack="alie", aggregator="averaging") <= MOST_FRAMES + 1


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_shortcut_s_deeper_calls_are_in_no_traceback(model):
    @monna.aggregator
    def failing(vectors):
        raise ArithmeticError

    with pytest.raises(ArithmeticError) as caught:
        monna.Simulation(monna.Trial(n=7, f=2, model=model, attack="alie", aggregator="failing")).step()
    names = [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert "strongest" in names
    assert caught.value.__context__ is None
    assert len(names[names.index("step") + 1 :]) <= MOST_FRAMES
