"""Trials that differ only in numbers such as the seed are planned together, and must come out as each would alone."""

import pytest

import monna
from monna.config import identity
from monna_sweeps import spec
from monna_sweeps.errors import InputError

PLUGIN = """
import monna

def needs(settings):
    if {refuses}:
        raise monna.BoundError("seed", "not this one.")

@monna.attack(needs=needs)
def picky(view):
    return -view.mean
"""
UNDER_PICKY = "plugins: [picky.py]\ntrial: {{f: 2, attack: {attack}}}\ngrid: {{lr: [0.1, 0.2], seed: [0, 1, 2]}}"


def load(project, text, refuses="False"):
    (project.folder / "picky.py").write_text(PLUGIN.format(refuses=refuses))
    project.file.write_text(text)
    return spec.load(project.file)


def test_each_cell_is_planned_as_its_trial_alone(project):
    grid = "seed: [1, 0], f: [0, 2], lr: [1, 0.1], clip_norm: [2, null], validation: [0.2, 0.1], batch_size: ['5', 25]"
    sweep = load(project, f"trial: {{attack: label_flip}}\ngrid: {{{grid}}}")
    assert len(sweep.trials) == 64
    for cell in sweep.cells:
        alone = monna.Trial(attack="label_flip", **cell.values)
        assert sweep.trial(cell.trial) == alone
        assert cell.trial.id == alone.id
        assert repr(cell.trial.settings) == repr(alone.flat())
        assert cell.trial.seed == alone.seed
        assert cell.trial.validation == alone.validation


def test_each_cell_has_its_own_code_id(project):
    sweep = load(project, UNDER_PICKY.format(attack="picky"))
    alone = [monna.Trial(f=2, attack="picky", **cell.values) for cell in sweep.cells]
    assert [planned.code_id for planned in sweep.trials] == [identity.id_of(each, identity.of_syntax) for each in alone]


@pytest.mark.parametrize("attack", ["picky", "{name: intermittent, attack: picky}"])
@pytest.mark.parametrize(
    "refuses",
    [
        "settings.lr == 0.2 and settings.seed == 1",
        "dict(settings)['lr'] == 0.2 and vars(settings)['seed'] == 1",
        "{('lr', 0.2), ('seed', 1)} <= settings.model_dump(include={'lr', 'seed'}).items()",
    ],
    ids=["attributes", "iterating", "dumping"],
)
def test_a_check_that_reads_a_number_is_made_for_each_value(project, refuses, attack):
    sweep = load(project, UNDER_PICKY.format(attack=attack), refuses)
    assert [cell.values for cell in sweep.cells if cell.skipped] == [{"lr": 0.2, "seed": 1}]


@pytest.mark.parametrize("attack", ["picky", "{name: intermittent, attack: picky}"])
def test_a_check_that_reads_none_is_made_once(project, capsys, attack):
    load(project, UNDER_PICKY.format(attack=attack), refuses="print('checked')")
    assert capsys.readouterr().out == "checked\n"


def test_each_seed_has_its_own_graph(project):
    trial = "{protocol: {name: gossip, attackers: placed}, topology: ring, f: 1, f_declared: 0, attack: sign_flip}"
    sweep = load(project, f"trial: {trial}\ngrid: {{seed: [0, 1, 2], lr: [0.1, 0.2]}}")
    alone = [sweep.trial(planned) for planned in sweep.trials]
    assert [planned.graph.names for planned in sweep.trials] == [each.protocol().graph(each).names for each in alone]
    assert len({planned.graph.names for planned in sweep.trials}) > 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {momentum: [0.5, 1]}", "momentum: 1 is not valid"),
        ("grid: {seed: [1, true]}", "seed: True is not valid"),
        ("trial: {protocol: scaffold}\ngrid: {lr: [0.1, 0]}", "scaffold divides by it"),
        ("trial: {protocol: fedavg}\ngrid: {momentum: [null, 0.5]}", "fedavg would ignore it"),
        ("trial: {model: mlp_norm}\ngrid: {batch_size: [2, 1]}", "needs two examples at a time"),
    ],
)
def test_a_bad_value_after_a_good_one_is_refused(project, text, message):
    with pytest.raises(InputError, match=message):
        load(project, text).check(None)


def test_a_refused_move_does_not_spoil_the_next(project):
    sweep = load(project, "grid: {n: [8], momentum: [0.5]}")
    with pytest.raises(InputError, match="momentum"):
        sweep.moved(sweep.cells[0], {"n": 9, "momentum": 2})
    assert sweep.moved(sweep.cells[0], {"n": 9, "momentum": 0.7}).trial.id == monna.Trial(n=9, momentum=0.7).id
