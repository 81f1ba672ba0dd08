"""Inputs that a model's layers would take. They are only ever suggested, never assumed."""

import inspect
from collections.abc import Iterator

from torch import nn

from arctext.sizes.input_specs import InputSpec

_STEPS = 16  # the length of a sequence
_FIRST_LAYERS = 12
_ONE_A_SAMPLE = InputSpec((), batch_axis=0)


def choices_for(parameter: inspect.Parameter, candidates: list[InputSpec]) -> list[InputSpec]:
    """What may be passed for one parameter of `forward`."""
    if parameter.annotation in (bool, "bool"):
        return [InputSpec((), name=parameter.name, value="False")]
    name = parameter.name if parameter.kind is parameter.KEYWORD_ONLY else None
    masks = [InputSpec((_STEPS,), "bool")] if "mask" in parameter.name else []
    return [spec._replace(name=name) for spec in (*masks, *candidates)]


def layers_inputs(model: nn.Module) -> Iterator[InputSpec]:
    """The likeliest first: what a layer takes whole, then a label or a time, then a share of a concatenation."""
    layers = [x for x in model.modules() if next(x.parameters(recurse=False), None) is not None]
    first = layers[:_FIRST_LAYERS]
    for layer in layers:
        if isinstance(layer, nn.Embedding):
            yield from (InputSpec((_STEPS,)), _ONE_A_SAMPLE, InputSpec((_STEPS,), batch_axis=1))
        elif isinstance(layer, nn.RNNBase | nn.MultiheadAttention):
            width = layer.input_size if isinstance(layer, nn.RNNBase) else layer.embed_dim
            yield from (InputSpec((_STEPS, width)), InputSpec((_STEPS, width), batch_axis=1))
        elif layer in first:
            yield from _taking(layer, _width(layer))
    yield from (_ONE_A_SAMPLE, InputSpec((1,)))
    embedded = {x.embedding_dim for x in layers if isinstance(x, nn.Embedding)}
    for layer in first[:4]:
        width = _width(layer)
        for share in (*(width - n for n in sorted(embedded)), width // 2, width - width // 2, width - 1, 1):
            yield from _taking(layer, share)


def _width(layer: nn.Module) -> int:
    return getattr(layer, "in_features", 0) or getattr(layer, "in_channels", 0)


def _taking(layer: nn.Module, width: int) -> list[InputSpec]:
    """Inputs of this layer's kind, with that many features or channels."""
    if width > 0 and isinstance(layer, nn.modules.conv._ConvNd):
        axes = len(layer.kernel_size)
        return [InputSpec((width, *[side] * axes)) for side in (32, 28, 64, 224)[: 5 - axes]]
    return [InputSpec((width,)), InputSpec((_STEPS, width))] if width > 0 else []
