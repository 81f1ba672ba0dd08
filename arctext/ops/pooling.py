"""Pooling, and the reductions, of which global pooling is one."""

import operator
from typing import Any

from arctext.graph.fields import flag, integer, integers, number
from arctext.graph.node import Node
from arctext.graph.op import BOOL, FLOAT, INT, Attrs, Op, alike, numeric
from arctext.graph.shapes import Shape, check_axes, check_fixed, require
from arctext.ops.windows import (
    WINDOW_FIELDS,
    Sizes,
    Window,
    overhangs,
    symmetric_window,
    window_counts,
    window_of,
)
from arctext.ops.wirings import (
    over_images,
    unordered_along_axes,
)
from arctext.sizes.formulas import is_named

# Reductions keep their axes, at size 1.


def _reduced_shape(attrs: Attrs, shape: Shape) -> Shape:
    check_axes(attrs["axes"], shape)
    return tuple([1 if axis in attrs["axes"] else size for axis, size in enumerate(shape)])


def _reduction(name: str, **record: Any) -> Op:
    fields = {"axes": integers(), **record.pop("fields", {})}
    return Op(name, _reduced_shape, fields, family="reduction", wiring=unordered_along_axes, **record)


MEAN = _reduction("Mean", keeps="uniform")
MAX, MIN = (_reduction(name, dtype=numeric, keeps="uniform") for name in ("Max", "Min"))
SUM = _reduction("Sum", dtype=numeric, keeps="zero")
PROD = _reduction("Prod", dtype=numeric)
ANY, ALL = (_reduction(name, dtype=alike(BOOL)) for name in ("Any", "All"))
LOG_SUM_EXP = _reduction("LogSumExp")
VAR, STD = (_reduction(name, fields={"correction": integer(1)}) for name in ("Var", "Std"))
NORM = _reduction("Norm", fields={"order": number(2.0)})

# Pooling


def torch_pool_window(attrs: Attrs, shape: Shape, counts: Sizes) -> tuple[Window, bool] | None:
    """The window and `ceil_mode` with which one of torch's pooling layers computes this, if one does."""
    window = window_of(attrs)
    if any(2 * before > kernel for before, kernel in zip(window.padding[::2], window.kernel)):
        return None
    if "count_include_pad" in attrs and len(shape) == 5 and any(map(operator.lt, shape[2:], window.kernel)):
        return None  # avg_pool3d wants an input no smaller than its kernel
    keeps_mode = attrs.get("count_include_pad") or is_named(shape[2:])
    modes = [attrs["ceil_mode"]] if keeps_mode else [False, True]
    for ceil_mode in modes:
        if symmetric := symmetric_window(window, shape, counts, ceil_mode):
            return symmetric, ceil_mode
    return None


def reads_input_in_every_window(window: Window, shape: Shape, counts: Sizes) -> bool:
    edges = zip(window.padding[::2], overhangs(window, shape, counts))
    axes = zip(shape[2:], counts, window.spans, window.stride, window.dilation, edges)
    for size, count, span, stride, dilation, (before, past) in axes:
        if before >= span or past >= span:
            return False
        if dilation > size:  # a window that starts early can step over so small an input
            early_starts = range(-before, 0, stride)[:count]
            if len(early_starts) > 1000 or any(start % dilation >= size for start in early_starts):
                return False
    return True


def _max_pool_shape(attrs: Attrs, shape: Shape) -> Shape:
    window = window_of(attrs)
    counts = window_counts(window, shape, attrs["ceil_mode"])
    require(reads_input_in_every_window(window, shape, counts), "a window can lie wholly in the padding")
    if attrs["ceil_mode"] and is_named(shape[2:]):  # at one size, it would become padding
        require(torch_pool_window(attrs, shape, counts), "with named sizes, ceil_mode needs padding that torch allows")
    return shape[:2] + counts


def _torch_pool_shape(attrs: Attrs, shape: Shape) -> Shape:
    result = _max_pool_shape(attrs, shape)
    require(torch_pool_window(attrs, shape, result[2:]), "torch has no pooling with this padding")
    return result


def _avg_pool_shape(attrs: Attrs, shape: Shape) -> Shape:
    window = window_of(attrs)
    require(set(window.dilation) <= {1}, "average pooling has no dilation")
    if attrs["count_include_pad"] and not attrs["ceil_mode"]:
        return shape[:2] + window_counts(window, shape)
    symmetric = window.padding[::2] == window.padding[1::2]
    require(symmetric or not attrs["count_include_pad"], "ceil_mode needs equal padding on both sides")
    return _torch_pool_shape(attrs, shape)


def as_pool(node: Node) -> tuple[Op, Attrs] | None:
    """The pooling that a node is, or that it equals because it reduces whole spatial axes."""
    if node.op is MAX_POOL or node.op is AVG_POOL:
        return node.op, node.attrs
    if node.op is not MEAN and node.op is not MAX:
        return None
    shape, axes = node.inputs[0].shape, node.attrs["axes"]
    if not 3 <= len(shape) <= 5 or min(axes) < 2 or node.dtype != FLOAT or is_named(shape):
        return None
    op = AVG_POOL if node.op is MEAN else MAX_POOL
    ones = (1,) * (len(shape) - 2)
    kernel = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))[2:]
    return op, op.defaults | Window(kernel, ones, (0, 0) * len(ones), ones)._asdict()


def _adaptive_shape(attrs: Attrs, shape: Shape) -> Shape:
    require(3 <= len(shape) <= 5 and len(attrs["counts"]) == len(shape) - 2, "out_size must keep the input's axes")
    check_fixed(shape[2:] + attrs["counts"], "pooling")
    return shape[:2] + attrs["counts"]


def regular_windows(sizes: Sizes, counts: Sizes) -> Attrs | None:
    """The kernel and stride of an adaptive pooling, if it has them.

    Window i is [floor(i * size / count), ceil((i + 1) * size / count)), which is regular for a remainder of 0 or 1.
    """
    if any(size % count > 1 or size < count for size, count in zip(sizes, counts)):
        return None
    kernel = tuple([size // count + size % count for size, count in zip(sizes, counts)])
    return {"kernel": kernel, "stride": tuple(map(operator.floordiv, sizes, counts))}


_POOL_FIELDS = WINDOW_FIELDS | {"ceil_mode": flag()}

MAX_POOL = Op("MaxPool", _max_pool_shape, _POOL_FIELDS, family="pooling", wiring=over_images, keeps="uniform")
AVG_POOL = Op(
    "AvgPool",
    _avg_pool_shape,
    _POOL_FIELDS | {"count_include_pad": flag(True)},
    family="pooling",
    wiring=over_images,
    keeps="zero",
)
MAX_POOL_INDEX = Op(
    "MaxPoolIndex",
    _torch_pool_shape,
    _POOL_FIELDS,
    family="indexing",
    wiring=over_images,
    dtype=alike(FLOAT, result=INT),
)
ADAPTIVE_AVG_POOL, ADAPTIVE_MAX_POOL = (
    Op(
        name,
        _adaptive_shape,
        family="pooling",
        implied={"counts": lambda size: size[2:]},
        wiring=over_images,
        keeps="uniform",
    )
    for name in ("AdaptiveAvgPool", "AdaptiveMaxPool")
)
