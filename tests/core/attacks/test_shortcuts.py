"""A search that takes shortcuts against a user's rule, beside one that calls it as the real exchange does."""

import random

import numpy as np
import pytest
import torch

import monna
from monna.config import registry
from tests.core.attacks import users_rules

# The smallest trial in which every search among peers takes stand-ins.
TRIAL = {"n": 11, "f": 2, "model": {"name": "mlp", "hidden": 80}, "momentum": 0.9, "lr": 0.3, "partition": "dirichlet"}
D, K, PEERS = 6010, 9, 9
APART = {"name": "ascent", "apart": True}


def simulation_of(rule, attack, declared=(), **settings):
    name = f"tried_{len(registry.aggregator.entries)}"
    monna.aggregator(name, **dict(declared))(rule)
    return monna.Simulation(monna.Trial(aggregator=name, attack=attack, trusted=100, **TRIAL | settings))


def harms(rule, aim, rounds, shortcuts, **settings):
    """What the search's messages would do in those rounds. Others are sent, so that all searches meet the same."""
    found = []

    @monna.attack(f"measuring_{shortcuts}")
    def measuring(view):
        if view.round in rounds and aim == "distance":
            found.append((view.defend(view.push(view.std)).mean(0) - view.mean).norm())
        elif view.round in rounds:
            gradient = view.gradient(view.mean_model)
            directions = torch.stack([gradient, view.std * gradient.sign()]) if aim == "apart" else gradient
            forged = view.most_harmful(directions, gradient, apart=aim == "apart")
            found.append(view.sign * (view.defend(forged) - view.defend(view.mean)).mean(0) @ gradient)
        return view.mean + view.std / 2

    simulation_of(rule, f"measuring_{shortcuts}", {"shortcuts": shortcuts}, **settings).run(max(rounds) + 1)
    return torch.stack(found)


def share_of_the_harm(rule, aim, rounds=(3,), **settings):
    quick, slow = (harms(rule, aim, rounds, shortcuts, **settings).sum() for shortcuts in (True, False))
    assert slow > 0
    return quick / slow


@pytest.mark.slow
@pytest.mark.parametrize("aim", ["distance", "loss", "apart"])
@pytest.mark.parametrize("rule", users_rules.ALL, ids=lambda rule: rule.__name__)
def test_shortcuts_find_as_much_harm(rule, aim):
    assert share_of_the_harm(rule, aim) >= 0.98


@pytest.mark.parametrize(
    "rule",
    [users_rules.nearest, users_rules.trimming, users_rules.by_manhattan, users_rules.NearLast, users_rules.LowestLoss],
    ids=lambda rule: rule.__name__,
)
def test_each_shortcut_finds_as_much_harm(rule):
    assert share_of_the_harm(rule, "loss", rounds=(1,)) >= 0.98


class Keeping(monna.Rule):
    def apply(self, state, inbox):
        try:
            return inbox.keeping(inbox.norms().argsort()[: inbox.k - inbox.f]).updates.mean(0), state
        except Exception:
            return inbox.updates.median(0).values, state


@pytest.mark.parametrize("rule", [users_rules.falling_back, Keeping], ids=lambda rule: rule.__name__)
def test_a_rule_that_catches_errors_is_not_taken_for_its_fallback(rule):
    assert share_of_the_harm(rule, "loss", rounds=(1,), model="linear") == pytest.approx(1)


@pytest.mark.parametrize(
    "rule", [users_rules.nearest_or_clamping, users_rules.manhattan_or_clamping], ids=lambda rule: rule.__name__
)
def test_a_weakness_that_no_stand_in_shows_is_found(rule):
    assert share_of_the_harm(rule, "loss", rounds=(1,)) == pytest.approx(1)


def test_a_rule_that_goes_by_layers_gets_its_highest_peak():
    assert share_of_the_harm(users_rules.LayerWise, "apart", rounds=(1,)) == pytest.approx(1)


ELSEWHERE = {
    "dsgd": {"protocol": "dsgd", "n": 26, "f": 5},
    "fedbuff": {
        "protocol": {"name": "fedbuff", "buffer_size": 26, "staleness_scaling": True},
        "n": 30,
        "f": 5,
        "momentum": None,
    },
    "gossip": {"protocol": "gossip", "topology": "complete"},
    "nnm": {"pre_aggregators": ["nnm"]},
    "codec": {"uplink": [{"name": "linear", "bits": 8}]},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule", [users_rules.nearest_then_median, users_rules.NearLast], ids=lambda rule: rule.__name__
)
@pytest.mark.parametrize("where", ELSEWHERE)
def test_shortcuts_find_as_much_harm_elsewhere(where, rule):
    assert share_of_the_harm(rule, "loss", **ELSEWHERE[where]) >= 0.98


def test_a_gpu_finds_as_much_harm(as_on_a_gpu):
    assert share_of_the_harm(users_rules.LowestLoss, "loss", rounds=(0,)) >= 0.98


def widths_given_to(rule, attack, **declared):
    widths = []

    def noting(vectors, f, pivot):
        widths.append(vectors.numpy().shape[1])
        return rule(vectors, f, pivot)

    simulation_of(noting, attack, declared).run(1)
    return widths


@pytest.mark.parametrize("rule", [users_rules.nearest, users_rules.nearest_then_median], ids=lambda rule: rule.__name__)
def test_a_search_on_exact_stand_ins_makes_four_real_calls(rule):
    assert widths_given_to(rule, APART).count(D) == 4 + PEERS


def test_the_first_call_and_the_real_exchange_get_real_vectors():
    widths = widths_given_to(users_rules.nearest, "ascent")
    assert {widths[0], *widths[-PEERS:]} == {D}


def test_a_rule_may_refuse_the_shortcuts():
    assert widths_given_to(users_rules.nearest, "ascent", shortcuts=False) == [D] * (3 * (2 + 27) + PEERS)


def test_no_built_in_rule_takes_shortcuts():
    """The leaderboard's figures would move."""
    entries = [*registry.aggregator.entries.values(), *registry.pre_aggregator.entries.values()]
    assert [each.name for each in entries if each.built_in and each.spec.shortcuts and not each.spec.sketchable] == []


def test_a_rule_that_fails_on_real_vectors_says_so():
    def picky(vectors):
        if vectors.abs().max() > 10:
            raise ArithmeticError("too large")
        return vectors.mean(0)

    with pytest.raises(ArithmeticError, match="too large"):
        simulation_of(picky, "ascent").run(1)


def test_scratch_space_of_a_stand_in_never_reaches_the_real_exchange():
    class Scratching(monna.Rule):
        scratch = None

        def apply(self, state, inbox):
            if self.scratch is None:
                self.scratch = torch.empty_like(inbox.previous)
            return self.scratch.copy_(inbox.updates.median(0).values).clone(), state

    simulation = simulation_of(Scratching, "ascent", model="linear")
    simulation.run(2)
    assert simulation.state_dict()["models"].isfinite().all()


def test_scratch_space_that_a_resume_loses_has_no_say_in_the_search():
    class Scratching(monna.Rule):
        scratch = None

        def apply(self, state, inbox):
            calls.append(0)
            if self.scratch is None:
                self.scratch = torch.empty_like(inbox.previous)
            return self.scratch.copy_(inbox.updates.mean(0)).clone(), state

    calls, simulation = [], simulation_of(Scratching, "ascent", model="linear")
    simulation.run(1)
    in_first_round = len(calls)
    simulation.run(1)
    assert len(calls) == 2 * in_first_round


@pytest.mark.parametrize("draw", [np.random.rand, random.random], ids=["numpy", "python"])
def test_candidates_do_not_share_one_draw(draw):
    draws = []

    def noisy(vectors):
        draws.append(draw())
        return vectors.mean(0) + draws[-1]

    simulation_of(noisy, "ascent", protocol="dsgd", model="linear").run(1)
    assert len(draws) > 4 * 27


def test_a_class_resumes_bit_for_bit():
    whole = simulation_of(users_rules.NearLast, APART)
    whole.run(1)
    resumed = monna.Simulation(whole.trial)
    resumed.load_state_dict(whole.state_dict())
    for simulation in (whole, resumed):
        simulation.run(1)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_an_inbox_tells_the_same_under_vmap():
    class Curious(monna.Rule):
        def init(self, context):
            return {"seen": torch.rand(context.n)}

        def apply(self, state, inbox):
            scores = inbox.distances().sum(1) * inbox.norms() * inbox.weights * state["seen"][inbox.senders]
            scores = scores * inbox.trusted.loss(inbox.previous + inbox.updates) / inbox.trusted.loss(inbox.previous)
            inbox.flag(scores > 1)
            calls.append(0)
            return inbox.average(1 / (scores + scores.median())) + inbox.trusted_update / 2, state

    calls, small = [], {"model": "linear", "attack": APART}
    quick = simulation_of(Curious, **small).step().byzantine
    assert len(calls) == 4 + PEERS
    torch.testing.assert_close(quick, simulation_of(Curious, declared={"shortcuts": False}, **small).step().byzantine)


@pytest.mark.slow
def test_each_peer_s_own_direction_on_a_graph_gets_the_same_z():
    def noting(vectors, f, pivot):
        widths.add(vectors.shape[1])
        return users_rules.nearest(vectors, f, pivot)

    widths, on_graph = set(), {"attack": "dissensus", **ELSEWHERE["gossip"]}
    quick, slow = (simulation_of(noting, declared={"shortcuts": each}, **on_graph).step() for each in (True, False))
    assert min(widths) < 100
    torch.testing.assert_close(quick.byzantine, slow.byzantine)
