"""torch's dtypes, and the three that a text knows."""

from typing import Any

import torch
from torch import Tensor

from arctext.errors import UnsupportedError
from arctext.ops import BOOL, FLOAT, INT
from arctext.pytorch.recording.traced import Traced

_PYTHON_DTYPES: dict[Any, torch.dtype] = {
    int: torch.int64,
    float: torch.float64,
    bool: torch.bool,
    complex: torch.complex128,
}


def torch_dtype(value: Any) -> Any:
    """torch takes `int`, `float` and `bool` for dtypes. Any other value is returned as it is."""
    return _PYTHON_DTYPES.get(value, value) if isinstance(value, type) else value


def dtype_of(value: Any) -> str:
    """A tensor's, a torch dtype's or a number's dtype in the text."""
    if type(value) is Traced:
        return value.contents.node.dtype
    if type(value) in (int, float):
        return INT if type(value) is int else FLOAT
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return INT if isinstance(value, torch.SymInt) else FLOAT
    if not isinstance(value, torch.dtype | Tensor):
        value = torch.tensor(value)
    dtype = value.dtype if isinstance(value, Tensor) else value
    if dtype.is_complex:
        raise UnsupportedError("it is not described for complex numbers")
    if dtype.is_floating_point:
        return FLOAT
    return BOOL if dtype is torch.bool else INT
