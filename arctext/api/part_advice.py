"""Adds to a refusal the call that describes as much of the model as can be described."""

from typing import Any

import torch
from torch import nn

from arctext.errors import UnsupportedError
from arctext.pytorch.capture.arguments import Arguments
from arctext.pytorch.parts import largest_part


def has_parts(model: Any) -> bool:
    return isinstance(model, nn.Module) and not any(isinstance(x, torch.jit.ScriptModule) for x in model.modules())


def suggest_part(error: UnsupportedError, model: Any, arguments: Arguments, training: bool, typed: list[str]) -> None:
    """`typed` is the source of the arguments with which the user gave the input."""
    names = largest_part(model, arguments, training)
    if names:
        call = f"arctext.describe(arctext.part(model, {','.join(names)!r}, {', '.join(typed)}))"
        error.args = (f"{error}\nThis part of the model can be described:\n\n    {call}",)
