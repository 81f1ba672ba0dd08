"""Keras's layers without weights, and the arithmetic that a functional model does between layers."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from arctext.formats.keras.calls import Call, Value, layer_kinds, numbers, per_axis
from arctext.formats.keras.weighted_layers import along, window_of_layer
from arctext.formats.sliding import averaged, max_pooled, padded
from arctext.graph.shapes import require
from arctext.pytorch.recording.stochastic_depth import stochastic_depth

# They act in training alone, and a text has no form for what they do then.
AUGMENTING = (
    "GaussianNoise GaussianDropout RandomFlip RandomRotation RandomZoom RandomTranslation RandomContrast "
    "RandomBrightness RandomHeight RandomWidth"
).split()


@layer_kinds("Identity", "ActivityRegularization", *AUGMENTING)
def _unchanged(c: Call, x: Value) -> Value:
    require(not c.training or c.layer.kind not in AUGMENTING, "a call with training=True is not described")
    if c.layer.kind in AUGMENTING:
        c.layer.read.update(c.layer.config)  # it is left out with all its settings
    return x


layer_kinds("Activation")(lambda c, x: c.activated(x))
layer_kinds("ELU")(lambda c, x: x.holding(F.elu(x.tensor, c["alpha"])))
layer_kinds("LeakyReLU")(lambda c, x: x.holding(F.leaky_relu(x.tensor, c.get("negative_slope", c.get("alpha")))))
layer_kinds("AlphaDropout")(lambda c, x: x.holding(F.alpha_dropout(x.tensor, c["rate"], c.training)))
layer_kinds("SpatialDropout{}D")(lambda c, x: c.from_image(torch.feature_dropout(c.image(x), c["rate"], c.training)))
layer_kinds("StochasticDepth")(
    lambda c, x: x.holding(stochastic_depth(x.tensor, {"p": c["drop_path_rate"]}, c.training))
)


@layer_kinds("Dropout")
def _dropout(c: Call, x: Value) -> Value:
    """With one draw for each sample, it is stochastic depth."""
    draws = numbers(c.get("noise_shape", []))
    is_per_sample = draws[:1] == [None]
    if is_per_sample and set(draws[1:]) == {1}:
        return x.holding(stochastic_depth(x.tensor, {"p": c["rate"]}, c.training))
    if is_per_sample and set(draws[1:-1]) == {1} and draws[-1] != 1:
        return Value(torch.feature_dropout(x.first, c["rate"], c.training), True)
    require(not draws, f"the noise_shape {draws} is not described")
    return x.holding(F.dropout(x.tensor, c["rate"], c.training))


@layer_kinds("ReLU")
def _relu(c: Call, x: Value) -> Value:
    slope, threshold, y = c.get("negative_slope", 0), c.get("threshold", 0), x.tensor
    if threshold:
        y = torch.where(y > threshold, y, (y - threshold) * slope)
    elif slope or c.get("max_value") is None:
        y = F.leaky_relu(y, slope)
    else:
        return x.holding(y.clamp(0, c["max_value"]))
    return x.holding(y if c.get("max_value") is None else y.clamp(max=c["max_value"]))


@layer_kinds("Softmax")
def _softmax(c: Call, x: Value) -> Value:
    x, (axis, *others) = x.unflattened(), per_axis(c["axis"], 1)
    require(not others, "a softmax over several axes is not described")
    return x.holding(x.tensor.softmax(x.axis(axis)))


@layer_kinds("Rescaling")
def _rescaling(c: Call, x: Value) -> Value:
    x = x.unflattened()
    scale, offset = (torch.tensor(along(x, np.array(numbers(c[key]), np.float32))) for key in ("scale", "offset"))
    return x.holding(x.tensor.float() * scale + offset)


# Windows and sizes


@layer_kinds("MaxPooling{}D", "AveragePooling{}D")
def _pool(c: Call, x: Value) -> Value:
    """An average leaves the padding out."""
    image = c.image(x)
    window = window_of_layer(c, image, c["pool_size"])
    if c.layer.kind.startswith("Max"):
        return c.from_image(max_pooled(image, window))
    return c.from_image(averaged(image, window, counts_padding=False))


@layer_kinds("GlobalMaxPooling{}D", "GlobalAveragePooling{}D")
def _global_pool(c: Call, x: Value) -> Value:
    image = c.image(x)
    reduce = torch.amax if "Max" in c.layer.kind else torch.mean
    return c.from_image(reduce(image, list(range(2, image.dim())), c.get("keepdims", False)))


@layer_kinds("ZeroPadding{}D", "Cropping{}D")
def _padding(c: Call, x: Value) -> Value:
    image = c.image(x)
    if c.layer.kind.startswith("Cropping"):
        given, sign = c["cropping"], -1
    else:
        given, sign = c["padding"], 1
    by_axis = [given] if image.dim() == 3 else per_axis(given, image.dim() - 2)
    amounts = [sign * amount for both_ends in by_axis for amount in per_axis(both_ends, 2)]
    return c.from_image(padded(image, amounts))


@layer_kinds("UpSampling{}D", "Resizing")
def _resize(c: Call, x: Value) -> Value:
    """Keras puts a pixel's centre at one half, as torch does without `align_corners`."""
    image, method = c.image(x).float(), c.get("interpolation", "nearest")
    require(method in ("nearest", "bilinear"), f"{method!s:.20} resizing is not described")
    if c.layer.kind != "Resizing":
        sizes = [size * n for size, n in zip(image.shape[2:], per_axis(c["size"], image.dim() - 2), strict=True)]
        return c.from_image(F.interpolate(image, sizes, mode=method))
    options = [key for key in ("crop_to_aspect_ratio", "pad_to_aspect_ratio", "antialias") if c.get(key)]
    require(not options, f"{' and '.join(options)} is not described")
    mode = "nearest-exact" if method == "nearest" else method
    return c.from_image(F.interpolate(image, (c["height"], c["width"]), mode=mode))


@layer_kinds("Flatten")
def _flatten(c: Call, x: Value) -> Value:
    """Keras flattens with the channels last, whichever the `data_format`."""
    is_channels_first = c.get("data_format") == "channels_first"
    if x.tensor.dim() < 2:
        return Value(x.tensor[:, None])
    if x.tensor.dim() == 2:
        return x
    if not x.moved and not is_channels_first:
        return Value(x.tensor.flatten(1))
    image = c.image(x)
    is_one_line = image.shape[1] == 1 or all(size == 1 for size in image.shape[2:])
    return Value(image.flatten(1), grid=() if is_one_line else tuple(image.shape[1:]))


layer_kinds("Reshape")(lambda c, x: Value(x.plain.reshape(x.tensor.shape[0], *numbers(c["target_shape"]))))
layer_kinds("Permute")(lambda c, x: Value(x.plain.permute(0, *numbers(c["dims"]))))
layer_kinds("RepeatVector")(lambda c, x: Value(x.plain[:, None].expand(-1, c["n"], -1)))

# Merging


def _in_one_layout(values: list[Value]) -> list[Value]:
    """A merging layer gives an operand with fewer axes new ones after the batch."""
    rank = max(x.tensor.dim() for x in values)
    values = [_with_rank(x, rank) for x in values]
    if any(x.moved for x in values):
        return [Value(x.first, moved=True) for x in values]
    return [Value(x.plain) for x in values]


def _with_rank(x: Value, rank: int) -> Value:
    new_axes = [None] * (rank - x.tensor.dim())
    if not new_axes:
        return x
    return Value(x.plain[(slice(None), *new_axes)])


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add, "Average": operator.add, "Subtract": operator.sub, "Multiply": operator.mul,
    "TrueDivide": operator.truediv, "Divide": operator.truediv, "Maximum": torch.maximum, "Minimum": torch.minimum,
}  # fmt: skip
# Keras 2 saves `x + y` as a call of TensorFlow's, by name.
_TENSORFLOW = {"__operators__.add": "Add", "math.add": "Add", "math.subtract": "Subtract", "math.multiply": "Multiply"}
_TENSORFLOW["math.truediv"] = "Divide"


@layer_kinds(*_ARITHMETIC, "TFOpLambda")
def _arithmetic(c: Call, x: Any, y: Any = None) -> Value:
    """A merging layer gets one list. An operator gets two operands, of which one may be a number."""
    kind = _TENSORFLOW.get(c["function"]) if c.layer.kind == "TFOpLambda" else c.layer.kind
    require(kind, f"the function {c.get('function')!s:.60} is not described")
    operands = x if y is None else [x, y]
    values = [operand for operand in operands if isinstance(operand, Value)]
    require(y is None or len({value.tensor.dim() for value in values}) == 1, "its operands differ in their axes")
    values = _in_one_layout(values)
    remaining = iter(values)
    tensors = []
    for operand in operands:
        if isinstance(operand, Value):
            tensors.append(next(remaining).tensor)
        else:
            fixed = np.array(numbers(operand), np.float32)
            tensors.append(torch.tensor(along(values[0], fixed)))
    result = functools.reduce(_ARITHMETIC[kind or ""], tensors)
    return values[0].holding(result / len(tensors) if kind == "Average" else result)


@layer_kinds("Concatenate")
def _concatenate(c: Call, parts: list[Value]) -> Value:
    parts = _in_one_layout(parts)
    return parts[0].holding(torch.cat([x.tensor for x in parts], parts[0].axis(c["axis"])))


@layer_kinds("CustomScaleLayer")
def _scaled_residual(c: Call, parts: list[Value]) -> Value:
    """A layer of keras.applications."""
    shortcut, branch = _in_one_layout(parts)
    return shortcut.holding(shortcut.tensor + branch.tensor * c["scale"])
