"""Takes the examples from a folder of pages, and tries them as a reader would.

A block whose first line is a comment such as `# my_rule.py` is a file, which the page's later blocks can use. A
block in any other language than python, yaml, sh or bash is only shown, so fragments are fenced as `py` or `text`.
"""

import importlib.util
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import torch
import typer

import monna
from monna_sweeps import spec
from monna_sweeps.commands.app import app
from tests.sweeps.project import ROOT, ask

PYTHON, YAML, SHELL = ("python",), ("yaml",), ("sh", "bash")


@dataclass(frozen=True)
class Example:
    page: Path
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def file_name(self):
        named = re.match(r"# (\w+\.(?:py|yaml))\n", self.code)
        return named[1] if named else None

    @property
    def needs_a_launch(self):
        return self.language in PYTHON and "monna_sweeps." in self.code


def examples_on(page):
    """Those of a page, or of the docstrings in a Python file."""
    text = page.read_text()
    blocks = re.finditer(r"^ *```(\w+)\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    return [Example(page, text.count("\n", 0, each.start()) + 1, each[1], dedent(each[2])) for each in blocks]


def examples(folder, languages):
    """Those of the pages under `folder`, and of the README beside it."""
    pages = [folder.parent / "README.md", *sorted(folder.rglob("*.md"))]
    return [example for page in pages for example in examples_on(page) if example.language in languages]


def examples_in_docstrings(languages):
    files = sorted([*ROOT.glob("core/**/*.py"), *ROOT.glob("sweeps/**/*.py")])
    return [example for file in files for example in examples_on(file) if example.language in languages]


def prepare(example):
    """Fills the current folder with what the reader has on reaching the example."""
    shutil.copytree(ROOT / "examples", "examples", dirs_exist_ok=True)
    shutil.copy("examples/wards.csv", ".")
    rows = [[(row * column) % 17 for column in range(1, 14)] + [row % 2] for row in range(200)]
    rows[5][3] = "?"
    Path("heart.data").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    for earlier in examples_on(example.page):
        if earlier.file_name and earlier.line <= example.line:
            Path(earlier.file_name).write_text(earlier.code)


def run_python(example):
    prepare(example)
    # Blank lines in front make a traceback name the page's own line.
    code = compile("\n" * example.line + example.code, example.page, "exec")
    # A page's example is complete. One in a docstring may leave out the usual imports.
    imported = {"monna": monna, "torch": torch} if example.page.suffix == ".py" else {}
    try:
        exec(code, {"__name__": "__main__", **imported})
    finally:
        monna.plugins.use([])


def try_sweep(example):
    """Plans it, and runs two rounds of its first and last trials."""
    prepare(example)
    file = Path("example.yaml").absolute()
    file.write_text(example.code)
    planned = ask("plan", file)
    assert planned.code == 0, planned.err
    sweep = spec.load(file)
    for each in (sweep.trials[0], sweep.trials[-1]):
        trial = sweep.trial(each)
        if trial.attack.spec.knows_length:  # it may rehearse the whole run before the first round
            trial = monna.Trial.from_settings(trial.settings() | {"rounds": 2}, sweep.capture)
        monna.Simulation(trial).run(2)


def commands_in(example):
    """The words of each command, and of each that it hands to `ray exec`."""
    commands = [shlex.split(line, comments=True) for line in example.code.replace("\\\n", "").splitlines()]
    commands += [shlex.split(words[-1]) for words in commands if words[:2] == ["ray", "exec"]]
    return [words[words.index("&&") + 1 :] if "&&" in words else words for words in commands if words]


def parse_shell(example):
    """The shell and monna's command line accept it, and the repository has what it names there."""
    subprocess.run(["bash", "-n"], input=example.code, text=True, check=True)
    for words in commands_in(example):
        match words:
            case ["monna", name, *arguments]:
                typer.main.get_command(app).commands[name].make_context(name, arguments)
            case ["make", target]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            case ["python", "-m", module, *_]:
                assert importlib.util.find_spec(module), module
        for word in words:
            if word.startswith(("sweeps/", "examples/")):
                assert (ROOT / word).exists(), word
