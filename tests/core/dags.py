"""Labelled DAGs, random and regular, and igraph's verdict on which are the same."""

import itertools
import random

import igraph
import networkx as nx

import arctext
from arctext import ops


def shuffled(dag, rng):
    names = dict(zip(dag, rng.sample(range(len(dag)), len(dag))))
    nodes, edges = list(dag.nodes(data=True)), list(dag.edges(data=True))
    result = nx.MultiDiGraph()
    result.add_nodes_from((names[node], data) for node, data in rng.sample(nodes, len(nodes)))
    result.add_edges_from((names[a], names[b], data) for a, b, data in rng.sample(edges, len(edges)))
    return result


def random_dag(rng):
    """Small and with few labels, so that ties and coincidences are common. Edge labels are operand positions."""
    dag, labels, density = nx.MultiDiGraph(), rng.choice(["a", "a", "ab"]), rng.uniform(0.1, 0.7)
    for node in range(rng.randint(2, 8)):
        dag.add_node(node, label=rng.choice(labels))
        sources = [source for source in range(node) for _ in range(1 + (rng.random() < 0.1)) if rng.random() < density]
        ordered = rng.random() < 0.2
        for position, source in enumerate(rng.sample(sources, len(sources))):
            dag.add_edge(source, node, label=position if ordered else None)
    return dag


def regular_dag(rng):
    """Layers joined by random matchings: colour refinement cannot tell the nodes of a layer apart."""
    dag, width = nx.MultiDiGraph(), rng.randint(3, 8)
    for layer in range(rng.randint(1, 3)):
        ordered = rng.random() < 0.3
        for position in range(rng.randint(2, 3)):
            for target, source in enumerate(rng.sample(range(width), width)):
                dag.add_edge((layer, source), (layer + 1, target), label=position if ordered else None)
    return dag


def cycles(*lengths):
    """Two layers, joined by cycles of these even lengths."""
    dag = nx.MultiDiGraph()
    for ring, length in enumerate(lengths):
        for at, step in itertools.product(range(length // 2), (0, 1)):
            dag.add_edge((ring, "top", at), (ring, "bottom", (at + step) % (length // 2)))
    return dag


def igraph_form(dag):
    """BLISS's canonical form, with each edge as a coloured vertex."""
    index = {node: position for position, node in enumerate(dag)}
    colours, links = [f"node {label}" for _, label in dag.nodes(data="label")], []
    for source, target, label in dag.edges(data="label"):
        links += (index[source], len(colours)), (len(colours), index[target])
        colours.append(f"edge {label}")
    graph, palette = igraph.Graph(len(colours), links, directed=True), sorted(set(colours))
    graph.vs["colour"] = colours
    graph = graph.permute_vertices(graph.canonical_permutation(color=[palette.index(colour) for colour in colours]))
    return tuple(graph.vs["colour"]), tuple(sorted(graph.get_edgelist()))


def random_network(rng):
    """A DAG of layers on one input, with shared weights and ordered, repeated and unordered operands.

    Every node is read by the output, so that normalising leaves the graph as it is.
    """
    dag, width = nx.MultiDiGraph(), rng.randint(2, 4)
    dag.add_node("input", label="input")
    earlier = ["input"]
    for layer in range(rng.randint(1, 2)):
        sharing, kind = rng.random() < 0.5, rng.choice(["sum", "difference"])
        for node in ((layer, at) for at in range(width)):
            dag.add_node(node, label=kind)
            for position in range(2):
                dag.add_edge(rng.choice(earlier), node, label=position if kind == "difference" else None)
            if sharing:
                dag.add_node(weight := (layer, "weight", node[1] // 2 if rng.random() < 0.8 else 0), label="weight")
                dag.add_edge(weight, node, label="weight")
            dag.add_edge(node, "output")
        earlier = [(layer, at) for at in range(width)]
    for node in [node for node, label in dag.nodes(data="label") if label == "weight" and dag.out_degree(node) == 1]:
        dag.remove_node(node)
    dag.nodes["output"]["label"] = "output"
    return dag


def network_text(dag):
    nodes = {}
    for node in nx.topological_sort(dag):
        kind = dag.nodes[node]["label"]
        edges = sorted(dag.in_edges(node, data="label"), key=lambda edge: str(edge[2]))
        operands = [nodes[source] for source, _, label in edges if label != "weight"]
        weights = [nodes[source] for source, _, label in edges if label == "weight"]
        if kind == "input":
            nodes[node] = x = ops.make(ops.INPUT, size=(ops.BATCH, 2))
        elif kind == "weight":
            nodes[node] = ops.make(ops.PARAMETER, size=(2, 2))
        elif kind == "output":
            return arctext.Architecture.from_graph([x], ops.make(ops.MUL, *operands)).text
        else:
            merged = ops.make(ops.DROPOUT, ops.make(ops.ADD if kind == "sum" else ops.SUB, *operands), rate=0.5)
            nodes[node] = ops.make(
                ops.LINEAR, merged, *weights, features=2, bias_used=False, given_weights=bool(weights)
            )


def compare_with_igraph(make, text_of, count, seed=0):
    """Asserts that texts are equal exactly when igraph's forms are. Returns how many classes there were."""
    rng, texts, forms = random.Random(seed), {}, {}
    for _ in range(count):
        dag = make(rng)
        text, form = text_of(shuffled(dag, rng)), igraph_form(dag)
        assert text_of(shuffled(dag, rng)) == text, "a shuffle changed the text"
        assert texts.setdefault(form, text) == text, "isomorphic graphs have two texts"
        assert forms.setdefault(text, form) == form, "different graphs have one text"
    return len(texts)


FAMILIES = {
    "random": (random_dag, arctext.canonical_text),
    "regular": (regular_dag, arctext.canonical_text),
    "networks": (random_network, network_text),
}
