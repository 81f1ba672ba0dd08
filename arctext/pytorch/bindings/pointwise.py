"""Activations and other functions of one value."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import ops
from arctext.errors import UnsupportedError
from arctext.ops import BOOL, FLOAT, Op
from arctext.pytorch.bindings.registry import bind, binds, writes
from arctext.pytorch.capture.tracer import Tracer, kind_of
from arctext.pytorch.codegen.site import Site, call, is_spare, typed


def _function(op: Op, *names: str, layer: bool = False, **options: str) -> None:
    """`options` maps torch's argument names, in order, to the operation's attributes."""
    keeps_integers = op.name in ("Abs", "Sign")
    rounds = op.name in ("Floor", "Ceil", "Round", "Trunc")

    def record(t: Tracer, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        attrs = dict(zip(options.values(), args)) | {options[name]: value for name, value in kwargs.items()}
        if len(args) > len(options) and args[len(options)]:  # `inplace`, given by position
            t.write(x, t.apply(op, x, **attrs))
            return x
        if rounds and kind_of(x) != FLOAT:
            return t.wrap(t.node(x), x)
        return t.apply(op, x, kind=None if keeps_integers else FLOAT, **attrs)

    def write(site: Site) -> str:
        if not layer:
            return f"torch.{names[0]}({site.x})"
        values = {option: site.attrs[name] for option, name in options.items()}
        overwrites = op in (ops.RELU, ops.RELU6, ops.LEAKY_RELU) and site.attrs.get("slope", 0) >= 0
        in_place = {"inplace": True} if overwrites and is_spare(site.node.inputs[0]) else {}
        return f"{site.layer(op.name, **values, **in_place)}({site.x})"

    bind(record, *names)
    writes(op)(write)


for _op in ops.FUNCTIONS:
    _name = _op.name.lower()
    _function(_op, _name, *{"abs": ["absolute", "__abs__"], "sign": ["sgn"], "trunc": ["fix"]}.get(_name, []))
    if _name in ("asin", "acos", "atan", "asinh", "acosh", "atanh"):
        _function(_op, _name, f"arc{_name[1:]}")
for _op in (ops.RELU, ops.RELU6, ops.SELU, ops.SILU, ops.MISH, ops.HARDSWISH, ops.HARDSIGMOID, ops.TANH):
    _function(_op, _op.name.lower(), layer=True)
_function(ops.SIGMOID, "sigmoid", "expit", layer=True)
_function(ops.LOG_SIGMOID, "logsigmoid", layer=True)
_function(ops.SOFTSIGN, "softsign", layer=True)
_function(ops.TANHSHRINK, "tanhshrink", layer=True)
_function(ops.LEAKY_RELU, "leaky_relu", layer=True, negative_slope="slope")
_function(ops.ELU, "elu", layer=True, alpha="alpha")
_function(ops.CELU, "celu", layer=True, alpha="alpha")
_function(ops.SOFTPLUS, "softplus", layer=True, beta="beta", threshold="threshold")
_function(ops.SOFTSHRINK, "softshrink", layer=True, lambd="margin")
_function(ops.HARDSHRINK, "hardshrink", layer=True, lambd="margin")
_function(ops.THRESHOLD, "threshold", layer=True, threshold="threshold", value="value")


@binds("gelu")
def _gelu(t: Tracer, x: Tensor, approximate: str = "none") -> Tensor:
    return t.apply(ops.GELU, x, approximate={"none": "None", "tanh": "Tanh"}[approximate])


@writes(ops.GELU)
def _write_gelu(site: Site) -> str:
    options = {"approximate": "tanh"} if site.attrs["approximate"] == "Tanh" else {}
    return f"{site.layer('GELU', **options)}({site.x})"


@binds("clamp", "clip")
def _clamp(t: Tracer, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        with t:
            x = x if min is None else torch.maximum(x, torch.as_tensor(min))
            return x if max is None else torch.minimum(x, torch.as_tensor(max))
    bounds = {name: float(bound) for name, bound in (("min", min), ("max", max)) if bound is not None}
    t.numbers.update(bounds.values())
    widens = any(kind_of(bound) == FLOAT for bound in (min, max) if bound is not None)
    return t.apply(ops.CLAMP, x, kind=FLOAT if widens else None, **bounds)


bind(lambda t, x, min: _clamp(t, x, min=min), "clamp_min")
bind(lambda t, x, max: _clamp(t, x, max=max), "clamp_max")
bind(lambda t, x, min_val=-1.0, max_val=1.0: _clamp(t, x, min_val, max_val), "hardtanh")


@writes(ops.CLAMP)
def _write_clamp(site: Site) -> str:
    bounds = (f"{name}={typed(bound, site.node.dtype)}" for name, bound in site.attrs.items() if math.isfinite(bound))
    return call(f"{site.x}.clamp", *bounds)


@binds(F.rrelu)
def _rrelu(t: Tracer, x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Tensor:
    if training:
        raise UnsupportedError("its slopes are random in training")
    return t.apply(ops.LEAKY_RELU, x, slope=(lower + upper) / 2)


@binds("prelu")
def _prelu(t: Tracer, x: Tensor, weight: Tensor) -> Tensor:
    return t.layer(ops.PRELU, [x], {"weight": weight}, slopes="One" if weight.numel() == 1 else "Channels")


@writes(ops.PRELU)
def _write_prelu(site: Site) -> str:
    if site.attrs["given_weights"]:
        return call("F.prelu", *site.operands)
    return f"{site.layer('PReLU', *site.node.slots()['weight'])}({site.x})"


@binds("logical_not")
def _logical_not(t: Tracer, x: Tensor) -> Tensor:
    return t.apply(ops.NOT, x, kind=BOOL)


bind(lambda t, x: t.apply(ops.NOT, x), "bitwise_not", "__invert__")
writes(ops.NOT)(lambda site: f"~{site.x}")


@binds("glu", composite=True)
def _glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = x.chunk(2, dim)
    return values * gates.sigmoid()


@binds("logit", composite=True)
def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if eps is None else x.clamp(eps, 1 - eps)
    return (x / (1 - x)).log()


@binds("nan_to_num", composite=True)
def _nan_to_num(x: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    largest = torch.finfo(torch.float32).max
    x = x.masked_fill(x.isnan(), nan or 0.0)
    x = x.masked_fill(x == math.inf, largest if posinf is None else posinf)
    return x.masked_fill(x == -math.inf, -largest if neginf is None else neginf)
