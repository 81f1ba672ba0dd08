"""Reads a model's source without running it: its syntax, and the objects that its names stand for."""

import ast
import builtins
import inspect
import itertools
import linecache
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

Definition = ast.FunctionDef | ast.Lambda
Scope = Mapping[str, Any]
Span = tuple[tuple[int, int], tuple[int, int]]  # the line and column of a start and of an end


def syntax(code: CodeType, scope: dict[str, Any]) -> ast.AST:
    """Of the code's whole file. Each node has its `parent`."""
    return _parsed("".join(linecache.getlines(code.co_filename, scope)))


@lru_cache(maxsize=16)
def _parsed(source: str) -> ast.AST:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the file has changed since it was imported
        return ast.Module([], [])
    for node in ast.walk(tree):
        for child in ast.iter_child_nodes(node):
            if child._fields or isinstance(child, ast.stmt):  # operators and contexts are shared by every tree
                vars(child)["parent"] = node
    return tree


def parent(node: ast.AST) -> ast.AST | None:
    return vars(node).get("parent")


def recent_spans(frame: FrameType) -> Iterator[Span]:
    """The places in the source of the running instruction and of the few before it, latest first."""
    positions = list(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2 + 1))
    for line, end_line, column, end_column in positions[:-12:-1]:
        if not (line is None or end_line is None or column is None or end_column is None):
            yield (line, column), (end_line, end_column)


def covers(node: ast.expr | ast.stmt, span: Span) -> bool:
    return (node.lineno, node.col_offset) <= span[0] and span[1] <= (node.end_lineno or 0, node.end_col_offset or 0)


def definition(function: Any) -> Definition | None:
    """None if the source is not at hand, or if several functions start on its line."""
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    found = [
        node
        for node in ast.walk(syntax(code, function.__globals__))
        if isinstance(node, Definition)
        and min(x.lineno for x in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
    ]
    return found[0] if len(found) == 1 else None


def frame_scope(frame: FrameType) -> Scope:
    return ChainMap(dict(frame.f_locals), frame.f_globals, vars(builtins))


def function_scope(function: Any) -> Scope:
    """What a function or a bound method sees before it is called. Its variables stand for None."""
    code = function.__code__
    own: dict[str, Any] = dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars))
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # the variable has no value yet
            own[name] = cell.cell_contents
    if inspect.ismethod(function) and code.co_argcount:
        own[code.co_varnames[0]] = function.__self__
    return ChainMap(own, function.__globals__, vars(builtins))


def resolve(node: ast.expr, scope: Scope) -> Any:
    """The object that a dotted name stands for, or None. No property is run."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if not isinstance(node, ast.Attribute):
        return None
    owner = resolve(node.value, scope)
    if owner is None:
        return None
    if isinstance(owner, ModuleType):
        return vars(owner).get(node.attr)
    found = inspect.getattr_static(owner, node.attr, None)
    if isinstance(found, FunctionType | staticmethod | classmethod | type(list.append)):
        return getattr(owner, node.attr)
    return inspect.getattr_static(owner, "_modules", {}).get(node.attr) if found is None else found


def is_in_place(call: ast.Call) -> bool:
    """By torch's conventions: `clamp_`, `out=` or `inplace=`."""
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    return name.endswith("_") or any(keyword.arg in ("out", "inplace") for keyword in call.keywords)
