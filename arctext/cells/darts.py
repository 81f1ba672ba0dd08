"""DARTS genotypes. Nodes 0 and 1 are the older and the newer input; every other node sums the edges that enter it."""

import json
import operator
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from arctext import limits, ops
from arctext.architecture import Architecture
from arctext.cells.cell import Cell, InputSize
from arctext.cells.expansion import Setting, apply, stem_name, zeros
from arctext.cells.graph import MAX_VERTICES, NO_LABEL, Graph, label
from arctext.cells.operations import DARTS, NONE, Norm, darts_chain, known
from arctext.cells.skeleton import Slot, slots, stems
from arctext.errors import ArcTextError, suggestion

KINDS = ("normal", "reduce")
FIELDS = ("normal", "normal_concat", "reduce", "reduce_concat")
CIFAR = Setting(36, 20, 10, (3, 32, 32))
SETTINGS = {
    "cifar": CIFAR,
    "imagenet": Setting(48, 14, 1000, (3, 224, 224)),
    "fgatr": Setting(16, 10, 20, (3, 256, 256)),
}
_OWN_OPERATIONS = " (declare one of your own with --operation, or with operations= in Python)"


class Edge(NamedTuple):
    operation: str
    target: int
    source: int


class Block(NamedTuple):
    """One of a genotype's two cells. `edges` are in the order of their targets."""

    edges: tuple[Edge, ...]
    concat: tuple[int, ...]

    def live(self) -> "Block":
        """Without the edges that are always zero or that reach no output."""
        edges, nonzero = [], {0, 1}
        for edge in self.edges:
            may_learn_bias = edge.operation not in DARTS or Norm() in DARTS[edge.operation]
            if edge.operation != NONE and (edge.source in nonzero or may_learn_bias):
                edges.append(edge)
                nonzero.add(edge.target)
        read = set(self.concat)
        for edge in reversed(edges):
            if edge.target in read:
                read.add(edge.source)
        return Block(tuple(edge for edge in edges if edge.target in read), self.concat)

    def is_in_pairs(self) -> bool:
        """Whether each node has two edges, so that the usual notation can leave out their targets."""
        if len(self.edges) % 2 or max(self.concat) >= 2 + len(self.edges) // 2:
            return False
        return all(edge.target == 2 + index // 2 for index, edge in enumerate(self.edges))

    def nodes(self) -> list[int]:
        return sorted({*self.concat, *(node for edge in self.edges for node in edge[1:])} - {0, 1})


class DartsCell(Cell):
    space = "darts"

    def __init__(self, normal: Block, reduce: Block) -> None:
        self.normal, self.reduce = normal, reduce

    @classmethod
    def from_fields(cls, fields: Mapping[Any, Any], own: Iterable[str] = ()) -> Self:
        """`own` names further operations, of which nothing is known but the name."""
        operations = [*DARTS, *(name.strip().lower() for name in own)]
        for name in fields:
            if name not in FIELDS:
                raise ArcTextError(f"a genotype has no field {name!r}{suggestion(str(name), FIELDS)}")
        return cls(*(_block(kind, fields.get(kind), fields.get(f"{kind}_concat"), operations) for kind in KINDS))

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        fields: dict[str, Any] = {}
        for kind in KINDS:
            inputs = [label(f"{kind} {role}") for role in ("older", "newer")]
            numbers = {vertex: inputs.index(name) for vertex, name in enumerate(graph.labels) if name in inputs}
            inner = [vertex for vertex, name in enumerate(graph.labels) if name == label(f"{kind} sum")]
            numbers |= {vertex: number for number, vertex in enumerate(inner, 2)}
            outputs = [vertex for vertex, name in enumerate(graph.labels) if name == label(f"{kind} concat")]
            fields[kind] = [
                (json.loads(name), numbers[vertex], numbers.get(source, -1))
                for vertex in inner
                for source, name in graph.entering(vertex)
            ]
            fields[f"{kind}_concat"] = sorted(
                numbers.get(source, -1) for end in outputs for source in graph.sources[end]
            )
        names = [edge[0] for kind in KINDS for edge in fields[kind]]
        return cls.from_fields(fields, [name for name in names if isinstance(name, str)])

    def graph(self) -> Graph:
        labels: dict[tuple[str, int], str] = {}
        edges = []
        for kind, block in zip(KINDS, (self.normal.live(), self.reduce.live())):
            roles = {0: "older", 1: "newer", **dict.fromkeys(block.nodes(), "sum"), -1: "concat"}
            labels |= {(kind, node): label(f"{kind} {role}") for node, role in roles.items()}
            edges += [((kind, source), (kind, target), label(name)) for name, target, source in block.edges]
            edges += [((kind, node), (kind, -1), NO_LABEL) for node in block.concat]
        return Graph.from_edges(labels, edges)

    def __str__(self) -> str:
        blocks = self.normal, self.reduce
        paired = all(block.is_in_pairs() for block in blocks)
        parts = []
        for kind, block in zip(KINDS, blocks):
            edges = [(edge.operation, edge.source) if paired else tuple(edge) for edge in block.edges]
            parts.append(f"{kind}={edges}, {kind}_concat={list(block.concat)}")
        return f"Genotype({', '.join(parts)})"

    def network(
        self,
        *,
        channels: int | None = None,
        depth: int | None = None,
        classes: int | None = None,
        input_size: InputSize | None = None,
        stem: str | None = None,
    ) -> Architecture:
        name = stem_name(stem, list(SETTINGS))
        setting = SETTINGS[name].updated(channels, depth, classes, input_size)
        blocks = self.normal.live(), self.reduce.live()
        front = stems(setting.channels)[name]
        outputs = [setting.image(max(len(block.edges) + len(block.concat) for block in blocks))]
        for chain, width, stride in front.layers:
            outputs.append(apply(chain, outputs[-1], width, stride))
        older, newer = outputs[1 + front.older], outputs[-1]
        for slot in slots(front, setting.channels, setting.depth):
            older, newer = newer, _expand(blocks[slot.reduces], slot, older, newer)
        return setting.classify(outputs[0], newer)


def _expand(block: Block, slot: Slot, *inputs: ops.Node) -> ops.Node:
    states = {node: apply(slot.prepare[node], x, slot.width) for node, x in enumerate(inputs)}
    for node in block.nodes():
        terms = [
            apply(darts_chain(name, slot.stride(source)), states[source], slot.width, slot.stride(source))
            for name, target, source in block.edges
            if target == node
        ]
        states[node] = ops.make(ops.ADD, *terms) if terms else zeros(states[1], slot.stride(1))
    return ops.make(ops.CONCAT, *(states[node] for node in block.concat))


def _block(kind: str, entries: Any, concat: Any, operations: list[str]) -> Block:
    if not isinstance(entries, list | tuple):
        raise ArcTextError(f"a genotype needs {kind}, a list of edges such as ('sep_conv_3x3', 0)")
    limits.check(len(entries), MAX_VERTICES, "edges in a cell")
    edges = sorted(_edges(kind, entries, operations), key=lambda edge: edge.target)
    limits.check(len(edges), MAX_VERTICES, "edges in a cell")
    for edge in edges:
        if edge.target < 2 or edge.source >= edge.target:
            raise ArcTextError(f"{kind} has an edge from node {edge.source} to node {edge.target}, not to a later sum")
    # Triples may leave a node without edges; the other forms list every node.
    triples = all(map(_is_edge, entries)) and all(len(entry) == 3 for entry in entries)
    if triples:
        end = max((edge.target for edge in edges), default=1) + 1
    elif any(map(_is_edge, entries)):  # one flat list, with two edges for each node
        end = 2 + len(entries) // 2
    else:
        end = 2 + len(entries)
    if concat is None:
        concat = range(2, end)
    if not isinstance(concat, list | tuple | range) or not concat:
        raise ArcTextError(f"{kind}_concat must list at least one node")
    limits.check(len(concat[: MAX_VERTICES + 1]), MAX_VERTICES, "concatenated nodes")
    nodes = tuple(_node(f"{kind}_concat", node) for node in concat)
    if not triples and max(nodes) >= end:
        raise ArcTextError(f"{kind}_concat lists node {max(nodes)}, but the edges of {kind} end at node {end - 1}")
    if kind == "reduce" and min(nodes) < 2:
        raise ArcTextError("reduce_concat lists an input, which is twice the size of the cell's output")
    return Block(tuple(edges), nodes)


def _is_edge(entry: Any) -> bool:
    return isinstance(entry, list | tuple) and len(entry) in (2, 3) and any(isinstance(part, str) for part in entry)


def _edges(kind: str, entries: Any, operations: list[str]) -> Iterator[Edge]:
    flat = any(map(_is_edge, entries))
    if flat and all(_is_edge(entry) and len(entry) == 3 for entry in entries):
        for name, target, source in entries:
            yield Edge(known(name, operations, "DARTS", _OWN_OPERATIONS), _node(kind, target), _node(kind, source))
        return
    if flat and len(entries) % 2:
        raise ArcTextError(f"{kind} has {len(entries)} edges, but each node takes two")
    by_node = zip(entries[::2], entries[1::2]) if flat else entries
    for node, pairs in enumerate(by_node, 2):
        if not isinstance(pairs, list | tuple):
            pairs = [pairs]
        for pair in pairs:
            if not _is_edge(pair) or len(pair) != 2:
                raise ArcTextError(f"{kind} has {reprlib.repr(pair)} where an edge such as ('sep_conv_3x3', 0) belongs")
            name, source = pair if isinstance(pair[0], str) else pair[::-1]
            yield Edge(known(name, operations, "DARTS", _OWN_OPERATIONS), node, _node(kind, source))


def _node(field: str, value: Any) -> int:
    try:
        if not isinstance(value, bool) and 0 <= operator.index(value) < MAX_VERTICES:
            return operator.index(value)
    except TypeError:
        pass
    raise ArcTextError(f"{field} has {reprlib.repr(value)} where a node's number belongs")
