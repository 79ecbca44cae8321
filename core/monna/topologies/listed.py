"""A graph from a file with one link a line."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from monna import SettingError, topology

MOST_BYTES = 20_000_000
_COMMENT = re.compile(r"^\s*%.*|^sep=.$|(^|\s)#.*")
_TITLE = re.compile(r"(source|target|from|to|src|dst|head|tail|start|end|u|v|i|j)([ _]?(node|id))?|node[ _]?[12ab]")
# NumPy saves whole numbers as 1.000e+00.
_WHOLE = re.compile(r"\d{1,15}(\.\d*(e\+\d\d)?)?")

Line = tuple[int, list[str]]


@topology
def edges(n: int, *, path: Path, encoding: str = "utf-8-sig") -> Any:
    """The links in a file: two nodes a line, as numbers or names, with a space, comma, semicolon or tab between."""
    import networkx as nx

    lines = _without_header(list(_lines(path, encoding)))
    if not lines:
        raise SettingError("topology.path", f"{path} lists no link.")
    links = [_link(path, *line) for line in lines]
    _check_names(path, lines, links)
    graph = nx.Graph()
    graph.add_nodes_from(sorted({node for link in links for node in link}, key=_in_natural_order))
    graph.add_edges_from(links)
    return graph


def _lines(path: Path, encoding: str) -> Iterator[Line]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SettingError("topology.path", f"{path} is past the limit of {MOST_BYTES // 10**6} MB.")
        text = unicodedata.normalize("NFC", path.read_text(encoding=encoding))
    except OSError as error:
        raise SettingError("topology.path", f"cannot read {path}: {error.strerror}.") from None
    except (UnicodeError, LookupError):
        problem = f"{path} is not {encoding} text. Save it as UTF-8, or set `encoding`, to cp1252 or utf-16 say."
        raise SettingError("topology.encoding", problem) from None
    for number, written in enumerate(text.split("\n"), 1):
        # NetworkX ends each line in the link's attributes.
        line = _COMMENT.sub("", written).strip().removesuffix("{}").strip()
        if separator := next((mark for mark in "\t;," if mark in line), None):
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        else:
            fields = next(csv.reader([" ".join(line.split())], delimiter=" "), [])
        if fields := [field.strip() for field in fields if field.strip()]:
            yield number, fields


def _without_header(lines: list[Line]) -> list[Line]:
    """A first line is one if its words appear nowhere else, and they are usual titles or stand above numbers."""
    if len(lines) < 2:
        return lines
    first, others = lines[0][1], {field for _, fields in lines[1:] for field in fields}
    is_titled = all(_TITLE.fullmatch(field.lower()) for field in first)
    is_above_numbers = all(map(_WHOLE.fullmatch, others)) and not any(field[0].isdigit() for field in first)
    return lines[1:] if others.isdisjoint(first) and (is_titled or is_above_numbers) else lines


def _link(path: Path, number: int, fields: list[str]) -> tuple[int | str, int | str]:
    if len(fields) != 2:
        hint = " Weights come from `protocol.weights`, so leave out all further columns." * (len(fields) > 2)
        raise _at(path, number, f"expected two nodes, but found {len(fields)}: {' '.join(fields)[:60]!r}.{hint}")
    one, other = (_node(field) for field in fields)
    if one == other:
        raise _at(path, number, f"node {one} is linked to itself. Every node hears itself anyway.")
    return one, other


def _node(field: str) -> int | str:
    return int(float(field)) if _WHOLE.fullmatch(field) and float(field).is_integer() else field


def _check_names(path: Path, lines: list[Line], links: list[tuple[int | str, int | str]]) -> None:
    """A slip of the pen would otherwise be one more node."""
    nodes = [(number, node) for (number, _), link in zip(lines, links, strict=True) for node in link]
    names = [(number, node) for number, node in nodes if isinstance(node, str)]
    if 0 < 2 * len(names) < len(nodes) and len({node for _, node in names}) <= 2:
        raise _at(path, names[0][0], f"{names[0][1]!r} is no whole number, as the other nodes are.")
    spellings: dict[str, str] = {}
    for number, name in names:
        if (earlier := spellings.setdefault(name.casefold(), name)) != name:
            raise _at(path, number, f"{name!r} was spelt {earlier!r} before.")


def _in_natural_order(node: int | str) -> list[Any]:
    """n2 comes before n10, and the order of the lines does not matter."""
    parts = re.split(r"(\d+)", str(node))
    return [[int(part) if place % 2 else part for place, part in enumerate(parts)], str(node)]


def _at(path: Path, number: int, problem: str) -> SettingError:
    return SettingError("topology.path", f"{path}, line {number}: {problem}")
