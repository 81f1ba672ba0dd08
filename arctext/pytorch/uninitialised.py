"""Making a module without drawing its initial weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_LARGE = 2**16  # values, from which an empty tensor is taken for a parameter to be
_MAKING_WEIGHTS = (torch.empty, torch.randn)


class SkipInitialising(TorchFunctionMode):
    """Leaves parameters' memory untouched, so that a large model is made quickly and takes no room."""

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        learned = isinstance(target, nn.Parameter) or hasattr(target, "_holds_parameter")
        if learned and _overwrites_values(func.__name__):
            return target
        if learned and func.__name__.strip("_") in ("lt", "gt"):  # a truncated normal would redraw its outliers
            return torch.tensor(False)
        result = func(*args, **kwargs)
        if learned and func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            result._holds_parameter = True
        return result


def _overwrites_values(function: str) -> bool:
    """By torch's convention, the name of a function that works in place ends in one underscore."""
    return function.endswith("_") and not function.startswith(("__", "requires_grad"))


class _Unallocated(SkipInitialising):
    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func in _MAKING_WEIGHTS:
            on_meta = (kwargs or {}) | {"device": "meta"}
            tensor = func(*args, **on_meta)
            if tensor.numel() >= _LARGE:
                return tensor
        return super().__torch_function__(func, types, args, kwargs)


@contextmanager
def without_weights() -> Iterator[None]:
    """Within this, parameters go to the meta device. Buffers keep their values, which are part of the text."""

    def emptied(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with nn.modules.module.register_module_parameter_registration_hook(emptied), _Unallocated():
        yield
