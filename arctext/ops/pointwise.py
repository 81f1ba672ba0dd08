"""Activations and other functions of one value."""

import math
from typing import Any

from arctext.graph.fields import EXACT_FLAG, FLOAT32_MAX, Field, choice, number
from arctext.graph.node import Node
from arctext.graph.op import BOOL, FLOAT, Attrs, Family, Op, alike, numeric
from arctext.graph.shapes import Shape, require
from arctext.graph.wiring import Wiring
from arctext.ops.endpoints import DTYPE, check_representable, declared_dtype
from arctext.ops.wirings import (
    elementwise,
    numbered,
)


def _function(name: str, keeps_zero: bool = False, family: Family = "elementwise", **record: Any) -> Op:
    return Op(name, family=family, wiring=elementwise, pointwise=True, keeps="zero" if keeps_zero else None, **record)


def _activation(name: str, keeps_zero: bool = False, **fields: Field) -> Op:
    return _function(name, keeps_zero, fields=fields, family="activation")


def _finite(default: Any, low: float = -FLOAT32_MAX) -> Field:
    return number(default, low, FLOAT32_MAX)


def _clamp_dtype(attrs: Attrs, dtypes: list[str]) -> str:
    for bound in attrs["min"], attrs["max"]:
        check_representable(0 if math.isinf(bound) else bound, dtypes[0])
    require(attrs["min"] < math.inf and attrs["max"] > -math.inf, "Clamp leaves no finite value")
    return numeric(attrs, dtypes)


def _prelu_slots(attrs: Attrs, shape: Shape) -> dict[str, Shape]:
    if attrs["slopes"] == "One":
        return {"weight": (1,)}
    require(len(shape) > 1, "a slope for each channel needs a channel axis")
    return {"weight": shape[1:2]}


def _prelu_wiring(node: Node) -> Wiring:
    labels = numbered(len(node.shape))
    if node.attrs["slopes"] == "One":
        return Wiring([labels], labels, {"weight": ()})
    return Wiring([labels], labels, {"weight": (1,)}, channel_axis=1)


RELU = _activation("ReLU", True)
RELU6 = _activation("ReLU6", True)
LEAKY_RELU = _activation("LeakyReLU", True, slope=_finite(0.01))
ELU = _activation("ELU", True, alpha=_finite(1.0))
CELU = _activation("CELU", True, alpha=_finite(1.0, low=1e-30))
SELU = _activation("SELU", True)
GELU = _activation("GELU", True, approximate=choice("None", "Tanh", default="None"))
SILU = _activation("SiLU", True)
MISH = _activation("Mish", True)
HARDSWISH = _activation("Hardswish", True)
HARDSIGMOID = _activation("Hardsigmoid")
SIGMOID = _activation("Sigmoid")
LOG_SIGMOID = _activation("LogSigmoid")
TANH = _activation("Tanh", True)
SOFTPLUS = _activation("Softplus", beta=_finite(1.0), threshold=_finite(20.0))
SOFTSIGN = _activation("Softsign", True)
TANHSHRINK = _activation("Tanhshrink", True)
SOFTSHRINK = _activation("Softshrink", True, margin=_finite(0.5, low=0))
HARDSHRINK = _activation("Hardshrink", True, margin=_finite(0.5, low=0))
THRESHOLD = _activation("Threshold", threshold=_finite(0.0), value=_finite(0.0))
CLAMP = _function(
    "Clamp",
    fields={"min": number(-math.inf), "max": number(math.inf)} | EXACT_FLAG,
    dtype=_clamp_dtype,
    family="activation",
)
PRELU = Op(
    "PReLU",
    fields={"slopes": choice("One", "Channels", default="One")},
    slots=_prelu_slots,
    family="activation",
    wiring=_prelu_wiring,
)

# Each is the torch function of the same name.
FUNCTIONS = [
    *(_function(name, True, dtype=numeric) for name in ("Abs", "Sign")),
    *(_function(name, True) for name in "Sqrt Sin Tan Asin Atan Sinh Asinh Atanh Erf Erfinv Expm1 Log1p".split()),
    *(_function(name, True) for name in "Floor Ceil Round Trunc Frac".split()),
    *(_function(name) for name in "Rsqrt Reciprocal Exp Exp2 Log Log2 Log10 Cos Acos Cosh Acosh Erfc Sinc".split()),
    *(_function(name, dtype=alike(FLOAT, result=BOOL)) for name in ("IsNaN", "IsInf", "IsFinite")),
]
NOT = _function("Not", dtype=alike(BOOL))
CAST = _function("Cast", fields={"dtype": DTYPE}, dtype=declared_dtype)
DETACH = Op("Detach", family="elementwise", wiring=elementwise, keeps="uniform")
