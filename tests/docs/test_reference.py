"""The reference explains the whole public interface, and the built-in components use nothing else."""

import ast
import re
import subprocess
import sys

import pytest
import typer

import monna
import monna_sweeps
from docs import hooks
from monna.config import registry
from monna_sweeps.commands.app import app
from monna_sweeps.spec.schema import SweepFile
from tests.sweeps.project import ROOT

BUILT_INS = [entry for entry in registry.catalogue() if entry.built_in]
COMMANDS = typer.main.get_command(app).commands
NAMES = [
    *(f"monna.{name}" for name in monna.__all__),
    *(f"monna.ops.{name}" for name in monna.ops.__all__),
    *(f"monna_sweeps.{name}" for name in monna_sweeps.__all__),
]
# The names under which components hold what the simulator gives them.
GIVEN = {"inbox", "view", "nodes", "settings", "wire", "cohort", "key", "context", "exchange", "broadcast", "batches"}
GIVEN |= {"graph"}
LOOK_ALIKES = {"listed.py: nodes.values"}  # a dictionary of a graph's nodes


def keys_of(model):
    """Its fields and those of its sections, each with the model that has it."""
    for name, field in model.model_fields.items():
        yield model, name
        if section := hooks.section_in(field):
            yield from keys_of(section)


def test_every_public_name_has_a_docstring():
    assert [name for name in NAMES if not hooks.docstring_of(hooks.source(name))] == []


@pytest.mark.parametrize("model", [monna.Settings, SweepFile], ids=["settings", "sweep file"])
def test_every_key_has_a_docstring(model):
    assert [name for owner, name in keys_of(model) if not hooks.attribute_docstring(owner, name)] == []


def test_every_built_in_has_a_docstring():
    assert [f"{entry.kind} {entry.name}" for entry in BUILT_INS if not entry.target.__doc__] == []


def test_every_option_of_a_built_in_is_explained():
    options = [(entry, option) for entry in BUILT_INS for option in entry.schema.model_fields]
    assert [f"{entry.name}.{name}" for entry, name in options if not hooks.option_docstring(entry.target, name)] == []


def test_every_argument_of_a_command_is_explained():
    assert [f"{name} {each.name}" for name in COMMANDS for each in COMMANDS[name].params if not each.help] == []


def documented_members():
    classes = [found for found in map(hooks.source, NAMES) if found.is_class]
    members = {name for found in classes for name, member in found.all_members.items() if hooks.docstring_of(member)}
    # The class of `nodes.batches` has no public name, so that member's docstring explains what it has.
    return members | set(re.findall(r"`(\w+)", hooks.docstring_of(hooks.source("monna.Nodes.batches"))))


def test_the_built_ins_use_only_the_public_interface():
    exported, members, private = {"monna": monna.__all__, "monna.ops": monna.ops.__all__}, documented_members(), set()
    files = list((ROOT / "core" / "monna" / "components").rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and re.match(r"monna\b(?!\.components)", node.module):
                public = exported.get(node.module, ())
                private |= {f"{file.name}: {each.name}" for each in node.names if each.name not in public}
            is_on_a_given = isinstance(node, ast.Attribute) and ast.unparse(node.value).rpartition(".")[2] in GIVEN
            if is_on_a_given and (node.attr not in members or node.attr.startswith("_")):
                private.add(f"{file.name}: {ast.unparse(node)}")
    assert private - LOOK_ALIKES == set()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder], cwd=ROOT, check=True)
    return folder


ANCHORS = {
    "python": [name for name in NAMES if name.removeprefix("monna.") not in registry.KINDS],
    "decorators": list(registry.KINDS),
    "settings": list(monna.Settings.model_fields),
    "sweep-file": list(SweepFile.model_fields),
    "components": [f"{entry.kind}-{entry.name}" for entry in BUILT_INS],
    "commands": [f"monna-{name}" for name in COMMANDS],
}


@pytest.mark.slow
@pytest.mark.parametrize("page", ANCHORS)
def test_the_site_has_a_heading_for_everything(site, page):
    html = (site / "docs" / "reference" / f"{page}.html").read_text()
    assert set(ANCHORS[page]) - set(re.findall(r'<h\d id="([^"]+)"', html)) == set()


@pytest.mark.slow
def test_the_site_loads_nothing_from_the_network(site):
    loaded = re.compile(r'<(?:link|script|img)\b[^>]*\b(?:href|src)="((?:https?:)?//[^"]*)')
    assert [address for page in site.rglob("*.html") for address in loaded.findall(page.read_text())] == []
