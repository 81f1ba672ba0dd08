"""The layout of matrix products and of attention."""

import math
from collections.abc import Hashable, Sequence

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.op import Op
from arctext.graph.shapes import Shape, broadcast
from arctext.rules.simplifying.arrangement import Arrangement, joined
from arctext.rules.simplifying.placing_axes import Placing
from arctext.rules.simplifying.values import Placer, Value
from arctext.rules.strided import View


def _matrices(placer: Placer, batch: Shape, operands: Sequence[tuple[Value, Hashable, Hashable]]) -> Arrangement:
    """For operands with these batch axes, each with the roles of its last two axes."""
    listed = []
    for value, rows, columns in operands:
        roles = [("batch", math.prod(batch)), (rows, value.shape[-2]), (columns, value.shape[-1])]
        listed.append((placer.expanded(value, (*batch, *value.shape[-2:])), roles))
    return Arrangement(placer, listed)


def matrix_product(placer: Placer, node: Node, operands: list[Value]) -> View:
    """a @ b and (b.T @ a.T).T are one product. The operand that leads comes first."""
    # The role of each operand's outer axis is that operand's number.
    plan = _matrices(placer, node.shape[:-2], [(operands[0], 0, "inner"), (operands[1], "inner", 1)])
    first = plan.leading_operand
    second = 1 - first
    batch = plan.spread(plan.pooled(["batch"]))
    inner = joined(plan.pooled(["inner"], repeats=True))
    rows, columns = joined(plan.pooled([first])), joined(plan.pooled([second]))

    left = plan.operand(first, [*batch, rows, inner], broadcast=batch)
    right = plan.operand(second, [*batch, inner, columns], broadcast=batch)
    return plan.result(placer.make(ops.MATMUL, left, right), [*batch, rows, columns], ["batch", 0, 1], node.shape)


def attention(placer: Placer, node: Node, operands: list[Value]) -> View:
    query, key, value, *masks = operands
    listed = [(query, "queries", "width"), (key, "keys", "width"), (value, "keys", "values")]
    for mask in masks:
        shape = broadcast(mask.shape, (query.shape[-2], key.shape[-2]))
        listed.append((placer.expanded(mask, shape), "queries", "keys"))
    plan = _matrices(placer, node.shape[:-2], listed)

    batch = plan.spread(plan.pooled(["batch"]))
    width = joined(plan.pooled(["width"], repeats=True))
    values = joined(plan.pooled(["values"]))
    if node.attrs["causal"]:  # the order of the positions matters
        queries, keys = joined(plan.parts["queries"]), joined(plan.parts["keys"])
    else:
        queries, keys = joined(plan.pooled(["queries"], repeats=True)), joined(plan.pooled(["keys"], repeats=True))

    inputs = [
        plan.operand(0, [*batch, queries, width]),
        plan.operand(1, [*batch, keys, width], broadcast=batch),
        plan.operand(2, [*batch, keys, values], broadcast=batch),
    ]
    if masks:
        scores = [*batch, queries, keys]
        inputs.append(plan.operand(3, scores, broadcast=scores))
    new = placer.make(ops.ATTENTION, *inputs, **node.attrs)
    return plan.result(new, [*batch, queries, values], ["batch", "queries", "values"], node.shape)


PLACING: dict[Op, Placing] = {ops.MATMUL: matrix_product, ops.ATTENTION: attention}
