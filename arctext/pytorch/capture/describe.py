"""Runs a model's real `forward` on tensors without data, and makes the record canonical."""

import copy
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch.distributions import Distribution

import arctext.pytorch.bindings.all  # noqa: F401
from arctext.architecture import Architecture
from arctext.collector import collector_paused
from arctext.errors import ArcTextError, MisfitError, ShapeError, UnsupportedError
from arctext.graph.node import NodeError
from arctext.learned.captured import Captured
from arctext.ops import BATCH, CONSTANT, INPUT, OUTPUT, RESHAPE, Node, forms, make, topological
from arctext.ops.forms import Key
from arctext.pytorch.batch.probe import Escaped
from arctext.pytorch.batch.replay import Diverged, Log, Replay
from arctext.pytorch.batch.sequences import checking_steps
from arctext.pytorch.capture.arguments import Arguments, InputSize, example_arguments, result_form
from arctext.pytorch.capture.fixed_arguments import fixed_arguments
from arctext.pytorch.recording.custom_functions import following_custom_functions
from arctext.pytorch.recording.dtypes import dtype_of
from arctext.pytorch.recording.experts import grouping_experts
from arctext.pytorch.recording.stochastic_depth import recognising_stochastic_depth
from arctext.pytorch.recording.traced import Contents, Traced
from arctext.pytorch.recording.tracer import Tracer
from arctext.pytorch.settling.caches import KEEPS_STATE, remove_caches
from arctext.pytorch.settling.gradients import has_parameters
from arctext.pytorch.source.hooks import check_hook
from arctext.pytorch.source.locate import model_error
from arctext.pytorch.source.patches import switched_off_in_this_thread
from arctext.pytorch.state.model_state import ModelState
from arctext.pytorch.state.modes import inner_network
from arctext.pytorch.state.snapshot import Snapshot
from arctext.sizes.formulas import USUAL_SIDE

# Describing borrows the model and a few global names, so only one thread does it at a time.
BORROWING = threading.RLock()
_MOST_DOUBTS = 8
# Where the batch size cannot be followed, these are tried: each up to 32, then steps of an eighth or less up to 1024.
_MANY_BATCHES = [*range(2, 32), *[eighths << doublings for doublings in range(2, 7) for eighths in range(8, 16)], 1024]


class Record(NamedTuple):
    inputs: list[Node]
    output: Node
    doubts: dict[int, str]  # the batch sizes at which the model makes other calls, each with a place to blame


@collector_paused()
def capture(
    model: Any,
    example: Any = None,
    *,
    input_size: InputSize | None = None,
    kwargs: Mapping[str, Any] | None = None,
    training: bool = False,
) -> Captured:
    """Like `describe`, but it also says which of the model's tensors fill which slots."""
    if not callable(model) or isinstance(model, type):
        raise ArcTextError(f"the model must be an instance of torch.nn.Module, not {model!r:.60}")
    with BORROWING:
        state = ModelState(model)
        arguments = example_arguments(example, input_size, kwargs, state.float_dtype, model)
        if state.is_lazy:
            model = materialised(model, arguments)
            state = ModelState(model)
        _check_hooks(state)
        with _pointing_inside(model):
            if not (sizes := arguments.named_sizes()):
                return _captured(model, arguments, Tracer(state, training))

            from arctext.pytorch.named_sizes.tracer import at_named_sizes  # not at the top, for a quick start

            return at_named_sizes(partial(_captured, model, arguments), sizes, state, training)


def _captured(model: Any, arguments: Arguments, tracer: Tracer) -> Captured:
    """A model that squeezes its batch of one away may be a network for that one sample only."""
    try:
        return _at_every_batch(model, arguments, tracer)
    except ArcTextError as error:
        if tracer.memory.batch.squeezed is None or arguments.batch_size() != 1:
            raise
        tracer.restart()
        try:
            return _at_every_batch(model, arguments.without_batch(), tracer)
        except ArcTextError:
            raise error from None


def _at_every_batch(model: Any, arguments: Arguments, tracer: Tracer) -> Captured:
    inputs, output, doubts = _record_without_caches(model, arguments, tracer)
    captured = _settled(inputs, output, arguments, tracer)
    captured.architecture.fixed_arguments = fixed_arguments(model, arguments)
    if BATCH in doubts:  # it is too large to be run
        doubts[2] = doubts.pop(BATCH)
    if tracer.memory.batch.squeezed is not None:
        doubts[1] = tracer.memory.batch.squeezed
    if doubts or tracer.memory.layout_reader is not None:
        from arctext.pytorch.batch.comparison import Comparison  # not at the top: it builds modules

        capture_at = partial(_at_one_batch_size, tracer.training)
        comparison = Comparison(model, arguments, captured, tracer.training, tracer.trial_sizes(), capture_at)
        comparison.check_batches(doubts)
        if tracer.memory.layout_reader is not None:
            comparison.check_layouts(tracer.memory.layout_reader)
    return captured


def _record_without_caches(model: Any, arguments: Arguments, tracer: Tracer) -> Record:
    """A buffer that is written to is no state, if each call reads from it only what it has written itself."""
    try:
        return _record_as_with_integers(model, arguments, tracer)
    except ArcTextError:
        if tracer.forgets_buffers or not tracer.wrote_to_a_buffer:
            raise
    tracer.restart()
    tracer.forgets_buffers = True
    return _record_as_with_integers(model, arguments, tracer)


def _record_as_with_integers(model: Any, arguments: Arguments, tracer: Tracer) -> Record:
    """The batch size is watched, unless the model's code tells a watched size from a plain one."""
    watch = tracer.memory.batch
    try:
        record = _record(model, arguments, tracer)
        if BATCH not in record.doubts:
            return record
    except ArcTextError:
        if watch.first_reader is None or not watch.may_miss_uses:
            raise
    tracer.restart()
    tracer.memory.batch.is_watching = False
    tracer.memory.batch.doubts = watch.doubts
    return _record(model, arguments, tracer)


def _at_one_batch_size(
    training: bool, model: Any, arguments: Arguments, batch: int, layout_flips: Sequence[bool] = ()
) -> Captured:
    """The results lose their axes of size 1, since `squeeze` drops a batch of one."""
    tracer = Tracer(ModelState(model), training)
    tracer.memory.batch.is_watching = False
    tracer.memory.layout_flips = itertools.cycle(layout_flips)
    with tracer.state.borrowed(training, traced=True):
        _enter_mode(tracer)
        inputs, output = run_model(model, arguments, tracer, batch)
    results = [make(RESHAPE, x, size=tuple([n for n in x.shape if n != 1])) for x in output.inputs]
    return _settled(inputs, make(OUTPUT, *results, **output.attrs), arguments, tracer)


def _settled(inputs: list[Node], output: Node, arguments: Arguments, tracer: Tracer) -> Captured:
    try:
        tracer.settle(output)
        return Captured(Architecture.from_graph(inputs, output, tracer.weights), tracer.weights)
    except ShapeError as error:
        module = f"\n  in module {error.origin.module}" if isinstance(error, NodeError) and error.origin.module else ""
        kind = MisfitError if arguments.named_sizes() else UnsupportedError  # other sizes may do
        raise kind(f"cannot describe the model: {error}{module}") from None


@contextmanager
def _pointing_inside(model: Any) -> Iterator[None]:
    """When a trainer that wraps a network cannot be described, the error says where the network is."""
    try:
        yield
    except ArcTextError as error:
        if name := inner_network(model):
            hint = f"{type(model).__name__} is a trainer around a network. To describe the network, give model.{name}"
            error.args = (f"{error}\n{hint}",)
        raise


def materialised(model: torch.nn.Module, arguments: Arguments) -> torch.nn.Module:
    """A copy whose lazy layers have learned their sizes from one real call."""
    arguments = arguments.at_sizes({name: max(size, USUAL_SIDE) for name, size in arguments.named_sizes().items()})
    zeros = arguments.at_batch(2, lambda tensor, shape, path: torch.zeros(shape, dtype=tensor.dtype))
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            unsized = {id(x): type(x)() for x in model.buffers() if torch.nn.parameter.is_lazy(x)}
            model = copy.deepcopy(model, unsized)  # torch cannot copy a lazy buffer itself
            for module in model.modules():
                module.training = False
            model(*zeros.args, **zeros.kwargs)
    except Exception as error:
        raise model_error("forward", error) from error
    return model


def _record(model: Any, arguments: Arguments, tracer: Tracer) -> Record:
    state = tracer.state
    with state.borrowed(tracer.training, traced=True):
        _enter_mode(tracer)
        inputs, output = run_model(model, arguments, tracer, BATCH)
        if state.drew_random_numbers():
            raise UnsupportedError("cannot describe the model: forward draws from Python's or NumPy's random numbers")

        def differs_again(batch: int, earlier: list[Node] | None = None) -> bool:
            return _fingerprint(run_model(model, arguments, tracer, batch, earlier)[1]) != _fingerprint(output)

        may_keep_state = not tracer.training and (state.changed() or tracer.overwrote_real_tensors())
        if may_keep_state and differs_again(BATCH, inputs):
            raise UnsupportedError(KEEPS_STATE)
        log = tracer.log
        moved_statistics = tracer.training and tracer.overwrote_real_tensors()  # a second call would start from them
        may_leak = not moved_statistics and tracer.fixed.leaks.are_possible()
        if may_leak and differs_again(3 * BATCH):
            raise UnsupportedError("cannot describe the model: it computes with the batch size as a number")
        doubts = _diverging_batches(model, arguments, tracer, log)
        may_have_changed = doubts or tracer.memory.batch.doubts or may_leak or may_keep_state
        if not (may_have_changed or tracer.training):
            state.skip_restoring()
    return Record(inputs, output, doubts)


def _diverging_batches(model: Any, arguments: Arguments, tracer: Tracer, log: Log) -> dict[int, str]:
    """Replays the run at a batch of one, at the example's, at those that the code sets apart, and at its own."""
    watch = tracer.memory.batch
    if watch.first_reader is None or not (watch.may_miss_uses or watch.doubts):
        return {}
    batches = [1, arguments.batch_size(), *sorted(watch.doubts)[:_MOST_DOUBTS], BATCH]
    with recognising_stochastic_depth(tracer.state.modules), _as_called():
        diverging = [batch for batch in dict.fromkeys(batches) if not _repeats(model, arguments, tracer, log, batch)]
        if watch.may_miss_uses and _loses_the_batch(model, arguments, tracer, log):
            further = (batch for batch in _MANY_BATCHES if not _repeats(model, arguments, tracer, log, batch))
            diverging += itertools.islice(further, _MOST_DOUBTS)
    return {batch: watch.doubts.get(batch, watch.first_reader) for batch in diverging}


def _loses_the_batch(model: Any, arguments: Arguments, tracer: Tracer, log: Log) -> bool:
    """Whether the code makes a float or a plain integer of the batch size, on which it may then branch."""
    tracer.memory.batch.is_probing = True
    try:
        return not _repeats(model, arguments, tracer, log, BATCH)
    except Escaped:
        return True
    finally:
        tracer.memory.batch.is_probing = False


def _repeats(model: Any, arguments: Arguments, tracer: Tracer, log: Log, batch: int) -> bool:
    inputs = iter(log.inputs)
    args, kwargs = arguments.replace_tensors(lambda tensor, path: next(inputs))
    outputs: list[torch.Tensor] = []
    tracer.memory.batch.replayed = batch
    try:
        with Replay(log, batch) as replay:
            result = model(*args, **kwargs)
        form = result_form(result, outputs)
    except (Exception, SystemExit, Diverged):
        return False
    finally:
        tracer.memory.batch.replayed = None
    return replay.is_complete() and form == log.form and replay.is_same(log.outputs, outputs)


def _enter_mode(tracer: Tracer) -> None:
    """What a module does to its weights on entering the mode, as a LoRA layer merges them, is part of the text."""
    try:
        tracer.state.leave_eval_mode()
        with tracer:
            tracer.state.enter_mode(tracer.training)
    except (Exception, SystemExit) as error:
        raise tracer.memory.refusal or model_error("train", error, tracer.state.module_names) from error


def run_model(
    model: Any, arguments: Arguments, tracer: Tracer, batch: int, earlier: list[Node] | None = None
) -> tuple[list[Node], Node]:
    inputs: list[Node] = []
    tracer.log = log = Log()
    tracer.forget_caches()

    def stand_in(tensor: torch.Tensor, shape: tuple[int, ...], path: tuple[Key, ...]) -> torch.Tensor:
        shape = tracer.input_shape(tensor, shape)
        inputs.append(earlier[len(inputs)] if earlier else make(INPUT, size=shape, at=path, dtype=dtype_of(tensor)))
        log.inputs.append(tracer.memory.tensor(Contents(inputs[-1], True), tensor.dtype))
        return log.inputs[-1]

    args, kwargs = arguments.at_batch(batch, stand_in)
    tracer.input_dtypes = {tensor.dtype for tensor in arguments.tensors()}
    try:
        with recognising_stochastic_depth(tracer.state.modules), checking_steps(arguments, tracer), _tracing(tracer):
            result = model(*args, **kwargs)
    except (Exception, SystemExit) as error:
        if tracer.memory.refusal:
            raise tracer.memory.refusal from None
        raise _failure(error, tracer) from error
    if tracer.memory.refusal:
        raise tracer.memory.refusal
    tensors = log.outputs
    left_out: list[Any] = []
    log.form = result_form(result, tensors, left_out)
    if not tensors:
        raise UnsupportedError("cannot describe the result: it holds no tensor")
    if any(tensor.is_complex() for tensor in tensors):
        raise UnsupportedError("cannot describe the result: it is complex; return torch.view_as_real of it")
    output = make(OUTPUT, *map(tracer.node, tensors), form=forms.form_text(log.form))
    for cache in left_out:
        _check_cache(cache, output, tracer)
    if tracer.forgets_buffers:
        remove_caches(output)
    return inputs, output


def _check_cache(cache: Any, output: Node, tracer: Tracer) -> None:
    """An object is no cache, whatever it is called, if it holds the result of a layer that the rest does not use."""
    if type(cache).__module__.startswith("transformers."):
        return
    contents = Snapshot()
    contents.add(cache)
    held = topological([tracer.node(tensor) for tensor in contents.tensors if type(tensor) is Traced])
    if any(map(has_parameters, set(held).difference(topological([output])))):
        cause = "would be left out as a cache, but holds what a layer computes for it alone. Return its tensors"
        raise UnsupportedError(f"cannot describe the result: its {type(cache).__name__} {cause}")


@contextmanager
def _as_called() -> Iterator[None]:
    """Gradients are on, as in a user's call, so that `no_grad` inside the model shows."""
    unchecked = switched_off_in_this_thread(Distribution, "_validate_args")  # the checks change no result
    with torch.inference_mode(False), torch.enable_grad(), grouping_experts(), unchecked:
        yield


@contextmanager
def _tracing(tracer: Tracer) -> Iterator[None]:
    with _as_called(), following_custom_functions(tracer):
        tracer.follows_gradients = tracer.asked_for_gradients = True
        try:
            with tracer:
                yield
        finally:
            tracer.follows_gradients = False


def _check_hooks(state: ModelState) -> None:
    try:
        for module in state.modules:
            if module._backward_pre_hooks or module._backward_hooks:
                for hook in (*module._backward_pre_hooks.values(), *module._backward_hooks.values()):
                    where = f" on {state.module_names[id(module)] or 'the model'}"
                    check_hook(hook, where, module=module, is_early=hook in module._backward_pre_hooks.values())
        for parameter in filter(attrgetter("_backward_hooks"), state.parameters):
            for hook in (parameter._backward_hooks or {}).values():
                check_hook(hook, f" on {state.tensor_names[id(parameter)]}", shape=parameter.shape)
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot describe the model: {error}") from None


def _failure(error: BaseException, tracer: Tracer) -> ArcTextError:
    failure = model_error("forward", error, tracer.state.module_names)
    if str(BATCH) in str(failure):
        failure.args = (f"{failure}\n  ({BATCH} stands for the batch size, which the model must leave free)",)
    return failure


def _fingerprint(output: Node) -> int:
    """Equal for two records of one computation, at any two batch sizes."""
    prints: dict[Node, int] = {}
    for node in topological([output]):
        values = [repr(value) for value in node.attrs.values() if type(value) is float]
        table = node.attrs["values"] if node.op is CONSTANT else None
        prints[node] = hash((node.op, table, *values, *[prints[x] for x in node.inputs]))
    return prints[output]
