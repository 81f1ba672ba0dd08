"""Resizing, against onnxruntime. `python -m benchmarks.formats resize` tries every pair of small sizes."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import arctext
from tests.formats import resizing
from tests.formats.exports import Calling, export
from tests.formats.runtimes import error_between, rebuilt, runtime_outputs
from tests.formats.test_onnx_reading import one_node

# In these, the last bit decides a pixel or a size, or a side stays, or it becomes one pixel.
CASES = [
    (26, 22),
    (2, 82),
    (28, 256),
    (5, 1),
    (1, 5),
    (7, 7),
    (320, 0.7),
    (100, 0.29),
    (20, 1.05),
    (6, 1.05),
    (6, 2.15),
]
CASES += random.Random(0).sample(resizing.SMALL_PAIRS, 4) + resizing.larger_cases(2)
FREE_AXES = {"input0": {0: "n", 2: "h", 3: "w"}}


def label(options):
    return "-".join(map(str, options.values()))


@pytest.mark.parametrize("attrs", resizing.ONNX_MODES, ids=label)
def test_every_mode_is_read(attrs, tmp_path):
    path = tmp_path / "model.onnx"
    assert list(resizing.misread(path, attrs, CASES)) == []
    if resizing.needs_one_size(attrs):
        with pytest.raises(arctext.UnsupportedError, match="needs float64 at a free size"):
            list(resizing.misread_at_free_sizes(path, attrs, CASES))
        return
    assert list(resizing.misread_at_free_sizes(path, attrs, CASES)) == []
    for factor in 0.5, 1.25:
        assert list(resizing.misread_by_factor(path, attrs, factor, [2, 3, 4, 9])) == []


@pytest.mark.parametrize("options", resizing.TORCH_MODES, ids=label)
def test_every_mode_is_written(options, tmp_path):
    path = tmp_path / "model.onnx"
    assert list(resizing.miswritten(path, options, CASES)) == []
    assert list(resizing.miswritten_at_free_sizes(path, options, CASES)) == []
    for factor in 0.5, 1.25, 41.0:
        assert list(resizing.miswritten_by_factor(path, options, factor, [2, 3, 4, 9])) == []


@pytest.mark.parametrize(
    ("factor", "mode", "size"), [(0.7, "nearest", 320), (0.7, "bilinear", 320), (0.9, "bicubic", 50)]
)
def test_a_factor_gives_onnxruntimes_size(factor, mode, size, tmp_path):
    model, x = nn.Upsample(scale_factor=factor, mode=mode), torch.rand(1, 1, size, size + 10)
    path = export(model, (x,), tmp_path / "model.onnx")
    assert error_between(runtime_outputs(path, [x]), rebuilt(path)(x)) < 1e-4
    path = export(model, (x,), tmp_path / "model.onnx", dynamic_axes=FREE_AXES)
    assert error_between(runtime_outputs(path, [x]), rebuilt(path)(x)) < 1e-4


def padded_like_a_unet(x):
    doubled = F.interpolate(F.max_pool2d(x, 2), scale_factor=2)
    return x + F.pad(doubled, (0, x.shape[3] - doubled.shape[3], 0, x.shape[2] - doubled.shape[2]))


@pytest.mark.parametrize(
    ("function", "conditions"),
    [
        (lambda x: x + F.interpolate(F.max_pool2d(x, 2), x.shape[2:]), ("H>=2", "W>=2")),
        (lambda x: x + F.interpolate(F.max_pool2d(x, 2), x.shape[2:], mode="bilinear"), ("H>=2", "W>=2")),
        (padded_like_a_unet, ("H>=2", "W>=2")),
        (lambda x: x.flatten(2).softmax(2) + F.interpolate(x[:, :, :1, :1], x.shape[2:]).flatten(2), ("H>=1", "W>=1")),
        (lambda x: x * F.interpolate(F.avg_pool2d(x, 3, 3, 1), x.shape[2:], mode="bicubic"), ("H>=1", "W>=1")),
        (lambda x: F.interpolate(x, (14, 20)) + F.interpolate(x, (14, 20), mode="bilinear"), ("H>=1", "W>=1")),
    ],
)
@pytest.mark.parametrize("opset", [11, 18])
def test_free_sizes_get_no_condition_that_the_file_lacks(function, conditions, opset, tmp_path):
    example = (torch.rand(1, 2, 16, 24),)
    module = rebuilt(
        export(Calling(function), example, tmp_path / "m.onnx", dynamic_axes=FREE_AXES, opset_version=opset)
    )
    assert tuple(module.architecture.conditions) == conditions
    for sizes in (224, 224), (83, 26), (2, 3), (41, 123):
        x = torch.rand(2, 2, *sizes)
        assert error_between(runtime_outputs(tmp_path / "m.onnx", [x]), module(x)) < 1e-4


def test_a_doubling_at_free_sizes_is_the_models_own_text(tmp_path):
    model = nn.Sequential(nn.Upsample(scale_factor=2), nn.Upsample(scale_factor=2, mode="bilinear"))
    path = export(model, (torch.rand(1, 2, 4, 6),), tmp_path / "model.onnx", dynamic_axes=FREE_AXES)
    assert arctext.load(path) == arctext.describe(model, input_size=(2, "H", "W"))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [[1, 1, 0.6, 1.7], [1, 1, 0.5, 0.5], [1, 2, 3, 1]])
def test_opset_10(mode, scales, tmp_path):
    path = one_node(tmp_path / "node.onnx", "Resize", [1, 3, 10, 7], np.float32(scales), opset=10, mode=mode)
    x = torch.rand(1, 3, 10, 7)
    assert error_between(runtime_outputs(path, [x]), rebuilt(path)(x)) < 1e-5
