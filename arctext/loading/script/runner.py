"""Runs a file one statement at a time, and leaves out what trains, loads data or cannot run here.

Until a statement is skipped, all run. After that, only definitions and what a model may need. Whatever a skipped
statement may have changed is tainted, and a statement that reads any of it is skipped in turn.
"""

import ast
import copy
import importlib.util
import linecache
import sys
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from torch import nn

from arctext.errors import ArcTextError
from arctext.loading.script import failures
from arctext.loading.script.checked_calls import CHECK_NAME, checker_for, with_checked_calls
from arctext.loading.script.effects import effects_of
from arctext.loading.script.entering import Entered, call_in, enter
from arctext.loading.script.guards import guarded
from arctext.loading.script.needs import Needs, may_take_long
from arctext.loading.script.objects import Effects
from arctext.loading.script.places import ANY_KEY, Place
from arctext.loading.script.skipping import record_skip
from arctext.loading.script.skips import NEEDS_UNKNOWN, UNREACHED, Skip
from arctext.loading.script.state import MadeModule, Script
from arctext.loading.script.stopping import Stopped, stop_if_tainted
from arctext.loading.script.syntax_trees import is_main_block, may_have_side_effects, returns_in, root_name
from arctext.loading.script.tainted_reads import tainted_read
from arctext.pytorch.source.locate import model_error

_HELPER = "__arctext_step__"  # a variable of ours in the script's scope, for a test's value or a `with` body
_DEEPEST_ENTRY = 8


class _Returned(BaseException):
    """An entered function has reached its `return`."""


class _Obstacle(NamedTuple):
    """Why a statement cannot run as a whole."""

    reason: str
    cause: Skip | None = None


def run_file(script: Script, module: ModuleType, tree: ast.Module, filename: str) -> None:
    linecache.checkcache(filename)  # so that messages quote the file as it is now
    script.sources.add_file(module.__name__, filename, tree)
    vars(module)[CHECK_NAME] = checker_for(script)
    _Runner(script, vars(module), filename).run_block(tree.body)


class _Runner:
    """Runs the top level of a file, or the body of a function that was entered."""

    def __init__(self, script: Script, scope: dict[str, Any], filename: str, result: str = "", depth: int = 0) -> None:
        self.script, self.scope, self.filename = script, scope, filename
        self.result = result  # an entered function's variable for what it returns
        self.depth = depth  # of entered functions
        self.needs = Needs(script, scope, filename)
        self.in_main = False  # under `__main__` or in an entered function, where importing never went
        self.in_try = False
        self.may_have_ended: Skip | None = None  # a `return` or an exit whose condition is unknown

    def run_block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if isinstance(statement, ast.If) and is_main_block(statement):
                self._run_main_block(statement)
            elif isinstance(statement, ast.Import | ast.ImportFrom):
                self._run_import(statement)
            elif isinstance(statement, ast.Return):
                self._run(_assignment(self.result, statement.value or ast.Constant(None), statement))
                raise _Returned
            elif not isinstance(statement, ast.Global | ast.Pass):
                self._run(statement)

    # Deciding

    def _run(self, statement: ast.stmt) -> None:
        """Skips the statement, runs it in pieces, or runs it whole."""
        effects = self._effects(statement)
        obstacle = self._obstacle(effects)
        can_run_whole = not (obstacle or returns_in(statement))
        only_tries = self.in_main and can_run_whole and self.needs.only_tries_a_model(statement, effects)

        if not only_tries and self._is_superfluous(statement, effects):
            self._skip(statement, obstacle or _Obstacle("does not seem to build the model"))
        elif self.may_have_ended and self._changes_what_exists(effects):
            self._skip(statement, _Obstacle(UNREACHED, self.may_have_ended))
        elif self._run_in_pieces(statement, effects, can_run_whole):
            pass
        elif can_run_whole:
            self._run_whole(statement, effects, only_tries)
        else:
            self._skip(statement, obstacle or _Obstacle("returns from inside a loop"))

    def _effects(self, statement: ast.stmt) -> Effects:
        """While nothing is tainted, a statement without side effects needs no reading."""
        if self.script.skips or self.script.places or may_have_side_effects(statement):
            return effects_of(self.script, statement, self.scope)
        return Effects()

    def _obstacle(self, effects: Effects, reason_if_tainted: str = NEEDS_UNKNOWN) -> _Obstacle | None:
        if effects.harm:
            return _Obstacle(effects.harm)
        taint = tainted_read(self.script, effects)
        return _Obstacle(reason_if_tainted, taint) if taint else None

    def _is_superfluous(self, statement: ast.stmt, effects: Effects) -> bool:
        if returns_in(statement):
            return False
        if not self.script.skips:
            is_slow = self.in_main and may_take_long(statement, effects)
            if not is_slow or isinstance(statement, ast.With):
                return False
        return not self.needs.is_needed(statement, effects)

    def _changes_what_exists(self, effects: Effects) -> bool:
        return any(place.owner is not self.scope or place.key in self.scope for place in effects.writes)

    def _is_driver(self, statement: ast.stmt, effects: Effects) -> bool:
        """Whether it is a call such as `main()`, which makes a model and does not return it."""
        drops_result = isinstance(statement, ast.Expr | ast.Raise)
        return effects.makes_module and drops_result and self.filename == self.script.entry

    def _run_in_pieces(self, statement: ast.stmt, effects: Effects, can_run_whole: bool) -> bool:
        """Runs the statements that it holds or calls one by one, if that helps. Returns whether it did."""
        if isinstance(statement, ast.If):
            self._run_if(statement)
            return True
        if isinstance(statement, ast.With) and (not can_run_whole or (self.in_main and effects.runs_module)):
            self._run_with(statement)
            return True
        if isinstance(statement, ast.Try) and not can_run_whole:
            self._run_try(statement)
            return True
        may_have_to_skip = self.script.skips or not can_run_whole
        if self._is_driver(statement, effects) or (effects.makes_module and may_have_to_skip):
            return self._run_function(statement)
        return False

    # Running and skipping

    def _run_whole(self, statement: ast.stmt, effects: Effects, only_tries: bool) -> None:
        script = self.script
        for owner, name in effects.writes:
            if isinstance(owner, type | ModuleType) and owner is not sys and not script.sources.is_own(owner):
                script.patches.remember(owner, name)
        made_before = len(script.modules_made)
        script.stops_at_model_call = only_tries
        if self._execute(statement):
            self._clear_taints(statement)
        script.stops_at_model_call = False
        if self.in_main or self._is_driver(statement, effects):
            script.made_in_main += [MadeModule(x, statement.lineno) for x in script.modules_made[made_before:]]

    def _execute(self, statement: ast.stmt, whole: ast.stmt | None = None) -> bool:
        """Whether it ran to its end. If not, it is skipped, or else the `whole` that it is a part of."""
        futures = list(filter(_is_future_import, self.script.sources.trees[self.filename].body))
        module = ast.Module([*futures, with_checked_calls(statement)], [])
        code = compile(module, self.filename, "exec", dont_inherit=True)
        try:
            with guarded(self.script):
                exec(code, self.scope)
                taint = self.script.values.new_draw()
                if not isinstance(statement, ast.Import | ast.ImportFrom):
                    stop_if_tainted(taint)
        except (ArcTextError, KeyboardInterrupt, _Returned):
            raise
        except BaseException as error:
            if self.in_try and isinstance(error, Exception):
                raise
            obstacle = self._excuse(error, statement)
            if obstacle is None:
                raise
            skip = self._skip(whole or statement, obstacle)
            if isinstance(error, SystemExit) and not error.code:
                self.may_have_ended = skip
            return False
        return True

    def _excuse(self, error: BaseException, statement: ast.stmt) -> _Obstacle | None:
        """None for a plain fault in a file that was simply imported."""
        reason = failures.usual_reason(error)
        if reason is not None:
            return _Obstacle(reason)
        if isinstance(error, NameError):
            taint = self.script.places.taint_of(Place(self.scope, error.name))
            if taint:
                return _Obstacle(NEEDS_UNKNOWN, taint)
        if self.in_main or failures.is_excused(self.script, error, statement):
            return _Obstacle(failures.failure_reason(error, statement, self.filename))
        return None

    def _clear_taints(self, statement: ast.stmt) -> None:
        """A skip removes the names that it taints, so one that is there again has been set anew."""
        places = self.script.places
        for name in places.taints_in(self.scope).keys() & self.scope.keys():
            places.clear(Place(self.scope, name))
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                if isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
                    places.clear(Place(self.scope.get(target.value.id), target.attr))

    def _skip(self, statement: ast.stmt, obstacle: _Obstacle) -> Skip:
        skip = Skip(self.filename, statement.lineno, obstacle.reason, obstacle.cause, statement, in_main=self.in_main)
        record_skip(self.script, skip, statement, self.scope)
        returns = returns_in(statement)
        if returns:
            self.may_have_ended = skip
        if any(node.value for node in returns):
            self.scope[self.result] = object()  # so that a later `return` counts as a change
            self.script.places.taint(Place(self.scope, self.result), skip)
        return skip

    # Imports

    def _run_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        """Each name is imported alone, and takes its taint along if the line that sets it was skipped."""
        if _is_future_import(statement):
            return
        for alias in statement.names:
            single = copy.copy(statement)
            single.names = [alias]
            taints = self._taints_of_source(single)
            taint = taints.get(alias.name) or taints.get(ANY_KEY)
            if taint:
                self._skip(single, _Obstacle(NEEDS_UNKNOWN, taint))
            elif self._execute(single):
                self._clear_taints(single)
                if alias.name == "*":
                    for name, skip in taints.items():
                        self.scope.pop(name, None)
                        self.script.places.taint(Place(self.scope, name), skip)

    def _taints_of_source(self, statement: ast.Import | ast.ImportFrom) -> dict[Any, Skip]:
        """The tainted variables of the module after `from`."""
        if isinstance(statement, ast.Import):
            return {}
        try:
            relative_name = "." * statement.level + (statement.module or "")
            name = importlib.util.resolve_name(relative_name, self.scope["__package__"])
            with guarded(self.script):
                return self.script.places.taints_in(sys.modules.get(name) or importlib.import_module(name))
        except (ImportError, Stopped):  # the statement itself will meet this again
            return {}

    # Statements that hold others

    def _run_main_block(self, block: ast.If) -> None:
        """It runs in the file that was named, unless a class or a function of that file was asked for."""
        if self.filename != self.script.entry or self._asks_for_a_definition():
            self._run_if(block)
            return
        as_main = copy.copy(block)
        as_main.test = ast.parse(ast.unparse(block.test).replace("__name__", "'__main__'"), mode="eval").body
        ast.increment_lineno(as_main.test, block.lineno - 1)
        before, self.in_main = self.in_main, True
        self._run_if(as_main)
        self.in_main = before

    def _asks_for_a_definition(self) -> bool:
        if not self.script.expression:
            return False
        expression = ast.parse(self.script.expression, mode="eval").body
        asked = self.scope.get(root_name(expression))
        if isinstance(asked, FunctionType) and isinstance(getattr(expression, "value", None), ast.Name):
            return False  # a variable of that function, as `main.model` is
        return asked is not None and not isinstance(asked, nn.Module)

    def _run_if(self, statement: ast.If) -> None:
        effects = effects_of(self.script, statement.test, self.scope)
        obstacle = self._obstacle(effects, "branches on a value that is unknown")
        if obstacle:
            self._skip(statement, obstacle)
            return
        negation = ast.UnaryOp(ast.Not(), statement.test)  # so that the test's truth is taken under the guard
        if self._execute(_assignment(_HELPER, negation, statement), statement):
            is_false = self.scope.pop(_HELPER)
            self.run_block(statement.orelse if is_false else statement.body)

    def _run_with(self, statement: ast.With) -> None:
        header = copy.copy(statement)
        header.body = [ast.Expr(ast.Call(ast.Name(_HELPER, ast.Load()), [], []))]
        obstacle = self._obstacle(effects_of(self.script, ast.fix_missing_locations(header), self.scope))
        if obstacle:
            self._skip(statement, obstacle)
            return
        self.scope[_HELPER] = lambda: self.run_block(statement.body)
        self._execute(header, statement)
        self.scope.pop(_HELPER, None)

    def _run_try(self, statement: ast.Try) -> None:
        """A skipped statement might have failed, so what the handlers change is tainted as well."""
        before, self.in_try = self.in_try, True
        try:
            self.run_block(statement.body + statement.orelse)
        except ArcTextError:
            raise
        except Exception as error:
            self._skip(statement, _Obstacle(str(model_error("", error)).strip()))
            return
        finally:
            self.in_try = before
        for handler in statement.handlers:
            body = ast.copy_location(ast.If(ast.Constant(True), handler.body, []), handler)
            self._skip(body, _Obstacle("handles the errors of lines that were not run"))
        self.run_block(statement.finalbody)

    # Calls of the project's functions

    def _run_function(self, statement: ast.stmt) -> bool:
        """Runs the call in a statement line by line. Returns whether that could be done."""
        call = call_in(statement)
        if call is None or self.depth >= _DEEPEST_ENTRY:
            return False
        entered = enter(self.script, call, self.scope)
        if entered is None:
            return False

        script = self.script
        script.entered_variables |= dict.fromkeys(entered.variables, entered.scope)
        for name, value in entered.arguments.items():
            self._assign(_assignment(name, value, statement))
            script.places.carry(name, self.scope, entered.scope)
        entered.scope.update(entered.defaults)
        for part in entered.body:
            script.sources.add_functions(part, entered.filename)

        inner = _Runner(script, entered.scope, entered.filename, entered.result, self.depth + 1)
        inner.in_main, inner.in_try = True, self.in_try
        try:
            inner.run_block([*entered.body, ast.copy_location(ast.Return(None), entered.body[-1])])
        except _Returned:
            script.places.carry(entered.result, entered.scope, self.scope)

        if isinstance(statement, ast.Assign | ast.AnnAssign):
            self._take_result(statement, entered)
            for name in entered.variables:  # the caller has what it wanted, so these are no candidates for the model
                script.entered_variables[name] = {}
        return True

    def _take_result(self, statement: ast.Assign | ast.AnnAssign, entered: Entered) -> None:
        """Of `return model, loader`, the model arrives even if the loader is tainted."""
        last = entered.body[-1]
        taint = self.script.places.taint_of(Place(self.scope, entered.result))
        only_the_return_failed = taint and taint.line == last.lineno and taint.reason != UNREACHED
        pairs = _unpacked_variables(statement, last)
        if only_the_return_failed and pairs:
            for target, variable in pairs:
                self.script.places.carry(variable.id, entered.scope, self.scope)
                self._assign(ast.copy_location(ast.Assign([target], variable), statement))
        else:
            whole = copy.copy(statement)
            whole.value = ast.copy_location(ast.Name(entered.result, ast.Load()), statement)
            self._assign(whole)

    def _assign(self, assignment: ast.stmt) -> None:
        """Hands over an argument or a result, whether or not it seems to be needed."""
        obstacle = self._obstacle(effects_of(self.script, assignment, self.scope))
        if obstacle:
            self._skip(assignment, obstacle)
        elif self._execute(assignment):
            self._clear_taints(assignment)


def _assignment(name: str, value: ast.expr, like: ast.AST) -> ast.Assign:
    return ast.fix_missing_locations(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), like))


def _is_future_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _unpacked_variables(assignment: ast.stmt, last: ast.stmt) -> list[tuple[ast.expr, ast.Name]]:
    """For `a, b = f()`, where `f` ends in `return x, y`: each target with its variable."""
    if not (isinstance(assignment, ast.Assign) and isinstance(last, ast.Return)):
        return []
    targets = getattr(assignment.targets[0], "elts", [])
    values = getattr(last.value, "elts", [])
    if len(targets) != len(values) or not all(isinstance(value, ast.Name) for value in values):
        return []
    return list(zip(targets, values))
