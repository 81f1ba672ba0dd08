"""What each axis counts: channels, positions, heads or the places in a head.

Two sizes that are equal need not stay so at another width: an 8x8 map has nothing to do with 8 heads of 8 channels.
So the wirings' labels are unified along every edge, and a size is only ever derived from one of its own kind.
"""

from collections.abc import Sequence
from functools import lru_cache

from arctext import ops
from arctext.graph.axis_terms import Term, Variable, product_of, resolved, sum_of, unify
from arctext.graph.shapes import Shape
from arctext.graph.wiring import Blocks, Label, Labels, Parts
from arctext.ops import BATCH, Node
from arctext.pytorch.codegen.site import literal
from arctext.pytorch.codegen.templates import SIZE, START, WIDTH, Template, template
from arctext.sizes.formulas import value_of

CHANNELS, POSITIONS, HEADS, HEAD_WIDTH, UNKNOWN = "channels", "positions", "heads", "head width", "unknown"

Factors = frozenset[Variable]


class Axes:
    """The factors of every axis of a graph. Axes that must change together have factors in common."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._terms: dict[Node, list[Term]] = {}
        self._factors: dict[tuple[Node, int], Factors] = {}
        learned: list[Term] = []
        sides: list[Term] = []
        for node in nodes:
            learned += self._connect(node)
            if "kernel" in node.attrs or "counts" in node.attrs:
                sides += self._terms[node][2:] + self._terms[node.inputs[0]][2:]
        self.learned = _factors(learned)  # along which some layer's weights vary
        self.sides = _factors(sides)  # of the images that a window slides over

    def factors(self, node: Node, axis: int) -> Factors:
        if (node, axis) not in self._factors:
            self._factors[node, axis] = _factors([self._terms[node][axis]])
        return self._factors[node, axis]

    def _connect(self, node: Node) -> list[Term]:
        """Unifies the node's axes with its operands', and returns those of its weights."""
        wiring, slots = node.op.wiring(node), node.slots()
        known: dict[Label, Term] = {}
        labels = list(wiring.operands)
        if slots and not node.owns_weights:
            labels += [wiring.slots.get(slot, ()) for slot in slots]
        for operand, operand_labels in zip(node.inputs, labels):
            for axis, wanted in zip(self._terms[operand], _axes(operand.shape, operand_labels, known)):
                unify(axis, wanted)
        self._terms[node] = _axes(node.shape, wiring.result, known)
        return [term for slot, shape in slots.items() for term in _axes(shape, wiring.slots.get(slot, ()), known)]


def _axes(shape: Shape, labels: Labels, known: dict[Label, Term]) -> list[Term]:
    padded = [*labels, *[None] * (len(shape) - len(labels))]
    return [_term(label, size, known) for label, size in zip(padded, shape)]


def _term(label: Label, size: int, known: dict[Label, Term]) -> Term:
    """Unlike in a channel group, an axis whose order matters is not pinned, since only its size matters here."""
    size = value_of(size)
    if label is None or size <= 1:
        return Variable(size)
    if isinstance(label, Blocks):
        return product_of([_term(*piece, known) for piece in label.pieces])
    if isinstance(label, Parts):
        return sum_of([_term(part, length, known) for part, length in label.pieces if value_of(length)])
    term = Variable(size)
    unify(term, known.setdefault(label, term))
    return term


def _factors(terms: list[Term]) -> Factors:
    """The variables that the terms are made of, the batch aside."""
    seen: set[Term] = set()
    pending = list(terms)
    while pending:
        term = resolved(pending.pop())
        if term not in seen:
            seen.add(term)
            if not isinstance(term, Variable):
                pending += [term.first, term.second]
    return frozenset(term for term in seen if isinstance(term, Variable) and term.size not in (1, BATCH))


class Kinds:
    """The kinds of the axes within one block."""

    def __init__(self, axes: Axes, entry: Node, position_axes: list[int], attention: list[Node]) -> None:
        """`attention` has the queries first and the result last, if the block has one."""
        self.axes = axes
        self.positions = frozenset().union(*[axes.factors(entry, axis) for axis in position_axes])
        self.heads: Factors = frozenset()
        self.head_widths: list[Factors] = []
        if attention:
            queries, result = attention[0], attention[-1]
            self.heads = axes.factors(result, 1)
            self.head_widths = [axes.factors(queries, -1), axes.factors(result, -1)]

    def of_axis(self, node: Node, axis: int) -> str:
        factors = self.axes.factors(node, axis)
        if not factors:
            return UNKNOWN
        positions = {x for x in factors if x in self.positions or x in self.axes.sides}
        if positions:
            return POSITIONS if positions == factors else UNKNOWN
        if factors == self.heads:
            return HEADS
        if factors in self.head_widths:
            return HEAD_WIDTH
        return CHANNELS if factors <= self.axes.learned else UNKNOWN

    def of_blanks(self, node: Node, statement: Template) -> list[str]:
        """For each number of the node's statement, the kind of the axis whose size or bound it is."""
        kinds = []
        unread_axes = iter([axis for axis, size in enumerate(node.shape) for _ in range(_blanks_in(literal(size)))])
        widths = iter([*node.inputs[:1], node])  # a layer takes that of its operand, and then its own
        for value, hint in zip(statement.values, statement.hints):
            kind = UNKNOWN
            if hint in (SIZE, "length") and type(value) is int:
                axis = next(unread_axes, None)
                if axis is not None and _has_size(node.shape[axis], value):
                    kind = self.of_axis(node, axis)
            elif hint == WIDTH:
                kind = self._of_width(node, next(widths, node), value)
            elif hint == "bound" and node.op is ops.SLICE and len(node.attrs["axes"]) == 1:
                kind = self.of_axis(node.inputs[0], node.attrs["axes"][0])
            elif hint in (START, "groups"):
                kind = CHANNELS
            kinds.append(kind)
        return kinds

    def _of_width(self, layer: Node, tensor: Node, width: int) -> str:
        """A layer may also run along the tokens, or within each head."""
        axis = layer.op.wiring(layer).channel_axis
        if layer.op.family == "linear" or "trailing" in layer.attrs:
            axis = -1
        if axis is None or len(tensor.shape) != len(layer.shape) or tensor.shape[axis] != width:
            return CHANNELS
        kind = self.of_axis(tensor, axis)
        return kind if kind in (POSITIONS, HEAD_WIDTH) else CHANNELS


@lru_cache(maxsize=1024)
def _blanks_in(size: str) -> int:
    """A formula may have any number of them."""
    return len(template("", f"reshape({size})", {}).values)


def _has_size(size: int, value: int) -> bool:
    return type(size) is int and size in (value, value * BATCH)
