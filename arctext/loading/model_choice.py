"""Finds the model in an imported file: an instance, or else the one class or factory that no other uses."""

import ast
import inspect
import shlex
from types import ModuleType
from typing import Any

from torch import nn

from arctext.errors import ArcTextError
from arctext.loading.guards import guarded
from arctext.loading.model_file import look_up, names_in, skips_of, syntax_of
from arctext.loading.network import Options

_USUAL_NAMES = ("model", "net", "network")
_MOST_SHOWN = 20


def choose(module: ModuleType, home: str, options: Options) -> tuple[str, str]:
    """The expression that gives the file's model, and why it was chosen."""
    definitions = _model_definitions(module)
    if instances := _instances(module):
        usual = [name for name in instances if name.lower() in _USUAL_NAMES]
        if len(chosen := usual or instances) == 1:
            return chosen[0], "the model that the file makes"
        raise _ambiguous(f"{home} makes {len(instances)} models. Choose one:", home, instances, options)

    uses = {name: names_in(node) & definitions.keys() - {name} for name, node in definitions.items()}
    roots = [name for name in definitions if not any(name in used for used in uses.values())]
    roots = [name for name in roots if not _is_accessory(name, getattr(module, name))] or roots
    calls = [_call_text(module, name) for name in roots]
    for skip in skips_of(module):
        if names_in(skip.statement) & definitions.keys() or skip.names & {*_USUAL_NAMES}:
            cause = f"{home} may make its model at line {skip.statement.lineno}, but {skip}."
            raise _ambiguous(f"{cause} Say how to make it:" if calls else cause, home, calls, options)
    if not roots:
        raise ArcTextError(f"{home} has no torch.nn.Module, nor a function that returns one; name it as {home}:NAME")
    ready = [name for name in roots if not _required(getattr(module, name))]
    if len(ready) == 1 and all(len(uses[name]) < len(uses[ready[0]]) for name in roots if name not in ready):
        return f"{ready[0]}()", "the one model that nothing else in the file uses"
    if len(roots) == 1:
        needed = ", ".join(_required(getattr(module, roots[0])))
        raise _ambiguous(f"{roots[0]} needs {needed}. Give the arguments:", home, calls, options)
    raise _ambiguous(f"{home} defines {len(roots)} models. Choose one:", home, calls, options)


def _ambiguous(message: str, home: str, expressions: list[str], options: Options) -> ArcTextError:
    inputs = "".join(f" --input {spec}" for spec in options.inputs)
    lines = [f"\n    {options.command(shlex.quote(f'{home}:{text}') + inputs)}" for text in expressions[:_MOST_SHOWN]]
    more = f"\n\nor one of: {', '.join(expressions[_MOST_SHOWN:])}" if expressions[_MOST_SHOWN:] else ""
    return ArcTextError(f"{message}\n{''.join(lines)}{more}".rstrip())


def _instances(module: ModuleType) -> list[str]:
    """The file's own module objects, less losses, bare activations and the parts of other models."""
    tree = syntax_of(module)
    assigned = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    found: dict[int, tuple[str, nn.Module]] = {}
    for name, value in vars(module).items():
        if isinstance(value, nn.Module) and name in assigned:
            usual = name.lower() in _USUAL_NAMES
            if usual or (id(value) not in found and any(True for _ in value.parameters())):
                found[id(value)] = name, value
    parts = {id(part) for _, value in found.values() for part in value.modules() if part is not value}
    return [name for key, (name, _) in found.items() if key not in parts]


def _model_definitions(module: ModuleType) -> dict[str, ast.stmt]:
    """The file's module classes, and its functions that return a module."""
    scope = vars(module)
    defined = {x.name: x for x in _top_level(syntax_of(module).body) if x.name in scope}
    found: dict[str, ast.stmt] = {name: node for name, node in defined.items() if _is_module_class(scope[name])}
    while new := {
        name: node
        for name, node in defined.items()
        if name not in found and isinstance(node, ast.FunctionDef) and _returns_module(node, scope, found)
    }:
        found |= new
    return {name: found[name] for name in defined if name in found}


def _top_level(statements: list[ast.stmt]) -> list[ast.FunctionDef | ast.ClassDef]:
    found = []
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found.append(statement)
        elif isinstance(statement, ast.If | ast.Try):
            found += _top_level(statement.body + statement.orelse)
    return found


def _is_module_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)


def _returns_module(function: ast.FunctionDef, scope: dict[str, Any], known: dict[str, ast.stmt]) -> bool:
    def makes_module(node: ast.AST | None) -> bool:
        if not isinstance(node, ast.Call):
            return False
        called = look_up(node.func, scope)
        from_zoo = str(getattr(called, "__module__", "")).startswith(("torchvision.models", "timm.models"))
        if _is_module_class(called) or from_zoo or getattr(node.func, "id", None) in known:
            return True
        return isinstance(node.func, ast.Attribute) and makes_module(node.func.value)  # Net().eval()

    nodes = list(ast.walk(function))
    if any(isinstance(node, ast.Attribute) and node.attr == "backward" for node in nodes):
        return False
    made = {
        getattr(node.targets[0], "id", "")
        for node in nodes
        if isinstance(node, ast.Assign) and makes_module(node.value)
    }
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    return any(makes_module(value) or getattr(value, "id", None) in made for value in returned)


def _required(function: Any) -> list[str]:
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind not in variadic]


def _is_accessory(name: str, value: Any) -> bool:
    """A loss, or a class such as a home-made activation that has nothing to learn."""
    if "loss" in name.lower() or "criterion" in name.lower():
        return True
    if not isinstance(value, type) or _required(value):
        return False
    try:
        with guarded():
            return not any(True for _ in value().parameters())
    except Exception:
        return False  # it is reported if it is the one chosen


def _call_text(module: ModuleType, name: str) -> str:
    """How to name it on the command line: with the file's own arguments, if it needs some and they stand alone."""
    if not (required := _required(getattr(module, name))):
        return name
    for node in ast.walk(syntax_of(module)):
        if (
            isinstance(node, ast.Call)
            and getattr(node.func, "id", None) == name
            and names_in(node) <= vars(module).keys()
        ):
            return ast.unparse(node)
    return f"{name}({', '.join(f'{parameter}=...' for parameter in required)})"
