"""Results that are known without an input."""

import math

from arctext.graph.fields import round_number
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, Replacements
from arctext.graph.shapes import check_fixed, require
from arctext.ops import (
    ADD,
    BOOL,
    CONSTANT,
    EMBEDDING,
    FLOAT,
    GATHER,
    INDEX,
    INDEX_WRITE,
    INT,
    MUL,
    SCATTER,
    SCATTER_REDUCE,
    fixed_values,
)
from arctext.ops.endpoints import fill_of

TAKING_POSITIONS = [EMBEDDING, INDEX, INDEX_WRITE, GATHER, SCATTER, SCATTER_REDUCE]


def filled(build: Builder, like: Node, value: float) -> Node:
    return build.make(CONSTANT, size=like.shape, dtype=like.dtype, values=value)


def empty_result(build: Builder, node: Node) -> Node | None:
    """f(x) -> 0, if the result holds no value. A concatenation then drops it."""
    return filled(build, node, 0.0) if 0 in node.shape else None


def constant_result(build: Builder, node: Node) -> Node | None:
    """f(c) -> c, for a constant that one number fills and an operation that keeps that number."""
    if node.inputs[0].op is not CONSTANT or (fill := fill_of(node.inputs[0])) is None:
        return None
    return filled(build, node, fill) if fill == 0 or node.op.keeps == "uniform" else None


def canonical_table(build: Builder, node: Node) -> Node | None:
    """Constant(1-2-3-0-0) -> Constant(1..3-0*2). A table is expanded only here, once its size has been checked."""
    values = node.attrs["values"]
    if type(values) is not str:  # one number, or a table that is canonical already
        return None
    values = fixed_values.encode(fixed_values.expand(values), node.attrs["exact"])
    return build.make(CONSTANT, **node.attrs | {"values": values})


def idle_cast(build: Builder, node: Node) -> Node | None:
    """Cast(x) -> x, if x has that dtype"""
    return node.inputs[0] if node.inputs[0].dtype == node.dtype else None


def cast_of_constant(build: Builder, node: Node) -> Node | None:
    """Cast(c) -> c in the new dtype"""
    if (fill := fill_of(node.inputs[0])) is None or not math.isfinite(fill):
        return None
    return filled(build, node, float({FLOAT: fill, INT: int(fill), BOOL: fill != 0}[node.dtype]))


def indexed_axes(node: Node) -> list[tuple[Node, int]]:
    """Each operand that holds positions, with the size of the axis that they lie on."""
    if node.op is EMBEDDING:
        return [(node.inputs[0], node.attrs["entries"])]
    return list(zip(node.inputs[node.op.operands[0] - 1 :], node.inputs[0].shape[node.attrs["axis"] :]))


def check_positions(build: Builder, node: Node) -> None:
    """x[i] needs 0 <= i < len(x). Fixed positions are checked here, and computed ones by torch as the network runs."""
    for index, size in indexed_axes(node):
        if index.op is CONSTANT:
            check_fixed((size,), "indexing")
            _, low, high, _ = fixed_values.summary(index.attrs["values"])
            least = -size if node.op in (INDEX, INDEX_WRITE) else 0
            require(low >= least and high < size, f"an index lies outside an axis of {size}")


def round_scalars(build: Builder, nodes: list[Node]) -> Replacements:
    """x * 0.33333333 -> x * 0.333333, and so for sums and constants"""
    replacements = {}
    for node in nodes:
        if node.op is ADD or node.op is MUL:
            name = "scalar"
        elif fill_of(node) is not None:
            name = "values"
        else:
            continue
        if node.attrs["exact"]:
            continue
        if rounded := build.replace(node, None, **{name: round_number(node.attrs[name])}):
            replacements[node] = rounded
    return replacements
