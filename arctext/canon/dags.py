"""The ordering engine for any labelled networkx DAG."""

import json
from collections.abc import Hashable
from typing import Any

import networkx as nx

from arctext.canon.order import order
from arctext.errors import ArcTextError
from arctext.graph.sorting import find_cycle, topological

_encode = json.JSONEncoder(sort_keys=True).encode


def canonical_graph(dag: nx.DiGraph, node_label: str = "label", edge_label: str = "label") -> nx.DiGraph:
    """A copy of a DAG whose nodes are 1..n in canonical order.

    Args:
        dag: A networkx DiGraph or MultiDiGraph without cycles.
        node_label, edge_label: The attributes that hold the labels, which are JSON values and may be missing.
    """
    ids = {node: number for number, node in enumerate(canonical_order(dag, node_label, edge_label), 1)}
    result = dag.__class__()
    result.add_nodes_from((number, dag.nodes[node]) for node, number in ids.items())
    result.add_edges_from((ids[source], ids[target], data) for source, target, data in dag.edges(data=True))
    return result


def canonical_order(dag: nx.DiGraph, node_label: str = "label", edge_label: str = "label") -> list[Hashable]:
    """A DAG's nodes, ordered by its structure and labels alone.

    Args:
        dag: A networkx DiGraph or MultiDiGraph without cycles.
        node_label, edge_label: The attributes that hold the labels, which are JSON values and may be missing.
    """
    listed = _Listed(dag, node_label, edge_label)
    return [listed.nodes[vertex] for vertex in listed.numbered]


def canonical_text(dag: nx.DiGraph, node_label: str = "label", edge_label: str = "label") -> str:
    """A text that two labelled DAGs share exactly when they are isomorphic.

    Args:
        dag: A networkx DiGraph or MultiDiGraph without cycles.
        node_label, edge_label: The attributes that hold the labels, which are JSON values and may be missing.
    """
    listed = _Listed(dag, node_label, edge_label)
    links: list[list[str]] = [[] for _ in listed.nodes]
    for number, vertex in enumerate(listed.numbered, 1):
        for source, labels in listed.incoming[vertex].items():
            links[source] += [str(number) if name == "null" else f"{number}={name}" for name in labels]
    return "".join(
        [
            f"id:{number};label:{listed.labels[vertex]};connect_to:{'-'.join(links[vertex]) or 'Null'}\n"
            for number, vertex in enumerate(listed.numbered, 1)
        ]
    )


class _Listed:
    """A DAG as the plain lists that the engine takes, and its order."""

    def __init__(self, dag: nx.DiGraph, node_label: str, edge_label: str) -> None:
        if not dag.is_directed():
            raise ArcTextError("the graph must be directed")
        predecessors = {node: list(before) for node, before in dag.pred.items()}
        parallel = dag.is_multigraph()
        self.nodes = topological(predecessors, predecessors.__getitem__)
        if find_cycle(self.nodes, predecessors.__getitem__):
            raise ArcTextError("the graph must have no cycle")
        successors = dict(dag.adjacency())
        arriving: dict[Hashable, dict[int, tuple[str, ...]]] = {node: {} for node in successors}
        for vertex, node in enumerate(self.nodes):
            for target, data in successors[node].items():
                edges = data.values() if parallel else (data,)
                arriving[target][vertex] = tuple(sorted([_text(edge.get(edge_label)) for edge in edges]))
        labels = dict(dag.nodes(data=node_label))
        self.labels = [_text(labels[node]) for node in self.nodes]
        self.incoming = [arriving[node] for node in self.nodes]
        self.numbered = order(self.labels, list(map(list, self.incoming)), self.incoming.__getitem__)


def _text(label: Any) -> str:
    try:
        return "null" if label is None else _encode(label)
    except TypeError as error:
        raise ArcTextError(f"a label must be a string, a number, or a list or dict of them: {error}") from None
