"""A file that has been run, and the errors about it that say what to type."""

import ast
from types import ModuleType
from typing import Any

from arctext.errors import ArcTextError
from arctext.loading.request import Options
from arctext.loading.script.libraries import is_loss, is_module_class, makes_module
from arctext.loading.script.skips import Skip
from arctext.loading.script.state import Script
from arctext.loading.script.syntax_trees import look_up
from arctext.loading.signatures import call_text, required_parameters, signature_text

_MOST_SHOWN = 20


class ModelFile:
    """`home` is the file as the user named it, and `typed` the whole name, with any expression."""

    def __init__(self, script: Script, module: ModuleType, home: str, typed: str, options: Options) -> None:
        self.script, self.module, self.home, self.typed, self.options = script, module, home, typed, options
        self.scope = vars(module)
        self.tree = script.sources.syntax_of(module)

    def model_definitions(self) -> dict[str, ast.stmt]:
        """Its module classes, and its functions that return a module."""
        defined = {x.name: x for x in _top_level(self.tree.body) if x.name in self.scope}
        functions = {name: node for name, node in defined.items() if isinstance(node, ast.FunctionDef)}
        found = {name for name in defined if is_module_class(self.scope[name])}
        while True:  # one function may return what another gives
            factories = {name for name, node in functions.items() if _returns_module(node, self.scope, found)}
            if factories <= found:
                return {name: node for name, node in defined.items() if name in found}
            found |= factories

    def call_texts(self, names: list[str]) -> list[str]:
        return [call_text(self.script.sources, self.module, name) for name in names]

    def question(self, message: str, expressions: list[str]) -> ArcTextError:
        """The message, and the user's command with each of the expressions."""
        shown, others = expressions[:_MOST_SHOWN], expressions[_MOST_SHOWN:]
        commands = "".join(f"\n    {self.options.command(self.typed, f'{self.home}:{text}')}" for text in shown)
        paragraphs = [f"{message}\n{commands}".rstrip()]
        if others:
            paragraphs.append(f"or one of: {', '.join(others)}")
        unfinished = [text.partition("(")[0] for text in shown if "..." in text]
        if unfinished:
            signatures = [signature_text(x, getattr(self.module, x)) for x in unfinished if hasattr(self.module, x)]
            heading = "Put a value in place of each ... first. The parameters are:"
            paragraphs.append("\n  ".join([heading, *signatures]))
        return ArcTextError("\n\n".join(paragraphs))

    def arguments_needed(self, name: str) -> ArcTextError:
        needed = ", ".join(x.name for x in required_parameters(getattr(self.module, name)))
        return self.question(f"{name} needs {needed}. Give the arguments:", self.call_texts([name]))

    def tainted(
        self, skip: Skip, roots: list[str] | None = None, others: list[str] | None = None, part: str = "the model"
    ) -> ArcTextError:
        """The model depends on a line that was left out. `roots` and `others` are what the user may name instead."""
        message = f"{part} of {self.home} may depend on something that is unknown here:\n{skip.explained()}"
        if roots is None:
            roots = list(self.model_definitions())[-1:]
        calls = [*(others or ()), *self.call_texts(roots)]
        calls = [text for text in calls if f"{self.home}:{text}" != self.typed]
        if calls:
            message += "\nTo describe a model that you make yourself:"
        return self.question(message, calls)


def _top_level(statements: list[ast.stmt]) -> list[ast.FunctionDef | ast.ClassDef]:
    found = []
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found.append(statement)
        elif isinstance(statement, ast.If | ast.Try):
            found += _top_level(statement.body + statement.orelse)
    return found


def _returns_module(function: ast.FunctionDef, scope: dict[str, Any], known: set[str]) -> bool:
    """A function that trains does not count."""

    def is_module(node: ast.AST | None) -> bool:
        if not isinstance(node, ast.Call):
            return False
        called = look_up(node.func, scope)
        if is_loss(called):
            return False
        if makes_module(called) or getattr(node.func, "id", None) in known:
            return True
        return isinstance(node.func, ast.Attribute) and is_module(node.func.value)  # Net().eval()

    nodes = list(ast.walk(function))
    if any(isinstance(node, ast.Attribute) and node.attr == "backward" for node in nodes):
        return False
    assignments = [node for node in nodes if isinstance(node, ast.Assign) and is_module(node.value)]
    made = {getattr(node.targets[0], "id", "") for node in assignments}
    returned = [node.value for node in nodes if isinstance(node, ast.Return)]
    return any(is_module(value) or getattr(value, "id", None) in made for value in returned)
