"""Which pixels a resizing reads, in onnxruntime and in torch.

Both find the nearest pixel in float32, by formulas that differ in the last bit. Where a point lies on the border of
two pixels, that bit decides. The functions make torch calls, so at named sizes they are recorded like any others.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import limits
from arctext.graph.shapes import is_one, require
from arctext.sizes.formulas import is_named, surely_at_least, surely_equal, value_of

_TIE = 1e-6  # onnxruntime takes a point this near to the middle of two pixels to lie on it
_PROBED_SIZE = 2**12  # the rounding of a constant ratio repeats at each power of two, so this stands for any size


class Side(NamedTuple):
    """One axis of a resizing, from `size` pixels to `count`. Without a `factor`, their ratio is the scale."""

    size: int
    count: int  # type: ignore[assignment]
    factor: float | None = None

    @property
    def is_named(self) -> bool:
        return is_named((self.size, self.count))

    @property
    def is_idle(self) -> bool:
        return surely_equal(self.count, self.size) and self.factor in (None, 1)

    @property
    def may_stay(self) -> bool:
        """Whether a factor may be too near to 1 to add a pixel. A single pixel is its own result either way."""
        if self.factor is None or not 1 < self.factor < 1.5:
            return False
        return not surely_at_least(self.count, self.size + 1)

    @property
    def multiple(self) -> int | None:
        """The whole number by which the side grows, if it is the same at every size."""
        times = value_of(self.count) // value_of(self.size)
        if self.factor in (None, times) and surely_equal(self.count, self.size * times):
            return times
        return None


def runtime_count(size: int, factor: float) -> int:
    """onnxruntime multiplies in float32, so that 0.7 of 320 is 224 although the stored factor is below 0.7."""
    return math.floor(np.float32(size) * np.float32(factor))


def scale_of(side: Side, dtype: torch.dtype) -> Tensor:
    if side.factor is not None:
        return torch.full((), side.factor, dtype=dtype)
    return torch.full((), side.count, dtype=dtype) / torch.full((), side.size, dtype=dtype)


def points(side: Side, coordinates: str, dtype: torch.dtype) -> Tensor:
    """Where each result lies on the input's axis. The order of the steps is onnxruntime's."""
    if not side.is_named:
        limits.check(side.count, limits.FIXED_VALUES, "fixed values")
    at = torch.arange(side.count).to(dtype)
    size, count = (torch.full((), n, dtype=dtype) for n in (side.size, side.count))
    scale = scale_of(side, dtype)
    if coordinates == "asymmetric":
        return at / scale
    if coordinates == "half_pixel":
        return (at + 0.5) / scale - 0.5
    if coordinates == "pytorch_half_pixel":
        return torch.where(count > 1, (at + 0.5) / scale - 0.5, 0)
    if coordinates == "half_pixel_symmetric":
        offset = size / 2 * (1 - count / (scale * size))
        return ((at.double() + 0.5) / scale.double() - 0.5 + offset).to(dtype)
    if coordinates == "align_corners":
        found = at * (size - 1) / (count - 1).clamp(min=1)
    else:
        require(coordinates == "tf_half_pixel_for_nn", f"{coordinates[:30]} coordinates are not described")
        found = (at + 0.5) / scale
    return torch.where(scale == 1, at, found)


def runtime_pixels(side: Side, coordinates: str, rounding: str) -> Tensor:
    """For each result, the pixel that onnxruntime takes for the nearest."""
    if coordinates == "half_pixel_symmetric" and side.is_named:
        is_binary = side.factor and math.frexp(side.factor)[0] == 0.5
        require(is_binary, f"the nearest pixel by {coordinates} needs float64 at a free size: fix it with --input")
    exact = points(side, coordinates, torch.float32)
    if rounding == "by_direction":  # before opset 11
        rounding = "ceil" if (side.factor or 1) < 1 else "floor"
    if rounding == "floor":
        nearest = exact.floor()
    elif rounding == "ceil":
        nearest = exact.ceil()
    else:
        require(rounding in ("round_prefer_floor", "round_prefer_ceil"), f"nearest_mode cannot be {rounding[:30]!r}")
        past_middle = exact - exact.floor() - 0.5
        goes_up = past_middle > _TIE if rounding == "round_prefer_floor" else past_middle >= -_TIE
        nearest = exact.floor() + goes_up
    return within(nearest, side.size)


def within(positions: Tensor, size: int) -> Tensor:
    return torch.minimum(positions.long().clamp(min=0), torch.full((), size - 1, dtype=torch.int64))


def torch_pixels(side: Side, mode: str, vectorised: bool) -> Tensor:
    """For each result, the pixel that torch takes. It has a second kernel for small or channels-last images."""
    limits.check(max(side.size, side.count), limits.FIXED_VALUES, "fixed values")
    line = torch.arange(side.size, dtype=torch.float32)[None, None]
    if vectorised:
        line = line[None].expand(1, 4, 1, -1).contiguous(memory_format=torch.channels_last)
    height = [1] if vectorised else []
    if side.factor is None:
        picked = F.interpolate(line, [*height, side.count], mode=mode)
    else:
        picked = F.interpolate(line, scale_factor=[*height, side.factor], mode=mode)
    return picked[0, 0].flatten().long()


def same_pixels(side: Side, mode: str, coordinates: str, rounding: str) -> bool:
    """Whether both of torch's kernels take onnxruntime's pixels, at every size that the side can have."""
    if side.is_idle or is_one(side.size):
        return True
    if not side.is_named:
        return _same_at_one_size(side, mode, coordinates, rounding)
    ratio = side.multiple or side.factor
    if side.factor is None and not ratio:  # it may be the half or the quarter
        times = value_of(side.size) // value_of(side.count)
        ratio = 1 / times if times.bit_count() == 1 and surely_equal(side.size, side.count * times) else None
    if not ratio or side.may_stay or ratio > _PROBED_SIZE:
        return False
    sizes = [*range(1, 65), _PROBED_SIZE] if side.factor else [_PROBED_SIZE]
    probes = [Side(size, int(size * ratio), side.factor) for size in sizes if size * ratio >= 1]
    return bool(probes) and all(_same_at_one_size(probe, mode, coordinates, rounding) for probe in probes)


@functools.lru_cache(maxsize=4096)
def _same_at_one_size(side: Side, mode: str, coordinates: str, rounding: str) -> bool:
    with torch._C.DisableTorchFunction():
        expected = runtime_pixels(side, coordinates, rounding)
        return all(torch.equal(expected, torch_pixels(side, mode, vectorised)) for vectorised in (False, True))
