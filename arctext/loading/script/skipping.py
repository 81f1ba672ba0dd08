"""Records a statement that is not run, and taints all that it may have changed."""

import ast
from types import ModuleType
from typing import Any

from arctext.loading.script.checked_calls import CHECK_NAME
from arctext.loading.script.effects import effects_of
from arctext.loading.script.model_taint import taint_models
from arctext.loading.script.objects import Effects
from arctext.loading.script.places import Place, settings_of
from arctext.loading.script.skips import ONLY_TRIES, REFUSED, STARTS_A_PROGRAM, WRITES, Skip
from arctext.loading.script.stale_files import ANYTHING
from arctext.loading.script.state import Script
from arctext.loading.script.syntax_trees import may_have_side_effects
from arctext.loading.script.values import Real


def record_skip(script: Script, skip: Skip, statement: ast.stmt, scope: dict[str, Any]) -> None:
    effects = effects_of(script, statement, scope, importing=True)
    script.skips.append(skip)
    if may_have_side_effects(statement) or isinstance(statement, ast.For):
        script.values.taint_generators(skip, effects.seeds)
    if skip.reason != ONLY_TRIES:  # such a line did run, up to its call of the model
        skip.makes_module = effects.makes_module
        taint_models(script, skip, effects)
        for package in effects.may_configure:
            script.places.taint(settings_of(package), skip)
    for place in effects.writes:
        _taint_place(script, place, effects.stored.get(place.address, set()), skip)
    _note_stale_files(script, skip, effects)


def _taint_place(script: Script, place: Place, stored: set[Any], skip: Skip) -> None:
    """A tainted global is removed too, so that a use which was not foreseen fails."""
    scope = _project_scope(script, place.owner)
    if scope is not None and place.key in scope:
        old = Real(scope[place.key])
        if stored == {old}:  # as in `model = train(model)`
            return
        stored = stored | {old}
        del scope[place.key]
    script.places.would_hold.setdefault(place.address, set()).update(stored)
    script.places.taint(place, skip)


def _project_scope(script: Script, owner: Any) -> dict[str, Any] | None:
    if isinstance(owner, ModuleType) and script.sources.is_own(owner):
        return vars(owner)
    if type(owner) is dict and CHECK_NAME in owner:
        return owner
    return None


def _note_stale_files(script: Script, skip: Skip, effects: Effects) -> None:
    written = set(effects.written)
    if skip.reason == STARTS_A_PROGRAM and not effects.starts_program:  # a library did, so the command is unknown
        written.add(ANYTHING)
    elif effects.writes_files or skip.reason in (REFUSED, WRITES):
        written |= effects.file_names
    script.stale_files.add_guesses(written, f"line {skip.line}")
    script.stale_files.add_folders(effects.folders, f"line {skip.line}")
