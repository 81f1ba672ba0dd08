"""A check on values that only warns or raises is passed over. Any other branch on them is refused."""

import logging
import warnings

import pytest
import torch

import arctext
from tests.core.models import function

logger = logging.getLogger(__name__)


def asserts(x):
    assert not x.isnan().any() and x.max().item() < 1e9, "not finite"
    torch._check_tensor_all(x < 1e9)
    return x.tanh()


def raises(x):
    if x.dim() > 5 or (x > 1e9).any() or not torch.equal(x, x):
        raise ValueError(f"too large: {x.max()}")
    if x.isfinite().all():
        x = x.tanh()
    else:
        raise ValueError
    return x


def warns(x):
    if 0 in x[:, [0, -1]]:
        message = "padded"
        if x.dim() > 1:
            message += " rows"
        logger.warning(message)
    if 7 not in x:
        warnings.warn("no seven", stacklevel=1)
    return x.tanh()


@pytest.mark.parametrize("forward", [asserts, raises, warns])
@pytest.mark.filterwarnings("error")
def test_a_check_leaves_no_trace(forward):
    assert arctext.describe(function(forward), input_size=(4,)) == arctext.describe(torch.nn.Tanh(), input_size=(4,))


def mends(x):
    if x.isnan().any():
        warnings.warn("not a number", stacklevel=1)
        x = x.nan_to_num()
    return x


def catches(x):
    try:
        return raises(x)
    except ValueError:
        return -x


def may_return(x):
    if x.sum() > 0:
        if x.dim() == 2:
            return -x
        raise ValueError
    return x


def keeps_the_answer(x):
    if is_large := bool(x.sum() > 0):
        print("large")
    return x * is_large


def updates(x):
    if x.sum() > 0:
        print(x.zero_())
    return x


@pytest.mark.parametrize("forward", [mends, catches, may_return, keeps_the_answer, updates])
def test_a_branch_that_can_change_the_result_is_refused(forward):
    with pytest.raises(arctext.UnsupportedError, match="branches on a tensor's value"):
        arctext.describe(function(forward), input_size=(4,))


class Approximate(torch.autograd.Function):
    """Its forward is not a number on ordinary samples, where any backward would seem right."""

    @staticmethod
    def forward(ctx, x):
        return (x @ x.mT).acos() @ x

    @staticmethod
    def backward(ctx, gradient):
        return gradient.flip(1)


def test_a_backward_is_not_trusted_for_lack_of_finite_values():
    with pytest.raises(arctext.UnsupportedError, match="its backward is neither"):
        arctext.describe(function(Approximate.apply), input_size=(4, 64))


def test_asking_for_gradients_changes_nothing():
    asks = function(lambda x: x.tanh().requires_grad_())
    assert arctext.describe(asks, input_size=(4,)) == arctext.describe(torch.nn.Tanh(), input_size=(4,))
