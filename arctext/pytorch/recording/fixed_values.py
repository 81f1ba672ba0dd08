"""Real tensors that depend on no input and no learned value: calls on them run, and their results are constants."""

import math
import sys
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from arctext import limits
from arctext.errors import UnsupportedError
from arctext.graph.fields import FLOAT32_MAX
from arctext.graph.node import Origin
from arctext.graph.shapes import has_batch
from arctext.ops import BOOL, CONSTANT, FLOAT, INT, Node, fixed_values, make
from arctext.pytorch.batch.leaks import Leaks
from arctext.pytorch.recording.table_steps import note_step
from arctext.pytorch.source.locate import users_line
from arctext.pytorch.state.model_state import ModelState, written_by

Tensor = torch.Tensor

_GLIMPSED_VALUES = 61


class NoValuesError(UnsupportedError):
    """A call needs the values of a tensor on the meta device."""


class FixedValues:
    def __init__(self, state: ModelState) -> None:
        self.state = state
        self.leaks = Leaks(state)
        self.unrounded: dict[Node, Any] = {}  # each table's values and each Clamp's bounds, with all their digits
        self.overwritten: set[int] = set()  # storages whose real values are out of date
        self._constants: dict[tuple[Any, ...], Node] = {}
        self._last_tables: dict[tuple[Any, ...], tuple[np.ndarray, Node]] = {}
        self._meta_names: dict[int, tuple[Tensor, str]] = {}  # the buffer that a tensor without values came from
        is_half = state.float_dtype.itemsize < 4
        self._largest = torch.finfo(state.float_dtype).max if is_half else FLOAT32_MAX

    def mark_overwritten(self, tensor: Tensor) -> None:
        self.overwritten.add(tensor.untyped_storage()._cdata)

    def is_overwritten(self, tensor: Tensor) -> bool:
        return bool(self.overwritten) and tensor.untyped_storage()._cdata in self.overwritten

    def evaluate(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs a call on fixed values, on the CPU so that the device cannot show in the text."""
        if kwargs.get("device") is not None:
            kwargs = kwargs | {"device": "cpu"}
        if self.state.on_accelerator:
            args, kwargs = tree_map_only(Tensor, self.state.on_cpu, (args, kwargs))
        target = written_by(func, args, kwargs)
        if target is not None:
            self.state.before_writing(target)
        if self.state.has_meta_tensors:
            empty = next((x for x in tree_leaves(args) if getattr(x, "is_meta", False)), None)
            if empty is not None and target is not None and not target.is_meta:
                raise NoValuesError(self._without_values(empty))
            if empty is not None:
                return self._evaluate_on_meta(func, args, kwargs, empty)
        result = func(*args, **kwargs)
        self.leaks.note_call((*args, *kwargs.values()), result)
        note_step(result, args)
        return result

    def _evaluate_on_meta(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], empty: Tensor) -> Any:
        """The result has no values either, which matters only if the network reads it."""
        args, kwargs = tree_map_only(Tensor, lambda x: x.to("meta"), (args, kwargs))
        if "device" in kwargs:
            kwargs = kwargs | {"device": "meta"}
        try:
            result = func(*args, **kwargs)
        except RuntimeError:
            raise NoValuesError(self._without_values(empty)) from None
        self._meta_names[id(result)] = result, self._meta_name(empty)
        return result

    def constant(self, tensor: Tensor, kind: str) -> Node:
        if tensor.grad_fn is not None:
            raise UnsupportedError("it reads a tensor that was computed from parameters before this call")
        if has_batch(tensor.shape):
            raise UnsupportedError(
                "it reads a batch-sized tensor that was not made by torch.zeros, torch.full or the like"
            )
        if tensor.is_meta:
            raise UnsupportedError(self._without_values(tensor))
        if self.is_overwritten(tensor):
            raise UnsupportedError("it reads a fixed tensor after a computed value was written into a view of it")
        limits.check(tensor.numel(), limits.FIXED_VALUES, "fixed values")
        flat = self._flat_values(tensor, kind)
        # A table is often read in every block. Comparing it with the last that looked alike is quicker than a hash.
        looks = kind, tensor.shape, flat[:: len(flat) // _GLIMPSED_VALUES + 1].tobytes()
        last = self._last_tables.get(looks)
        if last is None or not np.array_equal(last[0].view(np.uint8), flat.view(np.uint8)):
            flat = flat.copy()
            last = self._last_tables[looks] = flat, self._constant_with(tensor, kind, flat)
        return last[1]

    def _constant_with(self, tensor: Tensor, kind: str, flat: np.ndarray) -> Node:
        key = (kind, tensor.shape, flat.tobytes())
        if key not in self._constants:
            if (flat != flat).any():
                raise UnsupportedError("a fixed value is NaN")
            encoded = fixed_values.encode(flat.astype("f4") if kind == FLOAT else flat) if len(flat) else 0.0
            self.leaks.note_table(tensor, flat)
            self._constants[key] = make(CONSTANT, size=tuple(tensor.shape), dtype=kind, values=encoded)
            self._constants[key].origin = Origin(line=users_line(sys._getframe()))
            if len(flat) > 1:
                self.unrounded[self._constants[key]] = flat
        return self._constants[key]

    def _flat_values(self, tensor: Tensor, kind: str) -> np.ndarray:
        """The ends of the model's range, and what lies beyond float32's, become the ends of float32's."""
        floating = torch.promote_types(self.state.float_dtype, torch.float32)
        dtype = {FLOAT: floating, INT: torch.int64, BOOL: torch.bool}[kind]
        values = tensor.detach().to_dense().cpu()
        if values.dtype is torch.float64 or (values.is_floating_point() and self._largest < FLOAT32_MAX):
            values = values.double()
            is_extreme = values.isfinite() & ((values.abs() == self._largest) | (values.abs() > FLOAT32_MAX))
            values = values.where(~is_extreme, values.sign() * FLOAT32_MAX)
        return np.ascontiguousarray(values.to(dtype).reshape(-1).numpy(force=True))

    def number(self, value: Any) -> float:
        """A scalar for the text. The ends of a half-precision model's range stand for those of float32's."""
        number = float(value)
        if abs(number) == self._largest:
            number = math.copysign(FLOAT32_MAX, number)
        self.leaks.scalars.add(number)
        return number

    def _meta_name(self, tensor: Tensor) -> str:
        return self._meta_names[id(tensor)][1] if id(tensor) in self._meta_names else self.state.name_of(tensor)

    def _without_values(self, tensor: Tensor) -> str:
        name = self._meta_name(tensor)
        what = f"the buffer {name}, which is" if name else "fixed values that are"
        return f"it reads {what} on the meta device and so without values. Make it on the CPU; parameters may stay"
