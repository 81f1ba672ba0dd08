"""A text holds on the user's own example and at a batch of one, however the model's code reads the batch size."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import arctext
from arctext.errors import UnsupportedError
from arctext.pytorch.capture import describe
from tests.core.models import Model, function


def with_layer(after):
    return Model(lambda m, x: after(m.fc(x)), fc=nn.Linear(4, 6))


def rebuilt_from(model, x):
    return arctext.build(arctext.describe(model, x), arctext.weights(model, x))


SQUEEZING = {
    "softmax": lambda y: F.softmax(y.squeeze(0), dim=0),
    "argmax": lambda y: F.softmax(y.squeeze(0), dim=0).argmax(0),
    "a bare squeeze and a sum": lambda y: y.squeeze().cumsum(0),
    "in place": lambda y: F.normalize(y.squeeze_(0), dim=0),
}


@pytest.mark.parametrize("case", SQUEEZING)
def test_a_model_that_squeezes_its_one_sample_gets_a_text_without_a_batch(case):
    model, x = with_layer(SQUEEZING[case]), torch.randn(1, 4)
    rebuilt = rebuilt_from(model, x)
    torch.testing.assert_close(rebuilt(x), model(x))
    assert arctext.verify(model, x)
    with pytest.raises(ValueError, match="shape"):
        rebuilt(torch.randn(2, 4))
    with pytest.raises(UnsupportedError, match="batch of 1"):
        arctext.describe(model, torch.randn(3, 4))


def test_a_harmless_squeeze_keeps_the_batch():
    squeezing, plain = with_layer(lambda y: y.squeeze().softmax(-1)), with_layer(lambda y: y.softmax(-1))
    assert arctext.describe(squeezing.to("meta"), input_size=(4,)) == arctext.describe(plain, input_size=(4,))


@pytest.mark.parametrize(
    ("question", "batch"),
    [
        (lambda y: 1.0 * y.shape[0] > 1, 1),
        (lambda y: math.log2(y.size(0)) < 0.5, 1),
        (lambda y: len(range(y.shape[0])) == 7, 7),
        (lambda y: type(y.shape[0]) is int and 0.5 * torch.numel(y) > 3, 1),
    ],
)
def test_a_branch_on_a_batch_size_that_cannot_be_watched_is_refused(question, batch):
    with pytest.raises(UnsupportedError, match=f"batch of {batch},"):
        arctext.describe(with_layer(lambda y: y.sin() if question(y) else y.cos()), torch.randn(batch, 4))


@pytest.mark.parametrize(
    "question",
    [
        lambda y: all([type(n) is int for n in y.shape]),  # noqa: C419
        lambda y: set(map(type, y.size())) == {int},
        lambda y: y.shape[0].__class__ is int,
    ],
)
def test_the_batch_size_is_a_plain_integer(question):
    model = with_layer(lambda y: y.sin() if question(y) else y.cos())
    assert arctext.describe(model, input_size=(4,)) == arctext.describe(with_layer(torch.sin), input_size=(4,))


@pytest.mark.parametrize(("batch", "trial"), [(1, "a batch of one"), (5, "the example")])
def test_verify_tries_a_batch_of_one_and_the_example(batch, trial, monkeypatch):
    monkeypatch.setattr(describe, "diverging_batches", lambda *args: {})
    model = with_layer(lambda y: -y if len(y) == batch else y)
    assert arctext.verify(model, torch.randn(5, 4)).failed_on == (trial,)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.lp_pool2d(x, math.inf, 2),
        lambda x: F.lp_pool1d(x.flatten(2), -math.inf, 4, 3, ceil_mode=True),
        nn.LPPool3d(math.inf, (1, 2, 3)),
        lambda x: x.norm(math.inf, dim=1) + F.normalize(x, -math.inf).sum(1),
        lambda x: torch.cdist(x, x.flip(2), math.inf) + F.pairwise_distance(x, -x, math.inf, keepdim=True),
    ],
)
def test_an_infinite_power_gives_the_extreme(pool):
    x = torch.randn(2, 3, 7, 6)
    torch.testing.assert_close(rebuilt_from(function(pool), x)(x), pool(x))


def test_a_branch_on_the_layout_is_described_only_if_it_does_not_matter():
    def tidy(x):
        y = x.transpose(1, 2)
        return y if torch.Tensor.is_contiguous(y) else y.contiguous()

    size = (3, 4)
    assert arctext.describe(function(tidy), input_size=size) == arctext.describe(
        function(lambda x: x.mT), input_size=size
    )
    with pytest.raises(UnsupportedError, match="memory layout"):
        arctext.describe(function(lambda x: x if x.mT.is_contiguous() else -x), input_size=size)
