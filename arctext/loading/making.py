"""Makes the model that an expression such as `Net(width=64)` stands for in a file."""

import ast
import builtins
import importlib
import importlib.util
from types import SimpleNamespace
from typing import Any

from torch import nn

from arctext.errors import ArcTextError, suggestion
from arctext.loading.model_file import ModelFile
from arctext.loading.script.effects import effects_of
from arctext.loading.script.guards import guarded
from arctext.loading.script.places import Place
from arctext.loading.script.syntax_trees import plain_name, root_name
from arctext.loading.script.tainted_reads import tainted_read
from arctext.loading.signatures import required_parameters

_ALWAYS_KNOWN = {"nn": nn, "SimpleNamespace": SimpleNamespace}


def parse_expression(expression: str) -> ast.expr:
    try:
        tree = ast.parse(expression, "<command line>", "eval").body
    except (SyntaxError, ValueError) as error:
        raise ArcTextError(f"{expression[:80]!r} is not a Python expression: SyntaxError: {error.args[0]}") from None
    if any(isinstance(node, ast.Constant) and node.value is ... for node in ast.walk(tree)):
        raise ArcTextError(f"put a value in place of each ... in {expression}")
    return tree


def make_model(file: ModelFile, expression: ast.expr) -> nn.Module:
    """Evaluates the expression among the file's names. A class or a function is called."""
    text = ast.unparse(expression)
    expression = _EnteredVariables(file).visit(expression)
    scope = file.script.entered_variables.get(root_name(expression)) or file.scope
    if isinstance(expression, ast.Name) and not _is_variable(file, scope, expression.id):
        if not hasattr(file.module, text):  # a package may load its members on first use
            raise ArcTextError(f"{file.home} has nothing named {text}{suggestion(text, scope)}")
        scope = scope | {text: getattr(file.module, text)}

    model = _evaluate(file, expression, scope)
    if callable(model) and not isinstance(model, nn.Module):
        if required_parameters(model) and hasattr(file.module, text):
            raise file.arguments_needed(text)
        model = _evaluate(file, ast.Call(expression, [], []), scope)
    if not isinstance(model, nn.Module):
        raise ArcTextError(f"{text} gives a {type(model).__name__}, not a torch.nn.Module")
    return model


def _is_variable(file: ModelFile, scope: dict[str, Any], name: str) -> bool:
    """A tainted one has been removed from its scope."""
    return name in scope or bool(file.script.places.taint_of(Place(scope, name)))


def _evaluate(file: ModelFile, expression: ast.expr, scope: dict[str, Any]) -> Any:
    script = file.script
    if script.places:
        taint = tainted_read(script, effects_of(script, expression, scope, importing=True))
        if taint:
            raise file.tainted(taint)
    code = compile(ast.fix_missing_locations(ast.Expression(expression)), "<command line>", "eval")
    with guarded(script):
        return eval(code, scope, _ImportingScope(scope))


class _ImportingScope(dict[str, Any]):
    """A module's names. Any other name is imported, as `genotypes` is in `Network(genotypes.DARTS_V2)`."""

    def __missing__(self, name: str) -> Any:
        if name in _ALWAYS_KNOWN:
            return _ALWAYS_KNOWN[name]
        if "." in name or hasattr(builtins, name) or not importlib.util.find_spec(name):
            raise KeyError(name)
        return importlib.import_module(name)


class _EnteredVariables(ast.NodeTransformer):
    """Reads `main.model` as that variable of `main`, and so `model`, if the file has no other."""

    def __init__(self, file: ModelFile) -> None:
        self.variables = file.script.entered_variables
        self.globals = {*file.scope, *file.script.places.taints_in(file.scope)}

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        name = ast.unparse(node)
        if name in self.variables:
            return ast.Name(name, ast.Load())
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        namesakes = [name for name, scope in self.variables.items() if scope and plain_name(name) == node.id]
        if len(namesakes) == 1 and node.id not in self.globals:
            return ast.Name(namesakes[0], ast.Load())
        return node
