"""Pairs the layers of a text with those of an edited copy, where that leaves no doubt.

Each graph is reduced to its *junctions*, which are its layers and the places where tensors meet, and to the *links*
between them. Another activation, another rate or a removed line changes only what lies along a link. Colour
refinement pairs the two reduced graphs. Where it leaves a tie, as between two like branches, the branch that was not
edited decides. The ids that the lines were typed with can only veto.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.ops import CONCAT, INPUT, OUTPUT, Node

Signatures = Mapping[Node, Hashable]  # for each node with weights: its operation, and the shapes of its weights


class DoubtError(ArcTextError):
    """The layers of two texts cannot be paired for certain."""


class Correspondence(NamedTuple):
    old_layers: dict[Node, Node]  # for each layer of the new text
    reordered: dict[Node, list[Node]]  # old concatenations, each with its operands in the new text's order


@dataclass(eq=False)
class _Vertex:
    """A junction, or the link that brings a junction one of its operands."""

    nodes: list[Node]  # the junction, or the link's operations
    kind: Hashable  # what an edit must leave as it is
    sources: list["_Vertex"]
    targets: list["_Vertex"] = field(default_factory=list)
    colour: int = 0


def correspond(old: Architecture, new: Architecture, signatures: Signatures) -> Correspondence:
    """Raises DoubtError if a layer could have more than one counterpart, or has none."""
    colouring = _Colouring(_reduced(old, signatures), _reduced(new, signatures))
    if not colouring.is_balanced():
        return _by_depth(old, new, signatures)

    alike = colouring.classes()
    colouring.break_ties()
    partners = {new_side[0]: old_side[0] for old_side, new_side in colouring.classes()}
    for old_side, new_side in alike:
        _check_typed_ids(old_side, new_side, partners)
    return Correspondence(
        {vertex.nodes[0]: partner.nodes[0] for vertex, partner in partners.items() if _is_in(vertex, signatures)},
        _reordered_concatenations(partners),
    )


def _is_in(vertex: _Vertex, signatures: Signatures) -> bool:
    return bool(vertex.nodes) and vertex.nodes[0] in signatures


def _reduced(arch: Architecture, signatures: Signatures) -> list[_Vertex]:
    """The junctions and links in topological order. What depends on no input and no weight is left out."""
    vertices: list[_Vertex] = []
    behind: dict[Node, _Vertex] = {}  # the nearest junction at or before each node
    for node in arch.nodes:
        operands = [x for x in node.inputs if x in behind]
        is_junction = node in signatures or node.op is INPUT or node.op is OUTPUT or len(operands) > 1
        if node.op is CONCAT and node.unordered:
            is_junction, operands = True, node.inputs
        if not is_junction:
            if operands:
                behind[node] = behind[operands[0]]
            continue
        links = [_link(x, None if node.unordered else place, behind) for place, x in enumerate(operands)]
        kind = node.attrs["at"] if node.op is INPUT else signatures.get(node, node.op is CONCAT)
        behind[node] = _Vertex([node], ("junction", kind), links)
        vertices += [*links, behind[node]]
    for vertex in vertices:
        for source in vertex.sources:
            source.targets.append(vertex)
    return vertices


def _link(operand: Node, place: int | None, behind: Mapping[Node, _Vertex]) -> _Vertex:
    if operand not in behind:
        return _Vertex([operand], ("table", operand.shape[1]), [])
    junction, nodes = behind[operand], []
    while operand is not junction.nodes[0]:
        nodes.append(operand)
        operand = next(x for x in operand.inputs if x in behind)
    return _Vertex(nodes, ("link", place), [junction])


def _in_full(vertex: _Vertex) -> Hashable:
    return tuple([(node.op, node.shape, *node.attrs.values()) for node in vertex.nodes])


def _with_shapes(vertex: _Vertex) -> Hashable:
    return tuple([(node.op, node.shape) for node in vertex.nodes])


def _with_settings(vertex: _Vertex) -> Hashable:
    return tuple([(node.op, *[node.attrs[name] for name in node.op.fields]) for node in vertex.nodes])


def _operations(vertex: _Vertex) -> Hashable:
    return tuple([node.op for node in vertex.nodes])


class _Colouring:
    """Two vertices have one colour for as long as nothing tells them apart."""

    def __init__(self, old: list[_Vertex], new: list[_Vertex]) -> None:
        self.old, self.new = old, new
        self._refine(lambda vertex: vertex.kind)

    def is_balanced(self) -> bool:
        return Counter(x.colour for x in self.old) == Counter(x.colour for x in self.new)

    def classes(self) -> list[tuple[list[_Vertex], list[_Vertex]]]:
        """The old and the new vertices of each colour."""
        found: dict[int, tuple[list[_Vertex], list[_Vertex]]] = defaultdict(lambda: ([], []))
        for side, vertices in enumerate((self.old, self.new)):
            for vertex in vertices:
                found[vertex.colour][side].append(vertex)
        return list(found.values())

    def break_ties(self) -> None:
        """Goes on until each colour has one vertex on each side."""
        while ties := [(old, new) for old, new in self.classes() if len(new) > 1]:
            labels = (_in_full, _with_shapes, _with_settings, _operations)
            if not any(self._split(ties, label) for label in labels):
                self._choose_among_equals(ties)
            if not self.is_balanced():
                raise _doubt(ties[0][1])

    def _split(self, ties: list[tuple[list[_Vertex], list[_Vertex]]], label: Callable[[_Vertex], Hashable]) -> bool:
        """Sets apart the tied vertices whose label occurs as often on both sides, since no edit touched those."""
        marks: dict[_Vertex, Hashable] = {}
        for old, new in ties:
            before, after = Counter(map(label, old)), Counter(map(label, new))
            marks |= {x: label(x) for x in (*old, *new) if before[label(x)] == after[label(x)] < len(new)}
        if marks:
            self._refine(marks.get)
        return bool(marks)

    def _choose_among_equals(self, ties: list[tuple[list[_Vertex], list[_Vertex]]]) -> None:
        """Where the new text's branches are the same in every way, any choice gives the same function."""
        for _, new in ties:
            if len(set(map(_in_full, new))) > 1:
                raise _doubt(new)
        old, new = next((tie for tie in ties if tie[1][0].nodes), ties[0])
        chosen = next((x for x in old if _old_id(x) == _typed_id(new[0])), old[0])
        self._refine(lambda vertex: vertex is chosen or vertex is new[0])

    def _refine(self, mark: Callable[[_Vertex], Hashable]) -> None:
        vertices = self.old + self.new
        count = _recolour(vertices, mark)
        while True:
            _recolour(vertices, lambda vertex: tuple(sorted([x.colour for x in vertex.sources])))
            before = count
            count = _recolour(reversed(vertices), lambda vertex: tuple(sorted([x.colour for x in vertex.targets])))
            if count == before:
                return


def _recolour(vertices: Iterable[_Vertex], mark: Callable[[_Vertex], Hashable]) -> int:
    """Splits each colour by the marks, and returns how many colours there then are."""
    colours: dict[Hashable, int] = {}
    for vertex in vertices:
        vertex.colour = colours.setdefault((vertex.colour, mark(vertex)), len(colours))
    return len(colours)


def _old_id(vertex: _Vertex) -> tuple[int, ...]:
    return tuple([node.unit for node in vertex.nodes[:1]])


def _typed_id(vertex: _Vertex) -> tuple[int, ...]:
    return tuple(map(_id_before_numbering, vertex.nodes[:1]))


def _id_before_numbering(node: Node) -> int:
    return node.origin.unit or (node.origin.node or node).unit


def _check_typed_ids(old: list[_Vertex], new: list[_Vertex], partners: Mapping[_Vertex, _Vertex]) -> None:
    """A line that was edited in place keeps its id. If that id was a rival's, the edit may be another than it seems."""
    old_ids = set(map(_old_id, old)) - {()}
    for vertex in new:
        if _typed_id(vertex) in old_ids and _typed_id(vertex) != _old_id(partners[vertex]):
            raise _doubt(new)


def _doubt(rivals: list[_Vertex]) -> DoubtError:
    nodes = [(vertex.nodes or vertex.sources[0].nodes)[0] for vertex in rivals]
    units = " and ".join(map(str, sorted({node.unit for node in nodes})[:4]))
    return DoubtError(f"the branches at its units {units} could each stand for the other")


def _reordered_concatenations(partners: Mapping[_Vertex, _Vertex]) -> dict[Node, list[Node]]:
    """A concatenation that layers absorb lists its operands by id, so an edit can change their order."""
    reordered = {}
    for vertex, partner in partners.items():
        if vertex.kind != ("junction", True) or not vertex.nodes[0].unordered:
            continue
        old_node = partner.nodes[0]
        operands = [old_node.inputs[partner.sources.index(partners[link])] for link in vertex.sources]
        if operands != old_node.inputs:
            reordered[old_node] = operands
    return reordered


def _by_depth(old: Architecture, new: Architecture, signatures: Signatures) -> Correspondence:
    """After an edit to the connections, layers still pair if no two like ones lie at one depth."""
    if any(node.op is CONCAT and node.unordered for node in (*old.nodes, *new.nodes)):
        raise DoubtError("its layers are connected in another way")
    before, after = _depths(old, signatures), _depths(new, signatures)
    old_layers = {place: node for node, place in before.items()}
    if len(old_layers) < len(before) or set(after.values()) != set(old_layers):
        raise DoubtError("its layers are connected in another way")
    paired = {node: old_layers[place] for node, place in after.items()}
    for node, partner in paired.items():
        if node.origin.unit not in (0, node.unit, partner.unit):
            raise DoubtError("its layers are connected in another way")
    return Correspondence(paired, {})


def _depths(arch: Architecture, signatures: Signatures) -> dict[Node, Hashable]:
    """Each layer's signature, with the most layers on any path before it and on any path after it."""
    above: dict[Node, int] = {}
    below: dict[Node, int] = {}
    for node in arch.nodes:
        above[node] = (node in signatures) + max([above[x] for x in node.inputs], default=0)
    for node in reversed(arch.nodes):
        below[node] = (node in signatures) + max([below[x] for x in node.users], default=0)
    return {node: (signatures[node], above[node], below[node]) for node in arch.nodes if node in signatures}
