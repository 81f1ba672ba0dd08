"""Small questions about Python syntax."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

USUAL_NAMES = ("model", "net", "network")


def names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


def own_nodes(tree: ast.AST) -> Iterator[ast.AST]:
    """The nodes below `tree`, without the insides of the functions and classes that it defines."""
    for child in ast.iter_child_nodes(tree):
        yield child
        if not isinstance(child, Definition | ast.Lambda):
            yield from own_nodes(child)


def parameters_of(function: Function) -> list[str]:
    spec = function.args
    return [x.arg for x in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs, spec.vararg, spec.kwarg) if x]


def local_names(definition: Function | ast.ClassDef) -> set[str]:
    names = set() if isinstance(definition, ast.ClassDef) else set(parameters_of(definition))
    outer: set[str] = set()
    for node in own_nodes(definition):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, Definition):
            names.add(node.name)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            outer.update(node.names)
    return names - outer


def root_name(node: ast.AST) -> str:
    """`a` for `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def called_name(call: ast.Call) -> str:
    """`c` for `a.b.c()`."""
    return getattr(call.func, "attr", None) or plain_name(getattr(call.func, "id", ""))


def plain_name(name: str) -> str:
    """`model` for `main.model`, which is what a local variable is called once its function has been entered."""
    return name.rpartition(".")[2]


def look_up(node: ast.AST, scope: dict[str, Any]) -> Any:
    """What a dotted name stands for, or None."""
    if isinstance(node, ast.Attribute):
        with suppress(Exception):  # a property of the user's may raise anything
            return getattr(look_up(node.value, scope), node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def is_main_block(statement: ast.AST) -> bool:
    """Whether it branches on being run as a script."""
    if not (isinstance(statement, ast.If) and "__name__" in names_in(statement.test)):
        return False
    return any(isinstance(node, ast.Constant) and node.value == "__main__" for node in ast.walk(statement.test))


def calls_in(tree: ast.AST) -> list[ast.Call]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call)]


def returns_in(statement: ast.stmt) -> list[ast.Return]:
    """Those by which the statement may end the function that it is in."""
    if isinstance(statement, Definition):
        return []
    return [node for node in own_nodes(statement) if isinstance(node, ast.Return)]


def may_have_side_effects(statement: ast.stmt) -> bool:
    """Whether it calls something or sets an attribute."""
    if isinstance(statement, Definition):
        return False
    for node in ast.walk(statement):
        if isinstance(node, ast.Call) or (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)):
            return True
    return False


def assigned_names(statements: list[Any]) -> set[str]:
    nodes = own_nodes(ast.Module(statements, []))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
