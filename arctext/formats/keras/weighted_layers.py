"""Keras's layers with weights. A kernel is (*window, inputs, outputs), and torch's (outputs, inputs, *window)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from arctext.formats.keras.archives import Layer, class_name
from arctext.formats.keras.calls import Call, Value, layer_kinds, numbers, per_axis
from arctext.formats.sliding import convolved, same_padding, transposed
from arctext.graph.shapes import require
from arctext.ops.windows import Window


def _bias(c: Call, kernels: int = 1) -> Tensor | None:
    c.expect_weights(kernels + c.get("use_bias", True))
    return c.weight(kernels) if c.get("use_bias", True) else None


@layer_kinds("Dense")
def _dense(c: Call, x: Value) -> Value:
    """After Flatten, the kernel's rows are put in the order of a channels-first map."""
    bias, grid = _bias(c), x.grid
    if not grid or len(c.layer.calls) > 1:
        return c.activated(Value(F.linear(x.plain, c.weight(0, np.transpose), bias)))

    def reordered(kernel: np.ndarray) -> np.ndarray:
        return np.moveaxis(kernel.reshape(*grid[1:], grid[0], -1), (-1, -2), (0, 1)).reshape(kernel.shape[::-1])

    return c.activated(Value(F.linear(x.tensor, c.weight(0, reordered, grid), bias)))


def _kernel(kernel: np.ndarray) -> np.ndarray:
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _depthwise_kernel(kernel: np.ndarray) -> np.ndarray:
    """Each channel's outputs are neighbours, as in a grouped convolution."""
    return _kernel(kernel.reshape(*kernel.shape[:-2], 1, -1))


def window_of_layer(c: Call, x: Tensor, size: Any) -> Window:
    axes, padding = x.dim() - 2, c["padding"]
    settings = size, c.get("strides", size), (0,) * (2 * axes), c.get("dilation_rate", 1)
    window = Window(*[per_axis(list(value) if isinstance(value, tuple) else value, axes) for value in settings])
    require(padding in ("valid", "same", "causal"), f"the padding {padding!s:.20} is not described")
    if padding == "causal":
        return window._replace(padding=(window.spans[0] - 1, 0))
    return same_padding(window, x.shape[2:]) if padding == "same" else window


@layer_kinds("Conv{}D")
def _conv(c: Call, x: Value) -> Value:
    image, bias = c.image(x), _bias(c)
    window = window_of_layer(c, image, c["kernel_size"])
    return c.activated(c.from_image(convolved(image, c.weight(0, _kernel), bias, window, c.get("groups", 1))))


@layer_kinds("DepthwiseConv{}D", "SeparableConv{}D")
def _depthwise(c: Call, x: Value) -> Value:
    is_separable, image = c.layer.kind.startswith("Separable"), c.image(x)
    bias, window = _bias(c, 1 + is_separable), window_of_layer(c, image, c["kernel_size"])
    image = convolved(image, c.weight(0, _depthwise_kernel), None if is_separable else bias, window, image.shape[1])
    if is_separable:
        image = getattr(F, f"conv{image.dim() - 2}d")(image, c.weight(1, _kernel), bias)
    return c.activated(c.from_image(image))


@layer_kinds("Conv{}DTranspose")
def _conv_transpose(c: Call, x: Value) -> Value:
    """It is the gradient of the convolution from the result's size to the input's, and has that one's padding."""
    image, bias, is_same = c.image(x), _bias(c), c["padding"] == "same"
    window = window_of_layer(c, image, c["kernel_size"])
    cuts: list[int] = []
    for span, stride, extra in zip(window.spans, window.stride, per_axis(c.get("output_padding"), len(window.kernel))):
        if extra is None:
            total = span - stride if is_same else min(0, span - stride)
        else:
            total = 2 * (span // 2) * is_same - extra
        before = max(0, total) // 2
        cuts += before, total - before
    return c.activated(
        c.from_image(transposed(image, c.weight(0, _kernel), bias, window._replace(padding=tuple(cuts))))
    )


@layer_kinds("Embedding")
def _embedding(c: Call, x: Value) -> Value:
    require(not c.get("mask_zero"), "mask_zero makes later layers skip steps, which is not described")
    c.expect_weights(1)
    return Value(F.embedding(x.plain.long(), c.weight(0)))


# Norms


def _affine(c: Call, others: int = 0) -> tuple[Tensor | None, Tensor | None]:
    scale, center = c.get("scale", True), c.get("center", True)
    c.expect_weights(scale + center + others)
    return c.weight(0) if scale else None, c.weight(int(scale)) if center else None


def _with_axis_first(x: Value, axis: Any) -> Value:
    """In a layout where the one axis that a layer works along comes after the batch."""
    x, (axis, *others) = x.unflattened(), per_axis(axis, 1)
    rank = x.tensor.dim()
    require(not others and axis % rank in (1, rank - 1), "only a norm along the channels is described")
    return Value(x.plain) if axis % rank == 1 else Value(x.first, True)


@layer_kinds("BatchNormalization")
def _batch_norm(c: Call, x: Value) -> Value:
    require(not c.training and not c.get("renorm"), "renorm, and a call with training=True, are not described")
    x, weights = _with_axis_first(x, c["axis"]), _affine(c, 2)
    return x.holding(F.batch_norm(x.tensor, c.statistic(-2), c.statistic(-1), *weights, eps=c["epsilon"]))


@layer_kinds("GroupNormalization")
def _group_norm(c: Call, x: Value) -> Value:
    x = _with_axis_first(x, c["axis"])
    groups = x.tensor.shape[1] if c["groups"] == -1 else c["groups"]
    return x.holding(F.group_norm(x.tensor, groups, *_affine(c), eps=c["epsilon"]))


@layer_kinds("LayerNormalization")
def _layer_norm(c: Call, x: Value) -> Value:
    rank, plain = x.tensor.dim(), x.plain
    axes = sorted(axis % rank for axis in per_axis(c["axis"], 1))
    require(
        axes == list(range(axes[0], rank)) and not c.get("rms_scaling"), "only a norm of the last axes is described"
    )
    return Value(F.layer_norm(plain, plain.shape[axes[0] :], *_affine(c), eps=c["epsilon"]))


def along(x: Value, array: np.ndarray) -> np.ndarray:
    """Values that broadcast over Keras's layout, made to broadcast over the tensor's."""
    if not (x.moved and array.ndim):
        return array
    return np.moveaxis(array.reshape((1,) * (x.tensor.dim() - array.ndim) + array.shape), -1, 1)[0]


@layer_kinds("Normalization")
def _normalisation(c: Call, x: Value) -> Value:
    """Its mean and variance are set from the data before training, so they are fixed values."""
    x, rank = x.unflattened(), x.tensor.dim()
    axes = [axis % rank for axis in per_axis(c.get("axis", []), 1)]
    shape = [x.tensor.shape[x.axis(axis)] if axis in axes else 1 for axis in range(1, rank)]
    given = [numbers(c["mean"]), numbers(c["variance"])] if c.get("mean") is not None else c.layer.weights[:2]
    mean, variance = (np.array(values, np.float32) for values in given)
    spread = np.maximum(np.sqrt(variance), np.float32(1e-7))
    shift, scale = (torch.tensor(along(x, a.reshape(shape if a.size > 1 else ()))) for a in (mean, spread))
    return x.holding(x.tensor * scale + shift if c.get("invert") else (x.tensor - shift) / scale)


@layer_kinds("LayerScale")
def _layer_scale(c: Call, x: Value) -> Value:
    c.expect_weights(1)
    return Value(x.plain * c.weight(0))


@layer_kinds("PReLU")
def _prelu(c: Call, x: Value) -> Value:
    """Unless `shared_axes` says otherwise, there is a slope for each position too."""
    c.expect_weights(1)
    slopes = c.layer.weights[0]
    if slopes.size == slopes.shape[-1]:
        return Value(F.prelu(x.first, c.weight(0, np.ravel)), x.tensor.dim() > 2)
    return Value(torch.where(x.plain < 0, x.plain * c.weight(0), x.plain))


# Sequences

# For each of torch's gates, its place among Keras's. An LSTM's are in one order in both, and a GRU's are z, r, h.
_GATES = {"LSTM": (0, 1, 2, 3), "GRU": (1, 0, 2), "SimpleRNN": (0,)}


def _inner(c: Call, entry: dict[str, Any], weights: list[np.ndarray], part: str, **settings: Any) -> Call:
    made = c.layer.made.setdefault(part, {})
    return Call(
        Layer(class_name(entry), c.layer.name, entry["config"] | settings, c.layer.calls, weights, made=made), c.version
    )


@layer_kinds(*_GATES)
def _recurrent(c: Call, x: Any, initial_state: Any = None) -> Value | list[Value]:
    """Keras has one bias where torch has two, so the second starts at zero."""
    if not isinstance(x, Value):  # Keras 2 lists the initial states after the input
        x, *initial_state = x
    kind, has_bias, activation = c.layer.kind, c.get("use_bias", True), c["activation"]
    require(kind in _GATES, f"{kind[:60]} is not described")
    is_usual = activation == "tanh" or (kind, activation) == ("SimpleRNN", "relu")
    require(is_usual and c.get("recurrent_activation", "sigmoid") == "sigmoid", "its activations are not torch's")
    require(c.get("reset_after", kind != "GRU"), "a GRU without reset_after is not described")
    require(not c.get("stateful") and not c.get("time_major"), "stateful and time_major are not described")
    c.expect_weights(2 + has_bias)

    def gates(array: np.ndarray) -> np.ndarray:
        parts = np.split(array, len(_GATES[kind]), -1)
        return np.concatenate([parts[gate] for gate in _GATES[kind]], -1).T

    weights = [c.weight(0, gates), c.weight(1, gates)]
    if has_bias and kind == "GRU":
        weights += c.weight(2, lambda bias: gates(bias[0])), c.weight(2, lambda bias: gates(bias[1]), "hidden")
    elif has_bias:
        weights += c.weight(2, gates), c.weight(2, np.zeros_like, "hidden")
    steps = x.plain.flip(1) if c.get("go_backwards") else x.plain
    given = [initial_state] if isinstance(initial_state, Value) else initial_state or []
    states = [state.plain[None] for state in given] or [steps.new_zeros(1, steps.shape[0], c["units"])] * 2
    run: Any = getattr(torch, f"rnn_{activation}" if kind == "SimpleRNN" else kind.lower())
    sequence, *finals = run(
        steps, states if kind == "LSTM" else states[0], weights, has_bias, 1, 0.0, False, False, True
    )
    result = Value(sequence if c.get("return_sequences") else finals[0][0])
    return [result, *(Value(final[0]) for final in finals)] if c.get("return_state") else result


@layer_kinds("Bidirectional")
def _bidirectional(c: Call, x: Value) -> Any:
    half, onward = len(c.layer.weights) // 2, c["layer"]
    settings = {} if c.get("backward_layer") else {"go_backwards": not onward["config"].get("go_backwards")}
    ahead = _inner(c, onward, c.layer.weights[:half], "forward")
    back = _inner(c, c.get("backward_layer", onward), c.layer.weights[half:], "backward", **settings)
    results = [_recurrent(call, x) for call in (ahead, back)]
    (first, *first_states), (second, *second_states) = ([y] if isinstance(y, Value) else y for y in results)
    a, b = first.tensor, second.tensor.flip(1) if ahead.get("return_sequences") else second.tensor
    merges = {
        "concat": lambda: torch.cat([a, b], -1),
        "sum": lambda: a + b,
        "mul": lambda: a * b,
        "ave": lambda: (a + b) / 2,
    }
    merged = [merges[c["merge_mode"]]()] if c["merge_mode"] else [a, b]
    return [*map(Value, merged), *first_states, *second_states]


@layer_kinds("TimeDistributed")
def _each_step(c: Call, x: Value) -> Value:
    inner = _inner(c, c["layer"], c.layer.weights, "layer")
    require(inner.layer.kind == "Dense", "only a Dense layer within it is described")
    return _dense(inner, x)


@layer_kinds("MultiHeadAttention")
def _attention(
    c: Call,
    query: Value,
    value: Value,
    key: Value | None = None,
    attention_mask: Value | None = None,
    use_causal_mask: bool = False,
) -> Value:
    """Its kernels are (features, heads, width), and the last is (heads, width, features)."""
    each = 1 + c.get("use_bias", True)
    c.expect_weights(4 * each)
    is_plain = query.tensor.dim() == 3 and c.layer.weights[3 * each].ndim == 3 and not c.get("sliding_window")
    require(is_plain and numbers(c.get("attention_axes", [1])) in ([1], 1), "only attention along steps is described")

    def projected(x: Tensor, index: int) -> Tensor:
        weight = c.weight(index * each, lambda kernel: kernel.reshape(x.shape[-1], -1).T)
        return F.linear(x, weight, c.weight(index * each + 1, np.ravel) if each > 1 else None)

    sources = query, key or value, value
    q, k, v = (
        projected(x.plain, at).unflatten(2, (c["num_heads"], -1)).transpose(1, 2) for at, x in enumerate(sources)
    )
    if attention_mask is None:
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=use_causal_mask)
    else:
        mask = attention_mask.plain.bool().unsqueeze(-3)
        mask = mask & torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril() if use_causal_mask else mask
        mixed = F.scaled_dot_product_attention(q, k, v, mask)
    return Value(projected(mixed.transpose(1, 2).flatten(2), 3))
