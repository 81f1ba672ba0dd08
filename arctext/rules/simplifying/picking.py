"""Picking that only moves values. ONNX has no roll and no strided view, so exporters spell them like this."""

import math

import numpy as np

from arctext import ops
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import BATCH, Shape, has_batch
from arctext.rules.simplifying.fixed_tensors import values_of
from arctext.sizes.formulas import is_named

_MOST_STEPS = 12
_MOST_POSITIONS = 2**20


def roll_by_hand(build: Builder, node: Node) -> Node | None:
    """cat(x[k:], x[:k]) -> Roll(x, -k)"""
    if len(node.inputs) != 2 or any(x.op is not ops.SLICE for x in node.inputs):
        return None
    (late, early), axis = node.inputs, node.attrs["axis"]
    source = late.inputs[0]
    if early.inputs[0] is not source or source.shape != node.shape or has_batch(node.shape[axis : axis + 1]):
        return None
    if any(x.attrs["axes"] != (axis,) or x.attrs["step"] for x in node.inputs):
        return None
    is_swapped = early.attrs["start"] == (0,) and early.attrs["stop"] == late.attrs["start"]
    return build.make(ops.ROLL, source, axes=(axis,), shifts=(-late.attrs["start"][0],)) if is_swapped else None


def index_in_order(build: Builder, node: Node) -> Node | None:
    """x[arange(batch)[:, None], arange(n)] -> Reshape(x), and so for any positions that count through all of x"""
    source, *positions = node.inputs
    sizes = source.shape[: len(positions)]
    if node.attrs["axis"] or is_named(source.shape) or math.prod(source.shape) != math.prod(node.shape):
        return None
    if sizes[0] % BATCH or has_batch(sizes[1:]) or node.shape[0] != BATCH:
        return None
    rank = len(node.shape) - len(source.shape) + len(positions)
    flat = np.zeros((2, *[1] * (rank - 1)), np.int64)
    for position, size in zip(positions, (1, *sizes[1:])):
        if (values := _first_samples(position, rank, _MOST_STEPS)) is None or values.min() < 0:
            return None
        flat = flat * size + values
    is_in_order = np.array_equal(flat.ravel(), np.arange(2 * math.prod(sizes) // BATCH))
    return build.make(ops.RESHAPE, source, size=node.shape) if is_in_order else None


def _at_two(shape: Shape) -> Shape:
    return (2, *shape[1:]) if shape[:1] == (BATCH,) else shape


def _first_samples(node: Node, rank: int, most: int) -> np.ndarray | None:
    """The values at a batch of two, if they are a * sample + b for fixed a and b. Two samples then tell them all."""
    shape = _at_two(node.shape)
    if not most or is_named(shape) or has_batch(shape) or math.prod(shape) > _MOST_POSITIONS:
        return None
    if has_batch(node.shape) and len(shape) != rank:
        return None
    if node.op is ops.CONSTANT:
        return np.broadcast_to(values_of(node), shape)
    if node.op is ops.POSITIONS:
        return np.arange(shape[0])
    is_scaled = node.op is ops.MUL and len(node.inputs) == 1
    if not is_scaled and node.op not in (ops.RESHAPE, ops.EXPAND, ops.ADD):
        return None
    ranks = [len(x.shape) if node.op is ops.RESHAPE else len(shape) for x in node.inputs[:4]]
    found = [_first_samples(x, own, most - 1) for x, own in zip(node.inputs, ranks)]
    parts = [part for part in found if part is not None]
    if len(parts) < len(node.inputs):
        return None
    if node.op is ops.RESHAPE:
        return parts[0].reshape(shape)
    number = int(node.attrs.get("scalar", 0))
    return np.broadcast_to(parts[0] * number if is_scaled else sum(parts) + number, shape)
