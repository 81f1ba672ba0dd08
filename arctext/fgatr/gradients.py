"""Keeping a GPU's gradients right: a way round one wrong kernel, and a check against the CPU for any other."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from arctext.errors import ArcTextError
from arctext.fgatr.images import Size

CHECKED_IMAGES = 4
TOLERANCE = 0.1  # rounding flips a few ReLUs, so even right gradients differ by a few hundredths
LAST_BITS = 1e-6


def poolable(x: Tensor) -> Tensor:
    """The input for an average pooling with padding, whose CUDA gradient is wrong on channels-last memory.

    The fault is in torch 2.11: https://github.com/pytorch/pytorch/issues/188344
    """
    return x.clone(memory_format=torch.contiguous_format) if x.is_cuda else x


def _before_pooling(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return poolable(inputs[0])


def _after_pooling(_: nn.Module, __: Any, output: Tensor) -> Tensor:
    return output.contiguous(memory_format=torch.channels_last) if output.is_cuda and output.dim() == 4 else output


def guard_poolings(model: nn.Module) -> None:
    """Gives every padded average pooling of `model` a `poolable` input."""
    for layer in model.modules():
        if isinstance(layer, nn.AvgPool1d | nn.AvgPool2d) and layer.padding not in (0, (0,), (0, 0)):
            layer.register_forward_pre_hook(_before_pooling)
            layer.register_forward_hook(_after_pooling)


def check_gradients(model: nn.Module, size: Size, device: torch.device, *others: Tensor) -> None:
    """Stops a run on a GPU whose gradients are not the CPU's. `model` takes images of `size`, then `others`."""
    if device.type == "cpu":
        return
    images = torch.randn(CHECKED_IMAGES, *size, generator=torch.Generator().manual_seed(0))
    arguments = images.contiguous(memory_format=torch.channels_last), *others
    chance = torch.get_rng_state()
    expected = _gradients(model, arguments, torch.device("cpu"))
    if not chance.equal(torch.get_rng_state()):  # it draws numbers even without dropout, and the devices' differ
        return
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = _gradients(model, arguments, device)
    error, name = largest_error(found, expected)
    if error <= TOLERANCE:
        return
    # A very deep network amplifies rounding, so that the CPU disagrees with itself about nearly the same images.
    nudged = _gradients(model, (arguments[0] + LAST_BITS * arguments[0].flip(0), *others), torch.device("cpu"))
    if error > TOLERANCE + 3 * largest_error(nudged, expected)[0]:
        raise ArcTextError(
            f"the GPU's gradient of {name} differs from the CPU's by {error:.0%}, so it would learn wrongly: "
            f"use another version of torch than {torch.__version__}, or --device cpu"
        )


def largest_error(found: dict[str, Tensor], expected: dict[str, Tensor]) -> tuple[float, str]:
    """The relative error of the worst gradient, and its name. One that is nearly zero holds only rounding."""
    least = 0.01 * float(torch.stack([gradient.norm() for gradient in expected.values()]).norm()) + 1e-12
    errors = {name: (found[name] - value).norm() / (value.norm() + least) for name, value in expected.items()}
    return max((float(error.nan_to_num(torch.inf)), name) for name, error in errors.items())


def _gradients(model: nn.Module, arguments: tuple[Tensor, ...], device: torch.device) -> dict[str, Tensor]:
    """On a copy of the model, with its norms as in training and without dropout."""
    model = copy.deepcopy(model).to(device).eval()
    for layer in model.modules():
        # cuDNN differentiates a recurrent layer only in training mode.
        if isinstance(layer, nn.modules.batchnorm._NormBase | nn.RNNBase):
            layer.train()
    images, *others = (argument.detach().to(device) for argument in arguments)
    wanted = {**dict(model.named_parameters()), **{f"input {n}": x.requires_grad_() for n, x in enumerate(others, 2)}}
    loss = -model(images, *others).log_softmax(1).diagonal().mean()  # the first image is of the first class, and so on
    gradients = torch.autograd.grad(loss, list(wanted.values()), materialize_grads=True)
    return {name: gradient.cpu() for name, gradient in zip(wanted, gradients)}
