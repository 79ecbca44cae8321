"""The examples in the docs of 73b3b95 still work."""

from pathlib import Path

import pytest

from tests.docs import manual
from tests.sweeps.project import ask

EXAMPLES = manual.examples_on(Path(__file__).with_name("examples.md"))


def written_in(languages):
    return [example for example in EXAMPLES if example.language in languages and not example.needs_a_launch]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("example", written_in(manual.PYTHON), ids=str)
def test_python_runs(example):
    manual.run_python(example)


@pytest.mark.parametrize("example", written_in(manual.YAML), ids=str)
def test_a_sweep_is_planned_and_its_trials_start(example):
    manual.try_sweep(example)


@pytest.mark.parametrize("example", written_in(manual.SHELL), ids=str)
def test_commands_are_understood(example):
    manual.parse_shell(example)


@pytest.mark.slow
def test_python_that_needs_a_launch_runs(shared_ray, monkeypatch):
    for name, value in shared_ray.environment.items():
        monkeypatch.setenv(name, value)
    assert ask("init", "sweep.yaml").code == 0
    assert ask("run", "sweep.yaml").code == 0
    for example in EXAMPLES:
        if example.needs_a_launch:
            manual.run_python(example)
