"""The form of a model's result, and the tensors inside it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from arctext import limits
from arctext.errors import UnsupportedError
from arctext.ops import BATCH, forms
from arctext.pytorch.batch.watch import WatchedSize

Tensor = torch.Tensor


def result_form(value: Any, tensors: list[Tensor], caches: list[Any] | None = None, depth: int = 0) -> Any:
    """The form of a model's result. Its tensors are appended to `tensors`, and the objects left out to `caches`."""
    limits.check(depth, limits.NESTING, "levels of nested results")
    if type(value) is WatchedSize:
        value = value.plain
    if isinstance(value, Tensor):
        tensors.append(value)
        return forms.TENSOR
    if _is_literal(value):
        return value
    if caches is not None:
        caches += filter(_is_cache, _members(value))
    if _is_cache(value):
        return None
    bracket, keys, items = _taken_apart(value)
    if not all(forms.is_field_name(key) if bracket == "<" else type(key) in (int, str) for key in keys):
        raise UnsupportedError(f"cannot describe the result: its keys must be plain names or integers, not {keys}")
    return forms.Container(bracket, keys, tuple([result_form(item, tensors, caches, depth + 1) for item in items]))


def _is_literal(value: Any) -> bool:
    if type(value) in (int, float):
        return abs(value) < BATCH
    return value is None or type(value) in (bool, str)


def _taken_apart(value: Any) -> tuple[str, tuple[Any, ...], list[Any]]:
    """A container's bracket in the text, its keys and its items. A field that holds a cache stays, as None."""
    if isinstance(value, Mapping):
        kept = {key: item for key, item in value.items() if not _is_cache(item)}
        return "{", tuple(kept), list(kept.values())
    if isinstance(value, tuple) and hasattr(value, "__match_args__"):
        return "<", value.__match_args__, [getattr(value, key) for key in value.__match_args__]
    if dataclasses.is_dataclass(value):
        keys = tuple(field.name for field in dataclasses.fields(value))
        return "<", keys, [getattr(value, key) for key in keys]
    if isinstance(value, list | tuple):
        bracket = "[" if isinstance(value, list) else "("
        return bracket, (), [item for item in value if not _is_cache(item)]
    raise UnsupportedError(f"cannot describe the result: it holds {_kind_of(value)}")


def _kind_of(value: Any) -> str:
    if type(value) in (int, float):
        return "a number that depends on the batch size"
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return "a number that depends on a named size"
    return f"a value of type {type(value).__name__}"


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, list | tuple) else [value]


def _is_cache(value: Any) -> bool:
    """Whether a result is called an object that keeps keys and values, or another state, for the next call."""
    is_container = isinstance(value, Tensor | Mapping | list | tuple) or dataclasses.is_dataclass(value)
    return not is_container and any(kind.__name__.endswith("Cache") for kind in type(value).__mro__)
