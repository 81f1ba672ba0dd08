"""Tables of fixed values take the movement and the simple arithmetic that is done to them."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import Shape, has_batch
from arctext.ops import fixed_values
from arctext.ops.endpoints import is_table
from arctext.ops.movement import slice_ranges
from arctext.sizes.formulas import is_named

_DTYPES = {ops.FLOAT: np.float64, ops.INT: np.int64, ops.BOOL: np.bool_}
_FUNCTIONS: dict[ops.Op, Any] = {
    ops.NOT: np.logical_not,
    ops.AND: np.logical_and,
    ops.OR: np.logical_or,
    ops.WHERE: np.where,
    ops.CAST: np.asarray,
}


@lru_cache(maxsize=16)
def _expanded(text: str) -> np.ndarray:
    return fixed_values.expand(text)


def values_of(node: Node) -> np.ndarray:
    """A Constant's values in its shape, or the one that fills it."""
    values = node.attrs["values"]
    return (_expanded(values).reshape(node.shape) if is_table(node) else np.array(values)).astype(_DTYPES[node.dtype])


def constant(build: Builder, values: np.ndarray, shape: Shape, exact: bool = False) -> Node:
    """`values` has this shape, or is one number."""
    dtype = {"b": ops.BOOL, "i": ops.INT}.get(values.dtype.kind, ops.FLOAT)
    encoded = fixed_values.encode(values.ravel(), exact)
    return build.make(ops.CONSTANT, size=shape, dtype=dtype, values=encoded, exact=exact)


def moved_table(build: Builder, node: Node) -> Node | None:
    """Permute(Constant) -> Constant and Slice(Constant) -> Constant"""
    source = node.inputs[0]
    if not is_table(source) or is_named([*node.shape, *node.attrs.get("start", ())]):
        return None
    if node.op is ops.PERMUTE:
        values = values_of(source).transpose(node.attrs["axes"])
    else:
        ranges = slice_ranges(node.attrs, source.shape)
        values = values_of(source)[tuple(slice(kept.start, kept.stop, kept.step) for kept in ranges)]
    return constant(build, values, node.shape, source.attrs["exact"])


def repeated_table(build: Builder, node: Node) -> Node | None:
    """Constant([[1, 2], [1, 2]]) -> Expand(Constant([1, 2])), along each axis on which it only repeats"""
    if not is_table(node) or len(node.shape) < 2:
        return None
    values = whole = _expanded(node.attrs["values"]).reshape(node.shape)
    for axis in range(values.ndim):
        first = values.take([0], axis)
        if values.shape[axis] > 1 and (values.take([1], axis) == first).all() and (values == first).all():
            values = first
    if values is whole:
        return None
    table = constant(build, values.astype(_DTYPES[node.dtype]), values.shape, node.attrs["exact"])
    return build.make(ops.EXPAND, table, size=node.shape)


def logic_of_tables(build: Builder, node: Node) -> Node | None:
    """where(Constant, Constant, Constant) -> Constant, and so for the other operations that make masks"""
    if has_batch(node.shape) or any(x.op is not ops.CONSTANT or x.attrs["exact"] for x in node.inputs):
        return None
    if math.prod(node.shape) > max([math.prod(x.shape) for x in node.inputs]) or node.attrs.get("scalar") is not None:
        return None
    values: np.ndarray = np.asarray(_FUNCTIONS[node.op](*map(values_of, node.inputs))).astype(_DTYPES[node.dtype])
    return constant(build, np.broadcast_to(values, node.shape) if values.ndim else values, node.shape)
