"""Describes a model on the inputs that `--input` names."""

import ast
import itertools
import re
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from arctext.errors import ArcTextError, UnsupportedError, suggestion
from arctext.loading.request import Network, Options
from arctext.pytorch.capture.arguments import Arguments, placeholder
from arctext.pytorch.capture.describe import capture
from arctext.pytorch.parts import take_part
from arctext.pytorch.signatures import forward_parameters
from arctext.pytorch.state.model_state import ModelState
from arctext.sizes.input_specs import InputSpec

_WANTS_INTEGERS = re.compile(r"describe (embedding|one_hot|gather|index_select|__getitem__)|\bInt\b|int64|[Ll]ong")
_MOST_UNTYPED = 5  # inputs whose dtypes are tried in every combination


def with_arguments(model: nn.Module, arguments: Arguments, options: Options) -> Network:
    """The model, or the part of it that the options name. A refusal keeps the arguments, for a suggestion."""
    if options.part:
        piece = take_part(model, options.part, arguments, options.training)
        model, arguments = piece, Arguments(piece.arctext_example, {})
    try:
        captured = capture(model, arguments.args, kwargs=arguments.kwargs, training=options.training)
    except UnsupportedError as error:
        error.arguments = None if options.part else arguments
        raise
    return Network(captured.architecture, model, arguments)


def with_inputs(model: nn.Module, inputs: tuple[InputSpec, ...], options: Options) -> Network:
    """An input without a dtype is a float, unless the model takes it only as integers, as an embedding does."""
    _check_names(model, inputs)
    try:
        return _described(model, inputs, options)
    except ArcTextError as error:
        untyped = [index for index, spec in enumerate(inputs) if not (spec.dtype or spec.value)]
        if not _WANTS_INTEGERS.search(str(error).partition("\n")[0]) or len(untyped) > _MOST_UNTYPED:
            raise
        failure = error
    for count in range(1, len(untyped) + 1):
        for chosen in itertools.combinations(untyped, count):
            typed = tuple(x._replace(dtype="int64") if index in chosen else x for index, x in enumerate(inputs))
            try:
                return _described(model, typed, options)
            except ArcTextError as error:
                if "describe embedding" in str(failure) and "describe embedding" not in str(error):
                    failure = error  # this attempt got further
    raise failure


def _described(model: nn.Module, inputs: tuple[InputSpec, ...], options: Options) -> Network:
    usual = ModelState(model).float_dtype
    values = [_value_for(spec, usual) for spec in inputs]
    positional = tuple(value for spec, value in zip(inputs, values) if not spec.name)
    named = {spec.name: value for spec, value in zip(inputs, values) if spec.name}
    return replace(with_arguments(model, Arguments(positional, named), options), inputs=inputs)


def _value_for(spec: InputSpec, usual_dtype: torch.dtype) -> Any:
    if spec.value:
        return ast.literal_eval(spec.value)
    dtype = getattr(torch, spec.dtype) if spec.dtype else usual_dtype
    return placeholder(spec.with_batch(), dtype)


def _check_names(model: nn.Module, inputs: tuple[InputSpec, ...]) -> None:
    names = [spec.name for spec in inputs if spec.name]
    parameters = forward_parameters(model) if names else []
    known = [x.name for x in parameters]
    for name in names:
        if names.count(name) > 1:
            raise ArcTextError(f"the input {name} is given twice")
        if name not in known and not any(x.kind is x.VAR_KEYWORD for x in parameters):
            raise ArcTextError(f"forward takes {', '.join(known)}, but no {name}{suggestion(name, known)}")
