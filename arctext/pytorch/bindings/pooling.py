"""Pooling."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import ops
from arctext.errors import ShapeError
from arctext.graph.op import Attrs
from arctext.graph.shapes import require, size_text
from arctext.ops import Op
from arctext.ops.pooling import regular_windows
from arctext.pytorch.bindings.movement import reshape, unsqueeze
from arctext.pytorch.bindings.registry import bind, per_axis
from arctext.pytorch.recording.tracer import Tracer
from arctext.sizes.formulas import is_named, whole


def window(axes: int, kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> dict[str, Any]:
    """torch's window arguments as attributes."""
    amounts = per_axis(padding, axes)
    return {
        "kernel": per_axis(kernel, axes),
        "stride": per_axis(stride or kernel, axes),
        "padding": sum(zip(amounts, amounts), ()),  # before and after, on each axis
        "dilation": per_axis(dilation, axes),
    }


def with_batch_axis(handler: Any, axes: int) -> Any:
    """torch's spatial layers also take a lone sample, and so treat a tensor with one axis fewer."""

    def record(t: Tracer, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.dim() == axes + 2:
            return handler(axes, t, x, *args, **kwargs)
        if x.dim() != axes + 1:
            raise ShapeError(f"it takes a batch, channels and {axes} spatial axes, not {size_text(tuple(x.shape))}")
        result = handler(axes, t, unsqueeze(t, x, 0), *args, **kwargs)
        parts = [reshape(t, y, y.shape[1:]) for y in (result if isinstance(result, tuple) else [result])]
        return tuple(parts) if isinstance(result, tuple) else parts[0]

    return record


def _covers_named_sides(x: Tensor, attrs: Attrs) -> bool:
    """Whether the kernel is the input's own size, as in `F.avg_pool2d(x, x.shape[2:])`."""
    is_plain = not any(attrs["padding"]) and set(attrs["dilation"]) == {1}
    return is_named(attrs["kernel"]) and is_plain and attrs["kernel"] == tuple(x.shape[2:])


def _max_pool(
    axes: int,
    t: Tracer,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    attrs: Attrs = window(axes, kernel_size, stride, padding, dilation) | {"ceil_mode": bool(ceil_mode)}
    if _covers_named_sides(x, attrs) and not return_indices:
        return t.apply(ops.ADAPTIVE_MAX_POOL, x, counts=(1,) * axes)
    values = t.apply(ops.MAX_POOL, x, **attrs)
    return (values, t.apply(ops.MAX_POOL_INDEX, x, **attrs)) if return_indices else values


def _avg_pool(
    axes: int,
    t: Tracer,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Tensor:
    attrs: Attrs = window(axes, kernel_size, stride, padding) | {"ceil_mode": bool(ceil_mode)}
    if _covers_named_sides(x, attrs) and divisor_override is None:
        return t.apply(ops.ADAPTIVE_AVG_POOL, x, counts=(1,) * axes)
    result = t.apply(ops.AVG_POOL, x, count_include_pad=bool(count_include_pad or divisor_override), **attrs)
    if divisor_override is None:
        return result
    require(not ceil_mode, "divisor_override is described only without ceil_mode")
    return t.apply(ops.MUL, result, math.prod(attrs["kernel"]) / divisor_override)


def _adaptive(op: Op, axes: int, t: Tracer, x: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    wanted = output_size if isinstance(output_size, list | tuple) else (output_size,) * axes
    counts = tuple(size if count is None else whole(count) for size, count in zip(x.shape[2:], wanted, strict=True))
    values = t.apply(op, x, counts=counts)
    if not return_indices:
        return values
    regular = regular_windows(x.shape[2:], counts)
    require(regular, "its indices are described only where its windows are regular")
    return values, t.apply(ops.MAX_POOL_INDEX, x, **regular or {})


def _power_pool(
    axes: int, x: Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
) -> Tensor:
    if math.isinf(norm_type):
        sign = math.copysign(1, norm_type)
        return sign * getattr(F, f"max_pool{axes}d")(sign * x.abs(), kernel_size, stride, 0, 1, ceil_mode)
    mean = getattr(F, f"avg_pool{axes}d")(x.pow(norm_type), kernel_size, stride or kernel_size, 0, ceil_mode)
    return (mean * math.prod(per_axis(kernel_size, axes))).pow(1 / norm_type)


def _unpool(
    axes: int,
    x: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Tensor:
    geometry = zip(x.shape[-axes:], *(per_axis(value, axes) for value in (kernel_size, stride or kernel_size, padding)))
    sizes = output_size[-axes:] if output_size else [(n - 1) * s + k - 2 * p for n, k, s, p in geometry]
    empty = x.new_zeros(*x.shape[:-axes], math.prod(sizes))
    return empty.scatter(-1, indices.flatten(-axes), x.flatten(-axes)).unflatten(-1, sizes)


for _axes in 1, 2, 3:
    for _name, _handler in {
        "max_pool{}d": _max_pool,
        "avg_pool{}d": _avg_pool,
        "adaptive_avg_pool{}d": partial(_adaptive, ops.ADAPTIVE_AVG_POOL),
        "adaptive_max_pool{}d": partial(_adaptive, ops.ADAPTIVE_MAX_POOL),
    }.items():
        _record = with_batch_axis(_handler, _axes)
        bind(_record, getattr(F, _name.format(_axes)))
        if "max" in _name:
            _both = partial(lambda record, *args, **kwargs: record(*args, **kwargs | {"return_indices": True}), _record)
            bind(_both, getattr(F, _name.format(_axes) + "_with_indices"))
    bind(with_batch_axis(_max_pool, _axes), getattr(torch, f"max_pool{_axes}d"))
    bind(partial(_power_pool, _axes), f"lp_pool{_axes}d", composite=True)
    bind(partial(_unpool, _axes), getattr(F, f"max_unpool{_axes}d"), composite=True)
