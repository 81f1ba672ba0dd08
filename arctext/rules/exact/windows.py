"""Convolution and pooling: one spelling for the windows that read the same positions."""

import math

from arctext.graph.node import Node
from arctext.graph.op import Attrs, Op
from arctext.graph.rewrite import Builder
from arctext.ops import ADAPTIVE_AVG_POOL, AVG_POOL, CONSTANT, MAX, MAX_POOL, MEAN, PAD
from arctext.ops.endpoints import fill_of
from arctext.ops.movement import constant_padding, pad_amounts
from arctext.ops.pooling import reads_input_in_every_window, regular_windows
from arctext.ops.windows import Sizes, canonical_window, one_channel, overhangs, window_of
from arctext.sizes.formulas import is_named


def tidy_window(build: Builder, node: Node) -> Node | None:
    """Conv(x, window) -> Conv(x, canonical window)

    A 7x7 kernel on a 7x7 map reads the same values at any stride, so the text says stride 1.
    """
    window = window_of(node.attrs)
    canonical = canonical_window(window, one_channel(node.inputs[0].shape), node.shape[2:])
    return None if canonical == window else build.replace(node, None, **canonical._asdict())


def pad_into_conv(build: Builder, node: Node) -> Node | None:
    """Conv(Pad(x, c)) -> Conv(x, more padding, pad_value=c). Without padding, the value is 0."""
    source, attrs = node.inputs[0], node.attrs
    value = _spatial_padding(source) if source.op is PAD else None
    if value is not None and (value == attrs["pad_value"] or not any(attrs["padding"])):
        operands = [*source.inputs, *node.inputs[1:]]
        return build.replace(node, operands, padding=_widened(attrs, source), pad_value=value)
    if attrs["pad_value"] and not any(attrs["padding"]):
        return build.replace(node, pad_value=0.0)
    return None


def centre_on_zeros(build: Builder, node: Node) -> Node | None:
    """Conv(0, any padding) -> Conv(0, a centred kernel's padding), since padded zeros are just more zeros"""
    source = node.inputs[0]
    if source.op is not CONSTANT or not fill_of(source) == node.attrs["pad_value"] == 0:
        return None
    window = window_of(node.attrs)
    extents = map(sum, zip(source.shape[2:], window.padding[::2], window.padding[1::2]))
    margins = [(span - 1) // 2 for span in window.spans]
    sizes = tuple([extent - 2 * margin for extent, margin in zip(extents, margins)])
    if sizes == source.shape[2:]:
        return None
    zeros = build.make(CONSTANT, size=source.shape[:2] + sizes, values=0.0)
    padding = tuple([margin for margin in margins for _ in range(2)])
    return build.replace(node, [zeros, *node.inputs[1:]], padding=padding)


def ceil_mode_as_padding(build: Builder, node: Node) -> Node | None:
    """Pool(x, ceil_mode) -> Pool(x, more padding), where that is exact. What no window notices is cleared."""
    window, shape, counts = window_of(node.attrs), node.inputs[0].shape, node.shape[2:]
    changes: Attrs = {"ceil_mode": False}
    if node.op is AVG_POOL:
        ends = list(zip(overhangs(window, shape, counts), window.padding[1::2]))
        reads_padding = any(window.padding[::2]) or any(min(overhang, after) > 0 for overhang, after in ends)
        reads_beyond = any(overhang > after for overhang, after in ends)
        changes["count_include_pad"] = node.attrs["count_include_pad"] if reads_padding else not reads_beyond
        if changes["count_include_pad"] and reads_beyond:  # it counts the padding, but not what lies beyond
            return None
    return build.replace(node, None, **changes, **canonical_window(window, one_channel(shape), counts)._asdict())


def pad_into_pool(build: Builder, node: Node) -> Node | None:
    """AvgPool(Pad(x, 0)) -> AvgPool(x, more padding), and MaxPool(Pad(x, -inf)) -> MaxPool(x, more padding)"""
    source = node.inputs[0]
    if source.op is not PAD or not takes_padding(node.op, node.attrs, source, node.shape[2:]):
        return None
    return build.replace(node, source.inputs, padding=_widened(node.attrs, source))


def global_pool(build: Builder, node: Node) -> Node | None:
    """AvgPool(x) -> Mean(x) and MaxPool(x) -> Max(x), if each axis is either covered by one window or left alone"""
    source, window = node.inputs[0], window_of(node.attrs)
    if node.attrs.get("count_include_pad") and any(window.padding):
        return None
    axes = []
    past = overhangs(window, source.shape, node.shape[2:])
    sides = zip(source.shape[2:], node.shape[2:], window.kernel, window.dilation, past)
    for axis, (size, count, kernel, dilation, overhang) in enumerate(sides, 2):
        if count == 1 and overhang >= 0 and (dilation == 1 or size == 1):
            axes.append(axis)
        elif kernel > 1 or count != size:
            return None
    return build.make(MEAN if node.op is AVG_POOL else MAX, source, axes=tuple(axes))


def regular_adaptive_pool(build: Builder, node: Node) -> Node | None:
    """AdaptiveAvgPool(x) -> AvgPool(x), if its windows have one size and one stride. So too for the maximum."""
    regular = regular_windows(node.inputs[0].shape[2:], node.shape[2:])
    if not regular:
        return None
    return build.make(AVG_POOL if node.op is ADAPTIVE_AVG_POOL else MAX_POOL, node.inputs[0], **regular)


def takes_padding(op: Op, attrs: Attrs, pad: Node, counts: Sizes) -> bool:
    """Whether a pooling computes the same with the Pad before it as its own padding."""
    value = _spatial_padding(pad)
    if op is AVG_POOL:
        return value == 0 and attrs["count_include_pad"] and not attrs["ceil_mode"]
    if value != -math.inf:
        return False
    window = window_of(attrs)._replace(padding=_widened(attrs, pad))
    return reads_input_in_every_window(window, pad.inputs[0].shape, counts)


def _spatial_padding(pad: Node) -> float | None:
    """The value that a Pad node adds, if it adds one around its spatial axes alone, by fixed amounts."""
    value = constant_padding(pad)
    if value is None or is_named(pad_amounts(pad)):
        return None
    return value if min(pad.attrs["axes"]) > 1 else None


def _widened(attrs: Attrs, pad: Node) -> Sizes:
    return tuple(own + more for own, more in zip(attrs["padding"], pad_amounts(pad)[4:]))
