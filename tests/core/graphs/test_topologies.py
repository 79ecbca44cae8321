import networkx as nx
import numpy as np
import pytest

import monna
from monna.graph import theory

TWO_WORLDS = {"name": "two_worlds", "bridges": 8}
CLEAN = "0 1\n1 2\n2 3\n3 0\n0 2\n"


def trial_on(topology, protocol=(), **settings):
    attack = {"attack": "sign_flip"} if settings.get("f") else {}
    return monna.Trial(protocol={"name": "gossip", **dict(protocol)}, topology=topology, **attack | settings)


def graph_on(*arguments, **settings):
    trial = trial_on(*arguments, **settings)
    return trial.protocol().graph(trial)


def listed(tmp_path, content, n=4):
    (tmp_path / "links.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return graph_on({"name": "edges", "path": tmp_path / "links.txt"}, n=n)


@pytest.mark.parametrize(
    ("topology", "n", "degree", "connectivity", "largest"),
    [
        (TWO_WORLDS, 26, 20, 16, 24.907),
        ("complete", 7, 6, 7, 7),
        ("ring", 6, 2, 1, 4),
        ("torus", 24, 4, 1, 8),
        ({"name": "torus", "rows": 3}, 24, 4, 2 - 2**0.5, 7),
        ("ring", 2, 1, 2, 2),
        ("ring", 1, 0, 0, 0),
    ],
)
def test_degrees_and_spectra(topology, n, degree, connectivity, largest):
    graph = graph_on(topology, {"weights": "unit"}, n=n)
    assert set(graph.honest_degrees) == {degree}
    assert (graph.connectivity, graph.largest_eigenvalue) == pytest.approx((connectivity, largest), abs=1e-3)


@pytest.mark.parametrize("name", ["erdos_renyi", "geometric"])
def test_a_random_graph_follows_the_trial_s_seed_or_its_own(name):
    def links(topology, **settings):
        return graph_on(topology, honest=20, **settings).links[:30].tolist()

    assert links(name, seed=1) == links(name, seed=1, f=1) != links(name, seed=2)
    assert links({"name": name, "seed": 5}, seed=1) == links({"name": name, "seed": 5}, seed=2)


def test_a_sparse_random_graph_is_drawn_until_it_is_connected():
    assert all(graph_on({"name": "erdos_renyi", "p": 0.12}, n=20, seed=seed).connectivity > 0.001 for seed in range(5))


def test_the_seed_places_the_attackers_and_a_larger_f_adds_to_them():
    def places(f, seed):
        return set(graph_on("complete", {"attackers": "placed"}, n=20, f=f, seed=seed).names[-f:])

    assert places(2, 0) < places(4, 0) != places(4, 1)


def test_a_topology_of_one_s_own_is_seeded_and_may_be_pairs():
    monna.topology("regular")(lambda n, degree=3: nx.random_regular_graph(degree, n))
    monna.topology("path")(lambda n: [(f"n{node}", f"n{node + 1}") for node in range(n - 1)])
    first = graph_on({"name": "regular", "degree": 4}, n=10)
    assert set(first.honest_degrees) == {4}
    assert np.array_equal(first.links, graph_on({"name": "regular", "degree": 4}, {"weights": "unit"}, n=10).links)
    assert graph_on("path", n=3).names == ("n0", "n1", "n2")


def test_honest_is_another_way_to_give_n():
    assert trial_on("ring", honest=8, f=1).id == trial_on("ring", n=9, f=1).id != trial_on("complete", n=9, f=1).id


@pytest.mark.parametrize(
    ("arguments", "settings", "kind", "message"),
    [
        (
            ["ring", {"attackers": "placed"}],
            {"n": 12, "f": 2},
            monna.BoundError,
            r"disconnected: nodes? \d.* cannot reach node \d+, with attackers at nodes \d+ and \d+",
        ),
        (
            [{"name": "erdos_renyi", "p": 0.001}],
            {"n": 30},
            monna.BoundError,
            r"disconnected: nodes \d+, .* more cannot",
        ),
        (["ring"], {"honest": 4, "f": 3}, monna.BoundError, "at nodes 0, 1, 2 and 3, cs_plus needs k > 2f"),
        (["torus", {"attackers": "placed"}], {"n": 100, "f": 5}, monna.BoundError, "`f_declared` is how many of its"),
        (["torus"], {"n": 13}, monna.BoundError, "13 nodes do not make a grid"),
        ([TWO_WORLDS], {"n": 26, "f": 1}, monna.BoundError, "25 nodes do not make two equal worlds"),
        ([TWO_WORLDS], {"n": 10}, monna.BoundError, "8 is more than the 5 nodes"),
        (["complete"], {"n": 10**6}, monna.SettingError, "limit of 5,000"),
        (["rign"], {}, monna.SettingError, "Did you mean 'ring'"),
        (["ring"], {"n": 8, "honest": 8}, monna.SettingError, "either n or honest"),
        (["ring"], {"honest": "many"}, monna.SettingError, "honest: 'many' is not valid"),
        (["one_way"], {}, monna.SettingError, "one-way links"),
        (["failing"], {}, monna.SettingError, "failing fails: ZeroDivisionError"),
        (["karate"], {"n": 34, "f": 1}, monna.BoundError, "has 34 nodes, where the trial needs 33"),
    ],
)
def test_a_refusal_names_the_cause(arguments, settings, kind, message):
    monna.topology("one_way")(lambda n: nx.cycle_graph(n, nx.DiGraph))
    monna.topology("failing")(lambda n: n / 0)
    monna.topology("karate")(lambda n: nx.karate_club_graph())
    with pytest.raises(monna.SettingError, match=message) as refusal:
        trial_on(*arguments, **settings)
    assert type(refusal.value) is kind


def test_only_a_protocol_on_a_graph_takes_a_topology():
    with pytest.raises(monna.SettingError, match="topology: the protocol monna would ignore it"):
        monna.Trial(topology="ring")


def test_an_outnumbered_node_is_named_and_the_trial_runs():
    monna.topology("lollipop")(lambda n: nx.lollipop_graph(n - 2, 2))
    (note,) = trial_on("lollipop", honest=8, f=2, aggregator="gts").notes()
    assert "Outnumbered on lollipop at f 2: node 7," in note
    assert trial_on("lollipop", honest=8, f=1).notes() == []


@pytest.mark.parametrize("weights", ["unit", "metropolis"])
def test_what_the_theory_covers_on_two_worlds(weights):
    graphs = {f: graph_on(TWO_WORLDS, {"weights": weights}, honest=26, f=f) for f in (0, 1, 2, 3, 4, 11)}
    for graph in graphs.values():
        assert [theory.largest_covered_f(graph, rho) for rho in (2, 4, 1)] == [3, 1, 7]
    assert [f for f, graph in graphs.items() if theory.is_covered(graph, f, 2)] == [0, 1, 2, 3]
    assert not theory.is_covered(graphs[3], 2, 2)  # it assumes fewer than there are


def test_the_largest_covered_f_is_the_last_that_is_covered_on_an_irregular_graph():
    topology = {"name": "erdos_renyi", "p": 0.7}
    covered = [f for f in range(12) if theory.is_covered(graph_on(topology, honest=40, f=f), f, 1)]
    assert covered == list(range(theory.largest_covered_f(graph_on(topology, honest=40, f=1), 1) + 1)) != [0]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffsource,target\r\n0,1\r\n1,2\r\n2,3\r\n3,0\r\n0,2\r\n,\r\n",
        "# a square\n\n0\t1\n 1   2 # top\n2 3\n0 3\n2 0\n0 2",
        "sep=;\nA;B\n1;2\n2;3\n3;4\n4;1\n1;3\n",
        "0 1 {}\n1 2 {}\n2 3 {}\n3 0 {}\n0 2 {}\n",
        CLEAN.replace(" ", ".000000000000000000e+00 ").replace("\n", ".0\r"),
        'From,To\n"n1","n2"\nn2, n10\nn10,n11\nn11,n1\nn1,n10\n',
        '"V1","V2"\nRoom #1,"Room #2"\nRoom #2,Room #3\nRoom #3,Room #4\nRoom #4,Room #1\nRoom #1,Room #3\n',
        "0 0\n" + CLEAN + "2 2 {}\n",
        CLEAN.replace("\n", " {'weight': np.float64(0.5), 'colour': '#f00'}\n"),
        "(0, 1),\n(1, 2),\n[2, 3]\n(3, 0)\n(0, 2)\n",
        "Aix,Bad Ems\nBad Ems,Cork\nCork,Dún\nDu\u0301n,Aix\nAix,Cork\n",
    ],
)
def test_an_edge_list_as_people_save_it(content, tmp_path):
    assert listed(tmp_path, content).links.tolist() == [[0, 1], [0, 2], [0, 3], [1, 2], [2, 3]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n3\n", "line 7: expected two nodes, but found 1"),
        ("0 1 0.5\n", "line 1: .*Weights come from"),
        ("0 1 2 3\n1 2\n2 3\n", "line 1: expected two nodes, but found 4"),
        (CLEAN.replace("2 3", "2 3x"), "line 3: '3x' is no whole number"),
        (CLEAN.replace("0 1", "O 1"), "line 1: 'O' is no whole number"),
        (CLEAN.replace("2 3", "2 -3"), "line 3: '-3' is no whole number"),
        ("a b\nb c\nC d\n", "line 3: 'C' was spelt 'c' before"),
        ("4 5\n" + CLEAN, "line 1: it could be a link, or count the nodes"),
        (CLEAN + "1 33\n", r"5 nodes, where the trial needs 4. .* as a misspelt node would: 33\."),
        ("# nothing\n", "lists no link"),
        (CLEAN.encode("utf-16"), "is not utf-8 text"),
        ("a b\nc d\n", "nodes c and d cannot reach node a"),
        ("0 1\n1 2\n", "has 3 nodes, where the trial needs 4"),
    ],
)
def test_a_bad_edge_list(content, message, tmp_path):
    with pytest.raises(monna.SettingError, match=message):
        listed(tmp_path, content)


@pytest.mark.parametrize(
    ("write", "name"), [(nx.write_edgelist, "a.txt"), (nx.write_gml, "a.gml"), (nx.write_graphml, "a.GraphML")]
)
@pytest.mark.parametrize("kind", [nx.Graph, nx.MultiGraph, nx.DiGraph])
def test_what_networkx_writes_is_the_same_graph(write, name, kind, tmp_path):
    club = nx.karate_club_graph()
    saved = kind(nx.relabel_nodes(club, {node: 33 - node for node in club}))
    saved.add_edge(5, 5)
    write(saved, tmp_path / name)
    links = graph_on({"name": "edges", "path": tmp_path / name}, n=34).links
    assert links.tolist() == sorted(sorted([33 - one, 33 - other]) for one, other in club.edges)


@pytest.mark.parametrize(
    ("labels", "names"),
    [(['label "Köln"', 'label "Bonn"'], ("Bonn", "Köln")), (['label "A"'] * 2, ("1", "2")), (["", ""], ("1", "2"))],
)
def test_gml_nodes_go_by_their_labels_or_else_their_ids(labels, names, tmp_path):
    text = "graph [\nnode [ id 1 {} ]\nnode [ id 2 {} ]\nedge [ source 1 target 2 ]\n]".format(*labels)
    (tmp_path / "a.gml").write_text(text, encoding="utf-8-sig")
    assert graph_on({"name": "edges", "path": tmp_path / "a.gml"}, n=2).names == names


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.gml", CLEAN, "NetworkX cannot read .*a.gml"),
        ("a.graphml", CLEAN, "NetworkX cannot read .*a.graphml"),
        ("a.gml", "\n".join(nx.generate_gml(nx.cycle_graph(4, nx.DiGraph))), "one-way links"),
    ],
    ids=["GML", "GraphML", "directed"],
)
def test_a_bad_graph_file(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(monna.SettingError, match=message):
        graph_on({"name": "edges", "path": tmp_path / name}, n=4)


def test_an_edited_edge_list_is_read_again(tmp_path):
    assert len(listed(tmp_path, CLEAN).links) == 5
    assert len(listed(tmp_path, CLEAN + "1 3\n").links) == 6


def test_a_header_of_numbers_has_to_be_declared(tmp_path):
    (tmp_path / "path.csv").write_text("0,1\n0,2\n2,3\n3,1\n")
    assert len(graph_on({"name": "edges", "path": tmp_path / "path.csv", "header": True}, n=4).links) == 3


def test_weights_that_give_the_attackers_away_are_noted():
    monna.aggregator("mine")(lambda vectors: vectors.mean(0))
    assert "always a node's heaviest" in trial_on("erdos_renyi", f=1, aggregator="mine").notes()[0]
    assert trial_on("ring", f=1, aggregator="mine").notes() == []


def test_a_b_that_the_rule_does_not_read_is_noted():
    assert trial_on("ring", {"b": 1}, aggregator="ios").notes()[0].startswith("ios does not read `protocol.b`")
