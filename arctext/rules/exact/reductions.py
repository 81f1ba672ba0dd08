"""Reductions."""

from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.ops import PAD, RESHAPE
from arctext.ops.pooling import as_pool
from arctext.ops.windows import Sizes
from arctext.rules.exact.windows import takes_padding
from arctext.sizes.formulas import surely_at_least


def tidy_axes(build: Builder, node: Node) -> Node | None:
    """Var(x, axes) -> Var(x, those of the axes that are longer than 1, in order)"""
    return build.replace(node, axes=_long_axes(node) or tuple(sorted(node.attrs["axes"])))


def merge_reduction(build: Builder, node: Node) -> Node | None:
    """Mean(Mean(x)) -> Mean(x), Mean(flatten(x)) -> flatten(Mean(x)), and Mean(x) -> x over axes of size 1"""
    op, source, axes = node.op, node.inputs[0], _long_axes(node)
    if not axes:
        return source
    if source.op is op:
        return build.make(op, source.inputs[0], axes=axes + source.attrs["axes"])
    if source.op is RESHAPE and (earlier := _axes_before_reshape(source, axes)):
        return build.make(RESHAPE, build.make(op, source.inputs[0], axes=earlier), size=node.shape)
    return build.replace(node, axes=axes)


def padded_reduction(build: Builder, node: Node) -> Node | None:
    """Mean(Pad(x)) -> AvgPool(Pad(x)), if the pooling can then take the padding. So too for the maximum."""
    source = node.inputs[0]
    if source.op is PAD and (pool := as_pool(node)) and takes_padding(*pool, source, node.shape[2:]):
        return build.make(pool[0], source, **pool[1])
    return None


def _long_axes(node: Node) -> Sizes:
    return tuple(sorted(axis for axis in node.attrs["axes"] if not surely_at_least(1, node.inputs[0].shape[axis])))


def _axes_before_reshape(reshape: Node, axes: Sizes) -> Sizes | None:
    """If `axes` are all the trailing axes that a reshape made, the axes that it made them from."""
    before, after, first = reshape.inputs[0].shape, reshape.shape, axes[0]
    trailing = all(axis in axes or after[axis] == 1 for axis in range(first, len(after)))
    return tuple(range(first, len(before))) if trailing and before[:first] == after[:first] else None
