"""Convolutions, linear layers and embeddings."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import ops
from arctext.graph.shapes import batched, check_fixed, require
from arctext.ops.windows import window_of
from arctext.pytorch.bindings.movement import reshape
from arctext.pytorch.bindings.pooling import window, with_batch_axis
from arctext.pytorch.bindings.registry import bind, binds, per_axis
from arctext.pytorch.recording.tracer import Tracer


def _conv(
    axes: int,
    t: Tracer,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    shape = weight.shape
    attrs = window(axes, shape[2:], stride, 0 if isinstance(padding, str) else padding, dilation)
    if padding == "same":
        totals = [span - 1 for span in window_of(attrs).spans]
        attrs["padding"] = tuple(side for total in totals for side in (total // 2, total - total // 2))
    require(not batched(x.shape[1]) or batched(groups), "the input's first axis must be the batch")
    weights = {"weight": weight, "bias": bias}
    return t.layer(ops.CONV, [x], weights, channels=shape[0], groups=int(groups), bias_used=bias is not None, **attrs)


def _conv_transpose(
    axes: int,
    t: Tracer,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    attrs = window(axes, weight.shape[2:], stride, padding, dilation)
    attrs |= {"channels": weight.shape[1] * groups, "groups": int(groups), "bias_used": bias is not None}
    weights = {"weight": weight, "bias": bias}
    return t.layer(ops.CONV_TRANSPOSE, [x], weights, output_padding=per_axis(output_padding, axes), **attrs)


for _axes in 1, 2, 3:
    bind(with_batch_axis(_conv, _axes), f"conv{_axes}d")
    bind(with_batch_axis(_conv_transpose, _axes), f"conv_transpose{_axes}d")


@binds("linear")
def _linear(t: Tracer, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.dim() == 1:
        return reshape(t, _linear(t, x, reshape(t, weight, (1, -1)), bias), x.shape[:-1])
    if bias is not None and bias.shape != weight.shape[:1]:
        return t.apply(ops.ADD, _linear(t, x, weight), bias)
    result = t.layer(
        ops.LINEAR, [x], {"weight": weight, "bias": bias}, features=weight.shape[0], bias_used=bias is not None
    )
    result.contents.row_major = True
    return result


@binds("bilinear", composite=True)
def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result = torch.einsum("...i,oij,...j->...o", input1, weight, input2)
    return result if bias is None else result + bias


@binds(F.embedding)
def _embedding(
    t: Tracer,
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: Any = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    del norm_type, sparse  # the first belongs to max_norm, and the second says how the gradient is stored
    require(max_norm is None, "max_norm rewrites the weights on every call")
    require(not scale_grad_by_freq, "scale_grad_by_freq changes the gradient, which a text cannot say")
    check_fixed(tuple(weight.shape), "a table of embeddings")
    entries, features = weight.shape
    index = None if padding_idx is None else padding_idx % entries
    return t.layer(ops.EMBEDDING, [x], {"weight": weight}, entries=entries, features=features, padding_index=index)


@binds(F.embedding_bag, composite=True)
def _embedding_bag(
    x: Tensor,
    weight: Tensor,
    offsets: Any = None,
    mode: str = "mean",
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    **options: Any,
) -> Tensor:
    is_plain = x.dim() == 2 and offsets is None and padding_idx is None and not include_last_offset
    require(is_plain, "the bags must be rows of equal length, without padding")
    rows = F.embedding(x, weight, **options)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.unsqueeze(2)
    return getattr(rows, {"sum": "sum", "mean": "mean", "max": "amax"}[mode])(1)
