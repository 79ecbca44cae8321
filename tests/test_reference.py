"""docs/reference.md lists the public interface, and the built-in components use nothing else."""

import ast
import re
from pathlib import Path

import pytest

import monna

ROOT = Path(__file__).parents[1]
LISTED = "".join((ROOT / "docs" / page).read_text() for page in ("reference.md", "simulator.md"))
WORDS = {word for span in re.findall(r"`([^`\n]+)`", LISTED) for word in re.findall(r"\w+", span)}
WORDS |= {word for heading in re.findall(r"^## (.*)", LISTED, re.MULTILINE) for word in re.findall(r"\w+", heading)}
FAMILIES = (
    "aggregators/*",
    "attacks/*",
    "channel/*",
    "protocols/*",
    "datasets/*",
    "topologies/*",
    "augmentations",
    "models",
    "partitions",
    "schedules",
)
COMPONENTS = [file for family in FAMILIES for file in (ROOT / "core" / "monna").glob(f"{family}.py")]
# The names under which components hold what the simulator gives them.
GIVEN = {"inbox", "view", "nodes", "settings", "wire", "cohort", "key", "context", "exchange", "broadcast", "batches"}
GIVEN |= {"graph"}


def test_every_public_name_is_listed():
    assert {*monna.__all__, *monna.ops.__all__} - WORDS == set()


@pytest.mark.parametrize("file", COMPONENTS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_built_in_component_uses_only_what_is_listed(file):
    exported, unlisted = {"monna": monna.__all__, "monna.ops": monna.ops.__all__}, set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module in exported:
            unlisted |= {name.name for name in node.names} - set(exported[node.module])
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).rpartition(".")[2] in GIVEN:
            unlisted |= {node.attr} - WORDS
    assert unlisted == set()
