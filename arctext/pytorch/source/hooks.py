"""A backward hook may watch gradients. One that may change them is refused, since a text cannot say so.

Its source decides, because calling it could do harm. Only where that leaves it open is it called, on sample gradients.
"""

import ast
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import nn

from arctext.errors import UnsupportedError
from arctext.pytorch.source.locate import is_users
from arctext.pytorch.source.messages import is_reporter
from arctext.pytorch.source.syntax import Definition, Scope, definition, function_scope, is_in_place, resolve
from arctext.pytorch.state.model_state import ModelState
from arctext.pytorch.state.snapshot import Snapshot

_RETURNING_NOTHING = {(list, "append"), (list, "extend"), (dict, "update"), (dict, "__setitem__")}
_SAMPLES = (1.0, -1e-12, 1e12, 0.0, math.nan, math.inf)  # factors for the gradients
_DEPTH = 4  # of the calls that are followed


def check_backward_hooks(state: ModelState) -> None:
    """For those that a model's modules and parameters have before it runs."""
    try:
        for module in state.modules:
            if module._backward_pre_hooks or module._backward_hooks:
                where = f" on {state.module_names[id(module)] or 'the model'}"
                for hook in module._backward_pre_hooks.values():
                    check_hook(hook, where, module=module, is_early=True)
                for hook in module._backward_hooks.values():
                    check_hook(hook, where, module=module)
        for parameter in filter(attrgetter("_backward_hooks"), state.parameters):
            for hook in (parameter._backward_hooks or {}).values():
                check_hook(hook, f" on {state.tensor_names[id(parameter)]}", shape=parameter.shape)
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot describe the model: {error}") from None


def check_hook(
    hook: Callable[..., Any],
    where: str = "",
    *,
    shape: Sequence[int] = (2, 2),
    module: nn.Module | None = None,
    is_early: bool = False,
) -> None:
    """For the hook of a tensor with this shape, or of a module. `is_early` is for a module's pre-hook."""
    if isinstance(hook, nn.modules.module._WrappedHook):
        hook = hook.hook
    is_harmless = _only_watches(hook, _DEPTH)
    if is_harmless is None:
        is_harmless = _leaves_samples_alone(hook, shape, module, is_early)
    if not is_harmless:
        raise UnsupportedError(f"a backward hook{where} may change the gradient, which a text cannot say")


def _only_watches(function: Any, depth: int, is_result_used: bool = True) -> bool | None:
    """None if the source does not tell."""
    while isinstance(function, partial):
        function = function.func
    if inspect.isbuiltin(function):
        return _returns_nothing(function) or None
    if callable(function) and not inspect.isroutine(function):
        function = function.__call__
    source = definition(function)
    if source is None or not depth:
        return None
    scope = function_scope(function)
    answers = [_is_nothing(value, scope, depth) for value in _results(source) if is_result_used]
    if False in answers:
        return False
    if None in answers or any(_may_write(node, scope, depth) for node in ast.walk(source)):
        return None
    return True


def _returns_nothing(builtin: Any) -> bool:
    owner = builtin.__self__
    is_known = any(isinstance(owner, kind) and builtin.__name__ == name for kind, name in _RETURNING_NOTHING)
    return is_known or builtin is print or builtin is setattr


def _results(source: Definition) -> Iterator[ast.expr]:
    if isinstance(source, ast.Lambda):
        yield source.body
        return
    pending: list[ast.AST] = list(source.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Return) and node.value:
            yield node.value
        elif not isinstance(node, Definition):
            pending += ast.iter_child_nodes(node)


def _is_nothing(value: ast.expr, scope: Scope, depth: int) -> bool | None:
    if isinstance(value, ast.IfExp):
        answers = {_is_nothing(value.body, scope, depth), _is_nothing(value.orelse, scope, depth)}
        if False in answers:
            return False
        return None if None in answers else True
    if not isinstance(value, ast.Call):
        return isinstance(value, ast.Constant) and value.value is None
    if is_reporter(value.func, scope):
        return True
    function = resolve(value.func, scope)
    if function is None:  # a method of something that is not known yet: a tensor's gives a tensor
        method = getattr(value.func, "attr", "")
        return False if hasattr(torch.Tensor, method) and not hasattr(dict, method) else None
    return _returns_nothing(function) if inspect.isbuiltin(function) else _only_watches(function, depth - 1)


def _may_write(node: ast.AST, scope: Scope, depth: int) -> bool:
    """Whether it may update a gradient in place. Only the hook's own variables can hold one."""
    if isinstance(node, ast.Call):
        function = resolve(node.func, scope)
        code = getattr(function, "__code__", None)
        if code and is_users(code.co_filename) and not is_reporter(node.func, scope):
            return not _only_watches(function, depth - 1, is_result_used=False)
        return is_in_place(node)
    if isinstance(node, ast.AugAssign):
        target: ast.expr = node.target
    elif isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
        target = node
    else:
        return False
    while isinstance(target, ast.Subscript | ast.Attribute):
        target = target.value
    return resolve(target, scope) is None


def _leaves_samples_alone(hook: Any, shape: Sequence[int], module: nn.Module | None, is_early: bool) -> bool:
    """What the hook stores is taken away again."""
    snapshot = Snapshot()
    snapshot.add(hook)
    snapshot.add_modules([x for x in (module, *snapshot.modules) if x is not None])
    values = torch.randn(tuple(shape), generator=torch.Generator().manual_seed(0))
    try:
        for factor in _SAMPLES:
            gradients = [values * factor, values * factor]
            arguments = gradients[:1] if module is None else [module, *[(x,) for x in gradients[is_early:]]]
            result = hook(*arguments)
            is_intact = all(torch.allclose(x, values * factor, 0, 0, equal_nan=True) for x in gradients)
            if not (is_intact and (result is None or result is gradients[0])):
                return False
    except Exception:
        return False
    finally:
        snapshot.restore()
    return True
