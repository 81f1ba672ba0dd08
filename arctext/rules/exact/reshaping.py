"""Reshape, Permute and Expand."""

import math

from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.graph.shapes import has_batch
from arctext.ops import CONSTANT, EXPAND, PERMUTE, RESHAPE

_MOST_FUNCTIONS = 4


def same_size(build: Builder, node: Node) -> Node | None:
    """Reshape(x) -> x, if the size stays. So too for Slice and Pad."""
    return node.inputs[0] if node.inputs[0].shape == node.shape else None


def merge_reshape(build: Builder, node: Node) -> Node | None:
    """Reshape(Reshape(x)) -> Reshape(x), and Reshape(Constant) -> Constant"""
    source = node.inputs[0]
    if source.op is RESHAPE:
        return build.make(RESHAPE, source.inputs[0], size=node.shape)
    if source.op is CONSTANT:
        return build.make(CONSTANT, **source.attrs | {"size": node.shape})
    return None


def reshape_parameter_first(build: Builder, node: Node) -> Node | None:
    """Reshape(1 + gamma) -> 1 + Reshape(gamma), for a parameter or a constant under a few functions of one value"""
    source = innermost = node.inputs[0]
    for _ in range(_MOST_FUNCTIONS):
        if not (innermost.op.pointwise and len(innermost.inputs) == 1):
            break
        innermost = innermost.inputs[0]
    if not source.inputs or innermost.inputs or has_batch(innermost.shape):
        return None
    return build.make(source.op, build.make(RESHAPE, source.inputs[0], size=node.shape), **source.attrs)


def merge_permute(build: Builder, node: Node) -> Node | None:
    """Permute(Permute(x)) -> Permute(x)"""
    source = node.inputs[0]
    if source.op is not PERMUTE:
        return None
    axes = tuple([source.attrs["axes"][axis] for axis in node.attrs["axes"]])
    return build.make(PERMUTE, source.inputs[0], axes=axes)


def permute_of_ones(build: Builder, node: Node) -> Node | None:
    """Permute(x) -> Reshape(x), if only axes of size 1 move. Otherwise those axes keep their own order."""
    source, axes = node.inputs[0], node.attrs["axes"]
    moved = [axis for axis in axes if source.shape[axis] != 1]
    if moved == sorted(moved):
        return build.make(RESHAPE, source, size=node.shape)
    if len(moved) == len(axes):
        return None
    ones = iter(sorted(set(axes) - set(moved)))
    return build.replace(node, axes=tuple([axis if axis in moved else next(ones) for axis in axes]))


def idle_expand(build: Builder, node: Node) -> Node | None:
    """Expand(x) -> Reshape(x), if it repeats nothing"""
    source = node.inputs[0]
    return build.make(RESHAPE, source, size=node.shape) if math.prod(source.shape) == math.prod(node.shape) else None


def merge_expand(build: Builder, node: Node) -> Node | None:
    """Expand(Expand(x)) -> Expand(x), and x loses its leading axes of size 1"""
    source = node.inputs[0]
    if source.op is EXPAND:
        source = source.inputs[0]
    return build.replace(node, [without_leading_ones(build, source)])


def without_leading_ones(build: Builder, node: Node) -> Node:
    shape = node.shape
    while shape and shape[0] == 1:
        shape = shape[1:]
    return node if shape == node.shape else build.make(RESHAPE, node, size=shape)
