"""Finds out whether a model's code turns the batch size into a number that cannot be followed.

Python reads any `int` directly in `1.0 * n`, so a `WatchedSize` misses that. A probe is no `int`, and sees it.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

import torch

from arctext.pytorch.source.installed import is_installed

_SymInt: Any = torch.SymInt  # only so that torch's functions and `torch.Size` let a probe through


class Escaped(BaseException):
    """It is no Exception, which the model's code might catch."""


class Probe(_SymInt):
    """A whole number that was computed from the batch size."""

    __class__ = property(lambda self: int)  # for a model's `isinstance(size, int)`

    def __init__(self, plain: int) -> None:
        self.plain = plain

    def _escape(self, *operands: Any) -> Any:
        raise Escaped

    __int__ = __float__ = __truediv__ = __rtruediv__ = _escape

    def __index__(self) -> int:
        return self.plain

    def __bool__(self) -> bool:
        return bool(self.plain)

    def __hash__(self) -> int:
        """Libraries keep caches by shape. The user's own code may ask `n in {4, 8}`."""
        if not is_installed(sys._getframe(1).f_code.co_filename):
            raise Escaped
        return hash(self.plain)

    def __neg__(self) -> "Probe":
        return Probe(-self.plain)

    def __repr__(self) -> str:
        return repr(self.plain)


def _following(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Probe, Any], Any]:
    def method(probe: Probe, other: Any) -> Any:
        if type(other) is Probe:
            other = other.plain
        elif isinstance(other, float):
            raise Escaped
        result = operation(other, probe.plain) if reflected else operation(probe.plain, other)
        return Probe(result) if type(result) is int else result

    return method


for _name in "eq", "ne", "lt", "le", "gt", "ge":
    setattr(Probe, f"__{_name}__", _following(getattr(operator, _name)))
for _name in "add", "sub", "mul", "floordiv", "mod", "pow":
    setattr(Probe, f"__{_name}__", _following(getattr(operator, _name)))
    setattr(Probe, f"__r{_name}__", _following(getattr(operator, _name), reflected=True))
