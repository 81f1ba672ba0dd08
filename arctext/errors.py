"""The errors that bad input causes."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any


class ArcTextError(Exception):
    """Root of every error that bad input causes. Its message is written for the user."""


class ShapeError(ArcTextError):
    """An operation's attributes do not fit its operands."""


class UnsupportedError(ArcTextError):
    """A model does something that no text describes exactly."""

    arguments: Any = None  # those of the refused call, where they are kept


class MisfitError(UnsupportedError):
    """A model's operation does not fit the tensor that reaches it, as when the input has the wrong size."""


class LimitError(ArcTextError):
    """The input is past one of the limits in `arctext.limits`."""


class ParseError(ArcTextError):
    """A fault at a place in a text.

    Args:
        cause: What is wrong.
        source: The name of the text.
        line, column: The place, counted from 1.
        line_text: The line that holds the fault.
    """

    def __init__(self, cause: str, source: str, line: int, column: int, line_text: str) -> None:
        super().__init__(cause, source, line, column, line_text)
        self.cause, self.source, self.line, self.column, self.line_text = cause, source, line, column, line_text

    def __str__(self) -> str:
        start = max(0, self.column - 61)
        excerpt = "".join(c if c.isprintable() else " " for c in self.line_text[start : start + 120])
        caret = " " * (self.column - 1 - start) + "^"
        return f"{self.source}:{self.line}:{self.column}: {self.cause}\n    {excerpt}\n    {caret}"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """'; did you mean X?' for the choice nearest to a misspelt word, or nothing."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word[:100].lower(), by_lower, n=1)
    return f"; did you mean {by_lower[nearest[0]]}?" if nearest else ""


def first_of(names: Sequence[str]) -> str:
    """The first of some names, safe to print, and a sign that there are more."""
    first = names[0] if names[0].isprintable() else ascii(names[0])
    return f"{first} and so on" if len(names) > 1 else first
