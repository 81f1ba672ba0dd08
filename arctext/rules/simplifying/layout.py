"""Data movement: drops every reshape, permute, regular slice and expansion, and puts back only what is needed.

Each tensor of the old graph becomes a view of a computed tensor. Each computing operation takes its operands in a
layout that follows from the layouts of those computed tensors, and so in the end from the inputs alone. How the old
graph moved its data then no longer shows.
"""

import math

from arctext.graph.node import Node
from arctext.graph.sorting import topological
from arctext.ops import CONSTANT
from arctext.ops.endpoints import is_table
from arctext.rules.simplifying import placing_axes, placing_layers, placing_products
from arctext.rules.simplifying.arrangement import Arrangement
from arctext.rules.simplifying.values import Pending, Placer, Value
from arctext.rules.strided import MOVEMENT, View, coalesced, whole

_PLACING = placing_axes.PLACING | placing_layers.PLACING | placing_products.PLACING
# Movement is applied to every operand of pending work, so only this much of it may wait.
_MOST_PENDING = 32


def lay_out(nodes: list[Node], placer: Placer) -> list[Node]:
    """A new graph in the canonical layout. `nodes` are in topological order with their users; Inputs are reused."""
    values: dict[Node, Value] = {}
    shared = _read_repeatedly(nodes)
    for node in nodes:
        op, operands = node.op, [values[x] for x in node.inputs]
        placer.origin = node.origin
        value: Value
        if op in MOVEMENT:
            value = placer.moved(operands[0], node)
        elif op.pointwise or op.family == "elementwise":
            size = 1 + sum([x.size for x in operands if isinstance(x, Pending)]) + len(operands)
            value = Pending(node, tuple([placer.expanded(x, node.shape) for x in operands]), node.shape, size)
        elif op is CONSTANT and not is_table(node):
            number = placer.make(CONSTANT, **node.attrs | {"size": ()})
            value = View(number, node.shape, coalesced([(math.prod(node.shape), 0)]))
        elif not operands:
            value = whole(placer.add(node))
        else:
            # Work on parameters alone has no layout of its own, and takes that of the operation that reads it.
            operands = [x if isinstance(x, View) or placer.is_fixed(x) else _placed(placer, x) for x in operands]
            placer.origin = node.origin
            value = _PLACING.get(op, placing_axes.as_spelt)(placer, node, operands)
        if isinstance(value, Pending) and (node in shared or value.size > _MOST_PENDING):
            value = _placed(placer, value)
        values[node] = value
    return topological([values[nodes[-1]].base])  # type: ignore[union-attr]


def _placed(placer: Placer, work: Pending) -> View:
    placer.origin = work.like.origin
    plan = Arrangement(placer, [(work, [("all", math.prod(work.shape))])])
    runs = plan.spread(plan.pooled(["all"]))
    return plan.result(plan.operand(0, runs), runs, ["all"], work.shape)


def _read_repeatedly(nodes: list[Node]) -> set[Node]:
    """The nodes of which more values are read than they hold. Work for any other can wait for its readers' slices."""
    read: dict[Node, int] = {}
    found = set()
    for node in reversed(nodes):
        count, total = math.prod(node.shape), 0
        for user in node.users:
            is_part = user.op.view in ("rearranges", "selects")
            total += read[user] if is_part else count
        read[node] = min(total, count)
        if total > count:
            found.add(node)
    return found
