"""`range`, for bounds that may depend on named sizes."""

from typing import Any

from arctext.sizes.formulas import is_named, whole


class Span:
    """A range with a named bound. Whether a bound has to be clamped is recorded as a guard."""

    __slots__ = ("start", "step", "stop")

    def __init__(self, start: int, stop: int, step: int) -> None:
        self.start, self.stop, self.step = start, stop, step


def span(start: int, stop: int, step: int = 1) -> range:
    """A Span is typed as the range that it stands in for. Use `count` and `part` on it, not `len` and subscripts."""
    if type(start) is type(stop) is int or not is_named((start, stop)):
        return range(start, stop, step)
    return Span(start, stop, int(step))  # type: ignore[return-value]


def count(kept: range) -> int:
    return (kept.stop - kept.start + kept.step - 1) // kept.step if kept.stop > kept.start else 0


def part(kept: range, index: slice) -> range:
    """kept[index]"""
    if type(kept) is range and not is_named((index.start, index.stop)):
        return kept[index]
    length, step = count(kept), 1 if index.step is None else int(index.step)
    if step < 1:
        raise ValueError("a slice's step must be positive")
    start, stop = _clamped(index.start, length, 0), _clamped(index.stop, length, length)
    return span(kept.start + start * kept.step, kept.start + stop * kept.step, kept.step * step)


def _clamped(bound: Any, length: int, missing: int) -> int:
    if bound is None:
        return missing
    bound = whole(bound)
    if bound < 0:
        return bound + length if bound + length >= 0 else 0
    return bound if bound <= length else length
