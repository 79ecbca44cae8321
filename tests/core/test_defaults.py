"""A bare name gives a sound result, and a default can change without showing an old run as the new one's."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import monna
from monna import corrections
from monna.components.protocols.monna import Monna
from monna.config import defaults, registry
from tests.core.definitions import RULES, lengths

SIGN_FLIP = {"name": "sign_flip", "scale": 10}
SMALL = {"name": "mlp", "hidden": 16}


class Tallying(monna.Rule):
    def init(self, context):
        return {"arrivals": torch.zeros(context.n)}


def accuracy(**settings):
    simulation = monna.Simulation(monna.Trial(**settings))
    simulation.run()
    return simulation.evaluate()["final_test_accuracy"]


def test_every_default_of_a_built_in_is_frozen():
    missing = [
        f"{entry.kind} {entry.name}: {option}"
        for entry in registry.catalogue()
        if entry.built_in
        for option, field in entry.schema.model_fields.items()
        if not field.is_required() and option not in defaults.OPTIONS.get(entry.kind, {}).get(entry.name, {})
    ]
    assert missing == []


def test_every_setting_has_a_frozen_default():
    """`rounds` is in no id, and `f_declared` is compared with f."""
    frozen = {*defaults.SETTINGS, *defaults.COMPONENTS, "rounds", "f_declared"}
    assert frozen == monna.Settings.model_fields.keys()


def test_a_default_that_is_edited_makes_a_new_trial_and_the_old_value_finds_the_old_one(monkeypatch):
    old, new = monna.Trial(model="mlp").id, monna.Trial(model={"name": "mlp", "hidden": 7}).id
    entry = registry.model.entries["mlp"]
    monkeypatch.setitem(entry.target.__kwdefaults__, "hidden", 7)
    edited = replace(entry, schema=registry.model.describe(entry.target, "mlp", {}).schema)
    monkeypatch.setitem(registry.model.built_ins, "mlp", edited)
    assert monna.Trial().id == new
    assert monna.Trial(model={"name": "mlp", "hidden": 100}).id == old


def test_a_changed_default_counts_where_a_plug_in_inherits_it():
    @monna.protocol
    class Mine(Monna):
        pass

    attacked = {"n": 7, "f": 2, "attack": "sign_flip", "aggregator": "foolsgold"}
    bare, fixed, everyone = (
        monna.Trial(protocol={"name": "mine", **reach}, **attacked).id
        for reach in ({}, {"reach": "fixed"}, {"reach": "all"})
    )
    assert bare == fixed != everyone
    assert defaults.options_of(registry.protocol.entries["mine"])["reach"] == "all"


@pytest.mark.parametrize(
    ("settings", "is_the_same"),
    [
        ({"aggregator": "median"}, True),
        ({"aggregator": "median", "uplink": "qsgd"}, False),
        ({"aggregator": "median", "pre_aggregators": "bucketing"}, False),
        ({"aggregator": "sign_guard"}, False),
    ],
    ids=str,
)
def test_two_aims_are_one_trial_only_where_they_give_one_result(settings, is_the_same):
    bare, blind = (monna.Trial(f=3, attack={"name": "foe", **aim}, **settings) for aim in ({}, {"aim": "distance"}))
    assert (bare.id == blind.id) == is_the_same
    if is_the_same:
        assert torch.equal(*(monna.Simulation(trial).step().byzantine for trial in (bare, blind)))


def test_bare_alie_is_the_search_of_byzfl_and_the_monna_authors():
    attacked = {"f": 3, "aggregator": "trimmed_mean"}
    assert (
        monna.Trial(attack="alie", **attacked).id
        == monna.Trial(attack={"name": "alie", "z": "search_positive"}, **attacked).id
    )


@pytest.mark.parametrize("name", ["alie", "foe", "coordinate"])
def test_a_bare_attack_gets_past_a_codec_that_shrinks_it(name):
    """What arrives is half of what is sent, so a search that ignores the codec aims at the wrong place."""

    @monna.codec
    class Halving(monna.Codec):
        def transmit(self, values, wire):
            return values / 2

        def cost(self, size):
            return size

    trial = monna.Trial(protocol="dsgd", n=11, f=2, attack=name, aggregator="multi_krum", uplink="halving")
    snapshot = monna.Simulation(trial).step()
    honest, sent = snapshot.momentum.double().numpy() / 2, snapshot.byzantine[0].double().numpy()
    mean = honest.mean(0)

    def displacement(forged):
        return lengths(RULES["multi_krum"](np.vstack([honest, forged / 2, forged / 2]), 2, None) - mean)

    direction = {"alie": honest.std(0, ddof=1), "foe": -mean, "coordinate": np.eye(1, len(mean), len(mean) - 1)[0]}[
        name
    ]
    unit = direction * np.sqrt((lengths(honest - mean) ** 2).mean()) / lengths(direction)
    assert displacement(sent) >= 0.95 * max(displacement(mean + z * unit) for z in np.geomspace(0.1, 100, 200))


def test_a_bare_attack_tries_a_random_rule_on_several_draws():
    calls = []

    @monna.aggregator
    def drawing(vectors):
        calls.append(1)
        return vectors[torch.randperm(11)[:5]].median(0).values

    monna.Simulation(monna.Trial(protocol="dsgd", n=11, f=2, attack="foe", aggregator="drawing")).step()
    # One call that `vmap` cannot follow, two tries to tell, 27 candidates on four draws, and the real round.
    assert len(calls) == 1 + 2 + 4 * 27 + 1


def test_trying_a_message_on_the_defence_takes_it_through_the_codec():
    foreseen = []

    @monna.attack
    def trying(view):
        foreseen.append(view.defend(message := -3 * view.mean))
        return message

    trial = monna.Trial(protocol="dsgd", n=7, f=2, attack="trying", uplink={"name": "top_k", "keep": 0.01})
    simulation = monna.Simulation(trial)
    simulation.step()
    torch.testing.assert_close(foreseen[0], simulation.state_dict()["aggregate"])


@pytest.mark.parametrize("defence", [{"aggregator": "centered_clipping"}, {"pre_aggregators": "clipping"}], ids=str)
def test_clipping_defends_with_no_radius_given(defence):
    assert accuracy(protocol="dsgd", n=15, f=3, attack=SIGN_FLIP, momentum=0.9, rounds=60, **defence) > 0.8


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_default_radius_follows_the_scale(scale):
    vectors = scale * torch.tensor([[1.0], [2.0], [3.0], [4.0], [-1000.0]])
    # The median length is 3, so they count as 1, 2, 3, 3 and -3.
    assert float(monna.aggregate("centered_clipping", vectors)) == pytest.approx(1.2 * scale, rel=1e-4)
    assert float(monna.aggregate("mean", vectors, pre_aggregators=["clipping"])) == pytest.approx(1.2 * scale, rel=1e-4)


@pytest.mark.parametrize("protocol", ["monna", "learn"])
def test_counting_arrivals_does_not_tell_attackers_from_honest_peers(protocol):
    counted = []

    @monna.aggregator
    class Counting(Tallying):
        def apply(self, state, inbox):
            state["arrivals"][inbox.senders] += 1
            counted.append(set(state["arrivals"][inbox.senders].tolist()))
            return inbox.updates.mean(0), state

    trial = monna.Trial(protocol=protocol, n=13, f=2, attack="sign_flip", aggregator="counting", model=SMALL)
    monna.Simulation(trial).run(8)
    assert {len(counts) for counts in counted} == {1}
    assert trial.notes() == []


def test_a_rule_that_drops_whoever_always_arrives_gains_nothing_over_training_alone():
    @monna.aggregator
    class Counting(Tallying):
        def apply(self, state, inbox):
            state["arrivals"][inbox.senders] += 1
            kept = state["arrivals"][inbox.senders] <= inbox.round
            kept[0] = True
            return inbox.updates[kept].mean(0), state

    settings = {"n": 13, "f": 2, "attack": {"name": "sign_flip", "scale": 20}, "model": SMALL, "momentum": 0.9}
    settings |= {"partition": "dirichlet", "lr": 0.3, "rounds": 40}
    alone = accuracy(aggregator={"name": "nna", "num_closest": 1}, **settings)
    assert accuracy(aggregator="counting", **settings) == pytest.approx(alone, abs=0.01)


@pytest.mark.parametrize("honest", [24, 25, 60])
def test_ascent_apart_gives_each_peer_a_z_of_its_own(honest):
    trial = monna.Trial(honest=honest, f=5, attack={"name": "ascent", "apart": True}, model="linear", batch_size=5)
    snapshot = monna.Simulation(trial).step()
    lengths = (snapshot.byzantine[:, 0] - snapshot.local).norm(dim=1)
    assert len(lengths) == honest
    assert lengths.max() > 1.1 * lengths.min()


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"honest": 24, "attack": {"name": "ascent", "apart": True}}, []),
        ({"honest": 25, "attack": {"name": "ascent", "apart": True}}, ["own_z_for_each"]),
        ({"honest": 25, "attack": {"name": "ascent", "apart": True}, "protocol": "dsgd"}, []),
        ({"attack": {"name": "backdoor", "boost": "search"}}, []),
        ({"attack": {"name": "backdoor", "boost": "search"}, "uplink": "qsgd"}, ["search_sees_the_channel"]),
        ({"attack": {"name": "foe", "aim": "distance"}, "uplink": "qsgd"}, []),
    ],
    ids=str,
)
def test_a_correction_names_just_the_trials_that_it_may_change(settings, names):
    assert corrections.since(2, monna.Trial(f=2, **settings)) == names


@pytest.mark.parametrize(
    ("line", "settings", "name"),
    [
        ("view.push(view.std)", {"uplink": "qsgd"}, "search_sees_the_channel"),
        ("view.push(view.std)", {"aggregator": "dnc"}, "search_sees_the_channel"),
        ("view.most_harmful(view.std, apart=True)", {"n": 30}, "own_z_for_each"),
        ("monna.aggregate('centered_clipping', view.honest)", {}, "radius_follows_the_scale"),
    ],
)
def test_a_correction_names_the_plug_ins_that_call_what_has_changed(line, settings, name, tmp_path):
    (file := tmp_path / "mine.py").write_text(f"import monna\n@monna.attack\ndef mine(view):\n    return {line}\n")
    monna.plugins.use([file])
    assert corrections.since(2, monna.Trial(f=2, attack="mine", **settings)) == [name]
