"""torch's names for operations and their attributes, which both capture and code writing use."""

from arctext import ops
from arctext.ops import Op

# For each activation that is a torch layer of the same name: torch's arguments in order, each with its attribute.
ACTIVATION_ARGUMENTS: dict[Op, dict[str, str]] = {
    **{op: {} for op in (ops.RELU, ops.RELU6, ops.SELU, ops.SILU, ops.MISH, ops.HARDSWISH, ops.HARDSIGMOID)},
    **{op: {} for op in (ops.TANH, ops.SIGMOID, ops.LOG_SIGMOID, ops.SOFTSIGN, ops.TANHSHRINK)},
    ops.LEAKY_RELU: {"negative_slope": "slope"},
    ops.ELU: {"alpha": "alpha"},
    ops.CELU: {"alpha": "alpha"},
    ops.SOFTPLUS: {"beta": "beta", "threshold": "threshold"},
    ops.SOFTSHRINK: {"lambd": "margin"},
    ops.HARDSHRINK: {"lambd": "margin"},
    ops.THRESHOLD: {"threshold": "threshold", "value": "value"},
}
REDUCTIONS = {
    ops.MEAN: "mean", ops.SUM: "sum", ops.PROD: "prod", ops.MAX: "amax", ops.MIN: "amin", ops.ANY: "any",
    ops.ALL: "all", ops.LOG_SUM_EXP: "logsumexp",
}  # fmt: skip
ALONG_AXIS = {
    ops.SOFTMAX: "softmax",
    ops.LOG_SOFTMAX: "log_softmax",
    ops.CUM_SUM: "cumsum",
    ops.CUM_PROD: "cumprod",
    ops.LOG_CUM_SUM_EXP: "logcumsumexp",
}
RESIZE_MODES = {
    "nearest": "Nearest", "nearest-exact": "NearestExact", "linear": "Linear", "bilinear": "Linear",
    "trilinear": "Linear", "bicubic": "Cubic",
}  # fmt: skip
