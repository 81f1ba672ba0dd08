"""Cells of a user's own space: any DAG, with operations on its nodes, on its edges, or on both."""

from __future__ import annotations

import json
import reprlib
from typing import TYPE_CHECKING, Any, Self

from arctext.cells.cell import Cell
from arctext.cells.graph import NO_LABEL, Graph, label
from arctext.errors import ArcTextError

if TYPE_CHECKING:
    import networkx as nx


class DagCell(Cell):
    """Two are the same exactly when their labelled graphs are isomorphic."""

    space = "dag"

    def __init__(self, graph: Graph) -> None:
        if not graph.labels:
            raise ArcTextError("a cell needs at least one node")
        self._graph = graph

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        return cls(graph)

    @classmethod
    def from_lists(cls, nodes: Any, edges: Any) -> Self:
        """`nodes` maps names to operations, or lists the operations of 0, 1, ...; None leaves them to the edges."""
        if not isinstance(edges, list | tuple) or not isinstance(nodes, dict | list | tuple | None):
            raise ArcTextError("a cell's edges must be a list, and its nodes a list or a dict")
        links = []
        for edge in edges:
            if not isinstance(edge, list | tuple) or len(edge) not in (2, 3):
                raise ArcTextError(f"an edge is [from, to] or [from, to, operation], not {reprlib.repr(edge)}")
            links.append((_name(edge[0]), _name(edge[1]), label(edge[2]) if edge[2:] else NO_LABEL))
        if nodes is None:
            nodes = dict.fromkeys(end for link in links for end in link[:2])
        named = list(nodes.items() if isinstance(nodes, dict) else enumerate(nodes))
        labels = {_name(name): label(operation) for name, operation in named}
        if len(labels) < len(named):
            raise ArcTextError("two nodes have the same name")
        return cls(Graph.from_edges(labels, links))

    def graph(self) -> Graph:
        return self._graph

    def __str__(self) -> str:
        edges = [
            [source, vertex] if name == NO_LABEL else [source, vertex, json.loads(name)]
            for vertex in range(len(self._graph.labels))
            for source, name in self._graph.entering(vertex)
        ]
        return json.dumps({"nodes": [json.loads(name) for name in self._graph.labels], "edges": edges})


def _name(node: Any) -> str:
    """JSON turns a dict's keys into strings, so 1 and "1" are one node."""
    if not isinstance(node, str | int):
        raise ArcTextError(f"a node's name must be a string or a whole number, not {reprlib.repr(node)}")
    return str(node)


def dag(graph: nx.DiGraph, attribute: str = "op") -> DagCell:
    """A cell of your own space.

    Args:
        graph: A networkx DiGraph or MultiDiGraph.
        attribute: The attribute in which its nodes or its edges hold their operation.
    """
    if not (hasattr(graph, "is_directed") and graph.is_directed()):
        raise ArcTextError("a cell must be a directed networkx graph")
    present = {key for *_, data in (*graph.nodes(data=True), *graph.edges(data=True)) for key in data}
    if present and attribute not in present:
        raise ArcTextError(
            f"no node or edge has the attribute {attribute!r}; call cells.dag(graph, NAME) with one of "
            + ", ".join(sorted(map(repr, present)))
        )
    labels = {node: label(data.get(attribute)) for node, data in graph.nodes(data=True)}
    edges = [(source, target, label(data.get(attribute))) for source, target, data in graph.edges(data=True)]
    return DagCell(Graph.from_edges(labels, edges))
