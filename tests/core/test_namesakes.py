"""A name alone permits nothing."""

import pytest
import torch
from torch import nn

import arctext
from arctext.pytorch.capture.locate import is_installed
from tests.core.models import Model, function


class DropPath(nn.Module):
    def __init__(self, drop):
        super().__init__()
        self.p, self.drop = 0.25, drop

    def forward(self, x):
        return self.drop(x, self.p) if self.training else x


def drop_samples(x, p):
    return x * (torch.rand(x.shape[0], 1) > p)


def text_of(drop, training=False):
    return arctext.describe(nn.Sequential(nn.Tanh(), DropPath(drop)), input_size=(4,), training=training).text


def test_stochastic_depth_is_what_it_does():
    rescaled = text_of(lambda x, p: drop_samples(x, p) / (1 - p))
    assert "StochasticDepth" in rescaled and "rescales:No" not in rescaled
    assert "rescales:No" in text_of(drop_samples)
    assert "drops:Batches" in text_of(lambda x, p: x * (torch.rand(()) > p))
    by_value = text_of(nn.functional.dropout, training=True)
    assert "Dropout" in by_value and "StochasticDepth" not in by_value


class Scaling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, layer):
        ctx.grad_scale = 3
        return layer(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.grad_scale, None


def test_a_backward_is_not_taken_for_a_recomputation_by_its_names():
    with pytest.raises(arctext.UnsupportedError, match="cannot be checked"):
        arctext.describe(Model(lambda m, x: Scaling.apply(x, m.layer), layer=nn.Tanh()), input_size=(4,))


class Journal:
    def __init__(self):
        self.factor = 1

    def warn(self):
        self.factor = 2


def test_a_call_is_not_taken_for_a_warning_by_its_name():
    logger = Journal()

    def forward(x):
        if x.sum() > 0:
            logger.warn()
        return x * logger.factor

    with pytest.raises(arctext.UnsupportedError, match="branches on a tensor's value"):
        arctext.describe(function(forward), input_size=(4,))


def test_a_folder_is_not_taken_for_a_library_by_its_name(tmp_path):
    assert is_installed(pytest.__file__)
    assert not is_installed(str(tmp_path / "my-packages" / "helper.py"))
