"""Splits a text into its units' lines, with Lark."""

import re
from functools import cache
from importlib.resources import files
from itertools import islice

from lark import Lark, Token, UnexpectedInput

from arctext import limits
from arctext.errors import ArcTextError, ParseError

_unit_start = re.compile(r"^[^\S\n]*+[^\s#]", re.MULTILINE)


@cache
def _parser() -> Lark:
    return Lark(files("arctext.grammar").joinpath("arctext.lark").read_text("utf-8"), parser="lalr")


def unit_lines(text: str, source: str) -> list[Token]:
    """One token for each unit, with its line and column."""
    limits.check(len(text), limits.TEXT_BYTES, "bytes of text")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\n") >= limits.UNITS:
        limits.check(len(list(islice(_unit_start.finditer(text), limits.UNITS + 1))), limits.UNITS, "units")
    if "\0" in text:
        raise ArcTextError(f"{source} is not UTF-8 text: it looks like UTF-16 or a binary file")
    try:
        lines: list[Token] = _parser().parse(text).children  # type: ignore[assignment]
    except UnexpectedInput as error:
        line = text.split("\n")[error.line - 1]
        raise ParseError(_cause(line, error.column - 1), source, error.line, error.column, line) from None
    if not lines:
        raise ArcTextError(f"{source} holds no units")
    return lines


def _cause(line: str, position: int) -> str:
    if not line[:position].strip():
        return "expected a unit, such as id:1;in_size:32-32-3;... (a title or a comment starts with #)"
    if line[position : position + 1] == ":":
        return "a second ':' in one field; fields are joined by ';'"
    return "expected a field, written name:value"
