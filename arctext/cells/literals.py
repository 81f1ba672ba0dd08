"""Reads the Python or JSON in which cells are pasted. It is parsed, and never evaluated."""

import ast
import json
import re
import warnings
from collections.abc import Iterable
from typing import Any

from arctext.errors import ArcTextError

# The fields of each constructor, in the order of its positional arguments.
CONSTRUCTORS = {"Genotype": ("normal", "normal_concat", "reduce", "reduce_concat"), "ModelSpec": ("matrix", "ops")}
ASSIGNMENT = re.compile(r"\s*[A-Za-z_][\w.\-]*\s*=(?!=)\s*")
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\xa0", "''\"\" ")


def read_literal(text: str) -> Any:
    """Lists, dicts, numbers and strings. A constructor's call becomes a dict, and a bare name a string."""
    try:
        try:
            return json.loads(text, object_pairs_hook=_fields)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                return _value(ast.parse(text.translate(_PLAIN_QUOTES).rstrip(",; \t\r\n"), mode="eval").body)
    except SyntaxError as error:
        raise ArcTextError(f"cannot read the cell: {error.msg}, at column {error.offset or 1} of it") from None
    except ValueError as error:
        raise ArcTextError(f"cannot read the cell: {error}") from None
    except (RecursionError, MemoryError):
        raise ArcTextError("cannot read the cell: it is nested too deeply") from None


def _fields(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    fields = {}
    for name, value in pairs:
        if not isinstance(name, str | int) or name in fields:
            raise ArcTextError(f"the field {name!r:.40} is repeated, or is not a name")
        fields[name] = value
    return fields


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(int() as number) if number.bit_length() < 64:
            return number
        case ast.Constant(str() | float() | None):
            return node.value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as operand):
            return -_value(operand)
        case ast.Name(name):
            return name
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            return _fields(zip(map(_value, keys), map(_value, values)))
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return _call(name, [_value(item) for item in node.args], [(k.arg, _value(k.value)) for k in node.keywords])
    raise ArcTextError(f"a cell may hold only lists, numbers and names, not a {type(node).__name__} expression")


def _call(name: str, arguments: list[Any], keywords: list[tuple[str | None, Any]]) -> Any:
    fields = CONSTRUCTORS.get(name) or CONSTRUCTORS.get(name.capitalize())
    if fields and len(arguments) <= len(fields):
        return _fields([*zip(fields, arguments), *keywords])
    if name == "range" and not keywords and 1 <= len(arguments) <= 3 and all(type(n) is int for n in arguments):
        return range(*arguments)
    if name in ("list", "tuple", "array", "tensor", "int32", "int64", "str_") and len(arguments) == 1:
        return arguments[0]  # as numpy and torch print their values
    raise ArcTextError(f"a cell cannot hold this call of {name[:40]}(); it may call Genotype, ModelSpec and range")
