"""Decides what a model needs, and whether a line that was left out stands in its way.

Wanting too little is safe: a statement that is not run is marked like any other, so its use is an error.
"""

import ast
import inspect
from types import ModuleType
from typing import Any

from torch import nn

from arctext.loading.script.effects import effects_of_calling
from arctext.loading.script.ledger import ANY_KEY, Place, Settings, Skip, is_own, ledger, reachable
from arctext.loading.script.libraries import makes_module
from arctext.loading.script.objects import Effects
from arctext.loading.script.syntax_trees import (
    USUAL_NAMES,
    Definition,
    called_name,
    look_up,
    names_in,
    own_nodes,
    plain_name,
    root_name,
)  # fmt: skip

_INPUT_WORDS = ("input", "example", "size", "shape")
_SEEM_TO_REPORT = ("print", "info", "log", "summary", "save", "dump", "write", "fit", "test", "evaluate", "add_scalar")


def wanted_names(tree: ast.Module, scope: dict[str, Any]) -> set[str]:
    """The names from which a model or its input may be made, judging by spelling alone."""
    wanted = {*USUAL_NAMES, "return"}
    wanted.update((ledger.expression or "").translate(dict.fromkeys(map(ord, "()[]{},.=*"), " ")).split())
    flows: list[tuple[set[str], set[str]]] = []  # what a statement sets, and what it uses for that
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            wanted |= names_in(node)
        elif isinstance(node, ast.FunctionDef):
            parameters = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
            returned = [names_in(x) for x in own_nodes(node) if isinstance(x, ast.Return)]
            flows.append(({node.name}, names_in(node.args).union(*returned)))
            flows.append((parameters, {node.name}))
        elif isinstance(node, ast.stmt):
            heads = [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr | ast.withitem)]
            used = set().union(*map(names_in, heads))
            calls = [x for x in ast.walk(node) if isinstance(x, ast.Call)]
            if any(makes_module(look_up(x.func, scope)) for x in calls):
                wanted |= used
            flows.append((_targets(node), used))
    wanted |= {name for targets, _ in flows for name in targets if any(word in name.lower() for word in _INPUT_WORDS)}
    while more := {name for targets, used in flows if targets & wanted for name in used} - wanted:
        wanted |= more
    return wanted


def _targets(statement: ast.stmt) -> set[str]:
    """The names that a statement binds, stores into, or hands to a call that is made for its effect."""
    targets = set()
    for node in (statement, *own_nodes(statement)):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            targets.add(root_name(node))
        call = node.value if isinstance(node, ast.Expr) else None
        if isinstance(call, ast.Call) and called_name(call) not in _SEEM_TO_REPORT:
            targets |= names_in(node)
    return targets


def is_needed(statement: ast.stmt, effects: Effects, scope: dict[str, Any], wanted: set[str] | None) -> bool:
    """Whether a statement still runs after one has been skipped. In an imported file, any name may be wanted."""
    if any(isinstance(x, Definition | ast.Import | ast.ImportFrom) for x in (statement, *own_nodes(statement))):
        return True
    if effects.makes_module:
        return True
    names = {plain_name(x.key) for x in effects.writes if x.owner is scope and x.key is not ANY_KEY}
    if names and (wanted is None or names & wanted):
        return True
    if effects.calls_strangers and effects.writes:  # it may as well be saving the untrained model as changing it
        return False
    changed = [x.owner for x in effects.writes if x.owner is not scope]
    if effects.sets_up or any(isinstance(x, nn.Module | type | ModuleType) or _is_scope(x) for x in changed):
        return True
    if not changed or wanted is None:
        return bool(changed)
    roots = [x for name, x in scope.items() if plain_name(name) in wanted and not name.startswith("__")]
    return not {id(part) for root in roots for part in reachable(root)}.isdisjoint(map(id, changed)) or any(
        type(x).__module__ == "os" or not any(x is value for value in scope.values()) for x in changed
    )


def only_tries_a_model(statement: ast.stmt, effects: Effects, scope: dict[str, Any], wanted: set[str] | None) -> bool:
    """Whether it is a line such as `y = model(x)`, of which only the arguments are of use."""
    if not (effects.runs_module and isinstance(statement, ast.Expr | ast.Assign | ast.Assert)):
        return False
    return all(x.owner is scope and wanted and plain_name(str(x.key)) not in wanted for x in effects.writes)


def may_take_long(statement: ast.stmt, effects: Effects) -> bool:
    """A benchmark, a server or a window, as a file may start when it is run as a script."""
    shows = any(isinstance(node, ast.Call) and called_name(node) == "show" for node in ast.walk(statement))
    is_loop = isinstance(statement, ast.For | ast.While)
    has_a_purpose = effects.sets_up or any(not isinstance(place.key, Settings) for place in effects.writes)
    return shows or is_loop or effects.runs_module or (effects.calls_strangers and not has_a_purpose)


def _is_scope(value: Any) -> bool:
    return type(value) is dict and "__builtins__" in value


def obstacle(effects: Effects) -> Skip | None:
    """The skipped line that may have changed something that these effects read."""
    if not ledger.has_marks:
        return None
    for place in effects.reads:
        if skip := ledger.changer(place):
            return skip
    for root in {id(x): x for x in effects.reads_inside}.values():
        for part in reachable(root):
            for skip in ledger.marks(part).values():
                # A model may hold all of the script's arguments. Its code is read to see which it uses.
                if not (skip.is_argument and isinstance(root, nn.Module)):
                    return skip
    return None


def obstacle_to_model(model: nn.Module) -> Skip | None:
    """The skipped line that may have changed the model, its classes, or anything that its `forward` reads."""
    if not ledger.has_marks:
        return None
    modules = list(model.modules())
    code = [
        function
        for x in modules
        for function in (x.forward, *x._forward_hooks.values(), *x._forward_pre_hooks.values(), *vars(x).values())
        if getattr(function, "__module__", None) in ledger.module_names and not isinstance(function, nn.Module | type)
    ]
    effects = effects_of_calling(code)
    effects.reads_inside = [x for x in effects.reads_inside if not isinstance(x, nn.Module)]
    for module in modules:
        effects.reads += [Place(module, key) for key in ledger.marks(module) if _may_use(module, key, modules)]
        owners = (module._modules, module._parameters, *module._parameters.values(), *module._buffers.values())
        effects.reads += [Place(x, ANY_KEY) for x in (*owners, *type(module).__mro__)]
        if not is_own(type(module)):  # its code is not read, so it may use any of its settings
            effects.reads_inside += [x for name, x in vars(module).items() if not name.startswith("_")]
    return obstacle(effects)


def _may_use(module: nn.Module, key: Any, modules: list[nn.Module]) -> bool:
    """A new attribute, such as `model.class_to_idx`, is only a note, unless a container or a library's code sees it."""
    if not isinstance(key, str) or hasattr(module, key) or hasattr(type(module), "__iter__"):
        return True
    classes = {base for x in modules for base in type(x).__mro__ if not is_own(base)}
    codes = [
        getattr(inspect.unwrap(x), "__code__", x.__code__)
        for cls in classes
        for x in vars(cls).values()
        if inspect.isfunction(x)
    ]
    return any(key in code.co_names or key in code.co_consts for code in codes)
