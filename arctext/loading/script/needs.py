"""Guesses which statements a model needs, so that the others need not run.

Wanting too little is safe: a statement that is not run taints what it would have changed, so its use is an error.
"""

import ast
import re
from types import ModuleType
from typing import Any, NamedTuple

from torch import nn

from arctext.loading.script.libraries import callee_of, makes_module
from arctext.loading.script.objects import Effects
from arctext.loading.script.places import ANY_KEY, Settings
from arctext.loading.script.sources import is_scope
from arctext.loading.script.state import Script
from arctext.loading.script.syntax_trees import (
    USUAL_NAMES,
    Definition,
    called_name,
    calls_in,
    look_up,
    names_in,
    own_nodes,
    plain_name,
    root_name,
)

_INPUT_WORDS = re.compile("input|example|size|shape", re.IGNORECASE)
_SEEM_TO_REPORT = ("print", "info", "log", "summary", "save", "dump", "write", "fit", "test", "evaluate", "add_scalar")


class Needs:
    """For the statements of one file. In an imported file, any name may be wanted."""

    def __init__(self, script: Script, scope: dict[str, Any], filename: str) -> None:
        self._script, self._scope = script, scope
        self._is_entry = filename == script.entry
        self._wanted_by_count: dict[int, set[str]] = {}

    def is_needed(self, statement: ast.stmt, effects: Effects) -> bool:
        """Whether a statement still runs after one has been skipped."""
        if any(isinstance(x, Definition | ast.Import | ast.ImportFrom) for x in (statement, *own_nodes(statement))):
            return True
        if effects.makes_module or self._may_configure_a_wanted_library(effects):
            return True
        names = [place.key for place in effects.writes if place.owner is self._scope and place.key is not ANY_KEY]
        if any(map(self._is_wanted, names)):
            return True
        if effects.calls_unknown_library and effects.writes:  # it may as well save the untrained model as change it
            return False
        changed = [place.owner for place in effects.writes if place.owner is not self._scope]
        if effects.sets_up or any(map(_is_model_or_code, changed)):
            return True
        return bool(changed) and self._may_want_any(changed)

    def only_tries_a_model(self, statement: ast.stmt, effects: Effects) -> bool:
        """Whether it is a line such as `y = model(x)`, of which only the arguments are of use."""
        if not (effects.runs_module and isinstance(statement, ast.Expr | ast.Assign | ast.Assert)):
            return False
        if any(place.owner is not self._scope or self._is_wanted(str(place.key)) for place in effects.writes):
            return False
        # Only a call that the statement makes itself can be stopped as soon as its arguments are known.
        called = [node.func for node in own_nodes(statement) if isinstance(node, ast.Call)]
        return any(isinstance(x, ast.Call) or isinstance(look_up(x, self._scope), nn.Module) for x in called)

    def _is_wanted(self, name: str) -> bool:
        return not self._is_entry or plain_name(name) in self._wanted()

    def _wanted(self) -> set[str]:
        # More definitions reveal more calls that make a model, so the answer is kept only while there are no new ones.
        count = sum(map(callable, self._scope.values()))
        if count not in self._wanted_by_count:
            self._wanted_by_count[count] = _wanted_names(self._script, self._scope)
        return self._wanted_by_count[count]

    def _wanted_values(self) -> list[Any]:
        names = [name for name in self._scope if not name.startswith("__")]
        if self._is_entry:
            wanted = self._wanted()
            names = [name for name in names if plain_name(name) in wanted]
        return [self._scope[name] for name in names]

    def _may_want_any(self, objects: list[Any]) -> bool:
        if not self._is_entry:
            return True
        wanted = {id(part) for root in self._wanted_values() for part in self._script.sources.reachable(root)}
        named = set(map(id, self._scope.values()))
        return any(id(x) in wanted or id(x) not in named or type(x).__module__ == "os" for x in objects)

    def _may_configure_a_wanted_library(self, effects: Effects) -> bool:
        """Skipping it would taint the model. A call that is given a network may take long, and is skipped anyway."""
        if not effects.may_configure or any(isinstance(x, nn.Module) for x in effects.reads_inside):
            return False
        return any(_package_of(value) in effects.may_configure for value in self._wanted_values())


def may_take_long(statement: ast.stmt, effects: Effects) -> bool:
    """A benchmark, a server or a window, as a file may start when it is run as a script."""
    shows = any(called_name(call) == "show" for call in calls_in(statement))
    is_loop = isinstance(statement, ast.For | ast.While)
    has_a_purpose = effects.sets_up or any(not isinstance(place.key, Settings) for place in effects.writes)
    return shows or is_loop or effects.runs_module or (effects.calls_unknown_library and not has_a_purpose)


def _is_model_or_code(value: Any) -> bool:
    return is_scope(value) or isinstance(value, nn.Module | type | ModuleType)


def _package_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    return callee_of(value).package if callable(value) else ""


class _Flow(NamedTuple):
    """The names that a statement sets, and those that it uses for that."""

    targets: set[str]
    used: set[str]


def _wanted_names(script: Script, scope: dict[str, Any]) -> set[str]:
    """The names from which a model or its input may be made, judging by spelling alone."""
    wanted = {*USUAL_NAMES, "return", *re.findall(r"\w+", script.expression or "")}
    flows: list[_Flow] = []
    for node in ast.walk(script.sources.trees[script.entry]):
        if isinstance(node, ast.ClassDef):
            wanted |= names_in(node)
        elif isinstance(node, ast.FunctionDef):
            flows += _flows_of_function(node)
        elif isinstance(node, ast.stmt):
            heads = [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr | ast.withitem)]
            used = set().union(*map(names_in, heads))
            if any(makes_module(look_up(call.func, scope)) for call in calls_in(node)):
                wanted |= used
            flows.append(_Flow(_targets(node), used))
    for flow in flows:
        wanted.update(filter(_INPUT_WORDS.search, flow.targets))

    while True:
        sources = {name for flow in flows if flow.targets & wanted for name in flow.used}
        if sources <= wanted:
            return wanted
        wanted |= sources


def _flows_of_function(function: ast.FunctionDef) -> list[_Flow]:
    """Its name stands for what it returns, and its parameters come from the lines that call it."""
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    used = names_in(function.args)
    for node in own_nodes(function):
        if isinstance(node, ast.Return):
            used |= names_in(node)
    return [_Flow({function.name}, used), _Flow(parameters, {function.name})]


def _targets(statement: ast.stmt) -> set[str]:
    """The names that a statement binds, stores into, or hands to a call that is made for its side effect."""
    targets = set()
    for node in (statement, *own_nodes(statement)):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            targets.add(root_name(node))
        call = node.value if isinstance(node, ast.Expr) else None
        if isinstance(call, ast.Call) and called_name(call) not in _SEEM_TO_REPORT:
            targets |= names_in(call)
    return targets
