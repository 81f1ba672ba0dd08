"""Grouped 1x1 convolution as matrix products on channels-last memory.

With one thread and a small batch, torch's own copies each group out and concatenates the results.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class _Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: Tensor) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, matrices)
        return _multiply(x, matrices.mT)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, matrices = ctx.saved_tensors
        grad, groups = grad.contiguous(memory_format=torch.channels_last), len(matrices)
        return (
            _multiply(grad, matrices) if ctx.needs_input_grad[0] else None,
            _rows(grad, groups).mT @ _rows(x, groups) if ctx.needs_input_grad[1] else None,
        )


def _rows(x: Tensor, groups: int) -> Tensor:
    """A channels-last tensor as (group, pixel, channel), without a copy."""
    return x.permute(0, 2, 3, 1).view(-1, groups, x.shape[1] // groups).transpose(0, 1)


def _multiply(x: Tensor, matrices: Tensor) -> Tensor:
    groups, _, width = matrices.shape
    out = torch.empty(len(x), groups * width, *x.shape[2:], dtype=x.dtype, memory_format=torch.channels_last)
    for rows, matrix, result in zip(_rows(x, groups), matrices, _rows(out, groups)):
        torch.mm(rows, matrix, out=result)
    return out


def by_one_matrix(x: Tensor, weight: Tensor, groups: int) -> Tensor:
    """One product with a block-diagonal matrix. cuDNN would launch several kernels for each group."""
    matrix = weight.flatten(1)
    if groups > 1:
        blocks = matrix.unflatten(0, (groups, -1)).permute(1, 2, 0)
        matrix = blocks.diag_embed(dim1=0, dim2=2).flatten(2).flatten(0, 1)
    return F.linear(x.permute(0, 2, 3, 1), matrix).permute(0, 3, 1, 2)


def pointwise(x: Tensor, weight: Tensor, groups: int) -> Tensor:
    if x.device.type != "cpu":
        return by_one_matrix(x, weight, groups)
    return _Pointwise.apply(x.contiguous(memory_format=torch.channels_last), weight.view(groups, -1, weight.shape[1]))
