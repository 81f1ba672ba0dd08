"""Resizing, sampling at given points, and going between an image and its patches."""

import math
from dataclasses import replace

from arctext.graph.fields import Field, choice, flag, integers_text, read_number, split_parts
from arctext.graph.node import Node
from arctext.graph.op import Attrs, Op
from arctext.graph.shapes import Shape, check_fixed, require
from arctext.graph.wiring import Blocks, Labels, Wiring
from arctext.ops.windows import WINDOW_FIELDS, window_counts, window_of
from arctext.ops.wirings import (
    numbered,
    over_images,
)
from arctext.sizes.formulas import Formula

EXACT_DENOMINATOR = 2**16  # a float holds a size times such a fraction without rounding
_COUNTS = {"counts": lambda size: size[2:]}
# Every digit of a factor is kept: the last ones decide which pixel is nearest.
_FACTORS = Field(lambda text: tuple(map(read_number, split_parts(text))), lambda v: "-".join(map(repr, v)), ())


def scaled(size: int, factor: float) -> float:
    """The side that a resizing by this factor gives. A named one stays named if no rounding can move it."""
    if not math.isfinite(factor):
        return factor
    numerator, denominator = factor.as_integer_ratio()
    if isinstance(size, Formula) and denominator <= EXACT_DENOMINATOR:
        return size * numerator // denominator
    return int(size) * factor // 1


def _resize_shape(attrs: Attrs, shape: Shape) -> Shape:
    mode, counts, factors = attrs["mode"], attrs["counts"], attrs["factors"]
    require(3 <= len(shape) <= 5 and len(counts) == len(shape) - 2, "out_size must keep the input's axes")
    check_fixed(shape[2:] + counts, "resizing")
    smooth = mode in ("Linear", "Cubic")
    require(smooth or not attrs["align_corners"], "align_corners needs mode Linear or Cubic")
    require(len(shape) == 4 or mode != "Cubic", "mode Cubic needs two spatial axes")
    require((len(shape) == 4 and smooth) or not attrs["antialias"], "antialias needs Linear or Cubic on two axes")
    if factors:
        reached = [count == scaled(size, factor) for size, factor, count in zip(shape[2:], factors, counts)]
        require(len(factors) == len(counts) and all(reached), "the factors do not give out_size")
    return shape[:2] + counts


def _grid_sample_shape(attrs: Attrs, shape: Shape, grid: Shape) -> Shape:
    fits = len(shape) == len(grid) and grid[:1] == shape[:1] and grid[-1:] == (len(shape) - 2,)
    require(len(shape) in (4, 5) and fits, "the grid must hold one point for each output position of each sample")
    require(len(shape) == 4 or attrs["mode"] != "Cubic", "mode Cubic needs two spatial axes")
    return shape[:2] + grid[1:-1]


def _patches_shape(attrs: Attrs, shape: Shape) -> Shape:
    window = window_of(attrs)
    require(len(shape) == 4, "patches come from channels and two spatial axes")
    require(window.padding[::2] == window.padding[1::2], "the padding must be equal on both sides")
    return shape[0], shape[1] * math.prod(window.kernel), math.prod(window_counts(window, shape))


def _unpatch_shape(attrs: Attrs, shape: Shape) -> Shape:
    require(len(shape) == 3, "the patches must have three axes")
    image = (shape[0], shape[1] // math.prod(attrs["kernel"]), *attrs["counts"])
    require(_patches_shape(attrs, image) == shape, "the patches do not cover out_size")
    return image


def _grid_sample_wiring(node: Node) -> Wiring:
    points = numbered(len(node.shape) - 2)
    return Wiring([("sample", "channel"), ("sample", *points)], ("sample", "channel", *points))


def _patch_labels(node: Node, image: Shape) -> Labels:
    return "sample", Blocks([("channel", image[1]), (None, math.prod(node.attrs["kernel"]))])


def _unfold_wiring(node: Node) -> Wiring:
    return Wiring([("sample", "channel")], _patch_labels(node, node.inputs[0].shape))


def _fold_wiring(node: Node) -> Wiring:
    return Wiring([_patch_labels(node, node.shape)], ("sample", "channel"))


RESIZE = Op(
    "Resize",
    _resize_shape,
    {
        "mode": choice("Nearest", "NearestExact", "Linear", "Cubic"),
        "align_corners": flag(),
        "antialias": flag(),
        "factors": _FACTORS,
    },
    family="resampling",
    implied=_COUNTS,
    wiring=over_images,
    keeps="zero",
)
GRID_SAMPLE = Op(
    "GridSample",
    _grid_sample_shape,
    {
        "mode": choice("Nearest", "Linear", "Cubic"),
        "outside": choice("Zeros", "Border", "Reflection", default="Zeros"),
        "align_corners": flag(),
    },
    (2, 2),
    wiring=_grid_sample_wiring,
    family="resampling",
)
UNFOLD = Op("Unfold", _patches_shape, WINDOW_FIELDS, family="resampling", wiring=_unfold_wiring, keeps="zero")
# Its input has one spatial axis and its window two, so a lone number cannot stand for each axis.
_PAIRS = {name: Field(kind.read, integers_text) for name, kind in WINDOW_FIELDS.items()}
FOLD = Op(
    "Fold",
    _unpatch_shape,
    _PAIRS | {"kernel": replace(WINDOW_FIELDS["kernel"], per_axis=0)},
    family="resampling",
    wiring=_fold_wiring,
    implied=_COUNTS,
)
