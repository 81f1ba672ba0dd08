"""Finds a model's input size: what its file or zoo declares, or else the only standard size that fits."""

import ast
import shlex
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import torch
from torch import nn

from arctext.errors import ArcTextError, MisfitError
from arctext.loading.model_file import syntax_of
from arctext.loading.network import InputSpec, Network, Options
from arctext.ops import BATCH
from arctext.pytorch.capture.arguments import Arguments, example_arguments
from arctext.pytorch.capture.describe import describe
from arctext.pytorch.capture.locate import ModelError
from arctext.pytorch.capture.state import ModelState

Size = tuple[int, ...]

STANDARD_SIZES = [(1, 28, 28), (1, 32, 32), (3, 32, 32), (3, 64, 64), (3, 224, 224), (3, 299, 299)]
_RARER_SIZES = [(channels, n, n) for channels in (3, 1) for n in (28, 48, 96, 112, 128, 227, 256, 384, 512)]
_EXAMPLE_NAMES = ("example_input_array", "example_inputs", "example_input", "example", "dummy_input", "sample_input")
_SIZE_NAMES = ("input_size", "input_shape", "INPUT_SIZE", "INPUT_SHAPE")
_TENSOR_MAKERS = ("randn", "rand", "zeros", "ones", "empty", "Tensor", "FloatTensor")


def with_inputs(model: nn.Module, inputs: tuple[InputSpec, ...], training: bool) -> Network:
    usual = ModelState(model).float_dtype
    tensors = (
        example_arguments(None, spec.size, None, getattr(torch, spec.dtype) if spec.dtype else usual).args[0]
        for spec in inputs
    )
    return _with_arguments(model, Arguments(tuple(tensors), {}), training)


def _with_arguments(model: nn.Module, arguments: Arguments, training: bool) -> Network:
    return Network(describe(model, arguments.args, kwargs=arguments.kwargs, training=training), model, arguments)


def find_input(model: nn.Module, module: ModuleType | None, source: str, options: Options) -> Network:
    for owner, name in ((owner, name) for owner in (model, module) for name in _EXAMPLE_NAMES):
        example = getattr(owner, name, None)
        arguments = Arguments(example if type(example) is tuple else (example,), {})
        if isinstance(example, torch.Tensor | tuple) and (tensors := arguments.tensors()):
            options.report(f"input: {' and '.join(str(InputSpec(x.shape[1:])) for x in tensors)}, from {name}")
            return _with_arguments(model, arguments, options.training)

    errors: dict[Size, ArcTextError] = {}
    standard = "the only standard size that fits"
    first_linear = next(
        (layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.modules.conv._ConvNd)), None
    )
    features = [(first_linear.in_features,)] if isinstance(first_linear, nn.Linear) else []
    tiers: list[dict[Any, str]] = [
        dict(_declared_sizes(model, module)),
        dict(_literal_sizes(syntax_of(module))) if module else {},
        dict.fromkeys(STANDARD_SIZES, standard),
        dict.fromkeys(_RARER_SIZES, standard),
        dict.fromkeys(features, "the size that the first linear layer takes"),
    ]
    for candidates in tiers:
        fitting = {size: network for size in candidates if (network := _try(model, size, options, errors))}
        if len(fitting) > 1:
            commands = "".join(f"\n    {_command(source, str(InputSpec(size)), options)}" for size in fitting)
            raise ArcTextError(
                f"{source} takes several input sizes, and the size is part of the text. Choose one:\n{commands}"
            )
        for size, network in fitting.items():
            options.report(f"input: {InputSpec(size)}, {candidates[size]}")
            return network

    if len(set(map(str, errors.values()))) == 1:
        raise next(iter(errors.values()))
    size = next((size for size, error in errors.items() if isinstance(error, ModelError)), (3, 224, 224))
    raise ArcTextError(
        f"no standard input size fits {source}. Give the size without the batch, once for each input:\n\n"
        f"    {_command(source, 'CxHxW', options)}\n\nWith {InputSpec(size)}: {errors[size]}"
    )


def _command(source: str, size: str, options: Options) -> str:
    settings = "".join(f" --set {shlex.quote(setting)}" for setting in options.settings)
    return options.command(f"{shlex.quote(source)}{settings}{' --training' * options.training} --input {size}")


def _try(model: nn.Module, size: Size, options: Options, errors: dict[Size, ArcTextError]) -> Network | None:
    try:
        network = with_inputs(model, (InputSpec(size),), options.training)
    except (MisfitError, ModelError) as error:
        errors[size] = error
        return None
    if network.architecture.structure.output.shape[:1] > (BATCH,):  # as `view(-1, 320)` does with a wrong size
        errors[size] = MisfitError("the output has more rows than the batch")
        return None
    return network


def _as_size(value: Any) -> Size | None:
    if isinstance(value, list | tuple) and value and all(type(n) is int and n > 0 for n in value):
        return tuple(value)
    return None


def _declared_sizes(model: nn.Module, module: ModuleType | None) -> Iterator[tuple[Size, str]]:
    config = getattr(model, "pretrained_cfg", None) or getattr(model, "default_cfg", None)
    if isinstance(config, Mapping) and (size := _as_size(config.get("input_size"))):
        yield size, "from the model's configuration"
    config = getattr(model, "config", None)
    if size := _as_size([getattr(config, name, None) for name in ("num_channels", "image_size", "image_size")]):
        yield size, "from the model's configuration"
    for owner in model, module:
        for name in _SIZE_NAMES:
            if size := _as_size(getattr(owner, name, None)):
                yield size, f"from {name}"
                yield size[1:] or size, f"from {name}"


def _literal_sizes(tree: ast.Module) -> Iterator[tuple[Size, str]]:
    """Sizes in the file's own checks: `torch.randn(1, 3, 32, 32)` or `summary(net, (3, 32, 32))`."""
    for statement in tree.body:
        for call in () if isinstance(statement, ast.ClassDef) else ast.walk(statement):
            if not isinstance(call, ast.Call):
                continue
            name, reason = (
                getattr(call.func, "attr", getattr(call.func, "id", "")),
                f"from line {call.lineno} of the file",
            )
            if name in _TENSOR_MAKERS and call.args:
                parts = getattr(call.args[0], "elts", call.args)
                if size := _as_size([getattr(part, "value", None) for part in parts[1:]]):
                    yield size, reason
            elif name in ("summary", "stat", "get_model_complexity_info"):
                for value in (*call.args, *(keyword.value for keyword in call.keywords)):
                    if size := _as_size([getattr(part, "value", None) for part in getattr(value, "elts", [])]):
                        yield size[-3:] if len(size) == 4 else size, reason
