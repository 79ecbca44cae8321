import re

import pytest

import monna
from monna_sweeps import spec
from monna_sweeps.errors import InputError
from tests.sweeps.project import ask

SHARED = "n: 7, f: 2, rounds: 2, model: linear"
IDS = [
    "5dbbbec921f6f27e",
    "6098b4e56169d662",
    "ec8765662a1da773",
    "00de12b1137b2435",
    "611d1a8cdb57bd35",
    "b8ca8b66feac9dc2",
    "40494ac54be78921",
    "898488f7dd0054d9",
    "77078705c60989b1",
    "deb6fda934914d30",
]
IDS_2 = [
    "6098b4e56169d662",
    "00de12b1137b2435",
    "b8ca8b66feac9dc2",
    "f27aeab0132bd051",
    "77078705c60989b1",
    "ba2e5bf4b73435d5",
    "7fb0462acd735673",
    "47e25398e9af0750",
    "3538ca0c76b61ebe",
    "b7963f2e04f17bf5",
    "c7aa145a99de83af",
]


def ids(project, text):
    project.write(text)
    return [planned.id for planned in spec.load(project.file).trials]


@pytest.mark.parametrize(("suite", "expected"), [("suite_1", IDS), ("suite_2", IDS_2)])
def test_a_suite_never_changes(suite, expected):
    assert [monna.Trial(f=1, attack=attack).id for attack in monna.SUITES[suite]] == expected


@pytest.mark.parametrize(
    "text",
    [
        f"trial: {{{SHARED}}}\ngrid: {{attack: [suite_1]}}",
        f"trial: {{{SHARED}}}\ngrid: {{attack: Suite-1}}",
        f"trial: {{{SHARED}}}\ngrid: {{attack: [{{name: suite_1}}, foe, suite_1]}}",
        f"trial: {{{SHARED}, attack: suite_1}}",
    ],
)
def test_a_suite_stands_for_its_attacks(project, text):
    expected = [monna.Trial(n=7, f=2, model="linear", attack=attack).id for attack in monna.SUITES["suite_1"]]
    assert ids(project, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {attack: [{name: suite_1, z: 1}]}", "`attack.z` cannot go with a suite"),
        ("grid: {attack: suite_1, attack.z: [1, 2]}", "`attack.z` cannot go with a suite"),
        ("methods: {A: {attack: suite_1}}", "put it under `grid.attack`"),
        ("trial: {attack: suite_1}\nmethods: {A: {attack: foe}}", "no method takes that axis"),
        ("trial: {attack: suite_1}\ngrid: {attack: [foe]}", "set in both `trial` and `grid`"),
    ],
)
def test_a_suite_out_of_place_is_named(project, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        ids(project, text)


def test_a_trial_is_one_attack():
    with pytest.raises(monna.SettingError, match="suite_1 is several trials"):
        monna.Trial(f=1, attack="suite_1")


def test_the_list_shows_the_suite():
    assert "suite_1: sign_flip, nan, fang(against=krum)" in ask("list").out


@pytest.fixture
def own_ascent(project):
    """A sweep whose plug-in has taken the name of one of the suite's attacks."""
    (project.folder / "mine.py").write_text("import monna\n@monna.attack\ndef ascent(view):\n    return 2 * view.mean")
    project.write(f"plugins: [mine.py]\ntrial: {{{SHARED}, attack: ascent}}")
    return spec.load(project.file)


def test_a_plug_in_keeps_the_name_of_a_built_in(own_ascent):
    snapshot = monna.Simulation(own_ascent.trial(own_ascent.trials[0])).step()
    assert snapshot.byzantine[0].equal(2 * snapshot.local.mean(0))


def test_it_does_not_count_as_the_suites_attack(own_ascent):
    assert own_ascent.trials[0].suite_attacks == []


def test_the_suite_is_refused_beside_it(own_ascent):
    with pytest.raises(InputError, match="whose name a plug-in has taken"):
        spec.load(own_ascent.file, ["trial.attack=suite_1"])


def test_the_built_in_comes_back_without_the_plug_in(own_ascent):
    monna.plugins.use([])
    assert monna.Trial(f=1, attack="ascent").id == IDS[5]
