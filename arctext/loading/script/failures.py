"""Whether a statement that failed is skipped, and for what reason."""

import ast
import traceback

from arctext.loading.script.confinement import is_refusal
from arctext.loading.script.skips import REFUSED
from arctext.loading.script.state import Script
from arctext.loading.script.stopping import Stopped
from arctext.pytorch.source.locate import model_error


def usual_reason(error: BaseException) -> str | None:
    """The reason for a failure that is no fault of the script's."""
    if isinstance(error, Stopped):
        return str(error)
    if isinstance(error, SystemExit):
        return "exits"
    if is_refusal(error):
        return REFUSED
    if isinstance(error, FileNotFoundError):
        return f"needs a file that is not there ({error.filename or error})"
    return None


def is_excused(script: Script, error: BaseException, statement: ast.stmt) -> bool:
    """Whether it may fail only because nobody started the script properly, or need not matter to the model."""
    if script.expression or script.skips or script.lacks_arguments:
        return True
    return _mentions(statement, "argv") or _mentions(statement, "environ") or _was_raised_on_purpose(script, error)


def failure_reason(error: BaseException, statement: ast.stmt, filename: str) -> str:
    """The exception's own words, and its place if that is not the statement."""
    reason, _, where = str(model_error("", error)).strip().partition("\n")
    if _mentions(statement, "argv"):
        reason += "; --args gives the script its arguments"
    if f"{filename}:{statement.lineno}\n" not in where:
        reason += f"\n{where}"
    return reason


def _mentions(statement: ast.stmt, name: str) -> bool:
    return any(name in (getattr(node, "attr", None), getattr(node, "id", None)) for node in ast.walk(statement))


def _was_raised_on_purpose(script: Script, error: BaseException) -> bool:
    """Whether a `raise` or an `assert` in the project's own code raised it, as a check of arguments does."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    tree = script.sources.trees.get(frame.f_code.co_filename)
    if tree is None:
        return False
    checks = [node for node in ast.walk(tree) if isinstance(node, ast.Raise | ast.Assert)]
    return any(check.lineno <= line <= (check.end_lineno or 0) for check in checks)
