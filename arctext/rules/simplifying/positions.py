"""Positions and masks along a named axis. At one size they are tables, which need none of these rules."""

import math

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import Shape, is_free, is_one
from arctext.rules.exact.constants import filled
from arctext.rules.simplifying.linear_positions import Line, Reader
from arctext.rules.simplifying.masks import seen_keys
from arctext.rules.strided import moved_alike, reshaped, unmoved
from arctext.sizes.formulas import is_named, surely_at_least


def plain_positions(build: Builder, node: Node) -> Node | None:
    """arange(L)[arange(L)] -> arange(L), cumsum(ones(L)) -> arange(L) + 1, and so for whatever counts evenly"""
    line = Reader().line(node)
    return line and _written(build, line, node.shape)


def _written(build: Builder, line: Line, shape: Shape) -> Node | None:
    """A line as a sum of positions. None if it runs along an axis of a fixed size, where it would be a table."""
    terms = []
    for axis, (slope, size) in enumerate(zip(line.slopes, shape)):
        if not slope:
            continue
        if not is_free((size,)):
            return None
        positions = build.make(ops.MUL, build.make(ops.POSITIONS, size=(size,)), scalar=float(slope))
        terms.append(reshaped(build, positions, (size, *[1] * (len(shape) - axis - 1))))
    if is_named([line.start]):
        terms.append(build.make(ops.SIZE, value=line.start))
    else:
        terms.append(build.make(ops.CONSTANT, size=(), dtype=ops.INT, values=float(line.start)))
    return build.make(ops.EXPAND, build.make(ops.ADD, *terms), size=shape)


def settled_comparison(build: Builder, node: Node) -> Node | None:
    """arange(L) >= 0 -> True, and so for a window that is wider than any length that the text covers"""
    reader = Reader()
    for value in (True, False):
        if reader.region(node, value) == []:
            return filled(build, node, float(value))
    return None


def mask_of_positions(build: Builder, node: Node) -> Node | None:
    """A mask of key <= query -> causal, and one of a window -> Bool comparisons of query - key with its edges

    Each query must see its own position. It then makes no difference whether the least number hides the other keys.
    """
    if len(node.inputs) < 4 or node.attrs["causal"]:
        return None
    *operands, mask = node.inputs
    queries, keys = operands[0].shape[-2], operands[1].shape[-2]
    seen = seen_keys(build, mask) if mask.dtype == ops.FLOAT else mask
    lines = seen and Reader().region(seen)
    if not lines or not is_named([queries]) or queries != keys:
        return None
    edges: dict[int, int] = {}  # how far a query sees back, under -1, and ahead, under 1
    for slopes, start in lines:
        if any(slopes[:-2]) or slopes[-2:] not in ((1, -1), (-1, 1)) or is_named([start]) or start < 0:
            return None
        edges[slopes[-2]] = min(start, edges.get(slopes[-2], start))
    if edges == {1: 0}:
        return build.replace(node, operands, causal=True)

    positions = build.make(ops.POSITIONS, size=(keys,))
    back = build.make(ops.SUB, reshaped(build, positions, (queries, 1)), positions)
    limits = []
    if 1 in edges:
        limits.append(build.make(ops.OPS["GreaterEqual"], back, scalar=float(-edges[1])))
    if -1 in edges:
        limits.append(build.make(ops.OPS["LessEqual"], back, scalar=float(edges[-1])))
    window = build.make(ops.AND, *limits) if len(limits) > 1 else limits[0]
    return build.replace(node, [*operands, window])


def index_of_all(build: Builder, node: Node) -> Node | None:
    """x[arange(batch)[:, None], arange(L)] -> Reshape(x)"""
    source, *positions = node.inputs
    first = node.attrs["axis"]
    picked = node.shape[first : len(node.shape) - len(source.shape) + first + len(positions)]
    long = [axis for axis, size in enumerate(picked) if not is_one(size)]
    if tuple([picked[axis] for axis in long]) != source.shape[first : first + len(positions)]:
        return None
    reader = Reader()
    for axis, x in zip(long, positions):
        line = reader.line(x)
        if not line or line.at_rank(len(picked)) != Line(tuple([int(at == axis) for at in range(len(picked))]), 0):
            return None
    return reshaped(build, source, node.shape)


def mean_over_named(build: Builder, node: Node) -> Node | None:
    """Sum(x) / L -> Mean(x)"""
    total, divisor = unmoved(node.inputs[0]), unmoved(node.inputs[-1])
    if total.op is not ops.SUM or total.dtype != ops.FLOAT or divisor.op is not ops.CAST:
        return None
    size = unmoved(divisor.inputs[0])
    count = math.prod([total.inputs[0].shape[axis] for axis in total.attrs["axes"]])
    if size.op is not ops.SIZE or size.attrs["value"] != count:
        return None
    mean = moved_alike(build, node.inputs[0], build.make(ops.MEAN, *total.inputs, **total.attrs))
    return build.make(ops.EXPAND, mean, size=node.shape)


def counted_embeddings(build: Builder, node: Node) -> Node | None:
    """Embedding(arange(L) + n) -> Parameter[n : n + L]"""
    tokens, *given = node.inputs
    line = Reader().line(tokens)
    if given or not line or node.attrs["padding_index"] is not None or is_named([line.start]):
        return None
    counting = [axis for axis, slope in enumerate(line.slopes) if slope]
    if len(counting) != 1 or line.slopes[counting[0]] != 1 or line.start < 0:
        return None
    length, (rows, features) = tokens.shape[counting[0]], node.slots()["weight"]
    if not is_named([length]) or not surely_at_least(rows, line.start + length):
        return None
    held = build.weights.get(node)
    table = build.learning(held and {"": held["weight"]}, ops.PARAMETER, size=(rows, features))
    used = build.make(ops.SLICE, table, axes=(0,), start=(line.start,), stop=(line.start + length,))
    shape = (length, *[1] * (len(tokens.shape) - counting[0] - 1), features)
    return build.make(ops.EXPAND, reshaped(build, used, shape), size=node.shape)
