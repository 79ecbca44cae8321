"""The package as it is installed, and the files and examples that ship."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import monna
import monna_sweeps
from monna_sweeps import spec
from tests.sweeps.project import ONE_WORKER, ROOT, ask

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SWEEPS = sorted([*(ROOT / "sweeps").glob("*.yaml"), *(ROOT / "examples").glob("*.yaml")])
PIP = [sys.executable, "-m", "pip"]


def examples(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [(page.name, code) for page in PAGES for code in pattern.findall(page.read_text())]


def write_named_examples(folder):
    """Those that begin with a comment that names a file."""
    for _, code in examples("python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            (folder / named[1]).write_text(code)


def run(*command, cwd=None):
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(source, folder):
    """Into an environment that borrows this one's libraries, though not its editable monna."""
    venv.create(folder, symlinks=True)
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run(*PIP, "--python", folder / "bin" / "python", "install", *offline, source)
    return {
        path.relative_to(libraries): path.read_bytes()
        for path in libraries.glob("monna*/**/*.*")
        if "dist-info" not in str(path)
    }


@pytest.mark.slow
def test_a_wheel_runs_a_sweep_beside_a_folder_named_core_and_the_docs_python_follows(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # it would come before the installed wheel
    for name, value in ONE_WORKER.items():
        monkeypatch.setenv(name, value)
    source, folder = tmp_path / "source", tmp_path / "my work"
    for part in ("core", "sweeps", "examples"):
        shutil.copytree(ROOT / part, source / part, ignore=shutil.ignore_patterns("__pycache__"))
    for part in ("pyproject.toml", "README.md", "cluster.yaml"):
        shutil.copy(ROOT / part, source)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *words, cwd=source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    installed = install(next(tmp_path.glob("*.whl")), tmp_path / "wheel")
    assert Path("monna_sweeps/starter.yaml") in installed
    written = source.glob("*/monna*/**/*.*")
    shipped = [source / "cluster.yaml", *source.glob("sweeps/*.*"), *source.glob("examples/*")]
    expected = {Path(*file.relative_to(source).parts[1:]): file.read_bytes() for file in written}
    assert installed == expected | {Path("monna_shipped", file.name): file.read_bytes() for file in shipped}
    assert install(f"git+{source.as_uri()}", tmp_path / "git") == installed

    (folder / "core").mkdir(parents=True)
    (folder / "core" / "__init__.py").write_text("raise SystemExit('this core belongs to the user')")
    shutil.copytree(ROOT / "examples", folder / "examples")
    command, python = (tmp_path / "wheel" / "bin" / name for name in ("monna", "python"))
    run(command, "init", "sweep.yaml", cwd=folder)
    assert "worst case" in run(command, "run", "sweep.yaml", cwd=folder)
    assert len(monna_sweeps.results(folder / "sweep.yaml", store=folder / "monna-runs").query("round > 0")) == 22
    run(command, "init", "study/mine.yaml", "--from", "methods", cwd=folder)
    assert (folder / "study" / "reputation.py").read_text() == (ROOT / "examples" / "reputation.py").read_text()
    (empty := tmp_path / "empty").mkdir()
    run(command, "init", "wards.yaml", "--from", "wards", cwd=empty)
    shorter = "wards.yaml", "--set", "trial.rounds=4"
    run(command, "run", *shorter, cwd=empty)
    table = run(command, "report", *shorter, "--out", "report", cwd=empty)
    run(command, "export", *shorter, "--out", tmp_path / "elsewhere", cwd=empty)
    shutil.rmtree(empty)
    assert "±" in table
    assert run(command, "report", "wards.yaml", "--out", "report", cwd=tmp_path / "elsewhere") == table

    where = "from importlib.util import find_spec; print(find_spec('monna').origin, find_spec('monna_sweeps').origin)"
    assert run(python, "-c", where, cwd=folder).count(str(tmp_path / "wheel")) == 2

    monkeypatch.chdir(folder)
    write_named_examples(folder)
    for page, code in examples("python"):
        exec(compile(code, page, "exec"), {"__name__": "__main__"})
    results = ask(
        "results", folder / "examples/my_components.yaml", "--store", folder / "monna-runs", "--format", "json"
    )
    assert [row["final_test_accuracy"] > 0.95 for row in json.loads(results.out)] == [True] * 3


def test_a_terminal_without_greek_letters_gets_escapes(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"A little is enough: \u03bc + z \u03c3." in run(sys.executable, "-m", "monna_sweeps", "list")


@pytest.mark.parametrize("text", [code for _, code in examples("yaml")], ids=[page for page, _ in examples("yaml")])
def test_the_docs_yaml_runs(text, tmp_path):
    write_named_examples(tmp_path)
    shutil.copy(ROOT / "examples" / "wards.csv", tmp_path)
    rows = [[(row * column) % 17 for column in range(1, 14)] + [row % 2] for row in range(200)]
    rows[5][3] = "?"
    (tmp_path / "heart.data").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    (tmp_path / "sweep.yaml").write_text(text)
    trials = spec.load(tmp_path / "sweep.yaml").trials
    for planned in (trials[0], trials[-1]):
        simulation = monna.Simulation(planned.trial)
        simulation.run(2)
        assert (simulation.round, simulation.diverged) == (2, False)


@pytest.mark.parametrize("file", SWEEPS, ids=lambda file: file.stem)
def test_every_shipped_sweep_is_planned_whole(file, tmp_path, request):
    if file.stem == "pretrained":
        request.getfixturevalue("pretrained_weights")
    planned = ask("plan", file, "--store", tmp_path / "store", "--data-dir", tmp_path / "no data")
    assert planned.code == 0, planned.err
    assert ", 0 are skipped" in planned.out + planned.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
