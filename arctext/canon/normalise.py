"""Rewrites a graph of single operations to its normal form.

These steps repeat, in this order, until none changes anything:

1. Give each operation its canonical spelling, drop those that do nothing, and merge repeats.
2. Drop what reaches no output.
3. Flatten sums and products that are used once; give a layer the weights that only it uses.
4. Round the scalars.
5. Mark the concatenations whose order is free.
"""

from typing import Any

from arctext import limits
from arctext.canon.channels import mark_order_free
from arctext.errors import ShapeError
from arctext.ops import CONSTANT, OUTPUT, PARAMETER, RESHAPE, STATISTIC, Node, Op, make, topological
from arctext.ops.arithmetic import COMBINE_SCALARS
from arctext.ops.core import is_statistic
from arctext.ops.fields import round_number
from arctext.ops.shapes import check_writable
from arctext.ops.sources import check_table_sizes, fill_of, filled

# `x = x + x`, repeated, doubles the terms each time. Past this many, a repeated sum stays a sum of its own.
MOST_REPEATED_TERMS = 256


class NodeError(ShapeError):
    """A fault that shows only once a node's operands are known in full."""

    def __init__(self, cause: str, origin: str = "") -> None:
        super().__init__(cause)
        self.origin = origin


def normalise(output: Node) -> list[Node]:
    """The normal form of the graph under an Output node, in topological order. The nodes are used up."""
    nodes = topological([output])
    limits.check(len(nodes), limits.OPERATIONS, "operations")
    check_table_sizes(nodes)
    while True:
        nodes = _live(_Rewriter().run(nodes))
        if not (_flatten(nodes) | _own_weights(nodes) or _round_scalars(nodes) or mark_order_free(nodes)):
            for shape in {node.shape for node in nodes}:
                check_writable(shape)
            return nodes
        nodes = _live(nodes)


class _Rewriter:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.known: dict[tuple[Any, ...], Node] = {}
        self.origin = ""
        self.edges = 0

    def run(self, nodes: list[Node]) -> list[Node]:
        replaced: dict[Node, Node] = {}
        try:
            for node in nodes:
                if replaced:
                    node.inputs = [replaced.get(x, x) for x in node.inputs]
                self.origin = node.origin
                if (result := self.add(node)) is not node:
                    replaced[node] = result
        except ShapeError as error:
            raise NodeError(str(error), self.origin) from None
        return self.nodes

    def make(self, op: Op, *inputs: Node, **attrs: Any) -> Node:
        node = make(op, *inputs, **attrs)
        node.origin = self.origin
        return self.add(node)

    def add(self, node: Node) -> Node:
        op = node.op
        if 0 in node.shape and op is not CONSTANT and op is not OUTPUT:  # a concatenation drops an empty part
            return filled(self.make, node, 0.0)
        if op.keeps and node.inputs[0].op is CONSTANT:
            fill = fill_of(node.inputs[0])
            if fill == 0 or (fill is not None and op.keeps == "uniform"):
                return filled(self.make, node, fill)
        if op.simplify and (result := op.simplify(self.make, node)):
            return result
        inputs = node.inputs
        if len(inputs) > 1:
            self.edges += len(inputs)
            limits.check(self.edges, limits.EDGES, "connections")
        if op.repeatable and not (op.slots and _has_state(node)):
            key = (op, *node.attrs.values(), *(sorted(inputs, key=id) if op.commutative else inputs))
            if (earlier := self.known.setdefault(key, node)) is not node:
                return earlier
        self.nodes.append(node)
        return node


def _has_state(node: Node) -> bool:
    return node.attrs.get("statistics") or bool(node.owns_weights and node.slots())


def _live(nodes: list[Node]) -> list[Node]:
    """The nodes that the last one is computed from, with their users listed."""
    for node in nodes:
        node.users = []
    live = [nodes[-1]]
    for source in nodes[-1].inputs:
        source.users.append(nodes[-1])
    for node in reversed(nodes):
        if node.users:
            live.append(node)
            for source in node.inputs:
                source.users.append(node)
    live.reverse()
    return live


def _flatten(nodes: list[Node]) -> bool:
    terms: dict[Node, int] = {}
    absorbed: set[Node] = set()
    for node in nodes:
        if node.op in COMBINE_SCALARS:
            for x in node.inputs:
                uses = len(x.users)
                if x.op is node.op and (
                    uses == 1 or (terms[x] * uses <= MOST_REPEATED_TERMS and x.users.count(node) == uses)
                ):
                    absorbed.add(x)
            terms[node] = sum([terms[x] if x in absorbed else 1 for x in node.inputs])
    for node in terms if absorbed else ():
        if node not in absorbed:
            scalar, pending, node.inputs = node.attrs["scalar"], node.inputs[::-1], []
            while pending:
                if (x := pending.pop()) in absorbed:
                    scalar = COMBINE_SCALARS[node.op](scalar, x.attrs["scalar"])
                    pending += x.inputs[::-1]
                else:
                    node.inputs.append(x)
            node.update(scalar=scalar)
            node.op.dtype(node.attrs, [node.dtype])
    return bool(absorbed)


def _own_weights(nodes: list[Node]) -> bool:
    changed = False
    for node in nodes:
        if node.op is RESHAPE:
            source = node.inputs[0]
            if source.op in (PARAMETER, STATISTIC) and len(source.users) == 1:
                node.op, node.inputs, node.weights, node.origin = source.op, [], source.weights, source.origin
                changed = True
        elif node.op.slots and node.attrs["given_weights"]:
            operands = node.op.operands[0]
            given = dict(zip(node.slots(), node.inputs[operands:]))
            if all(
                x.op is (STATISTIC if is_statistic(slot) else PARAMETER) and len(x.users) == 1
                for slot, x in given.items()
            ):
                node.inputs = node.inputs[:operands]
                node.weights = {slot: x.weights[""] for slot, x in given.items() if x.weights}
                node.update(given_weights=False)
                changed = True
    return changed


def _round_scalars(nodes: list[Node]) -> bool:
    changed = False
    for node in nodes:
        name = "scalar" if node.op in COMBINE_SCALARS else "values" if fill_of(node) is not None else None
        if name and (rounded := round_number(node.attrs[name])) != node.attrs[name]:
            node.update(**{name: rounded})
            changed = True
    return changed
