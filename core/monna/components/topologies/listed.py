"""A graph from a user's file."""

import re
import unicodedata
from pathlib import Path
from typing import Any

from monna import BoundError, SettingError, topology
from monna.components.topologies.edge_lists import links_in, node_named

MOST_BYTES = 20_000_000
_MOST_NAMED = 5


@topology(pure=True)
def edges(n: int, *, path: Path, header: bool | None = None, encoding: str = "utf-8") -> Any:
    """Reads the graph from an edge list, or from a GML or GraphML file.

    The file must name the `honest` nodes, or all n if attackers are `placed`. They are numbered in the natural order of
    their names, so n2 comes before n10. Repeated links, links from a node to itself, and attributes such as weights
    change nothing, since `protocol.weights` sets the weights. A directed graph needs every link both ways.

    An edge list has two numbers or names a line, with a space, comma, semicolon or tab between them, as
    `networkx.write_edgelist` and spreadsheets write it. Comments after `# ` and a header of words are skipped. A bare
    third column, which could be a weight or a node, and a name in two spellings are refused with their line.

    Args:
        path: The file, of at most 20 MB. One that ends in `.gml` or `.graphml` is read as such. Its content counts in
            the trial's id.
        header: Whether the first line of an edge list is a header. A header of numbers, such as pandas' `0,1`, cannot
            be told from a link, and needs `true`. `monna plan` counts the links.
        encoding: The file's encoding.
    """
    import networkx as nx

    text = _text(path, encoding)
    if path.suffix.lower() in (".gml", ".graphml"):
        found = _from_networkx(path, text)
    else:
        found = nx.from_edgelist(links_in(path, text, n, header))
    _check_count(path, found, n)
    network = nx.DiGraph() if found.is_directed() else nx.Graph()
    network.add_nodes_from(sorted(found, key=_in_natural_order))
    # Every node hears itself anyway.
    network.add_edges_from((one, other) for one, other in found.edges() if one != other)
    return network


def _text(path: Path, encoding: str) -> str:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise SettingError("topology.path", f"{path} is past the limit of {MOST_BYTES // 10**6} MB.")
        return unicodedata.normalize("NFC", path.read_text(encoding=encoding).removeprefix("\ufeff"))
    except OSError as error:
        raise SettingError("topology.path", f"cannot read {path}: {error.strerror}.") from None
    except (UnicodeError, LookupError):
        problem = f"{path} is not {encoding} text. Save it as UTF-8, or set `encoding`, to cp1252 or utf-16 say."
        raise SettingError("topology.encoding", problem) from None


def _from_networkx(path: Path, text: str) -> Any:
    """Nodes go by their labels, or by their ids where not each has a label of its own."""
    import networkx as nx

    try:
        network = nx.parse_gml(text, label=None) if path.suffix.lower() == ".gml" else nx.parse_graphml(text)
    except (nx.NetworkXError, SyntaxError, KeyError, ValueError) as error:
        raise SettingError("topology.path", f"NetworkX cannot read {path}: {error}.") from None
    for names in (nx.get_node_attributes(network, "label"), {node: node for node in network}):
        nodes = {node: node_named(str(name)) for node, name in names.items()}
        if len(set(nodes.values())) == len(network):
            return nx.relabel_nodes(network, nodes)
    return network


def _check_count(path: Path, network: Any, n: int) -> None:
    if len(network) == n:
        return
    problem = f"{path} has {len(network)} nodes, where the trial needs {n}."
    loose_ends = [str(node) for node, degree in network.degree if degree <= 1]
    if len(network) > n and loose_ends:
        problem += f" These have at most one link, as a misspelt node would: {', '.join(loose_ends[:_MOST_NAMED])}."
    raise BoundError("topology.path", f"{problem} A graph holds the `honest` nodes, or with `attackers: placed` all n.")


def _in_natural_order(node: int | str) -> list[Any]:
    """A sort key under which n2 comes before n10."""
    parts = re.split(r"(\d+)", str(node))
    return [[int(part) if place % 2 else part for place, part in enumerate(parts)], str(node)]
