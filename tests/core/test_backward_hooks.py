"""A backward hook is refused if it may change a gradient, on every Python."""

import pytest
import torch
from torch import nn

import arctext

seen = []
is_scaling = False


def appending(gradient):
    seen.append(gradient.norm().item())


def sometimes_scaling(gradient):
    return gradient * 2 if is_scaling else None


def clipping(gradient):
    gradient.data.clamp_(-1, 1)


def stopping_early(gradient):
    if gradient.isnan().any():
        return
    try:
        appending(gradient)
    finally:
        print(end="")


def hooked(hook):
    layer = nn.Linear(3, 3)
    layer.weight.register_hook(hook)
    return layer


WATCHING = [
    stopping_early,
    lambda gradient: print(gradient) if is_scaling else None,
    appending,
    seen.append,
    lambda gradient: seen.append(gradient),
    eval("lambda g: seen.append(g)"),
]
CHANGING = [
    clipping,
    lambda gradient: (is_scaling and gradient.sign()) or None,
    lambda gradient: seen.append(1) or -gradient,
    sometimes_scaling,
    torch.neg,
    eval("lambda g: g * 2 if g.norm() > 1e6 else None"),
]


@pytest.mark.parametrize("hook", WATCHING)
def test_a_hook_that_watches_leaves_no_trace(hook):
    assert arctext.describe(hooked(hook), input_size=(3,)) == arctext.describe(nn.Linear(3, 3), input_size=(3,))
    assert not seen


@pytest.mark.parametrize("hook", CHANGING)
def test_a_hook_that_may_change_the_gradient_is_refused(hook):
    with pytest.raises(arctext.UnsupportedError, match="backward hook on weight"):
        arctext.describe(hooked(hook), input_size=(3,))
