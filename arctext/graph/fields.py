"""The kinds of attribute value, each with its reading from and writing to text.

A reader raises ValueError with the rest of a sentence that starts with the field's name.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from arctext import limits
from arctext.errors import suggestion
from arctext.graph.shapes import BATCH, Shape, axis_text, batched
from arctext.sizes.formulas import UNBOUND, Formula
from arctext.sizes.terms import read_terms

REQUIRED: Any = object()
FLOAT32_MAX = 3.40282e38
EXACT_INTEGERS = 1e15
NUMBER = r"-?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf)"

_number = re.compile(NUMBER, re.IGNORECASE | re.ASCII)
_small_integers = re.compile("[0-9]{1,7}(?:-[0-9]{1,7})*+")  # the usual case, and below BATCH
_has_name = re.compile(r"(?<![0-9.])(?!B\b)[A-Z]|\*")
_part = re.compile(rf"[ \t(]*({NUMBER}b?|b)[ \t)]*(?:[-,](?!$)|$)", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, slots=True)
class Field:
    read: Callable[[str], Any]
    write: Callable[[Any], str]
    default: Any = REQUIRED
    always_written: bool = False
    per_axis: int = 0  # how many parts each spatial axis has; one part alone stands for all of them
    rounded: bool = False
    options: tuple[str, ...] = ()
    named: bool = False  # it may hold formulas of named sizes


def round_number(value: float) -> float:
    """Six significant digits, within float32's range. Integers stay exact."""
    value = float(value) + 0.0  # no negative zero
    if math.isinf(value) or (value.is_integer() and abs(value) < EXACT_INTEGERS):
        return value
    return max(-FLOAT32_MAX, min(FLOAT32_MAX, float(f"{value:.6g}")))


def number_text(value: float) -> str:
    """Six digits if they give the number back, as they do for a rounded one. Otherwise all that it needs."""
    if value == round_number(value):
        value = round_number(value)
        return str(int(value)) if value.is_integer() and abs(value) < EXACT_INTEGERS else f"{value:.6g}"
    return repr(float(value))


def whole_divisor(factor: float) -> int | None:
    """The n for which a rounded factor stands for 1 / n. Code divides by n, so `(x / 3).floor()` is right at 3."""
    divisor = round(1 / factor) if 1e-5 <= abs(factor) < 0.5 else 0
    return divisor if divisor and round_number(1 / divisor) == factor else None


def read_number(text: str) -> float:
    if not _number.fullmatch(text):
        raise ValueError("must be a number")
    return float(text)


def read_integer(text: str, minimum: int = 0, batch: bool = False) -> int:
    if batch and text[-1:] in ("B", "b"):
        return read_integer(text[:-1] or "1", 1) * BATCH
    if not (text.isascii() and text.removeprefix("-").isdigit()):
        raise ValueError("must be a whole number")
    if len(text) > 15 or abs(value := int(text)) > limits.AXIS_SIZE:
        raise ValueError(f"is past the limit of {limits.AXIS_SIZE:,}")
    if value < minimum:
        raise ValueError(f"must be at least {minimum}")
    if batched(value):
        raise ValueError(f"cannot be a multiple of {BATCH:,}")
    return value


def _check_length(text: str) -> None:
    if len(text) > limits.EDGES:
        limits.check(text.count("-") + text.count(","), limits.EDGES, "connections or other numbers in one field")


def split_parts(text: str) -> list[str]:
    """The numbers of a tuple. A `-` after a number separates; any other is a sign."""
    _check_length(text)
    if not text:
        raise ValueError("must hold a number")
    parts, position = [], 0
    while position < len(text):
        if not (match := _part.match(text, position)):
            raise ValueError("must be numbers joined by '-'")
        parts.append(match[1])
        position = match.end()
    return parts


def read_formula(text: str, minimum: int = 0, batch: bool = False) -> int:
    """A whole number, or an expression of named sizes that no domain is bound to yet."""
    if not _has_name.search(text):
        return read_integer(text.strip(" \t()"), minimum, batch)
    size = UNBOUND.formula(read_terms(text))
    if not isinstance(size, Formula):  # its names cancel
        return read_integer(axis_text(size), minimum, batch)
    if size.batched and not batch:
        raise ValueError("cannot hold the batch size here")
    return size  # type: ignore[return-value]


def _split_formulas(text: str) -> list[str]:
    """Within brackets, a `-` subtracts."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character in "-," and not depth and parts[-1].strip():
            parts.append("")
        else:
            parts[-1] += character
    return parts


@lru_cache(maxsize=4096)
def read_integers(text: str, minimum: int = 0, batch: bool = False, named: bool = False) -> tuple[int, ...]:
    _check_length(text)
    if named and _has_name.search(text):
        limits.check(len(text), limits.RANK * limits.FORMULA_CHARACTERS, "characters in one field with named sizes")
        return tuple([read_formula(part, minimum, batch) for part in _split_formulas(text)])
    if _small_integers.fullmatch(text):
        values = tuple(map(int, text.split("-")))
        if min(values) >= minimum:
            return values
    return tuple([read_integer(part, minimum, batch) for part in split_parts(text)])


@lru_cache(maxsize=4096)
def integers_text(values: tuple[int, ...]) -> str:
    return "-".join(map(axis_text, values))


@lru_cache(maxsize=4096)
def read_size(text: str) -> Shape:
    """A size in brackets is all of a shape. Any other follows the batch axis."""
    if text.startswith("[") and text.endswith("]"):
        inner = text[1:-1].strip()
        shape = read_integers(inner, 1, batch=True, named=True)[::-1] if inner else ()
    else:
        shape = (BATCH, *read_integers(text, 1, named=True)[::-1])
    if len(shape) > limits.RANK:
        raise ValueError(f"has more than {limits.RANK} axes, which is the limit")
    return shape


def read_flag(text: str) -> bool:
    if text.lower() not in ("yes", "no", "true", "false"):
        raise ValueError("must be Yes or No")
    return text.lower() in ("yes", "true")


def flag_text(value: bool) -> str:
    return "Yes" if value else "No"


def is_null(text: str) -> bool:
    return text.lower() == "null"


def flag(default: bool = False, always_written: bool = False) -> Field:
    return Field(read_flag, flag_text, default, always_written)


def integer(default: Any = REQUIRED, minimum: int = 0, batch: bool = False, always_written: bool = False) -> Field:
    return Field(lambda text: read_integer(text, minimum, batch), axis_text, default, always_written)


def integers(default: Any = REQUIRED, minimum: int = 0, batch: bool = False, named: bool = False) -> Field:
    return Field(lambda text: read_integers(text, minimum, batch, named), integers_text, default, named=named)


def number(default: Any = REQUIRED, low: float = -math.inf, high: float = math.inf, rounded: bool = True) -> Field:
    def read(text: str) -> float:
        value = read_number(text)
        if not low <= value <= high:
            raise ValueError(f"must lie between {low:g} and {high:g}")
        return value + 0.0

    return Field(read, number_text, default, rounded=rounded)


def choice(*options: str, default: Any = REQUIRED) -> Field:
    by_lower = {option.lower(): option for option in options}

    def read(text: str) -> str:
        if text.lower() not in by_lower:
            raise ValueError(f"must be one of {', '.join(options)}{suggestion(text, options)}")
        return by_lower[text.lower()]

    return Field(read, str, default, options=options)


# An operation with this flag keeps every digit of its numbers, and no rule merges it with another.
EXACT_FLAG = {"exact": flag()}
