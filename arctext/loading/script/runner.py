"""Runs a file one statement at a time, and leaves out what trains, loads data or cannot run here.

Until a statement is skipped, all run. After that, only definitions and what a model may need. Whatever a skipped
statement may have changed is marked in the ledger, and a statement that reads any of it is skipped in turn.
"""

import ast
import copy
import importlib.util
import linecache
import sys
from types import FunctionType, ModuleType
from typing import Any

from torch import nn

from arctext.errors import ArcTextError
from arctext.loading.script.checked_calls import CHECK_NAME, ONLY_TRIES, checked, checked_modules, with_checked_calls
from arctext.loading.script.confinement import is_refusal
from arctext.loading.script.doubts import may_have_drawn, stale_draw
from arctext.loading.script.effects import effects_of
from arctext.loading.script.entering import call_in, enter
from arctext.loading.script.fixed_values import doubt_models
from arctext.loading.script.guards import REFUSED, STARTS_A_PROGRAM, WRITES, Stopped, guarded, stop_if_in_doubt
from arctext.loading.script.ledger import ANY_KEY, Place, Skip, identity, is_own, ledger
from arctext.loading.script.leftovers import before_patching
from arctext.loading.script.needs import is_needed, may_take_long, obstacle, only_tries_a_model, wanted_names
from arctext.loading.script.objects import Effects
from arctext.loading.script.stale_files import ANYTHING
from arctext.loading.script.syntax_trees import Definition, is_main_block, look_up, own_nodes, root_name
from arctext.loading.script.values import Real
from arctext.pytorch.source.locate import model_error

_HELPER = "__arctext_step__"  # a variable of ours in the script's scope, for a test's value or a `with` body
_OUTSIDE = {"argv", "environ"}  # a line that reads these may fail only because nobody started the script
_UNKNOWN = "needs a value that is unknown"
_DEEPEST_ENTRY = 8


class _Returned(BaseException):
    """An entered function has reached its `return`."""


def run_file(module: ModuleType, tree: ast.Module, filename: str) -> None:
    linecache.checkcache(filename)  # so that messages quote the file as it is now
    ledger.trees[filename] = tree
    ledger.module_names.add(module.__name__)
    checked_modules.add(module.__name__)
    ledger.add_functions(tree, filename)
    vars(module)[CHECK_NAME] = checked
    _Runner(vars(module), filename).run_block(tree.body)


class _Runner:
    def __init__(self, scope: dict[str, Any], filename: str, result: str = "", depth: int = 0) -> None:
        self.scope, self.filename = scope, filename
        self.result, self.depth = result, depth  # for an entered function: its variable for `return`, and how deep
        self.in_script = False  # under `__main__` or in an entered function, where importing never went
        self.in_try = False
        self.wanted: dict[int, set[str]] = {}  # by the number of definitions so far
        self.may_have_ended: Skip | None = None  # a `return` or an exit whose condition is unknown

    def run_block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._run(statement)

    def _run(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.If) and is_main_block(statement):
            return self._run_main_block(statement)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            return self._run_import(statement)
        if isinstance(statement, ast.Return):
            self._run(_assignment(self.result, statement.value or ast.Constant(None), statement))
            raise _Returned
        if isinstance(statement, ast.Global | ast.Pass):
            return None
        effects = effects_of(statement, self.scope) if self._is_wary() or _may_act(statement) else Effects()
        blocker = obstacle(effects)
        is_impeded = bool(effects.harm or blocker or _returns(statement))
        tries = self.in_script and only_tries_a_model(statement, effects, self.scope, self._wanted())
        # Only a call that the statement makes itself can be stopped as soon as its arguments are known.
        tries = tries and not is_impeded and _calls_a_model_itself(statement, self.scope)
        if not tries and self._is_superfluous(statement, effects):
            if is_impeded:
                return self._skip(statement, effects.harm or _UNKNOWN, None if effects.harm else blocker)
            return self._skip(statement, "does not seem to build the model")
        if self.may_have_ended and self._changes_what_exists(effects):
            return self._skip(statement, "may never be reached", self.may_have_ended)
        if isinstance(statement, ast.If):
            return self._run_if(statement)
        drives = effects.makes_module and isinstance(statement, ast.Expr | ast.Raise) and self.filename == ledger.entry
        if (drives or (effects.makes_module and (is_impeded or ledger.skips))) and self._run_function(statement):
            return None
        if isinstance(statement, ast.With) and (is_impeded or (self.in_script and effects.runs_module)):
            return self._run_with(statement)
        if isinstance(statement, ast.Try) and is_impeded:
            return self._run_try(statement)
        if is_impeded:
            reason = effects.harm or (_UNKNOWN if blocker else "returns from inside a loop")
            return self._skip(statement, reason, None if effects.harm else blocker)
        self._run_whole(statement, effects, tries, self.in_script or drives)

    def _run_whole(self, statement: ast.stmt, effects: Effects, tries: bool, is_scripts_work: bool) -> None:
        before_patching(effects.writes)
        made_before, ledger.needs_no_output = len(ledger.modules_made), tries
        if self._execute(statement):
            self._note_bound(statement)
        ledger.needs_no_output = False
        if is_scripts_work:
            ledger.script_modules += [(module, statement.lineno) for module in ledger.modules_made[made_before:]]

    def _is_superfluous(self, statement: ast.stmt, effects: Effects) -> bool:
        is_in_question = ledger.skips or (self.in_script and may_take_long(statement, effects))
        if not is_in_question or _returns(statement) or (isinstance(statement, ast.With) and not ledger.skips):
            return False
        return not is_needed(statement, effects, self.scope, self._wanted())

    def _is_wary(self) -> bool:
        return bool(ledger.skips or ledger.has_marks or self.may_have_ended)

    def _wanted(self) -> set[str] | None:
        if self.filename != ledger.entry:
            return None
        # More definitions reveal more calls that make a model, so the answer is kept only while there are no new ones.
        count = sum(map(callable, self.scope.values()))
        if count not in self.wanted:
            self.wanted[count] = wanted_names(ledger.trees[self.filename], self.scope)
        return self.wanted[count]

    def _changes_what_exists(self, effects: Effects) -> bool:
        return any(x.owner is not self.scope or x.key in self.scope for x in effects.writes)

    # Running

    def _execute(self, statement: ast.stmt, whole: ast.stmt | None = None) -> bool:
        """Whether it ran to its end. If not, it is skipped, or else the `whole` that it is a part of."""
        futures = [x for x in ledger.trees[self.filename].body if getattr(x, "module", None) == "__future__"]
        module = ast.Module([*futures, with_checked_calls(statement)], [])
        code = compile(module, self.filename, "exec", dont_inherit=True)
        try:
            with guarded():
                exec(code, self.scope)
                drew_after = stale_draw()
                stop_if_in_doubt(None if isinstance(statement, ast.Import | ast.ImportFrom) else drew_after)
        except (ArcTextError, KeyboardInterrupt, _Returned):
            raise
        except BaseException as error:
            if self.in_try and isinstance(error, Exception):
                raise
            self._skip(whole or statement, self._reason(error, statement), self._lost_name(error))
            if isinstance(error, SystemExit) and not error.code:
                self.may_have_ended = ledger.skips[-1]
            return False
        return True

    def _reason(self, error: BaseException, statement: ast.stmt) -> str:
        """Why a statement is skipped. A plain fault in a file that was simply imported is raised again."""
        if isinstance(error, Stopped):
            return str(error)
        if isinstance(error, SystemExit):
            return "exits"
        if is_refusal(error):
            return REFUSED
        if isinstance(error, FileNotFoundError):
            return f"needs a file that is not there ({error.filename or error})"
        if self._lost_name(error):
            return _UNKNOWN
        reads_outside = {getattr(node, "attr", getattr(node, "id", "")) for node in ast.walk(statement)} & _OUTSIDE
        is_excused = self.in_script or ledger.expression or ledger.skips or ledger.lacks_arguments or reads_outside
        if not (is_excused or _was_raised_on_purpose(error)):
            raise error
        advice = "; --args gives the script its arguments" if "argv" in reads_outside else ""
        failure, _, where = str(model_error("", error)).strip().partition("\n")
        is_here = f"{self.filename}:{statement.lineno}\n" in where
        return failure + advice + ("" if is_here else f"\n{where}")

    def _lost_name(self, error: BaseException) -> Skip | None:
        return ledger.changer(Place(self.scope, error.name)) if isinstance(error, NameError) else None

    def _note_bound(self, statement: ast.stmt) -> None:
        """A name that has a value again is no longer in doubt, since a skip removes the names that it marks."""
        for name in ledger.marks(self.scope).keys() & self.scope.keys():
            ledger.clear(Place(self.scope, name))
        for target in statement.targets if isinstance(statement, ast.Assign) else ():
            if isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
                ledger.clear(Place(self.scope.get(target.value.id), target.attr))

    def _skip(self, statement: ast.stmt, reason: str, cause: Skip | None = None) -> None:
        effects = effects_of(statement, self.scope, importing=True)
        makes_module = effects.makes_module and reason != ONLY_TRIES  # then it did get as far as making it
        skip = Skip(self.filename, statement.lineno, reason, cause, statement, makes_module)
        ledger.skips.append(skip)
        if _may_act(statement) or isinstance(statement, ast.For):
            may_have_drawn(skip, effects.seeds)
        if reason != ONLY_TRIES:
            doubt_models(skip, effects)
        if self.in_script:
            ledger.script_skips.append(skip)
        for place in effects.writes:
            stored = effects.stored.get((identity(place.owner), place.key), set())
            scope = _project_scope(place.owner)
            if scope is not None and place.key in scope:
                if stored == {Real(scope[place.key])}:  # as in `model = train(model)`
                    continue
                stored = stored | {Real(scope.pop(place.key))}  # so that a use which was not foreseen fails too
            ledger.would_hold.setdefault((identity(place.owner), place.key), set()).update(stored)
            ledger.mark(place, skip)
        may_write = effects.writes_files or reason in (REFUSED, WRITES)
        names = effects.file_names if may_write else set()
        if reason == STARTS_A_PROGRAM and not effects.starts_program:  # a library did, so the command is unknown
            names = {ANYTHING}
        ledger.stale_files.add_guesses(effects.written | names, f"line {skip.line}")
        ledger.stale_files.add_folders(effects.folders, f"line {skip.line}")
        if _returns(statement):
            self.may_have_ended = skip
            if any(isinstance(x, ast.Return) and x.value for x in own_nodes(statement)):
                self.scope[self.result] = object()  # so that a later `return` counts as a change
                ledger.mark(Place(self.scope, self.result), skip)

    # Statements that hold others

    def _run_main_block(self, block: ast.If) -> None:
        """It runs in the file that was named, unless a class or a function of that file was asked for."""
        if self.filename != ledger.entry or self._asks_for_a_definition():
            return self._run_if(block)
        as_script = copy.copy(block)
        as_script.test = ast.parse(ast.unparse(block.test).replace("__name__", "'__main__'"), mode="eval").body
        ast.increment_lineno(as_script.test, block.lineno - 1)
        before, self.in_script = self.in_script, True
        self._run_if(as_script)
        self.in_script = before

    def _asks_for_a_definition(self) -> bool:
        if not ledger.expression:
            return False
        expression = ast.parse(ledger.expression, mode="eval").body
        asked = self.scope.get(root_name(expression))
        if isinstance(asked, FunctionType) and isinstance(getattr(expression, "value", None), ast.Name):
            return False  # a variable of that function, as `main.model` is
        return asked is not None and not isinstance(asked, nn.Module)

    def _run_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        """Each name is imported alone, and takes its mark along if the line that sets it was skipped."""
        if getattr(statement, "module", None) == "__future__":
            return
        for alias in statement.names:
            single = copy.copy(statement)
            single.names = [alias]
            marks = self._source_marks(single) if isinstance(single, ast.ImportFrom) else {}
            if skip := marks.get(alias.name) or marks.get(ANY_KEY):
                self._skip(single, _UNKNOWN, skip)
            elif self._execute(single):
                self._note_bound(single)
                for name, skip in marks.items() if alias.name == "*" else ():
                    self.scope.pop(name, None)
                    ledger.mark(Place(self.scope, name), skip)

    def _source_marks(self, statement: ast.ImportFrom) -> dict[Any, Skip]:
        try:
            name = importlib.util.resolve_name(
                "." * statement.level + (statement.module or ""), self.scope["__package__"]
            )
            with guarded():
                return ledger.marks(sys.modules.get(name) or importlib.import_module(name))
        except (ImportError, Stopped):  # the statement itself will meet this again
            return {}

    def _run_if(self, statement: ast.If) -> None:
        test = _assignment(_HELPER, ast.UnaryOp(ast.Not(), statement.test), statement)
        effects = effects_of(statement.test, self.scope)
        if (blocker := obstacle(effects)) or effects.harm:
            return self._skip(statement, effects.harm or "branches on a value that is unknown", blocker)
        if self._execute(test, statement):
            self.run_block(statement.orelse if self.scope.pop(_HELPER) else statement.body)

    def _run_with(self, statement: ast.With) -> None:
        header = copy.copy(statement)
        header.body = [ast.Expr(ast.Call(ast.Name(_HELPER, ast.Load()), [], []))]
        effects = effects_of(ast.fix_missing_locations(header), self.scope)
        if (blocker := obstacle(effects)) or effects.harm:
            return self._skip(statement, effects.harm or _UNKNOWN, blocker)
        self.scope[_HELPER] = lambda: self.run_block(statement.body)
        self._execute(header, statement)
        self.scope.pop(_HELPER, None)

    def _run_try(self, statement: ast.Try) -> None:
        """A skipped statement might have failed, so what the handlers change is in doubt as well."""
        before, self.in_try = self.in_try, True
        try:
            self.run_block(statement.body + statement.orelse)
        except ArcTextError:
            raise
        except Exception as error:
            return self._skip(statement, str(model_error("", error)).strip())
        finally:
            self.in_try = before
        for handler in statement.handlers:
            body = ast.copy_location(ast.If(ast.Constant(True), handler.body, []), handler)
            self._skip(body, "handles the errors of lines that were not run")
        self.run_block(statement.finalbody)

    def _run_function(self, statement: ast.stmt) -> bool:
        """Runs a call of one of the project's functions statement by statement, if that can be done."""
        call = call_in(statement)
        if not (call and self.depth < _DEEPEST_ENTRY and (entered := enter(call, self.scope))):
            return False
        inner = _Runner(entered.scope, entered.filename, entered.result, self.depth + 1)
        inner.in_script, inner.in_try = True, self.in_try
        ledger.variables |= dict.fromkeys(entered.variables, inner.scope)
        for name, value in entered.arguments.items():
            self._pass(_assignment(name, value, statement))
            _move(name, self.scope, inner.scope)
        inner.scope |= entered.defaults
        for part in entered.body:
            ledger.add_functions(part, inner.filename)
        try:
            inner.run_block([*entered.body, ast.copy_location(ast.Return(None), entered.body[-1])])
        except _Returned:
            _move(entered.result, inner.scope, self.scope)
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            rest = copy.copy(statement)
            rest.value = ast.copy_location(ast.Name(entered.result, ast.Load()), statement)
            self._pass(rest, entered.body[-1], inner.scope)
            for name in entered.variables:  # the caller has what it wanted, so these are no candidates for the model
                ledger.variables[name] = {}
        return True

    def _pass(self, assignment: Any, last: ast.stmt | None = None, inner: dict[str, Any] | None = None) -> None:
        """Hands over an argument or a result. Of `return model, loader`, the model arrives without the loader."""
        target = assignment.targets[0] if isinstance(assignment, ast.Assign) else None
        returned = last.value if isinstance(last, ast.Return) else None
        pairs = list(zip(getattr(target, "elts", ()), getattr(returned, "elts", ())))
        lost = ledger.changer(Place(self.scope, getattr(assignment.value, "id", "")))
        is_last = lost and last and lost.line == last.lineno and lost.reason != "may never be reached"
        if not (is_last and pairs and inner is not None and all(isinstance(value, ast.Name) for _, value in pairs)):
            return self._run_wanted(assignment)
        for part, value in pairs:
            _move(value.id, inner, self.scope)
            single = copy.copy(assignment)
            single.targets, single.value = [part], value
            self._run_wanted(single)

    def _run_wanted(self, assignment: ast.stmt) -> None:
        effects = effects_of(assignment, self.scope)
        if (blocker := obstacle(effects)) or effects.harm:
            self._skip(assignment, effects.harm or _UNKNOWN, blocker)
        elif self._execute(assignment):
            self._note_bound(assignment)


def _assignment(name: str, value: ast.expr, like: ast.AST) -> ast.Assign:
    return ast.fix_missing_locations(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), like))


def _may_act(statement: ast.stmt) -> bool:
    """Whether it calls something or sets an attribute. Others need no reading while nothing has been skipped."""
    return not isinstance(statement, Definition) and any(
        isinstance(node, ast.Call) or (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
        for node in ast.walk(statement)
    )


def _calls_a_model_itself(statement: ast.stmt, scope: dict[str, Any]) -> bool:
    functions = [node.func for node in own_nodes(statement) if isinstance(node, ast.Call)]
    return any(isinstance(x, ast.Call) or isinstance(look_up(x, scope), nn.Module) for x in functions)


def _returns(statement: ast.stmt) -> bool:
    return not isinstance(statement, Definition) and any(isinstance(x, ast.Return) for x in own_nodes(statement))


def _move(name: str, source: dict[str, Any], target: dict[str, Any]) -> None:
    """Carries a variable, or the doubt about it, into the scope of another file."""
    if skip := ledger.changer(Place(source, name)):
        target.pop(name, None)
        ledger.mark(Place(target, name), skip)
        ledger.would_hold[id(target), name] = ledger.would_hold.get((id(source), name), set())
    elif name in source:
        target[name] = source[name]


def _project_scope(owner: Any) -> dict[str, Any] | None:
    if isinstance(owner, ModuleType):
        return vars(owner) if is_own(owner) else None
    return owner if type(owner) is dict and CHECK_NAME in owner else None


def _was_raised_on_purpose(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` in the project's own code raised it, as a check of arguments does."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    tree = ledger.trees.get(trace.tb_frame.f_code.co_filename) if trace else None
    checks = [x for x in ast.walk(tree) if isinstance(x, ast.Raise | ast.Assert)] if tree else []
    return any(trace and x.lineno <= trace.tb_lineno <= (x.end_lineno or 0) for x in checks)
