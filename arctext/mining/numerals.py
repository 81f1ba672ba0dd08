"""Numbers as people and spreadsheets write them in a table."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from arctext.errors import ArcTextError

_MISSING = {"", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "none", "null", "inf", "-inf"}
_SPACES = "' \u00a0\u202f\u2019"
_DRESSED = re.compile(rf"'?([+\-\u2212]?)([\d.,][\d.,{_SPACES}]*?)(e[+-]?\d+)?\s*%?", re.I | re.A)


def _digits(mark: str) -> re.Pattern[str]:
    grouping = _SPACES + ".,".replace(mark, "")
    return re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)(?:[{mark}](\d*))?")


_DIGITS = {mark: _digits(mark) for mark in ".,"}


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _MISSING)


def read_number(value: Any, mark: str) -> float | None:
    """None if the value is no number with that decimal mark. A percent sign is dropped: 93.5% is 93.5."""
    if not isinstance(value, str):
        return float(str(value)) if type(value) in (int, float) else None
    dressed = _DRESSED.fullmatch(value.strip())
    if dressed is None:
        return None
    sign, body, exponent = dressed.groups("")
    digits = _DIGITS[mark].fullmatch(body)
    if digits is None:
        return None
    whole, fraction = digits.groups("")
    if not (whole or fraction):
        return None
    number = float(f"{re.sub(r'[^0-9]', '', whole)}.{fraction or 0}{exponent}")
    return -number if sign in ("-", "\u2212") else number


def decimal_mark(values: Iterable[tuple[int, Any]], source: str, delimiter: str | None) -> str:
    """The mark that most of the values, each with its line, can only be read with."""
    votes: Counter[str] = Counter()
    doubtful = None
    for line, value in values:
        if isinstance(value, str) and ("," in value or "." in value):
            point, comma = read_number(value, "."), read_number(value, ",")
            if (point is None) != (comma is None):
                votes["." if comma is None else ","] += 1
            elif point is not None and not math.isclose(point, comma or 0) and ("," in value or delimiter == ";"):
                doubtful = doubtful or (line, value)
    if doubtful and not votes:
        raise ArcTextError(
            f"{source}:{doubtful[0]}: {doubtful[1].strip()!r} may have a decimal or a thousands mark: "
            "say which with --decimal . or --decimal ,"
        )
    return "," if votes[","] > votes["."] else "."
