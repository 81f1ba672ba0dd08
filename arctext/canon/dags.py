"""The ordering engine for any labelled networkx DAG."""

import json
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import networkx as nx

from arctext.canon.order import order
from arctext.errors import ArcTextError


def canonical_graph(dag: nx.DiGraph, node_label: str = "label", edge_label: str = "label") -> nx.DiGraph:
    """A copy of `dag` whose nodes are 1..n in canonical order."""
    ids = {node: number for number, node in enumerate(canonical_order(dag, node_label, edge_label), 1)}
    result = dag.__class__()
    result.add_nodes_from((number, dag.nodes[node]) for node, number in ids.items())
    result.add_edges_from((ids[source], ids[target], data) for source, target, data in dag.edges(data=True))
    return result


def canonical_order(dag: nx.DiGraph, node_label: str = "label", edge_label: str = "label") -> list[Hashable]:
    """The nodes of a DiGraph or MultiDiGraph, ordered by its structure and labels alone. Labels are JSON values."""
    if not dag.is_directed() or not nx.is_directed_acyclic_graph(dag):
        raise ArcTextError("the graph must be directed and have no cycle")
    nodes = list(nx.topological_sort(dag))
    index = {node: position for position, node in enumerate(nodes)}
    incoming: list[dict[int, list[str]]] = [defaultdict(list) for _ in nodes]
    for source, target, data in dag.edges(data=True):
        incoming[index[target]][index[source]].append(_text(data.get(edge_label)))
    numbered = order(
        [_text(dag.nodes[node].get(node_label)) for node in nodes],
        [list(sources) for sources in incoming],
        lambda vertex: {source: tuple(sorted(labels)) for source, labels in incoming[vertex].items()},
    )
    return [nodes[position] for position in numbered]


def canonical_text(dag: nx.DiGraph, node_label: str = "label", edge_label: str = "label") -> str:
    """A text that two labelled DAGs share exactly when they are isomorphic."""
    graph = canonical_graph(dag, node_label, edge_label)
    lines = []
    for node, data in graph.nodes(data=True):
        edges = sorted((target, _text(edge.get(edge_label))) for _, target, edge in graph.out_edges(node, data=True))
        links = "-".join(str(target) if name == "null" else f"{target}={name}" for target, name in edges)
        lines.append(f"id:{node};label:{_text(data.get(node_label))};connect_to:{links or 'Null'}\n")
    return "".join(lines)


def _text(label: Any) -> str:
    try:
        return json.dumps(label, sort_keys=True)
    except TypeError as error:
        raise ArcTextError(f"a label must be a string, a number, or a list or dict of them: {error}") from None
