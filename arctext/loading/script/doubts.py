"""Follows the values that a skipped line would have changed without naming them.

Training changes weights, and a line that draws random numbers changes every later draw. Neither matters to the text,
until a mask or a width is made from such a value. So a doubt passes from a tensor to all that is computed from it, and
no Python number may be taken from a doubtful tensor or generator.
"""

import ast
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from arctext.loading.script.ledger import Skip, ledger
from arctext.loading.script.libraries import ZOOS, Callee
from arctext.loading.script.syntax_trees import look_up
from arctext.pytorch.state.model_state import written_by

GENERATORS = ("torch", "numpy", "random")
_STATE_READERS: dict[str, Callable[[], Any]] = {
    "numpy": lambda: [np.asarray(part).tobytes() for part in np.random.get_state()],
    "random": random.getstate,
}
_IGNORES_VALUES = re.compile(r"(zeros|ones|empty|full)_like|new_(zeros|ones|empty|full)|__get__")
_READS_ONLY_THE_FIRST = re.compile(r"to|(type|view|reshape|expand)_as")
_REVEALS_VALUES = re.compile(
    r"item|tolist|numpy|__(array|bool|int|float|index)__|nonzero|argwhere|masked_select|unique"
)
_INITIALISING_MODULES = ("torch.nn.init", "timm.layers.weight_init", "transformers.initialization")
_INITIALISERS = ("reset_parameters", "_reset_parameters", "init_weights", "_init_weights")  # in torch and the zoos


def storage_of(value: Any) -> torch.UntypedStorage | None:
    """Doubt belongs to the memory, so that views share it."""
    if not isinstance(value, Tensor) or torch.nn.parameter.is_lazy(value) or not torch._C._has_storage(value):
        return None
    return None if value.is_meta else value.untyped_storage()


def doubt(values: Iterable[Any], skip: Skip) -> None:
    for storage in map(storage_of, values):
        if storage is not None:
            ledger.doubtful_memory.setdefault(storage, skip)


def _doubt_in(values: Any) -> Skip | None:
    storages = (x for x in map(storage_of, tree_leaves(values)) if x is not None)
    return next(filter(None, map(ledger.doubtful_memory.get, storages)), None)


def _is_initialising() -> bool:
    """Whether a known library is giving parameters their first values."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if frame.f_code.co_filename in ledger.trees:
            return False
        running = Callee(str(frame.f_globals.get("__name__")), frame.f_code.co_name)
        if running.is_in(_INITIALISING_MODULES) or (running.is_in(("torch", *ZOOS)) and running.name in _INITIALISERS):
            return True
    return False


def sets_a_parameter(frame: FrameType) -> bool:
    """Whether the project's statement that runs in a frame puts its result nowhere but in a parameter."""
    tree = ledger.trees.get(frame.f_code.co_filename)
    scope = frame.f_globals | dict(frame.f_locals)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Assign | ast.Expr) and node.lineno <= frame.f_lineno <= (node.end_lineno or 0):
            function = getattr(node.value, "func", node)
            if isinstance(node, ast.Expr):
                return _is_part_of_a_parameter(function, scope)
            is_new = look_up(function, scope) is torch.nn.Parameter
            return is_new or all(_is_part_of_a_parameter(target, scope) for target in node.targets)
    return False


def _is_part_of_a_parameter(node: ast.AST, scope: dict[str, Any]) -> bool:
    """As `layer.weight.data` and `layer.weight.copy_` are."""
    while isinstance(node, ast.Attribute):
        node = node.value
        if isinstance(look_up(node, scope), torch.nn.Parameter):
            return True
    return False


def follow(
    func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], call: Callable[[], Any]
) -> tuple[Any, Skip | None]:
    """Makes a torch call. Returns its result, and the skip in question if a number or a size now depends on one."""
    name, stale = func.__name__, ledger.stale_generators.get("torch")
    if not (stale or ledger.doubtful_memory) or _IGNORES_VALUES.fullmatch(name):
        return call(), None
    before = stale and torch.get_rng_state()
    result = call()
    skip = _doubt_in(args[:1] if _READS_ONLY_THE_FIRST.fullmatch(name) else (args, kwargs))
    if isinstance(before, Tensor) and not torch.equal(before, torch.get_rng_state()):
        skip = stale
    if not skip:
        return result, None
    doubt([*tree_leaves(result), written_by(func, args, kwargs)], skip)
    return result, skip if _reveals(name, args, result) and not _is_initialising() else None


def _reveals(name: str, args: tuple[Any, ...], result: Any) -> bool:
    if name == "__getitem__" and _doubt_in([x for x in tree_leaves(args[1]) if getattr(x, "dtype", 0) is torch.bool]):
        return True
    makes_count = _is_count(result) and not any(map(_is_count, args))  # copying a model's counter makes none
    return makes_count or bool(_REVEALS_VALUES.fullmatch(name)) or (name == "where" and len(args) == 1)


def _is_count(value: Any) -> bool:
    """A tensor of one whole number can serve as a size, with no further call."""
    return isinstance(value, Tensor) and value.numel() == 1 and not value.is_floating_point()


def may_have_drawn(skip: Skip, seeds: bool) -> None:
    """Only a seeded generator can go stale: without a seed, one draw is as good as another."""
    ledger.seeded_generators.update(GENERATORS if seeds else ())
    ledger.stale_generators = dict.fromkeys(ledger.seeded_generators, skip) | ledger.stale_generators
    stale_draw()


def stale_draw() -> Skip | None:
    """The skip in question, if Python's or NumPy's generator is stale and was drawn from since the last call."""
    found = None
    for name in _STATE_READERS.keys() & ledger.stale_generators.keys():
        state = _STATE_READERS[name]()
        if state != ledger.generator_states.get(name):
            ledger.generator_states[name], found = state, ledger.stale_generators[name]
    return found
