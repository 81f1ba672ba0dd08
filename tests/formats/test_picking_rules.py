"""The simplifying rules for what ONNX's exporters make of rolls and strided views."""

import pytest
import torch

import arctext


def rows(x, step):
    return torch.arange(len(x))[:, None] * step


@pytest.mark.parametrize(
    ("spelt", "plain", "is_same"),
    [
        (lambda x: torch.cat([x[:, 2:], x[:, :2]], 1), lambda x: x.roll(-2, 1), True),
        (lambda x: torch.cat([x[:, 3:], x[:, 1:4]], 1), lambda x: x.roll(-3, 1), False),
        (lambda x: x.flatten()[rows(x, 6) + torch.arange(6)], lambda x: x, True),
        (lambda x: x[rows(x, 1), torch.arange(6)], lambda x: x, True),
        (lambda x: x.flatten()[rows(x, 5) + torch.arange(6)], lambda x: x, False),
        (lambda x: x[rows(x, 1), torch.arange(6).flip(0)], lambda x: x, False),
    ],
)
def test_picking_that_only_moves_values_is_movement(spelt, plain, is_same):
    x = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    ours, theirs = (arctext.simplify(arctext.describe(lambda y: f(y).tanh(), x)) for f in (spelt, plain))  # noqa: B023
    assert (ours == theirs) == is_same
    assert torch.equal(arctext.build(ours)(x), spelt(x).tanh())
