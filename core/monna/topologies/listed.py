"""A graph from a file with one link a line."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from monna import BoundError, SettingError, topology

MOST_BYTES = 20_000_000
_COMMENT = re.compile(r"^\s*[#%].*|^sep=.$|\s#(\s.*)?$")
_PAIR = re.compile(r"[(\[]([^()\[\]]*)[)\]],?")
_MOST_NAMED = 5
# NumPy saves whole numbers as 1.000e+00.
_WHOLE = re.compile(r"\d{1,15}(\.\d*(e\+\d\d)?)?")

Line = tuple[int, list[str]]


@topology
def edges(n: int, *, path: Path, header: bool | None = None, encoding: str = "utf-8") -> Any:
    """The links in a file: two nodes a line, as numbers or names, with a space, comma, semicolon or tab between."""
    import networkx as nx

    lines = list(_lines(path, encoding))
    lines = lines[1:] if (_has_header(path, lines, n) if header is None else header) else lines
    if not lines:
        raise SettingError("topology.path", f"{path} lists no link.")
    links = [_link(path, *line) for line in lines]
    _check_names(path, lines, links)
    _check_count(path, lines, links, n)
    network = nx.Graph()
    network.add_nodes_from(sorted({node for link in links for node in link}, key=_in_natural_order))
    network.add_edges_from(links)
    return network


def _lines(path: Path, encoding: str) -> Iterator[Line]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SettingError("topology.path", f"{path} is past the limit of {MOST_BYTES // 10**6} MB.")
        text = unicodedata.normalize("NFC", path.read_text(encoding=encoding).removeprefix("\ufeff"))
    except OSError as error:
        raise SettingError("topology.path", f"cannot read {path}: {error.strerror}.") from None
    except (UnicodeError, LookupError):
        problem = f"{path} is not {encoding} text. Save it as UTF-8, or set `encoding`, to cp1252 or utf-16 say."
        raise SettingError("topology.encoding", problem) from None
    for number, written in enumerate(text.split("\n"), 1):
        # NetworkX ends each line in the link's attributes.
        line = _COMMENT.sub("", written).strip().removesuffix("{}").strip()
        line = pair[1] if (pair := _PAIR.fullmatch(line)) else line
        if separator := next((mark for mark in "\t;," if mark in line), None):
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        else:
            fields = next(csv.reader([" ".join(line.split())], delimiter=" "), [])
        if fields := [field.strip() for field in fields if field.strip()]:
            yield number, fields


def _has_header(path: Path, lines: list[Line], n: int) -> bool:
    """Whether the first line's words appear nowhere else, and would be more nodes than there should be."""
    if len(lines) < 2:
        return False
    number, first = lines[0]
    others = {field for _, fields in lines[1:] for field in fields}
    if first == [str(len(others)), str(len(lines) - 1)]:
        raise _at(path, number, "it could be a link, or count the nodes and links. Set `header` to true or false.")
    is_numbered = all(map(_WHOLE.fullmatch, others))
    return others.isdisjoint(first) and (len(others) + len(first) != n or (is_numbered and not _WHOLE.match(first[0])))


def _link(path: Path, number: int, fields: list[str]) -> tuple[int | str, int | str]:
    if len(fields) != 2:
        hint = " Quote names that hold spaces. Weights come from `protocol.weights`, so give none." * (len(fields) > 2)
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


def _check_count(path: Path, lines: list[Line], links: list[tuple[int | str, int | str]], n: int) -> None:
    counts = Counter(node for link in links for node in link)
    if len(counts) == n:
        return
    once = [
        f"{node} (line {line[0]})"
        for line, link in zip(lines, links, strict=True)
        for node in link
        if counts[node] == 1
    ]
    suspects = f" Named only once: {', '.join(once[:_MOST_NAMED])}." * (len(counts) > n and bool(once))
    sizes = "A graph holds the `honest` nodes, or with `attackers: placed` all n."
    raise BoundError("topology.path", f"{path} has {len(counts)} nodes, where the trial needs {n}.{suspects} {sizes}")


def _in_natural_order(node: int | str) -> list[Any]:
    """n2 comes before n10, and the order of the lines does not matter."""
    parts = re.split(r"(\d+)", str(node))
    return [[int(part) if place % 2 else part for place, part in enumerate(parts)], str(node)]


def _at(path: Path, number: int, problem: str) -> SettingError:
    return SettingError("topology.path", f"{path}, line {number}: {problem}")
