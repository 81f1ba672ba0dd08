"""Reads a statement without running it, to learn which existing things it may read and change.

It follows the statement into the project's own functions, along every branch. `Objects` and `Calls` say what
attributes and calls do; this file walks the syntax.
"""

import ast
import builtins
import importlib
import importlib.util
import os
import sys
from contextlib import suppress
from types import FunctionType
from typing import Any

from arctext.loading.script.calling import Calls
from arctext.loading.script.objects import Arguments, Effects
from arctext.loading.script.places import ANY_KEY, Place
from arctext.loading.script.stale_files import ANYTHING, pattern_of
from arctext.loading.script.state import Script
from arctext.loading.script.syntax_trees import Function, called_name, local_names, parameters_of
from arctext.loading.script.values import (
    ITEMS,
    UNKNOWN,
    Absent,
    Closure,
    Frame,
    Member,
    Real,
    Super,
    Values,
    is_known,
    target_of,
)

_MOST_CALLS = 20_000
_DEEPEST_CALL = 25


def effects_of(script: Script, node: ast.AST, scope: dict[str, Any], importing: bool = False) -> Effects:
    """With `importing`, the project's modules that the code imports are imported, since it may change them."""
    reader = _Reader(script, importing)
    reader.visit(node, Frame(scope))
    return reader.effects


def effects_of_calling(script: Script, functions: list[Any]) -> Effects:
    """Of calling each with arguments that are new."""
    reader = _Reader(script, importing=False)
    reader.call(set(map(Real, functions)), Arguments([], {}), ast.Pass())
    return reader.effects


class _Reader(Calls):
    def __init__(self, script: Script, importing: bool) -> None:
        super().__init__(script)
        self.importing = importing
        self.depth = 0
        self.results: dict[Any, Values] = {}  # of each function, by its arguments

    def visit(self, node: ast.AST, frame: Frame) -> Values:
        """Notes the node's effects. For an expression, returns what it may stand for."""
        method = getattr(self, f"_{type(node).__name__}", None)
        if method:
            return method(node, frame) or {UNKNOWN}
        self._visit_all(ast.iter_child_nodes(node), frame)
        return {UNKNOWN}

    def _visit_all(self, nodes: Any, frame: Frame) -> Values:
        return set().union(*[self.visit(node, frame) for node in nodes if node is not None])

    def _assign(self, target: ast.AST, values: Values, frame: Frame) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, values, frame)
        elif isinstance(target, ast.Attribute):
            self.store(self.visit(target.value, frame), target.attr, values)
        elif isinstance(target, ast.Subscript):
            self.store(self.visit(target.value, frame), self._key(target.slice, frame), values)
        elif isinstance(target, ast.Starred):
            self._assign(target.value, {self.container(target, values)}, frame)
        else:
            items = values | self.items(values)  # the pairs that `zip` or `items` gives stand as their members
            for part in getattr(target, "elts", ()):
                self._assign(part, items, frame)

    def _bind(self, name: str, values: Values, frame: Frame) -> None:
        holder = frame.holder(name)
        if holder:
            holder.variables[name] = holder.variables.get(name, set()) | values
            if name in holder.cells:
                self.effects.writes.append(Place(holder.cells[name], ANY_KEY))
        else:
            self.store({Real(frame.scope)}, name, values)

    def _key(self, node: ast.AST, frame: Frame) -> Any:
        self.visit(node, frame)
        return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ANY_KEY

    # Statements

    def _Expr(self, node: ast.Expr, frame: Frame) -> None:
        self._unused_results.add(node.value)
        self.visit(node.value, frame)

    def _Assign(self, node: ast.Assign, frame: Frame) -> None:
        first = node.targets[0]
        if isinstance(first, ast.Tuple) and len(getattr(node.value, "elts", ())) == len(first.elts):
            for target, value in zip(first.elts, node.value.elts):  # type: ignore[attr-defined]
                self._assign(target, self.visit(value, frame), frame)
            return
        values = self.visit(node.value, frame)
        for target in node.targets:
            self._assign(target, values, frame)

    def _AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr, frame: Frame) -> Values:
        values = self.visit(node.value, frame) if node.value else set()
        if values:
            self._assign(node.target, values, frame)
        return values

    _NamedExpr = _AnnAssign

    def _AugAssign(self, node: ast.AugAssign, frame: Frame) -> None:
        old, added = self.visit(node.target, frame), self.visit(node.value, frame)
        self.store(old, ANY_KEY, self.items(added))  # a list grows in place
        self._assign(node.target, old | {UNKNOWN}, frame)

    def _Delete(self, node: ast.Delete, frame: Frame) -> None:
        for target in node.targets:
            self._assign(target, {UNKNOWN}, frame)

    def _If(self, node: ast.If, frame: Frame) -> None:
        """Both branches count. But under `if args.resume`, with that option off, no checkpoint is loaded."""
        test = self.visit(node.test, frame)
        before = self.is_dormant
        self.is_dormant |= all(map(_is_switched_off, test))
        self._visit_all(node.body, frame)
        self.is_dormant = before
        self._visit_all(node.orelse, frame)

    def _For(self, node: ast.For, frame: Frame) -> None:
        self._assign(node.target, self.items(self.visit(node.iter, frame)), frame)
        self._visit_all([*node.body, *node.body, *node.orelse], frame)  # twice, as one turn feeds the next

    def _While(self, node: ast.While, frame: Frame) -> None:
        self._visit_all([node.test, *node.body, *node.body, *node.orelse], frame)

    def _Match(self, node: ast.Match, frame: Frame) -> None:
        subject = self.visit(node.subject, frame)
        captured = subject | self.anything_in(subject)
        for case in node.cases:
            for name in filter(None, (getattr(part, "name", None) for part in ast.walk(case.pattern))):
                self._bind_here(name, captured, frame)
            self._visit_all([case.pattern, case.guard, *case.body], frame)

    def _withitem(self, node: ast.withitem, frame: Frame) -> None:
        values = self.visit(node.context_expr, frame)
        for name in "__enter__", "__exit__":
            values |= self.call(self.own_methods(values, name), Arguments([], {}), node)
        if node.optional_vars:
            self._assign(node.optional_vars, values, frame)

    def _Return(self, node: ast.Return | ast.Yield, frame: Frame) -> None:
        frame.returned |= self.visit(node.value, frame) if node.value else {UNKNOWN}

    def _Yield(self, node: ast.Yield, frame: Frame) -> None:
        values = self._visit_all([node.value], frame)
        frame.returned |= {self.container(node, values), *values}  # under `contextmanager`, it gives the value itself

    _YieldFrom = _Yield

    def _FunctionDef(self, node: ast.FunctionDef, frame: Frame) -> None:
        function = self._Lambda(node, frame)
        self._bind(node.name, function | self._decorated(node, frame), frame)

    _AsyncFunctionDef = _FunctionDef

    def _ClassDef(self, node: ast.ClassDef, frame: Frame) -> None:
        self._visit_all([*node.bases, *node.keywords], frame)
        body = Frame(frame.scope, local_names(node), frame)
        self._visit_all(node.body, body)
        members = self.container(node, set().union(*body.variables.values()), "library")  # a use may call any of them
        self._bind(node.name, {members} | self._decorated(node, frame), frame)

    def _decorated(self, node: ast.FunctionDef | ast.ClassDef, frame: Frame) -> Values:
        """A decorator may enter the definition in a table."""
        decorators = self._visit_all(node.decorator_list, frame)
        return self.call(decorators, Arguments([{UNKNOWN}], {}), node) if decorators else set()

    def _Import(self, node: ast.Import, frame: Frame) -> None:
        for alias in node.names:
            module = self._module(alias.name, frame)
            top = alias.name.partition(".")[0]
            self._bind_here(alias.asname or top, module if alias.asname else self._module(top, frame), frame)

    def _ImportFrom(self, node: ast.ImportFrom, frame: Frame) -> None:
        path = "." * node.level + (node.module or "")
        for alias in node.names:
            values = self.attribute(self._module(path, frame), alias.name)
            submodule = self._module(f"{path}.{alias.name}" if node.module else path + alias.name, frame)
            is_submodule = all(is_known(x) for x in submodule)
            self._bind_here(alias.asname or alias.name, submodule if is_submodule else values, frame)

    def _bind_here(self, name: str, values: Values, frame: Frame) -> None:
        if frame.outer or frame.names:
            frame.names.add(name)
        self._bind(name, values, frame)

    def _module(self, path: str, frame: Frame) -> Values:
        with suppress(Exception):  # a module that cannot be imported is changed by nobody
            name = importlib.util.resolve_name(path, frame.scope.get("__package__"))
            top = name.partition(".")[0]
            if name in sys.modules:
                return {Real(sys.modules[name])}
            if top in ("torchvision", "timm") or (self.importing and self._is_project(top)):
                return {Real(importlib.import_module(name))}
            if not self._is_project(top):
                return {Absent(name)}
        return {UNKNOWN}

    def _is_project(self, name: str) -> bool:
        if name not in sys.modules:
            importlib.util.find_spec(name)  # the project's finder notes a module of its own
        return name in self.sources.module_names

    # Expressions

    def _Constant(self, node: ast.Constant, frame: Frame) -> Values:
        return self.real(node.value)

    def _Name(self, node: ast.Name, frame: Frame) -> Values:
        holder = frame.holder(node.id)
        if holder:
            if node.id in holder.cells:
                self.effects.reads.append(Place(holder.cells[node.id], ANY_KEY))
            return set(holder.variables.get(node.id, ()))
        scope, name = frame.scope, node.id
        if Place(scope, name).address not in self.effects.stored:  # a loop reads the variable that it has just set
            self.effects.reads.append(Place(scope, name))
        values = self.stored_in(scope, name)
        if name in scope:
            return values | self.real(scope[name])
        if values:
            return values
        if hasattr(builtins, name):
            return self.real(getattr(builtins, name))
        if self.stored_in(scope, "*") or self.places.taint_of(Place(scope, name)):
            return {UNKNOWN}
        return {Member(Absent("builtins"), "")}  # no line defines it, so a call of it only fails

    def _Attribute(self, node: ast.Attribute, frame: Frame) -> Values:
        return self.attribute(self.visit(node.value, frame), node.attr)

    def _Subscript(self, node: ast.Subscript, frame: Frame) -> Values:
        owners = self.visit(node.value, frame)
        items = self.items(owners, self._key(node.slice, frame))
        if not isinstance(node.slice, ast.Slice):
            return items
        views = items & owners  # a slice of a list is a new list, but one of an array is the array
        return {self.container(node, items), *views}

    def _Starred(self, node: ast.Starred, frame: Frame) -> Values:
        return self.items(self.visit(node.value, frame))

    def _List(self, node: ast.List, frame: Frame) -> Values:
        return {self.container(node, self._visit_all(node.elts, frame))}

    _Tuple = _Set = _List

    def _Dict(self, node: ast.Dict, frame: Frame) -> Values:
        self._visit_all(node.keys, frame)
        items: Values = set()
        for key, value in zip(node.keys, node.values):
            found = self.visit(value, frame)
            items |= found if key else self.items(found)  # `**other` has no key
        return {self.container(node, items)}

    def _ListComp(self, node: ast.ListComp | ast.DictComp, frame: Frame) -> Values:
        targets = {x.id for loop in node.generators for x in ast.walk(loop.target) if isinstance(x, ast.Name)}
        inner = Frame(frame.scope, targets, frame, receiver=frame.receiver)
        for loop in node.generators:
            self._assign(loop.target, self.items(self.visit(loop.iter, inner)), inner)
            self._visit_all(loop.ifs, inner)
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        return {self.container(node, self._visit_all(results, inner))}

    _SetComp = _DictComp = _GeneratorExp = _ListComp

    def _BinOp(self, node: ast.BinOp | ast.Compare | ast.FormattedValue, frame: Frame) -> Values:
        operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        values = self._visit_all(operands, frame)
        words = {x for x in values if isinstance(target_of(x), str | os.PathLike)}
        return {self.container(node, self.items(values) | words | self._spelt(node))}

    _Compare = _FormattedValue = _BinOp

    def _JoinedStr(self, node: ast.JoinedStr, frame: Frame) -> Values:
        self._visit_all(node.values, frame)
        return {self.container(node, self._spelt(node))}

    def _spelt(self, node: ast.AST) -> Values:
        """A string of which a part is known, as a pattern. It may be a file's name."""
        pattern = pattern_of(node)
        return self.real(sys.intern(pattern)) if pattern.strip(ANYTHING) else set()

    def _BoolOp(self, node: ast.BoolOp, frame: Frame) -> Values:
        return self._visit_all(node.values, frame)

    def _IfExp(self, node: ast.IfExp, frame: Frame) -> Values:
        self.visit(node.test, frame)
        return self._visit_all([node.body, node.orelse], frame)

    def _Lambda(self, node: Function, frame: Frame) -> Values:
        self._visit_all([*node.args.defaults, *node.args.kw_defaults], frame)
        return {Closure(node, frame)}

    def _Call(self, node: ast.Call, frame: Frame) -> Values:
        name = called_name(node)
        if name == "super" and isinstance(node.func, ast.Name):
            return {Super(receiver) for receiver in frame.receiver}
        if name == "globals" and isinstance(node.func, ast.Name):
            return {Real(frame.scope)}
        if name in ("backward", "fit") and isinstance(node.func, ast.Attribute):
            self.effects.harm = "trains"
        functions = self.visit(node.func, frame)
        arguments = self._arguments(node, frame)
        if Real(exec) in functions or Real(eval) in functions:
            self._evaluated(frame, statements=Real(exec) in functions)
        self._spelt(node)  # as by `format`
        return self.call(functions, arguments, node)

    def _arguments(self, node: ast.Call, frame: Frame) -> Arguments:
        arguments = Arguments([], {})
        for argument in node.args:
            values = self.visit(argument, frame)
            if isinstance(argument, ast.Starred) or ITEMS in arguments.named:
                arguments.named.setdefault(ITEMS, set()).update(values)
            else:
                arguments.positional.append(values)
        for keyword in node.keywords:
            values = self.visit(keyword.value, frame)
            if keyword.arg:
                arguments.named[keyword.arg] = set(values)
            else:
                arguments.named.setdefault(ITEMS, set()).update(self.items(values))
        return arguments

    def _evaluated(self, frame: Frame, statements: bool) -> None:
        """Code in a string may read any variable, and `exec` may change any."""
        self.effects.reads.append(Place(frame.scope, ANY_KEY))
        if statements:
            self.store({Real(frame.scope)}, ANY_KEY, {UNKNOWN})
            self.change_all({Real(frame.scope)}.union(*frame.variables.values()))

    # Calls into the project

    def enter(self, function: FunctionType | Closure, arguments: Arguments) -> Values:
        if isinstance(function, Closure):
            return self._run(function.syntax, function.frame, arguments, {})
        code = function.__code__
        self.effects.reads.append(Place(function, ANY_KEY))
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        outer = Frame(function.__globals__, set(cells), cells=cells)
        for name, cell in cells.items():
            with suppress(ValueError):  # the variable has no value yet
                outer.variables[name] = {Real(cell.cell_contents)}
        names = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ()))) | (function.__kwdefaults__ or {})
        syntaxes = self.sources.syntax_of_function(function)
        return set().union(*[self._run(syntax, outer, arguments, defaults, function) for syntax in syntaxes])

    def _run(
        self, syntax: Function, outer: Frame, arguments: Arguments, defaults: dict[str, Any], key: Any = None
    ) -> Values:
        given = _bound(syntax, arguments, defaults)
        for rest in filter(None, (syntax.args.vararg, syntax.args.kwarg)):
            given[rest.arg] = {self.container(rest, given[rest.arg])}
        key = (key, syntax, *map(frozenset, given.values()))
        if key in self.results:
            return self.results[key]
        if len(self.results) > _MOST_CALLS or self.depth > _DEEPEST_CALL:  # too much to read, so assume the worst
            self.change_all(arguments.everything())
            return {UNKNOWN}
        frame = Frame(outer.scope, local_names(syntax), outer, given, receiver=next(iter(given.values()), set()))
        self.results[key] = frame.returned
        self.depth += 1
        if isinstance(syntax, ast.Lambda):
            frame.returned |= self.visit(syntax.body, frame)
        else:
            self._visit_all(syntax.body, frame)
        self.depth -= 1
        return frame.returned or {UNKNOWN}


def _bound(syntax: Function, arguments: Arguments, defaults: dict[str, Any]) -> dict[str, Values]:
    """What each parameter may receive. `*args` and `**kwargs` get their items."""
    spec = syntax.args
    spread = arguments.named.get(ITEMS, set())
    positional = [x.arg for x in (*spec.posonlyargs, *spec.args)]
    passed = arguments.named | dict(zip(positional, arguments.positional))
    given = {}
    for name in parameters_of(syntax):
        if name in passed:
            given[name] = set(passed[name])
        else:
            given[name] = spread | {Real(defaults.get(name, NotImplemented))}
    if spec.vararg:
        given[spec.vararg.arg].update(*arguments.positional[len(positional) :])
    if spec.kwarg:
        given[spec.kwarg.arg].update(*[values for name, values in arguments.named.items() if name not in given])
    return given


def _is_switched_off(value: Any) -> bool:
    return isinstance(value, Real) and any(value.target is off for off in (None, False, ""))
