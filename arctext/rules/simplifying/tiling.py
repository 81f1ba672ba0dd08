"""Windows that cover an image exactly once. They can be spelt as a pooling or a convolution, or by reshaping."""

import math
from collections.abc import Sequence

from arctext.graph.node import Node
from arctext.graph.shapes import Shape
from arctext.rules.simplifying.arrangement import Part
from arctext.rules.strided import View, boundaries, coalesced, cut_at_axes, whole
from arctext.sizes.primes import stands_for_name


def tiles(node: Node) -> bool:
    """Whether a node's windows cover its input exactly once."""
    attrs = node.attrs
    for side, count, size, stride in zip(node.inputs[0].shape[2:], node.shape[2:], attrs["kernel"], attrs["stride"]):
        if side != count * size or (count > 1 and size != stride):
            return False
    return not any(attrs["padding"]) and max(attrs["dilation"]) == 1


def tiled_shape(node: Node) -> Shape:
    """The shape of such a node's input, with each side cut into the number of tiles and the size of one."""
    shape = node.inputs[0].shape[:2]
    for count, size in zip(node.shape[2:], node.attrs["kernel"]):
        shape += (count, size)
    return shape


def window_over(view: View, parts: Sequence[Part], channels: bool) -> Shape | None:
    """The kernel, if the parts are windows that tile a whole image, over all its channels or one at a time."""
    shape = view.base.shape
    if not 3 <= len(shape) <= 5 or not _reads_each_value_once(view):
        return None
    pieces = coalesced([(part.size, part.strides[0]) for part in parts])
    size_at_stride = {stride: size for size, stride in cut_at_axes(pieces, shape, 0)}
    strides = boundaries(shape)

    kernel = []
    for side, stride in zip(shape[2:], strides[2:]):
        size = size_at_stride.get(stride, 1) if side > 1 else 1
        if size > 1 and (size >= side or side % size or stands_for_name(size)):
            return None
        kernel.append(size)
    expected = coalesced([(shape[1] if channels else 1, strides[1]), *zip(kernel, strides[2:])])
    if pieces != expected or max(kernel) == 1:
        return None
    return tuple(kernel)


def _reads_each_value_once(view: View) -> bool:
    if view.offset or not view.distinct == math.prod(view.base.shape) == math.prod(view.shape):
        return False
    in_memory_order = sorted(view.pieces, key=lambda piece: -piece[1])
    return coalesced(in_memory_order) == whole(view.base).pieces
