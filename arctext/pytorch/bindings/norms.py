"""Normalisation layers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import ops
from arctext.graph.shapes import require
from arctext.ops import Op
from arctext.pytorch.bindings.registry import bind, binds, unpacked
from arctext.pytorch.recording.traced import Traced
from arctext.pytorch.recording.tracer import Tracer


def _norm(op: Op, t: Tracer, x: Tensor, weight: Any, bias: Any, running: tuple[Any, ...] = (), **attrs: Any) -> Tensor:
    weights = {"weight": weight, "bias": bias, **dict(zip(("running_mean", "running_var"), running))}
    return t.layer(op, [x], weights, scale=weight is not None, shift=bias is not None, **attrs)


def _check_updated(t: Tracer, running_mean: Any, is_updated: bool) -> None:
    is_computed = type(running_mean) is Traced and t.node(running_mean).op is not ops.STATISTIC
    require(not (is_updated and is_computed and not t.training), "it updates a computed tensor as its running mean")


@binds(F.batch_norm)
def _batch_norm(
    t: Tracer,
    x: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    del momentum  # a training setting
    _check_updated(t, running_mean, training)
    kept = running_mean is not None and (t.training or not training)  # or else they are never read
    attrs = {"eps": eps, "statistics": kept, "frozen": t.training and not training}
    return _norm(ops.BATCH_NORM, t, x, weight, bias, (running_mean, running_var) * kept, **attrs)


@binds(torch.batch_norm)
def _raw_batch_norm(
    t: Tracer,
    x: Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
    _cudnn_enabled: bool = True,
) -> Tensor:
    return _batch_norm(t, x, running_mean, running_var, weight, bias, training, momentum, eps)


@binds(F.instance_norm)
def _instance_norm(
    t: Tracer,
    x: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    _check_updated(t, running_mean, use_input_stats)
    if t.training and not use_input_stats:
        return _batch_norm(t, x, running_mean, running_var, weight, bias, False, momentum, eps)
    kept = running_mean is not None and (t.training or not use_input_stats)
    return _norm(ops.INSTANCE_NORM, t, x, weight, bias, (running_mean, running_var) * kept, eps=eps, statistics=kept)


@binds("group_norm")
def _group_norm(
    t: Tracer,
    x: Tensor,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    _cudnn_enabled: bool = True,
) -> Tensor:
    return _norm(ops.GROUP_NORM, t, x, weight, bias, groups=int(num_groups), eps=eps)


def _trailing(x: Tensor, normalized_shape: Any) -> int:
    sizes = unpacked((normalized_shape,))
    require(x.shape[-len(sizes) :] == sizes, f"the input does not end in the sizes {sizes}")
    return len(sizes)


@binds("layer_norm")
def _layer_norm(
    t: Tracer,
    x: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    del cudnn_enable  # it only chooses an algorithm
    return _norm(ops.LAYER_NORM, t, x, weight, bias, trailing=_trailing(x, normalized_shape), eps=eps)


@binds("rms_norm")
def _rms_norm(t: Tracer, x: Tensor, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Tensor:
    trailing = _trailing(x, normalized_shape)
    return t.layer(ops.RMS_NORM, [x], {"weight": weight}, trailing=trailing, eps=eps, scale=weight is not None)


def _local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    squares = F.pad((x * x).reshape(x.shape[0], 1, x.shape[1], -1), (0, 0, size // 2, (size - 1) // 2))
    return x / (F.avg_pool2d(squares, (size, 1), stride=1).reshape(x.shape) * alpha + k).pow(beta)


bind(_local_response_norm, F.local_response_norm, composite=True)
