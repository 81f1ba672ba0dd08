"""A name alone permits nothing."""

import pytest
import torch
from torch import nn

import arctext
from arctext.pytorch.source.installed import is_installed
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


def test_stochastic_depth_that_fails_on_small_samples_is_tried_at_its_own_size():
    assert "StochasticDepth" in text_of(lambda x, p: drop_samples(x.view(-1, 4).view(len(x), 4), p))
    assert "StochasticDepth" not in text_of(lambda x, p: x * (torch.rand(len(x), 4) > p))
    with pytest.raises(arctext.UnsupportedError, match="cannot be checked"):
        text_of(lambda x, p: x * {}["schedule"])


class Recomputing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, layer, factor):
        ctx.x, ctx.layer, ctx.factor = x.detach(), layer, factor
        return layer(x)

    @staticmethod
    def backward(ctx, gradient):
        x = ctx.x.requires_grad_()
        with torch.enable_grad():
            ctx.layer(x).backward(gradient)
        return x.grad * ctx.factor, None, None


def test_a_recomputation_is_tried():
    def model(factor):
        return Model(lambda m, x: Recomputing.apply(x, m.layer, factor), layer=nn.Linear(4, 4))

    honest = model(1)
    assert arctext.describe(honest, input_size=(4,)) == arctext.describe(honest.layer, input_size=(4,))
    assert honest.layer.weight.grad is None
    with pytest.raises(arctext.UnsupportedError, match="does not give that module's gradient"):
        arctext.describe(model(-1), input_size=(4,))


class FeatureCache:
    def __init__(self, *tensors):
        self.tensors = tensors


def test_an_object_that_hides_a_layer_is_no_cache():
    layers = {"body": nn.Linear(4, 4), "head": nn.Linear(4, 2)}
    kept = Model(lambda m, x: ((y := m.body(x)).tanh(), FeatureCache(y.clone())), **layers)
    assert arctext.describe(kept, input_size=(4,)).parameters == 20
    with pytest.raises(arctext.UnsupportedError, match="FeatureCache would be left out"):
        arctext.describe(Model(lambda m, x: (m.body(x), FeatureCache(m.head(x))), **layers), input_size=(4,))


class Switching(nn.Module):
    factor = 1

    def forward(self, x):
        return x * self.factor


class WithOptimiser(Switching):
    def train(self, on=True):
        self.factor, self.optim = (1 if on else 2), None
        return super().train(on)


class WithoutCalls(Switching):
    def train(self, on=True):
        self.factor = 1 if on else 2
        return self


@pytest.mark.parametrize("kind", [WithOptimiser, WithoutCalls])
def test_a_switch_of_mode_is_known_by_what_it_does(kind):
    x = torch.randn(2, 4)
    assert torch.equal(arctext.build(arctext.describe(kind(), x))(x), kind().eval()(x))
