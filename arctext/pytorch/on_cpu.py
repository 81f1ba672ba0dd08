"""Running code that asks for a GPU without one."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class OnCpu(TorchFunctionMode):
    """Within this, a tensor that is sent to a GPU stays on the CPU."""

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = tuple("cpu" if _names_gpu(value) else value for value in args)
        kwargs = kwargs or {}
        if _names_gpu(kwargs.get("device")):
            kwargs = kwargs | {"device": "cpu"}
        return func(*args, **kwargs)


def _names_gpu(value: Any) -> bool:
    return isinstance(value, str | torch.device) and str(value).startswith(("cuda", "mps"))
