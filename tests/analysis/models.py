"""Small models and helpers that the analysis tests share."""

from functools import cache

import torch
from click.testing import CliRunner
from torch import nn

import arctext
from arctext.cli import main
from arctext.loading.zoos import zoo_model

SIZE = (3, 12, 16)


class Function(nn.Module):
    """`function(x, *layers)`, or with several inputs `function(*inputs, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def conv(inputs=3, outputs=3, kernel=3, **options):
    return nn.Conv2d(inputs, outputs, kernel, **{"padding": kernel // 2} | options)


def described(*layers, size=SIZE):
    return arctext.describe(layers[0] if len(layers) == 1 else nn.Sequential(*layers), input_size=size)


@cache
def zoo(name, size=None):
    model, usual = zoo_model(*name.split(":"), initialised=False)
    return arctext.describe(model, input_size=size or usual)


def randomised(model):
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand_like(tensor) + 0.5 if "var" in name else torch.randn_like(tensor) / 2)
    return model.eval()


def run(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
