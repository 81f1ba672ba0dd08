"""ONNX's resizing and sampling. What torch's `interpolate` does not have is read as picking and mixing neighbours.

A comparison of named sizes would become a condition of the text, so this asks only what is surely so.
"""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import limits
from arctext.formats.onnx.pixels import Side, points, runtime_count, runtime_pixels, same_pixels, scale_of, within
from arctext.formats.onnx.table import Context, axis_in, reads
from arctext.formats.recording import is_live
from arctext.graph.shapes import batched, require
from arctext.ops.resampling import EXACT_DENOMINATOR
from arctext.sizes.formulas import is_named, surely_at_least, surely_equal

_LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}
_CENTRED = ("half_pixel", "pytorch_half_pixel")
_LARGE_SIDE = 2**12


class Method(NamedTuple):
    mode: str
    coordinates: str = "asymmetric"
    rounding: str = "by_direction"
    cubic_coefficient: float = -0.75
    excludes_outside: bool = False
    antialias: bool = False


@reads("Upsample", plain="scales")
def _upsample(c: Context, x: Tensor, scales: list[float], *, mode: str = "nearest") -> Tensor:
    sides = [_scaled_side(size, scale) for size, scale in zip(x.shape, scales, strict=True)]
    return _resized(x, sides, Method(mode))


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
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    if c.opset == 10:  # its second operand is the scales
        return _upsample(c, x, roi, mode=mode)
    coordinates = coordinate_transformation_mode
    require(keep_aspect_ratio_policy == "stretch", "keeping the aspect ratio is not described")
    require(coordinates != "tf_crop_and_resize", f"{coordinates} coordinates are not described")
    in_file = c.batching.shape(x)
    sides = [Side(size, size, None if sizes else 1.0) for size in x.shape]
    for axis, value in zip(axes or range(x.dim()), sizes or scales, strict=True):
        axis = axis_in(axis, x.dim())
        if not sizes:
            sides[axis] = _scaled_side(x.shape[axis], value)
        elif not surely_equal(value, in_file[axis]):
            sides[axis] = Side(x.shape[axis], value)
    method = Method(mode, coordinates, nearest_mode, cubic_coeff_a, bool(exclude_outside), bool(antialias))
    return _resized(x, sides, method)


def _scaled_side(size: int, scale: Any) -> Side:
    factor = float(np.float32(float(scale)))
    require(0 < factor < math.inf, f"a scale cannot be {factor}")
    if factor == 1:
        return Side(size, size, factor)
    if not is_named([size]):
        return Side(size, runtime_count(size, factor), factor)
    ratio = Fraction(factor).limit_denominator(EXACT_DENOMINATOR)
    if ratio != factor:
        ratio = Fraction(factor).limit_denominator(1000)
        largest = _largest_size_by_ratio(factor, ratio)
        require(largest >= _LARGE_SIDE, f"no formula gives the sizes that a scale of {factor:.7g} does: use --input")
        fits = largest == limits.NAMED_SIZE or size <= largest
        require(fits, f"beyond {largest}, float32 rounds the size that a scale of {factor:.7g} gives")
    return Side(size, size * ratio.numerator // ratio.denominator, factor)


def _largest_size_by_ratio(factor: float, ratio: Fraction) -> int:
    """Up to which size a product with the factor, in float32, has the whole part of a product with the ratio."""
    for start in range(0, limits.NAMED_SIZE, 2**18):
        sizes = np.arange(start, start + 2**18)
        by_factor = np.floor(sizes.astype(np.float32) * np.float32(factor))
        by_ratio = sizes * ratio.numerator // ratio.denominator
        differs = by_factor != by_ratio
        if differs.any():
            return start + int(differs.argmax()) - 1
    return limits.NAMED_SIZE


def _resized(x: Tensor, sides: list[Side], method: Method) -> Tensor:
    require(method.mode in ("nearest", "linear", "cubic"), f"{method.mode[:20]} resizing is not described")
    require(all(side.is_idle or not batched(side.size) for side in sides), "it resizes the batch axis")
    require(all(side.count > 0 for side in sides), "its result holds no values")
    require(not (method.antialias and method.mode == "nearest"), "the nearest pixel cannot be antialiased")
    if all(surely_equal(side.count, side.size) for side in sides):
        return x  # onnxruntime copies it, whatever the scales
    if not (is_live(x) or any(side.is_named for side in sides)):
        limits.check(math.prod(max(side.size, side.count) for side in sides), limits.FIXED_VALUES, "fixed values")
    is_image = x.dim() in _LINEAR and sides[0].is_idle and sides[1].is_idle
    if is_image:
        result = _interpolated(x, sides[2:], method)
        if result is not None:
            return result
    for axis, side in enumerate(sides):
        if not side.is_idle:
            # onnxruntime copies the whole if every size stays. When it antialiases, it copies each axis that stays.
            is_copied = _all_stay([side] if method.antialias else sides)
            x = _sampled(x, axis, side, method, is_copied)
    return x


# As torch's own resizing


def _interpolated(x: Tensor, sides: list[Side], method: Method) -> Tensor | None:
    """The result of `interpolate`, if some call of it reads the same points."""
    factors = [_torch_factor(side) for side in sides]
    if any(side.factor and not factor for side, factor in zip(sides, factors)):
        return None
    sides = [side._replace(factor=factor) for side, factor in zip(sides, factors)]
    target: dict[str, Any] = {"scale_factor": factors} if all(factors) else {"size": [side.count for side in sides]}
    if method.mode == "nearest":
        mode = _nearest_mode(sides, method)
        return F.interpolate(x, **target, mode=mode) if mode else None
    if not _has_torch_kernel(x, sides, method):
        return None
    if method.coordinates == "pytorch_half_pixel":
        for axis, side in enumerate(sides, 2):
            if _may_become_one_pixel(side):
                x = _first_pixel_if_one(x, axis, side)
    mode = _LINEAR[x.dim()] if method.mode == "linear" else "bicubic"
    is_aligned = method.coordinates == "align_corners"
    return F.interpolate(x, **target, mode=mode, align_corners=is_aligned, antialias=method.antialias)


def _torch_factor(side: Side) -> float | None:
    """A factor that is the file's in float32, and from which torch, in float64, gets the same count."""
    if side.factor is None:
        return None
    if side.is_named:
        return side.factor if side.factor.as_integer_ratio()[1] <= EXACT_DENOMINATOR else None
    shortest = float(str(np.float32(side.factor)))
    ratio = side.count / side.size
    for factor in side.factor, shortest, ratio, math.nextafter(ratio, math.inf):
        if math.floor(side.size * factor) == side.count and math.isclose(factor, side.factor, rel_tol=2e-7):
            return factor
    return None


def _nearest_mode(sides: list[Side], method: Method) -> str | None:
    kind = method.coordinates, method.rounding
    is_centred = method.coordinates in _CENTRED and method.rounding.startswith("round")
    modes = []
    if kind in (("asymmetric", "floor"), ("asymmetric", "by_direction")):
        modes.append("nearest")
    if is_centred and all(side.multiple for side in sides):
        modes.append("nearest")
    if kind == ("half_pixel", "round_prefer_ceil"):
        modes.append("nearest-exact")
    return next((mode for mode in modes if all(same_pixels(side, mode, *kind) for side in sides)), None)


def _has_torch_kernel(x: Tensor, sides: list[Side], method: Method) -> bool:
    kernel = (-0.5, True) if method.antialias else (-0.75, False)
    if method.mode == "cubic" and (x.dim() != 4 or (method.cubic_coefficient, method.excludes_outside) != kernel):
        return False
    is_by_torch = method.coordinates == "pytorch_half_pixel"
    if method.antialias:
        if is_by_torch and any(map(_may_become_one_pixel, sides)):
            return False
        if x.dim() != 4 or (surely_equal(sides[1].count, 1) and not surely_equal(sides[0].count, 1)):
            return False  # torch gives each row of a result that is one pixel wide the first row's value
        if not (method.excludes_outside and is_live(x) and method.coordinates in _CENTRED):
            return False
    if is_by_torch and any(_may_become_one_pixel(side) and not is_named([side.count]) for side in sides):
        return False
    if method.coordinates == "align_corners":
        return True  # the factors give only the sizes
    # torch copies an axis whose size stays, which onnxruntime does only when it antialiases.
    return method.coordinates in _CENTRED and (method.antialias or not any(side.may_stay for side in sides))


def _may_become_one_pixel(side: Side) -> bool:
    return not (surely_at_least(side.count, 2) or surely_at_least(side.count, side.size) or (side.factor or 0) >= 1)


def _first_pixel_if_one(x: Tensor, axis: int, side: Side) -> Tensor:
    """Where the result has one pixel, pytorch_half_pixel takes the first one, and torch itself the middle."""
    has_several = torch.full((), side.count, dtype=torch.int64) > 1
    return x.index_select(axis, torch.arange(side.size) * has_several)


# Pixel by pixel


def _all_stay(sides: list[Side]) -> Tensor | None:
    """Whether every size stays, or None if some size surely changes."""
    moved = [side for side in sides if not side.is_idle]
    if not any(side.may_stay for side in moved):
        return None
    if not all(side.is_named or side.count == side.size for side in moved):
        return None
    changes = [torch.full((), side.count - side.size, dtype=torch.int64).abs() for side in moved]
    return torch.stack(changes).sum() == 0


def _sampled(x: Tensor, axis: int, side: Side, method: Method, is_copied: Tensor | None) -> Tensor:
    def unless_copied(places: Tensor) -> Tensor:
        return places if is_copied is None else torch.where(is_copied, torch.arange(side.count), places)

    def along_axis(shares: Tensor) -> Tensor:
        return shares.to(x.dtype).reshape(-1, *[1] * (x.dim() - 1 - axis))

    def picked(places: Tensor) -> Tensor:
        return x.index_select(axis, within(places, side.size))

    if method.mode == "nearest":
        return x.index_select(axis, unless_copied(runtime_pixels(side, method.coordinates, method.rounding)))
    require(x.is_floating_point(), "mixing the pixels of integers is not described")
    places = unless_copied(points(side, method.coordinates, torch.float64))
    if not is_live(places):
        places = places.round(decimals=9)  # so that a point which lies on a pixel does so exactly
    if method.antialias:
        return _antialiased(x, axis, side, places, method)
    before = places.floor()
    if method.mode == "linear":
        shares = along_axis(places - before)
        return picked(before) * (1 - shares) + picked(before + 1) * shares
    neighbours = [before + offset for offset in (-1, 0, 1, 2)]
    weights = [_kernel((places - at).abs(), method) for at in neighbours]
    if method.excludes_outside:
        weights = [weight * (within(at, side.size) == at) for weight, at in zip(weights, neighbours)]
        total = torch.stack(weights).sum(0)
        weights = [weight / total for weight in weights]
    first, *others = (picked(at) * along_axis(weight) for at, weight in zip(neighbours, weights))
    return sum(others, first)


def _antialiased(x: Tensor, axis: int, side: Side, places: Tensor, method: Method) -> Tensor:
    """Where the side shrinks, the kernel widens to match."""
    widening = math.ceil(1 / side.factor) if side.factor else (side.size + side.count - 1) // side.count
    reach = widening * (1 if method.mode == "linear" else 2)
    if not side.is_named:
        limits.check(2 * reach * side.count, limits.FIXED_VALUES, "fixed values")
    pixels = places.floor()[:, None] + (torch.arange(2 * reach) + 1 - reach)
    distances = (pixels - places[:, None]).abs() * scale_of(side, torch.float64).clamp(max=1)
    weights, inside = _kernel(distances, method), within(pixels, side.size)
    if method.excludes_outside:
        weights = weights * (inside == pixels)
    weights = weights / weights.sum(1, keepdim=True)
    return (x.movedim(axis, -1)[..., inside] * weights.to(x.dtype)).sum(-1).movedim(-1, axis)


def _kernel(distance: Tensor, method: Method) -> Tensor:
    """A pixel's weight by its distance from the point. The cubic kernel is Keys's."""
    if method.mode == "linear":
        return (1 - distance).clamp(min=0)
    a = method.cubic_coefficient
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (2 - distance).clamp(min=0).square()
    return torch.where(distance <= 1, near, far)


@reads("GridSample")
def _grid_sample(
    c: Context, x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    if c.batching.axis(x) == 0 and c.batching.axis(grid) is None:
        grid = c.batching.repeated(grid, 0, x.shape[0])
    mode = mode if mode.startswith(("bi", "nearest")) else f"bi{mode}"
    return F.grid_sample(x, grid, mode, padding_mode, bool(align_corners))
