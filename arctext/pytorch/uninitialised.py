"""Making a module without drawing its initial weights."""

from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode


class SkipInitialising(TorchFunctionMode):
    """Leaves parameters' memory untouched, so that a large model is made quickly and takes no room."""

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        learned = isinstance(target, nn.Parameter) or hasattr(target, "_holds_parameter")
        if learned and func.__name__.endswith("_") and not func.__name__.startswith(("__", "requires_grad")):
            return target
        if learned and func.__name__.strip("_") in ("lt", "gt"):  # a truncated normal would redraw its outliers
            return torch.tensor(False)
        result = func(*args, **kwargs)
        if learned and func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            result._holds_parameter = True
        return result
