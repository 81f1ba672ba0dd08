"""ONNX's resizing and sampling. What torch's `interpolate` does not have is read as picking and mixing neighbours."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import limits
from arctext.formats.onnx.table import Context, axis_in, reads
from arctext.formats.recording import is_live
from arctext.graph.shapes import require

_LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}
_ROUNDING: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda points: np.ceil(points - 0.5),
    "round_prefer_ceil": lambda points: np.floor(points + 0.5),
}


@reads("Upsample", plain="scales")
def _upsample(c: Context, x: Tensor, scales: list[float], *, mode: str = "nearest") -> Tensor:
    return _resized(x, scales, None, mode, "asymmetric", "floor")


@reads("Resize", plain="roi scales sizes")
def _resize(
    c: Context,
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    if c.opset == 10:  # its second operand is the scales
        require(mode != "nearest" or min(roi) >= 1, "opset 10 does not say which pixel is nearest when shrinking")
        return _upsample(c, x, roi, mode=mode)
    require(keep_aspect_ratio_policy == "stretch", "keeping the aspect ratio is not described")
    kernel = (-0.5, 1) if antialias else (-0.75, 0)  # torch's
    require(mode != "cubic" or (cubic_coeff_a, exclude_outside) == kernel, "this cubic kernel is not described")
    shape = c.batching.shape(x)
    given: list[Any] = list(shape) if sizes else [1.0] * x.dim()
    for axis, value in zip(axes or range(x.dim()), sizes or scales, strict=True):
        given[axis_in(axis, x.dim())] = value
    if sizes:
        given = [own if wanted == in_file else wanted for own, in_file, wanted in zip(x.shape, shape, given)]
    scales, sizes = (None, given) if sizes else (given, None)
    if not antialias:
        return _resized(x, scales, sizes, mode, coordinate_transformation_mode, nearest_mode)
    options = _torch_options(x, scales, sizes, mode, coordinate_transformation_mode, nearest_mode)
    is_torchs = exclude_outside and is_live(x) and options.get("align_corners") is False
    require(is_torchs, "antialiasing is described only of images, with half_pixel coordinates and exclude_outside")
    return F.interpolate(x, sizes and sizes[2:], scales and scales[2:], antialias=True, **options)


def _resized(x: Tensor, scales: Any, sizes: Any, mode: str, coordinates: str, rounding: str) -> Tensor:
    if options := _torch_options(x, scales, sizes, mode, coordinates, rounding):
        if not is_live(x):
            count = math.prod(sizes) if sizes else x.numel() * math.prod(scales)
            limits.check(count, limits.FIXED_VALUES, "fixed values")
        return F.interpolate(x, sizes and sizes[2:], scales and scales[2:], **options)
    require(mode in ("nearest", "linear"), f"{mode[:20]} resizing with {coordinates[:30]} coordinates is not described")
    for axis, size in enumerate(x.shape):
        if sizes[axis] != size if sizes else scales[axis] != 1:
            scale = sizes[axis] / size if sizes else scales[axis]
            count = sizes[axis] if sizes else math.floor(size * scale)
            limits.check(count * (1 if is_live(x) else x.numel() // size), limits.FIXED_VALUES, "fixed values")
            x = _sampled(x, axis, _points(coordinates, size, count, scale), mode, rounding)
    return x


def _torch_options(x: Tensor, scales: Any, sizes: Any, mode: str, coordinates: str, rounding: str) -> dict[str, Any]:
    """The arguments with which `interpolate` reads the same points, if there are any."""
    if x.dim() not in _LINEAR or (list(x.shape[:2]) != sizes[:2] if sizes else scales[:2] != [1, 1]):
        return {}
    if mode == "nearest":
        is_whole = all(n % size == 0 for n, size in zip(sizes, x.shape)) if sizes else all(n % 1 == 0 for n in scales)
        is_centred = coordinates in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
        if (coordinates, rounding) == ("asymmetric", "floor") or (is_centred and is_whole):
            return {"mode": "nearest"}
        return {"mode": "nearest-exact"} if (coordinates, rounding) == ("half_pixel", "round_prefer_ceil") else {}
    name = _LINEAR[x.dim()] if mode == "linear" else "bicubic" if (mode, x.dim()) == ("cubic", 4) else None
    lengths = sizes[2:] if sizes else [size * scale for size, scale in zip(x.shape[2:], scales[2:])]
    if not sizes and any(
        scale != 1 and math.floor(n) == size for n, size, scale in zip(lengths, x.shape[2:], scales[2:])
    ):
        return {}  # torch copies an axis whose size stays
    if name and coordinates == "align_corners":
        return {"mode": name, "align_corners": True}
    is_centred = coordinates == "half_pixel" or (coordinates == "pytorch_half_pixel" and min(lengths) >= 2)
    return {"mode": name, "align_corners": False} if name and is_centred else {}


def _points(coordinates: str, size: int, count: int, scale: float) -> np.ndarray:
    """Where each result lies on the input's axis, by the formulas of the operator's specification."""
    at, length = np.arange(count, dtype=np.float64), size * scale
    if coordinates == "asymmetric":
        return at / scale
    if coordinates == "align_corners":
        return at * (size - 1) / (count - 1) if count > 1 else at * 0
    if coordinates == "tf_half_pixel_for_nn":
        return (at + 0.5) / scale
    if coordinates == "half_pixel_symmetric":
        return size / 2 * (1 - count / length) + (at + 0.5) / scale - 0.5
    require(coordinates in ("half_pixel", "pytorch_half_pixel"), f"{coordinates[:30]} coordinates are not described")
    return at * 0 if coordinates == "pytorch_half_pixel" and count == 1 else (at + 0.5) / scale - 0.5


def _sampled(x: Tensor, axis: int, points: np.ndarray, mode: str, rounding: str) -> Tensor:
    def picked(positions: np.ndarray) -> Tensor:
        return x.index_select(axis, torch.from_numpy(positions.clip(0, x.shape[axis] - 1).astype(np.int64)))

    points = points.round(9)  # so that a point which lies on a pixel, or between two, does so exactly
    if mode == "nearest":
        return picked(_ROUNDING[rounding](points))
    before = np.floor(points)
    shares = torch.from_numpy(points - before).to(x.dtype).reshape(-1, *[1] * (x.dim() - 1 - axis))
    return picked(before) * (1 - shares) + picked(before + 1) * shares


@reads("GridSample")
def _grid_sample(
    c: Context, x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    if c.batching.axis(x) == 0 and c.batching.axis(grid) is None:
        grid = c.batching.repeated(grid, 0, x.shape[0])
    mode = mode if mode.startswith(("bi", "nearest")) else f"bi{mode}"
    return F.grid_sample(x, grid, mode, padding_mode, bool(align_corners))
