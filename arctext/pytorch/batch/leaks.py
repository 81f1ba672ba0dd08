"""Tells whether the batch size may have leaked into a number, as it does in `x / (1.0 * len(x))`.

If it may have, the model runs again at another batch size. A leak arrives as an odd number or in a table made from
one. So a table is above suspicion if it was made from the model's own tensors and from plain numbers alone.
"""

import math
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from arctext.pytorch.state.model_state import ModelState

_LARGEST_SIZE = 100_000  # whole numbers up to this are taken for sizes; `batch_size` follows those of the batch
_LONGEST_LIST = 16
_NO_NUMBERS = (str, bool, type(None), type(...), torch.dtype, torch.device, torch.layout, torch.memory_format)


class Leaks:
    def __init__(self, state: ModelState) -> None:
        self.scalars: set[float] = set()
        self.extremes: set[float] = set()  # of the tables
        self._state = state
        self._made: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self._trusts_tables = True

    @cached_property
    def _own(self) -> set[int]:
        return set(map(id, self._state.held_tensors()))

    def note_call(self, arguments: tuple[Any, ...], result: Any) -> None:
        """Hears of each call on fixed values."""
        self._trusts_tables = self._trusts_tables and all(map(self._is_trusted, arguments))
        for tensor in result if isinstance(result, tuple) else (result,):
            if self._trusts_tables and isinstance(tensor, Tensor):
                self._made[id(tensor)] = tensor

    def note_table(self, tensor: Tensor, values: np.ndarray) -> None:
        self._trusts_tables = self._trusts_tables and self._is_trusted(tensor)
        self.extremes.update((float(values.min()), float(values.max())) if len(values) else ())

    def are_possible(self) -> bool:
        return not all(map(_is_plain, self.scalars if self._trusts_tables else self.scalars | self.extremes))

    def _is_trusted(self, value: Any) -> bool:
        if isinstance(value, Tensor):
            return id(value) in self._made or id(value) in self._own
        if isinstance(value, int | float):
            return (isinstance(value, int) and abs(value) <= _LARGEST_SIZE) or _is_plain(value)
        if isinstance(value, slice):
            value = value.start, value.stop, value.step
        if isinstance(value, tuple | list):
            return len(value) <= _LONGEST_LIST and all(map(self._is_trusted, value))
        return isinstance(value, _NO_NUMBERS)


def _is_plain(number: float) -> bool:
    """Whether a number is too simple to have come from the batch size.

    It is if it is short, or the root, inverse, logarithm or multiple of π of a short one.
    """
    size = abs(number)
    if size == 0 or size > 1e30:
        return True
    if not 1e-3 < size < 1e3:
        return math.isclose(size, float(f"{size:.1g}"), rel_tol=1e-7)
    forms = size, 1 / size, size**2, size**-2, size / math.pi, math.exp(size) if size < 10 else size
    return any(math.isclose(value, float(f"{value:.4g}"), rel_tol=1e-12) for value in forms)
