"""Custom autograd Functions. `forward` gives the value, and a trial on real numbers tells what `backward` does.

If it is the true derivative, the text is that of `forward`. If it scales each value's gradient, as straight-through
and reversing functions do, the text says so with `Detach`. Any other is refused.
"""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx, _SingleLevelFunction
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import CheckpointFunction

from arctext import ops
from arctext.errors import UnsupportedError
from arctext.graph.shapes import at_batch
from arctext.pytorch.batch.watch import without_watching
from arctext.pytorch.recording.traced import Traced
from arctext.pytorch.recording.tracer import Tracer
from arctext.pytorch.settling.gradients import gradient_only
from arctext.pytorch.source.locate import is_users
from arctext.pytorch.state.model_state import ModelState
from arctext.sizes.formulas import is_named

Function = Any  # a subclass of torch.autograd.Function

_TRUE, _FALSE, _SCALING = "the true derivative", "not the true derivative", "a factor for each value"


class _Context(FunctionCtx):
    """What `forward` gets as `ctx` when autograd is not the caller."""

    to_save: tuple[Any, ...] = ()
    non_differentiable: tuple[Any, ...] = ()
    dirty_tensors: tuple[Any, ...] = ()

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.needs_input_grad = tuple(map(_is_float, args))

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.to_save


@contextmanager
def following_custom_functions(tracer: Tracer) -> Iterator[None]:
    """Within this, each Function's `forward` reports to the tracer. `apply` is compiled, and cannot be replaced."""
    verdicts: dict[Any, str] = {}
    with ExitStack() as undo:

        def follow(function: Function) -> None:
            own = vars(function).get("forward")
            undo.callback(partial(setattr, function, "forward", own) if own else partial(delattr, function, "forward"))
            function.forward = staticmethod(partial(_reporting, tracer, verdicts, function, function.forward))

        known = torch.autograd.Function.__subclasses__()
        for function in known:
            known += type.__subclasses__(function)
        for function in dict.fromkeys(reversed(known)):  # each before the class that it inherits from
            if function is CheckpointFunction or not function.__module__.startswith("torch."):
                follow(function)
        torch.autograd.Function.__init_subclass__ = classmethod(follow)  # type: ignore[assignment, method-assign]
        undo.callback(delattr, torch.autograd.Function, "__init_subclass__")
        yield


def _reporting(tracer: Tracer, verdicts: dict[Any, str], function: Function, forward: Any, *given: Any) -> Any:
    is_traced = _get_current_function_mode() is tracer and tracer.follows_gradients
    is_applied = not torch.is_grad_enabled() and tracer.asked_for_gradients and not torch.is_inference_mode_enabled()
    if not (is_traced and is_applied and tracer.is_live(given)):
        return forward(*given)
    args = without_watching(given[function.setup_context is _SingleLevelFunction.setup_context :])
    try:
        with torch.enable_grad():
            result = (
                args[0](*args[2:]) if function is CheckpointFunction else _recorded(tracer, function, args, verdicts)
            )
            # torch would make a view of a result that is an argument, by a call that cannot be followed.
            return tree_map_only(Traced, lambda x: x.view_as(x), result)
    except UnsupportedError as error:
        refusal = UnsupportedError(f"cannot describe {function.__name__}: {error}\n{tracer.place()}".rstrip())
        raise tracer.memory.refuse(refusal) from None
    finally:
        tracer.asked_for_gradients = True


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _forward(function: Function, context: _Context, args: tuple[Any, ...]) -> Any:
    if function.setup_context is _SingleLevelFunction.setup_context:
        return function.forward(context, *args)
    result = function.forward(*args)
    function.setup_context(context, args, result)
    return result


def _recorded(tracer: Tracer, function: Function, args: tuple[Any, ...], verdicts: dict[Any, str]) -> Any:
    context = _Context(args)
    recomputes = _recomputes(function, args)
    operands = {at: tracer.node(x) for at, x in enumerate(args) if _is_float(x) and tracer.is_live(x)}
    with tracer.ignoring_gradients(detaches=recomputes):
        result = _forward(function, context, args)
    if not operands or function.backward is _SingleLevelFunction.backward:
        return result
    key = (function, *[(x.shape, x.dtype) if isinstance(x, Tensor) else repr(x) for x in args])
    if key not in verdicts:
        fixed = [x if isinstance(x, Tensor) and not tracer.is_live(x) else None for x in args]
        with _pop_mode_temporarily(), torch.random.fork_rng(devices=[]):
            verdicts[key] = (
                _judged_recomputation(tracer, function, args) if recomputes else _judged(function, args, fixed)
            )
    if recomputes:
        return result
    if verdicts[key] is _TRUE:
        for tensor in context.non_differentiable:
            if _is_float(tensor) and tracer.is_live(tensor):
                tracer.traced(tensor).contents.node = tracer.untracked(tracer.node(tensor))
        return result
    if context.dirty_tensors:
        raise UnsupportedError("it works in place, and its backward is not the derivative of its forward")

    ones = tracer.wrap(tracer.make(ops.EXPAND, tracer.node(1.0), size=tuple(result.shape)), dtype=result.dtype)
    with tracer.ignoring_gradients():
        factors = _as_tuple(function.backward(context, ones))
    terms = [
        tracer.make(ops.MUL, gradient_only(operand), tracer.untracked(tracer.node(factors[at], ops.FLOAT)))
        for at, operand in operands.items()
        if factors[at] is not None
    ]
    value = tracer.untracked(tracer.node(result))
    with_gradient = tracer.wrap(tracer.make(ops.ADD, value, *terms), result)
    return tracer.maybe_view(with_gradient, result)  # `forward` may have returned a view of an argument


def _recomputes(function: Function, args: tuple[Any, ...]) -> bool:
    """Whether it runs a given module again in its backward pass, as checkpointing and reversible blocks do."""
    given = [item for x in args for item in (x if isinstance(x, list | tuple) else [x])]
    if not any(callable(x) and not isinstance(x, type) for x in given):
        return False
    if function.backward is not _SingleLevelFunction.backward and not _calls_autograd(function.backward, given):
        raise UnsupportedError("it takes a module or a function, so its backward cannot be checked")
    return True


def _calls_autograd(backward: Any, given: list[Any]) -> bool:
    """Whether it calls torch's `backward` or `grad`, itself or through its helpers and the given modules' methods."""
    modules = [module for x in given if isinstance(x, torch.nn.Module) for module in x.modules()]
    classes = set(map(type, modules))
    functions = [inspect.unwrap(backward)]
    for function in functions:
        for name in function.__code__.co_names:
            if name in ("backward", "grad"):
                return True
            for found in function.__globals__.get(name), *[getattr(cls, name, None) for cls in classes]:
                if inspect.isfunction(found) and found not in functions and is_users(found.__code__.co_filename):
                    functions.append(found)
    return False


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _judged(function: Function, args: tuple[Any, ...], fixed: list[Tensor | None]) -> str:
    """Tries `backward` on values around zero and on positive ones, since a function may take only the latter."""
    verdicts: list[set[str]] = []
    for spread in lambda size: 2 * torch.randn(size), torch.rand, _small:
        if spread is _small and verdicts:
            break
        torch.manual_seed(0)
        with suppress(Exception):
            samples = [_sample(x, spread) if given is None else given.cpu() for x, given in zip(args, fixed)]
            wanted = [at for at, x in enumerate(args) if _is_float(x) and fixed[at] is None]
            verdicts.append(_trial(function, samples, wanted))
    if not verdicts:
        raise UnsupportedError("it does not run on sample values on the CPU, so its backward cannot be checked")
    for verdict in _TRUE, _SCALING:
        if all(verdict in found for found in verdicts):
            return verdict
    raise UnsupportedError("its backward is neither the derivative of its forward nor a factor for each value")


def _judged_recomputation(tracer: Tracer, function: Function, args: tuple[Any, ...]) -> str:
    """Tries it with the model's own modules. Where that cannot run, its call of autograd is the only evidence."""
    samples = [_sample(x, torch.randn) if type(x) is not torch.nn.Parameter else x for x in args]
    wanted = [at for at, x in enumerate(args) if type(x) is Traced and x.is_floating_point()]
    state = ModelState(torch.nn.ModuleList(tracer.state.modules[:1]))
    refusal, found = tracer.memory.refusal, {_TRUE}
    with suppress(Exception), state.borrowed(training=False), torch.enable_grad():
        found = _trial(function, samples, wanted, detaches=True)
    tracer.memory.refusal = refusal  # the given function may hold a tensor without data
    if _FALSE in found:
        raise UnsupportedError("it runs a module again in its backward, but does not give that module's gradient")
    return _TRUE


def _small(size: list[int]) -> Tensor:
    """For a function that takes nothing larger, as the arccosine of a product does."""
    return 0.05 * torch.randn(size)


def _sample(value: Any, spread: Any) -> Any:
    if not isinstance(value, Tensor):
        return at_batch(value, 2) if type(value) is int or is_named([value]) else value
    size = [at_batch(side, 2) for side in value.shape]
    return spread(size) if value.is_floating_point() else torch.ones(size, dtype=value.dtype)


def _trial(function: Function, samples: list[Any], wanted: list[int], detaches: bool = False) -> set[str]:
    leaves = [samples[at].requires_grad_() for at in wanted]

    def gradients(call: Any, scale: float = 0) -> tuple[list[Tensor], list[Tensor]]:
        """The gradient that comes in for each result, and that which goes out to each operand."""
        torch.manual_seed(1)
        copies = tuple(x.clone() if isinstance(x, Tensor) else x for x in samples)
        # Saving copies lets a forward that works in place be differentiated.
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
            results = [x for x in _as_tuple(call(copies)) if _is_float(x)]
        incoming = [torch.randn_like(x) * scale if scale else torch.ones_like(x) for x in results]
        total = sum([(x * gradient).sum() for x, gradient in zip(results, incoming)], 0 * leaves[0].sum())
        return incoming, list(torch.autograd.grad(total, leaves, materialize_grads=True))

    def declared(copies: tuple[Any, ...]) -> Any:
        return function.apply(*copies)

    def plain(copies: tuple[Any, ...]) -> Any:
        context = _Context(copies)
        with _KeepingGradients(detaches):
            results = _as_tuple(_forward(function, context, copies))
        return [x.detach() if any(x is other for other in context.non_differentiable) else x for x in results]

    incoming, outgoing = gradients(declared, 10.0)
    found = set()
    with suppress(Exception):  # autograd cannot follow every forward
        is_true = all(map(_agree, outgoing, gradients(plain, 10.0)[1]))
        found.add(_TRUE if is_true else _FALSE)
    if len(incoming) == 1 and all(x.shape == incoming[0].shape or not x.any() for x in outgoing):
        factors = gradients(declared)[1]
        if all(not x.any() or _agree(x, factor * incoming[0]) for x, factor in zip(outgoing, factors)):
            found.add(_SCALING)
    return found


def _agree(first: Tensor, second: Tensor) -> bool:
    finite = first.isfinite() & second.isfinite()
    if first.numel() and not finite.any():
        raise ArithmeticError("without a finite value, any two gradients would agree")
    return bool((first - second)[finite].norm() <= 1e-3 * first[finite].norm())


class _KeepingGradients(TorchFunctionMode):
    """Gradients stay on. `detach` does nothing either, unless `detaches` is set."""

    def __init__(self, detaches: bool) -> None:
        super().__init__()
        self.detaches = detaches

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if not self.detaches and func in (Tensor.detach, torch.detach, Tensor.data.__get__):  # type: ignore[attr-defined]
            return args[0]
        return None if func is torch._C._set_grad_enabled else func(*args, **kwargs or {})
