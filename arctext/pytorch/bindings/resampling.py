"""Resizing, sampling at given points, and patches."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import ops
from arctext.ops.core import Attrs
from arctext.ops.windows import window_of
from arctext.pytorch.bindings.pooling import window, window_options
from arctext.pytorch.bindings.registry import binds, per_axis, writes
from arctext.pytorch.capture.tracer import Tracer
from arctext.pytorch.codegen.site import Site, call, literal

_MODES = {
    "nearest": "Nearest", "nearest-exact": "NearestExact", "linear": "Linear", "bilinear": "Linear",
    "trilinear": "Linear", "bicubic": "Cubic",
}  # fmt: skip


def _torch_mode(mode: str, axes: int) -> str:
    names = [name for name, ours in _MODES.items() if ours == mode]
    return names[axes - 1] if mode == "Linear" else names[0]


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
        size = [math.floor(length * factor) for length, factor in zip(x.shape[2:], factors, strict=True)]
    counts = per_axis(size, axes)
    if mode == "area":
        return t.apply(ops.ADAPTIVE_AVG_POOL, x, counts=counts)
    attrs: Attrs = {"mode": _MODES[mode], "align_corners": bool(align_corners), "antialias": bool(antialias)}
    return t.apply(ops.RESIZE, x, counts=counts, factors=() if recompute_scale_factor else factors, **attrs)


@writes(ops.RESIZE)
def _write_resize(site: Site) -> str:
    attrs = site.attrs
    target = {"scale_factor": attrs["factors"]} if attrs["factors"] else {"size": attrs["counts"]}
    options = site.options(align_corners="align_corners", antialias="antialias")
    return call("F.interpolate", site.x, **target, mode=_torch_mode(attrs["mode"], len(attrs["counts"])), **options)


@binds(F.grid_sample)
def _grid_sample(
    t: Tracer,
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    attrs: Attrs = {"mode": _MODES[mode], "outside": padding_mode.capitalize(), "align_corners": bool(align_corners)}
    return t.apply(ops.GRID_SAMPLE, x, grid, **attrs)


@writes(ops.GRID_SAMPLE)
def _write_grid_sample(site: Site) -> str:
    attrs = site.attrs
    options = {"padding_mode": attrs["outside"].lower(), "align_corners": attrs["align_corners"]}
    return call("F.grid_sample", *site.operands, mode=_torch_mode(attrs["mode"], 2), **options)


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


@writes(ops.UNFOLD, ops.FOLD)
def _write_patches(site: Site) -> str:
    size = [literal(site.attrs["counts"])] if site.node.op is ops.FOLD else []
    return call(f"F.{site.node.op.name.lower()}", site.x, *size, **window_options(window_of(site.attrs)))
