"""Activations and other functions of one value."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import ops
from arctext.errors import UnsupportedError
from arctext.graph.shapes import require
from arctext.ops import BOOL, FLOAT, Op
from arctext.pytorch.bindings.registry import bind, binds
from arctext.pytorch.recording.dtypes import dtype_of
from arctext.pytorch.recording.tracer import Tracer
from arctext.pytorch.spellings import ACTIVATION_ARGUMENTS


def _bind_function(op: Op, *names: str) -> None:
    options = ACTIVATION_ARGUMENTS.get(op, {})
    keeps_integers = op.name in ("Abs", "Sign")
    rounds = op.name in ("Floor", "Ceil", "Round", "Trunc")

    def record(t: Tracer, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        attrs = dict(zip(options.values(), args)) | {options[name]: value for name, value in kwargs.items()}
        if len(args) > len(options) and args[len(options)]:  # `inplace`, given by position
            t.write(x, t.apply(op, x, **attrs))
            return x
        if rounds and dtype_of(x) != FLOAT:
            return t.wrap(t.node(x), x)
        return t.apply(op, x, kind=None if keeps_integers else FLOAT, **attrs)

    bind(record, *names)


_OTHER_NAMES = {"abs": ["absolute", "__abs__"], "sign": ["sgn"], "trunc": ["fix"], "sigmoid": ["expit"]}
_OTHER_NAMES |= {name: [f"arc{name[1:]}"] for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")}
for _op in *ops.FUNCTIONS, *ACTIVATION_ARGUMENTS:
    _name = "leaky_relu" if _op is ops.LEAKY_RELU else _op.name.lower()
    _bind_function(_op, _name, *_OTHER_NAMES.get(_name, []))


@binds("gelu")
def _gelu(t: Tracer, x: Tensor, approximate: str = "none") -> Tensor:
    return t.apply(ops.GELU, x, approximate={"none": "None", "tanh": "Tanh"}[approximate])


@binds("clamp", "clip")
def _clamp(t: Tracer, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if isinstance(min, Tensor) or isinstance(max, Tensor) or t.is_live((min, max)):
        with t:
            x = x if min is None else torch.maximum(x, torch.as_tensor(min))
            return x if max is None else torch.minimum(x, torch.as_tensor(max))
    bounds = {name: t.number(bound) for name, bound in (("min", min), ("max", max)) if bound is not None}
    widens = any(dtype_of(bound) == FLOAT for bound in (min, max) if bound is not None)
    node = t.make(ops.CLAMP, t.node(x, FLOAT if widens else None), **bounds)
    t.fixed.unrounded[node] = bounds
    return t.wrap(node, x)


bind(lambda t, x, min: _clamp(t, x, min=min), "clamp_min")
bind(lambda t, x, max: _clamp(t, x, max=max), "clamp_max")
bind(lambda t, x, min_val=-1.0, max_val=1.0: _clamp(t, x, min_val, max_val), "hardtanh")


@binds(F.rrelu)
def _rrelu(t: Tracer, x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Tensor:
    if training:
        raise UnsupportedError("its slopes are random in training")
    return t.apply(ops.LEAKY_RELU, x, slope=(lower + upper) / 2)


@binds("prelu")
def _prelu(t: Tracer, x: Tensor, weight: Tensor) -> Tensor:
    return t.layer(ops.PRELU, [x], {"weight": weight}, slopes="One" if weight.numel() == 1 else "Channels")


@binds("logical_not")
def _logical_not(t: Tracer, x: Tensor) -> Tensor:
    return t.apply(ops.NOT, x, kind=BOOL)


bind(lambda t, x: t.apply(ops.NOT, x), "bitwise_not", "__invert__")


@binds("glu", composite=True)
def _glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = x.chunk(2, dim)
    return values * gates.sigmoid()


@binds("logit", composite=True)
def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    require(eps is None or eps <= 0.5, "its eps is above 0.5")
    x = x if eps is None else x.clamp(eps, 1 - eps)
    return (x / (1 - x)).log()


@binds("nan_to_num", composite=True)
def _nan_to_num(x: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    if not x.is_floating_point():
        return x.clone()
    largest = torch.finfo(torch.float32).max
    x = x.masked_fill(x.isnan(), nan or 0.0)
    x = x.masked_fill(x == math.inf, largest if posinf is None else posinf)
    return x.masked_fill(x == -math.inf, -largest if neginf is None else neginf)
