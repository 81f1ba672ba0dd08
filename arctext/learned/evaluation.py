"""Computes a weight's expression, and runs it backwards."""

from collections.abc import Callable

import torch
from torch import Tensor

from arctext.learned.expressions import Held, Reshaped, Taken, Weight

Values = Callable[[Tensor], Tensor]  # for a model's tensor, the values that stand for it


def evaluate(weight: Weight, values: Values = Tensor.detach) -> Tensor:
    """The weight's values. They may share memory with the model's."""
    match weight:
        case Held():
            held = values(weight.tensor)
            return torch.view_as_real(held) if held.is_complex() else held
        case Reshaped():
            return evaluate(weight.source, values).reshape(weight.shape)
        case Taken():
            source = evaluate(weight.source, values)
            return source.index_select(weight.axis, torch.tensor(weight.positions, device=source.device))


def assign(weight: Weight, value: Tensor, assigned: dict[Tensor, Tensor]) -> None:
    """Notes in `assigned` what the model's tensors must hold for the weight to have this value."""
    if isinstance(weight, Held):
        assigned[weight.tensor] = torch.complex(*value.unbind(-1)) if weight.tensor.is_complex() else value
        return
    source = evaluate(weight.source, lambda tensor: assigned.get(tensor, tensor.detach()))
    if isinstance(weight, Reshaped):
        return assign(weight.source, value.reshape(source.shape), assigned)
    positions = torch.tensor(weight.positions, device=value.device)
    return assign(weight.source, source.to(value).index_copy(weight.axis, positions, value), assigned)
