"""Buffers that a checkpoint fills. A text has them as fixed tables, but a port must carry them like parameters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from arctext.pytorch.state.model_state import ModelState


class Buffer(NamedTuple):
    module: nn.Module
    name: str
    tensor: Tensor


def to_carry(
    models: tuple[nn.Module, nn.Module], unpaired: tuple[set[int], set[int]], between_buffers: bool
) -> list[Buffer]:
    """The saved buffers that could stand for a tensor of the other model.

    `unpaired` has, for each model, the sizes of its learned tensors that found no counterpart. With
    `between_buffers`, a buffer can also stand for one of the same shape and other values.
    """
    ours, theirs = (list(_saved_buffers(model)) for model in models)
    found = [x for x in ours if x.tensor.numel() in unpaired[1]] + [
        x for x in theirs if x.tensor.numel() in unpaired[0]
    ]
    if between_buffers:
        ours, theirs = _without_twins(ours, theirs), _without_twins(theirs, ours)
        for first in ours:
            rivals = [
                x for x in theirs if x.tensor.shape == first.tensor.shape and not _are_masks(first.tensor, x.tensor)
            ]
            found += [first, *rivals] if rivals else []
    return list({(id(x.module), x.name): x for x in found}.values())


def _saved_buffers(model: nn.Module) -> Iterator[Buffer]:
    statistics = ModelState(model).statistics
    for module in model.modules():
        for name, tensor in module.named_buffers(recurse=False):
            is_saved = name not in module._non_persistent_buffers_set
            if is_saved and tensor.is_floating_point() and not tensor.is_meta and id(tensor) not in statistics:
                yield Buffer(module, name, tensor)


def _without_twins(ours: list[Buffer], theirs: list[Buffer]) -> list[Buffer]:
    return [x for x in ours if not any(_are_equal(x.tensor, other.tensor) for other in theirs)]


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.equal(first, second.to(first))


def _are_masks(*tensors: Tensor) -> bool:
    """Two patterns of two values each are part of the two designs, and no training made them."""
    return all(tensor.numel() > 2 and len(tensor.unique()) == 2 for tensor in tensors)


@contextmanager
def as_parameters(buffers: list[Buffer]) -> Iterator[None]:
    """Within this, each is a frozen parameter with the buffer's memory."""
    before = {x.module: (dict(x.module._buffers), dict(x.module._parameters)) for x in buffers}
    parameters = {id(x.tensor): nn.Parameter(x.tensor.detach(), requires_grad=False) for x in buffers}
    try:
        for module, name, tensor in buffers:
            del module._buffers[name]
            module._parameters[name] = parameters[id(tensor)]
        yield
    finally:
        for module, (own_buffers, own_parameters) in before.items():
            for held, own in (module._buffers, own_buffers), (module._parameters, own_parameters):
                held.clear()
                held.update(own)  # type: ignore[arg-type]
