"""Depthwise convolution whose gradients are forward convolutions.

On the CPU, torch's own backward pass is up to 30 times slower than its forward pass for a depthwise kernel that is
dilated or larger than 3x3. Both gradients are convolutions too, and the forward kernels are fast at every size.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

CACHED_VALUES = 2**18  # a weight gradient takes this much of the input at a time, to stay in the processor's cache


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int, dilation: int) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        padding = dilation * (weight.shape[-1] // 2)
        ctx.geometry = x.shape, stride, padding, dilation
        return F.conv2d(x, weight, None, stride, padding, dilation, len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        shape, stride, padding, dilation = ctx.geometry
        channels, size = len(weight), weight.shape[-1]
        grad = grad.contiguous(memory_format=torch.channels_last)
        grad_x = grad_weight = None
        if ctx.needs_input_grad[0] and stride == 1:
            grad_x = F.conv2d(grad, weight.flip(2, 3), None, 1, padding, dilation, channels)
        elif ctx.needs_input_grad[0]:
            spare = [(side - 1) % stride for side in shape[2:]]
            grad_x = F.conv_transpose2d(grad, weight, None, stride, padding, spare, channels, dilation)
        if ctx.needs_input_grad[1] and size == 3 and dilation == 1:
            grad_weight = conv2d_weight(x, weight.shape, grad, stride, padding, 1, channels)
        elif ctx.needs_input_grad[1]:
            grad_weight, images = torch.zeros_like(weight), max(1, CACHED_VALUES // x[0].numel())
            for part, kernels in zip(x.split(images), grad.split(images)):
                # Every channel of every image becomes a channel of one image, and its gradient map is its kernel.
                image = part.permute(2, 3, 0, 1).reshape(1, *shape[2:], -1).permute(0, 3, 1, 2)
                kernels = kernels.contiguous().view(-1, 1, *grad.shape[2:])
                taps = F.conv2d(image, kernels, None, dilation, padding, stride, len(kernels))
                grad_weight += taps[:, :, :size, :size].reshape(-1, *weight.shape).sum(0)
        return grad_x, grad_weight, None, None


def depthwise(x: Tensor, weight: Tensor, stride: int, dilation: int) -> Tensor:
    """A depthwise convolution with a square kernel of odd size, padded by half of it."""
    if stride == dilation > 1:  # every tap falls on the same sub-grid
        x, stride, dilation = x[:, :, ::stride, ::stride].contiguous(memory_format=torch.channels_last), 1, 1
    if x.device.type == "cpu":
        return _Depthwise.apply(x, weight, stride, dilation)
    if stride == 1 < dilation and not (x.shape[2] % dilation or x.shape[3] % dilation):
        return by_subgrids(x, weight, dilation)
    return F.conv2d(x, weight, None, stride, dilation * (weight.shape[-1] // 2), dilation, len(weight))


def by_subgrids(x: Tensor, weight: Tensor, dilation: int) -> Tensor:
    """A dilated kernel as a plain one, on each sub-grid as an image of its own. cuDNN is slow at dilated ones."""
    images, channels, height, width = x.shape
    rows, columns = height // dilation, width // dilation
    grids = x.permute(0, 2, 3, 1).reshape(images, rows, dilation, columns, dilation, channels).permute(0, 2, 4, 1, 3, 5)
    grids = grids.reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)
    grids = F.conv2d(grids, weight, None, 1, weight.shape[-1] // 2, 1, channels).permute(0, 2, 3, 1)
    whole = grids.reshape(images, dilation, dilation, rows, columns, channels).permute(0, 3, 1, 4, 2, 5)
    return whole.reshape(images, height, width, channels).permute(0, 3, 1, 2)


class _FastDepthwiseConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return depthwise(x, self.weight, self.stride[0], self.dilation[0]) if self.training else super().forward(x)


def speed_up_depthwise(model: nn.Module) -> None:
    """Makes every layer of `model` that `depthwise` can compute train through it, with the same function."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and layer.bias is None and layer.padding_mode == "zeros":
            size, stride, dilation = layer.kernel_size[0], layer.stride[0], layer.dilation[0]
            square = [(side, side) for side in (size, stride, dilation, dilation * (size // 2))]
            fits = [layer.kernel_size, layer.stride, layer.dilation, layer.padding] == square and size % 2
            if fits and layer.groups == layer.in_channels == layer.out_channels and (size > 3 or dilation > 1):
                layer.__class__ = _FastDepthwiseConv
