import math

import pytest

import monna
from monna_sweeps import spec
from tests.sweeps.project import ask
from tests.sweeps.test_results import runners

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


def ids(project, text):
    project.write(text)
    return [planned.id for planned in spec.load(project.file).trials]


def test_the_suite_never_changes():
    assert [monna.Trial(f=1, attack=attack).id for attack in monna.SUITES["suite_1"]] == IDS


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
    project.write(text)
    answer = project.ask("plan")
    assert (answer.code, message in answer.err) == (2, True), answer.err


def test_a_trial_is_one_attack_and_the_list_shows_the_suite():
    with pytest.raises(monna.SettingError, match="suite_1 is several trials"):
        monna.Trial(f=1, attack="suite_1")
    assert "suite_1: sign_flip, nan, fang(against=krum)" in ask("list").out


def test_the_report_says_what_its_worst_case_rests_on(project):
    project.write(f"trial: {{{SHARED}}}\ngrid: {{attack: [suite_1, mimic]}}")
    for runner in runners(project):
        runner.advance(math.inf)
    whole, part = (
        project.ask("report", "--out", project.folder / "report", *narrowed)
        for narrowed in ([], ["--set", "grid.attack=[foe, sign_flip, mimic]"])
    )
    assert "over 11 attacks. It is an upper bound" in whole.out
    assert "lacks" not in whole.err
    assert "over 3 attacks. It is an upper bound" in part.out
    assert "The grid lacks 8 of the 10 attacks of suite_1" in part.err
    assert "The grid lacks 8 of the 10" in (project.folder / "report" / "report.html").read_text()


def test_a_plug_in_keeps_a_name_that_a_later_built_in_has_but_no_suite_uses_it(project):
    (project.folder / "mine.py").write_text(
        "import monna\n@monna.attack\ndef ascent(view):\n    return 2 * view.mean\n"
    )
    project.write(f"plugins: [mine.py]\ntrial: {{{SHARED}, attack: ascent}}")
    snapshot = monna.Simulation(spec.load(project.file).trials[0].trial).step()
    assert snapshot.byzantine[0].equal(2 * snapshot.local.mean(0))
    for runner in runners(project):
        runner.advance(math.inf)
    assert "lacks 10 of the 10" in project.ask("report", "--out", project.folder / "report").err
    assert "whose name a plug-in has taken" in project.ask("plan", "--set", "trial.attack=suite_1").err
    monna.plugins.use([])
    assert monna.Trial(f=1, attack="ascent").id == IDS[5]
