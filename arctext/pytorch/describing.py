"""`describe`: a model's architecture, or a refusal that says which part of it can be described."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from arctext.architecture import Architecture
from arctext.errors import UnsupportedError
from arctext.pytorch.capture.arguments import InputSize, example_arguments
from arctext.pytorch.capture.describe import capture
from arctext.pytorch.capture.state import ModelState
from arctext.pytorch.parts import largest_part


def describe(
    model: Any,
    example: Any = None,
    *,
    input_size: InputSize | None = None,
    kwargs: Mapping[str, Any] | None = None,
    training: bool = False,
) -> Architecture:
    """`arctext.describe` for a torch module."""
    try:
        return capture(model, example, input_size=input_size, kwargs=kwargs, training=training).architecture
    except UnsupportedError as error:
        if isinstance(model, nn.Module) and not any(isinstance(x, torch.jit.ScriptModule) for x in model.modules()):
            arguments = example_arguments(example, input_size, kwargs, ModelState(model).float_dtype, model)
            if names := largest_part(model, arguments, training):
                given = "example" if input_size is None else f"input_size={input_size!r}"
                given = ", ".join(
                    [given] * (example is not None or input_size is not None) + ["kwargs=kwargs"] * bool(kwargs)
                )
                call = f"arctext.describe(arctext.part(model, {','.join(names)!r}, {given}))"
                error.args = (f"{error}\nThis part of the model can be described:\n\n    {call}",)
        raise
