"""Reading a list with one link a line.

The csv module splits the lines, since `networkx.parse_edgelist` knows no quotes or headers, and silently skips a line
that it cannot split.
"""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from monna import SettingError

_COMMENT = re.compile(r"^\s*[#%].*|^sep=.$|\s#(\s.*)?$")
# `networkx.write_edgelist` ends each line in the link's attributes: {} or {'weight': 4}.
_ATTRIBUTES = re.compile(r"\{('.*)?\}$")
_PAIR = re.compile(r"[(\[]([^()\[\]]*)[)\]],?")
# NumPy saves whole numbers as 1.000e+00.
_WHOLE = re.compile(r"\d{1,15}(\.\d*(e\+\d\d)?)?")

Node = int | str
Line = tuple[int, list[str]]


def links_in(path: Path, text: str, n: int, header: bool | None) -> list[tuple[Node, Node]]:
    lines = list(_lines(text))
    if header is None:
        header = _has_header(path, lines, n)
    if header:
        lines = lines[1:]
    if not lines:
        raise SettingError("topology.path", f"{path} lists no link.")
    links = {number: _link(path, number, fields) for number, fields in lines}
    _check_names(path, [(number, node) for number, link in links.items() for node in link])
    return list(links.values())


def node_named(name: str) -> Node:
    """A whole number, however it is written, or else the name itself."""
    return int(float(name)) if _WHOLE.fullmatch(name) and float(name).is_integer() else name


def _lines(text: str) -> Iterator[Line]:
    """Each line that holds something, with its number."""
    for number, written in enumerate(text.split("\n"), 1):
        line = _ATTRIBUTES.sub("", _COMMENT.sub("", written).strip()).strip()
        if pair := _PAIR.fullmatch(line):
            line = pair[1]
        # Names may hold spaces, so those separate only where nothing else does.
        separator = next((mark for mark in "\t;," if mark in line), " ")
        if separator == " ":
            line = " ".join(line.split())
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        if fields := [cell.strip() for cell in cells if cell.strip()]:
            yield number, fields


def _has_header(path: Path, lines: list[Line], n: int) -> bool:
    """A header's words come nowhere else. Either they stand above numbers, or as nodes they would not add up to n."""
    if len(lines) < 2:
        return False
    number, first = lines[0]
    others = {field for _, fields in lines[1:] for field in fields}
    if first == [str(len(others)), str(len(lines) - 1)]:
        raise _at(path, number, "it could be a link, or count the nodes and links. Set `header` to true or false.")
    is_above_numbers = all(map(_WHOLE.fullmatch, others)) and not _WHOLE.match(first[0])
    return others.isdisjoint(first) and (is_above_numbers or len(others) + len(first) != n)


def _link(path: Path, number: int, fields: list[str]) -> tuple[Node, Node]:
    if len(fields) == 2:
        return node_named(fields[0]), node_named(fields[1])
    problem = f"expected two nodes, but found {len(fields)}: {' '.join(fields)[:60]!r}."
    if len(fields) > 2:
        problem += " Quote names that hold spaces, or save the graph as .graphml."
        problem += " Weights come from `protocol.weights`, so give none."
    raise _at(path, number, problem)


def _check_names(path: Path, nodes: list[tuple[int, Node]]) -> None:
    """Refuses a word among numbers and a name in two spellings, each of which would be one more node."""
    names = [(number, node) for number, node in nodes if isinstance(node, str)]
    if 0 < 2 * len(names) < len(nodes) and len({node for _, node in names}) <= 2:
        raise _at(path, names[0][0], f"{names[0][1]!r} is no whole number, as the other nodes are.")
    spellings: dict[str, str] = {}
    for number, name in names:
        if (earlier := spellings.setdefault(name.casefold(), name)) != name:
            raise _at(path, number, f"{name!r} was spelt {earlier!r} before.")


def _at(path: Path, number: int, problem: str) -> SettingError:
    return SettingError("topology.path", f"{path}, line {number}: {problem}")
