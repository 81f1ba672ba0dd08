import itertools
import random

import networkx as nx
import pytest
from networkx.algorithms.isomorphism import categorical_multiedge_match, categorical_node_match

from arctext import ArcTextError, canonical_text, cells


def random_dag(chance):
    graph, names = nx.MultiDiGraph(), chance.sample("abcdefgh", 4)
    graph.add_nodes_from((name, {"op": chance.choice("xxxy")}) for name in sorted(names))
    for _ in range(3):
        source, target = sorted(chance.sample(range(4), 2))
        graph.add_edge(names[source], names[target], op=chance.choice([None, None, None, "conv"]))
    return graph


def test_hashes_agree_with_isomorphism():
    chance = random.Random(0)
    graphs = [(graph := random_dag(chance), cells.dag(graph).hash) for _ in range(120)]
    matches = categorical_node_match("op", None), categorical_multiedge_match("op", None)
    equal = 0
    for (left, left_hash), (right, right_hash) in itertools.combinations(graphs, 2):
        equal += left_hash == right_hash
        if left_hash == right_hash or nx.faster_could_be_isomorphic(left, right):
            labels = [sorted(str(op) for *_, op in graph.edges(data="op")) for graph in (left, right)]
            assert (left_hash == right_hash) == (labels[0] == labels[1] and nx.is_isomorphic(left, right, *matches))
    assert equal > 10


def test_tells_apart_what_colour_refinement_cannot():
    def layers(successor):
        edges = [["in", f"a{i}"] for i in range(4)] + [[f"b{i}", "out"] for i in range(4)]
        return cells.parse({"edges": edges + [[f"a{i}", f"b{j}"] for i in range(4) for j in (i, successor[i])]})

    assert layers([1, 2, 3, 0]) == layers([3, 0, 1, 2]) != layers([1, 0, 3, 2])


@pytest.mark.parametrize("name", ['a;connect_to:1-2="x"', "two\nlines # \u2028", "#", 3, -1e-05, {"kernel": [3, 3]}])
def test_any_label_parses_back(name):
    cell = cells.parse(
        {"nodes": {"a": name, "b": None, "c": 1}, "edges": [["a", "b", name], ["a", "c"], ["a", "c", name]]}
    )
    assert cells.parse(cell.text) == cell == cells.parse(str(cell))


def test_the_text_is_the_ordering_engines():
    graph = random_dag(random.Random(3))
    assert cells.dag(graph).text == "cell:dag\n" + canonical_text(graph, "op", "op")


def test_faults_are_named():
    with pytest.raises(ArcTextError, match="cycle"):
        cells.dag(nx.DiGraph([(1, 2), (2, 1)]))
    with pytest.raises(ArcTextError, match="'kind'"):
        cells.dag(nx.DiGraph([(1, 2, {"kind": "conv"})]))
    with pytest.raises(ArcTextError, match="not a node"):
        cells.parse({"nodes": ["x"], "edges": [[0, 1]]})
    with pytest.raises(ArcTextError, match="limit"):
        cells.dag(nx.path_graph(5000, nx.DiGraph))
    with pytest.raises(ArcTextError, match="no skeleton"):
        cells.dag(nx.DiGraph([(1, 2)])).network()
