"""A batch norm that never updates its statistics. In eval mode, torch's own call cannot be told from any other's."""

from torch import Tensor
from torch.nn import functional as F
from torch.overrides import handle_torch_function, has_torch_function_unary

from arctext import ops
from arctext.pytorch.bindings.registry import binds
from arctext.pytorch.recording.tracer import Tracer


def frozen_batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Reaches the tracer as a torch function would."""
    if has_torch_function_unary(x):
        return handle_torch_function(frozen_batch_norm, (x,), x, mean, variance, weight, bias, eps)
    return F.batch_norm(x, mean, variance, weight, bias, eps=eps)


@binds(frozen_batch_norm)
def _record(
    t: Tracer, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    slots = {"weight": weight, "bias": bias, "running_mean": mean, "running_var": variance}
    return t.layer(ops.BATCH_NORM, [x], slots, scale=weight is not None, shift=bias is not None, eps=eps, frozen=True)
