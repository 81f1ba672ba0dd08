"""Resizing, sampling at given points, and patches."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import ops
from arctext.graph.op import Attrs
from arctext.ops.resampling import scaled
from arctext.pytorch.bindings.pooling import window
from arctext.pytorch.bindings.registry import binds, per_axis
from arctext.pytorch.recording.tracer import Tracer
from arctext.pytorch.spellings import RESIZE_MODES


@binds(F.interpolate)
def _interpolate(
    t: Tracer,
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    axes = x.dim() - 2
    factors: tuple[float, ...] = ()
    if size is None:
        factors = tuple(map(float, scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor] * axes))
        size = [scaled(length, factor) for length, factor in zip(x.shape[2:], factors, strict=True)]
    counts = per_axis(size, axes)
    if mode == "area":
        return t.apply(ops.ADAPTIVE_AVG_POOL, x, counts=counts)
    attrs: Attrs = {"mode": RESIZE_MODES[mode], "align_corners": bool(align_corners), "antialias": bool(antialias)}
    return t.apply(ops.RESIZE, x, counts=counts, factors=() if recompute_scale_factor else factors, **attrs)


@binds(F.grid_sample)
def _grid_sample(
    t: Tracer,
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    attrs: Attrs = {
        "mode": RESIZE_MODES[mode],
        "outside": padding_mode.capitalize(),
        "align_corners": bool(align_corners),
    }
    return t.apply(ops.GRID_SAMPLE, x, grid, **attrs)


@binds(F.affine_grid, composite=True)
def _affine_grid(theta: Tensor, size: Any, align_corners: bool | None = None) -> Tensor:
    """Each coordinate's share is a product with one short table, so that no table grows with the image's area."""
    axes, grid = len(size) - 2, theta[:, :, -1].reshape(theta.shape[0], *(1,) * (len(size) - 2), -1)
    for axis, length in enumerate(size[2:]):
        steps = torch.linspace(-1, 1, length) * (length > 1) * (1 if align_corners else (length - 1) / length)
        share = theta[:, :, axes - 1 - axis].reshape(theta.shape[0], *(1,) * axes, -1)
        grid = grid + share * steps.view(-1, *(1,) * (axes - axis))
    return grid


@binds(F.unfold)
def _unfold(t: Tracer, x: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    return t.apply(ops.UNFOLD, x, **window(2, kernel_size, stride, padding, dilation))


@binds(F.fold)
def _fold(
    t: Tracer, x: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    return t.apply(ops.FOLD, x, counts=per_axis(output_size, 2), **window(2, kernel_size, stride, padding, dilation))
