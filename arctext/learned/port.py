"""`port`: carries one implementation's weights into another, matching them by structure.

Both models are simplified to what they compute at inference. If those texts are equal, so are the keys of their
weights: the source's expressions are evaluated, and the target's are run backwards.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from arctext.analysis.diff import ignored_words
from arctext.errors import ArcTextError
from arctext.learned.captured import Captured
from arctext.learned.checkpoints import State
from arctext.learned.evaluation import assign, evaluate
from arctext.learned.expressions import Weight, held_tensors
from arctext.learned.matching import COUNTER
from arctext.learned.pairing import Pairing, pair
from arctext.learned.slots import held_weights, slot_weights, text_of, with_text
from arctext.pytorch.build import build
from arctext.pytorch.capture.aliases import storage_groups
from arctext.pytorch.capture.arguments import Arguments, InputSize, example_arguments
from arctext.pytorch.capture.describe import BORROWING, capture
from arctext.pytorch.capture.modes import overrides_train, switches_mode
from arctext.pytorch.capture.state import ModelState
from arctext.pytorch.trials import TOLERANCE, holding, least_error, random_arguments, relative_error, run

Tensor = torch.Tensor

IGNORABLE = ("classes", "eps", "inference", "spelling", "dropout")  # the last two always are


@dataclass(frozen=True)
class Ported:
    """What `port` carried over, and how closely the two models then agree."""

    tensors: int  # how many of the target's were filled
    error: float  # the largest difference in any output, relative to that output's largest value
    unused: tuple[str, ...]  # the source's learned tensors that were not carried over, such as an auxiliary head's
    unfilled: tuple[str, ...]  # the target's, which keep their values
    state: State | None = field(default=None, repr=False, compare=False)  # the `state_dict` of a target that was named


def port(
    source: nn.Module,
    target: nn.Module,
    example: Any = None,
    *,
    input_size: InputSize | None = None,
    kwargs: Mapping[str, Any] | None = None,
    training: bool = False,
    ignore: str | Iterable[str] = (),
) -> Ported:
    """`arctext.port` for a torch module."""
    for model in source, target:
        if not isinstance(model, nn.Module):
            raise ArcTextError(f"port takes two instances of torch.nn.Module, not {type(model).__name__}")
    arguments = example_arguments(example, input_size, kwargs, ModelState(source).float_dtype, source)
    if arguments.named_sizes():  # weights are the same at every size
        sizes = capture(source, arguments.args, kwargs=arguments.kwargs, training=training).architecture.sizes
        arguments = arguments.at_sizes(sizes, keep_names=False)
    return port_between(source, target, (arguments, arguments), training, ignore)


def port_between(
    source: nn.Module,
    target: nn.Module,
    arguments: tuple[Arguments, Arguments],
    training: bool,
    ignore: str | Iterable[str],
) -> Ported:
    """Each model has its own arguments. If the port fails, the target gets its values back."""
    with _Porting(source, target, arguments, training, ignore) as porting:
        before = {tensor: tensor.detach().clone() for tensor in (*porting.filled, *porting.counters)}
        try:
            return porting.carry()
        except BaseException:
            for tensor, values in before.items():
                tensor.detach().copy_(values)
            raise


def port_state(
    source: nn.Module,
    target: nn.Module,
    state: State,
    arguments: tuple[Arguments, Arguments],
    training: bool = False,
    ignore: str | Iterable[str] = (),
) -> tuple[State, Ported]:
    """The target's `state_dict` for one of the source, in the precision that it has. Both models are changed."""
    precise = _load(source, state, may_replace=source is not target)
    with _Porting(source, target, arguments, training, ignore) as porting:
        report = porting.carry()
        copies = _in_precision(porting.slots, precise) if precise else {}
    filled = target.state_dict(keep_vars=True)
    return with_text({key: copies.get(x, x).detach() for key, x in filled.items()}, text_of(filled)), report


def _load(model: nn.Module, state: State, may_replace: bool) -> dict[Tensor, Tensor]:
    """Returns the checkpoint's values for those of the model's tensors that hold them in another dtype."""
    own = model.state_dict(keep_vars=True)
    if state and any(map(_loads_in_its_own_way, model.modules())):
        versioned = copy.copy(own)  # it keeps the modules' versions, which their loading may ask for
        versioned.update(state)
        model.load_state_dict(versioned)
        state = {key: value for key, value in state.items() if torch.equal(own[key], value.to(own[key]))}
    else:
        is_separate = not storage_groups(own.values()) and not any(overrides_train(type(x)) for x in model.modules())
        for key, value in state.items():
            if may_replace and is_separate and (value.dtype, value.device) == (own[key].dtype, own[key].device):
                own[key].data = value  # which frees the memory that it had
            else:
                own[key].detach().copy_(value)
    return {own[key]: value for key, value in state.items() if value.dtype != own[key].dtype}


def _loads_in_its_own_way(module: nn.Module) -> bool:
    """Whether it has code of its own for loading, which may change the values."""
    methods = type(module).load_state_dict, type(module)._load_from_state_dict
    has_hooks = module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks
    return bool(has_hooks) or not all(method.__module__.startswith(("torch.", "arctext.")) for method in methods)


def _in_precision(slots: list[tuple[Weight, Weight]], precise: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """The target's values, computed from a checkpoint's own where the source holds them in another dtype."""
    copies: dict[Tensor, Tensor] = {}
    for giving, taking in slots:
        value = evaluate(giving, lambda tensor: precise.get(tensor, tensor.detach()))
        for tensor in held_tensors(taking):
            if tensor not in copies and not tensor.is_complex():
                copies[tensor] = tensor.detach().to(value.dtype, copy=True)
        assign(taking, value, lambda tensor: copies.get(tensor, tensor.detach()))
    return copies


class _Porting(ExitStack):
    """Within this, the two models are paired, and each holds the weights that it has in training mode."""

    def __init__(
        self,
        source: nn.Module,
        target: nn.Module,
        arguments: tuple[Arguments, Arguments],
        training: bool,
        ignore: str | Iterable[str],
    ) -> None:
        super().__init__()
        self.models, self.arguments, self.training = (source, target), arguments, training
        ignored = ignored_words(ignore, IGNORABLE)
        with ExitStack() as opened:
            opened.enter_context(BORROWING)
            if any(ModelState(model).is_lazy for model in self.models):
                raise ArcTextError("a lazy layer has no weights yet: run the model once first")
            self.captured = [
                capture(model, x.args, kwargs=x.kwargs, training=training) for model, x in zip(self.models, arguments)
            ]
            self.pairing: Pairing = pair(self.captured[0], self.captured[1], ignored)
            ours, theirs = (list(slot_weights(side).values()) for side in self.pairing[:2])
            self.slots: list[tuple[Weight, Weight]] = list(zip(ours, theirs, strict=True))
            self.filled = list(dict.fromkeys(x for weight in theirs for x in held_tensors(weight)))
            self.counters = _counters(source, target, self.slots)
            opened.enter_context(ModelState(source).as_when_training())
            opened.enter_context(_unmerged(target))
            self.push(opened.pop_all())

    def carry(self) -> Ported:
        is_shared = not set(self.filled).isdisjoint(self.models[0].state_dict(keep_vars=True).values())
        with torch.random.fork_rng(devices=[]):
            # If the two models have tensors in common, the source is read before any is written.
            values: Iterable[Tensor] = (evaluate(giving) for giving, _ in self.slots)
            for value, (_, taking) in zip([x.clone() for x in values] if is_shared else values, self.slots):
                assign(taking, value)
            for tensor, count in self.counters.items():
                tensor.copy_(count)
            error = self._checked()
        given = {x for giving, _ in self.slots for x in held_tensors(giving)}
        return Ported(
            len(self.filled),
            error,
            _learned_except(self.models[0], given),
            _learned_except(self.models[1], self.filled),
        )

    def _checked(self) -> float:
        """Runs both models as they now are. Where they cannot agree, each must agree with its own text instead."""
        outputs, is_exact = self.pairing.outputs, not self.pairing.has_other_eps
        if outputs is not None and is_exact:
            return _within_tolerance(lambda dtype: self._difference(dtype, outputs))
        for giving, taking in self.slots:
            wanted = evaluate(giving).cpu()
            tolerance = max(1e-4, 4 * torch.finfo(evaluate(taking).dtype).eps)
            if not torch.allclose(evaluate(taking).to(wanted), wanted, tolerance, 1e-6, equal_nan=True):
                raise ArcTextError("the target cannot hold the source's weights, since it ties some that differ")
        errors = [_within_tolerance(partial(self._difference_from_text, side)) for side in (0, 1)]
        return max(errors) if outputs is None else self._difference(torch.float32, outputs)

    def _run(self, side: int, dtype: torch.dtype) -> list[Tensor]:
        """A float32 model on the CPU runs as it is. Any other runs on copies, which share memory as its tensors do."""
        model, state = self.models[side], ModelState(self.models[side])
        is_plain = state.float_dtype is dtype and not state.on_accelerator and not self.training
        with nullcontext() if is_plain else holding(model, dtype):
            return run(model, self._inputs(side, dtype), self.training)

    def _inputs(self, side: int, dtype: torch.dtype) -> Arguments:
        """The same values for both models, in the arguments that this one takes."""
        torch.manual_seed(0)
        inputs = random_arguments(self.arguments[0], dtype)
        tensors = inputs.tensors()
        return self.arguments[side].replace_tensors(lambda tensor, path: tensors[0]) if len(tensors) == 1 else inputs

    def _difference(self, dtype: torch.dtype, outputs: tuple[int, ...]) -> float:
        expected = self._run(0, dtype)
        return relative_error([expected[at] for at in outputs], self._run(1, dtype))

    def _difference_from_text(self, side: int, dtype: torch.dtype) -> float:
        captured: Captured = self.captured[side]
        rebuilt = build(captured.architecture, held_weights(captured, copies=False)).to(dtype)
        return relative_error(self._run(side, dtype), run(rebuilt, self._inputs(side, dtype), self.training))


def _within_tolerance(difference: Callable[[torch.dtype], float]) -> float:
    if (error := least_error(difference)) > TOLERANCE:
        raise ArcTextError(
            f"the models have one structure, but with the same weights their outputs differ by {error:.1e}"
        )
    return error


@contextmanager
def _unmerged(model: nn.Module) -> Iterator[None]:
    """A LoRA layer in eval mode has added its update to its weight, so it is filled in training mode."""
    modes = {module: module.training for module in model.modules()}
    merging = [
        x
        for x in modes
        if overrides_train(type(x)) and switches_mode(type(x).train) and not x.training and x._parameters
    ]
    try:
        for module in merging:
            module.train(True)
        yield
    finally:
        for module in merging:
            module.train(False)
        for module, mode in modes.items():
            module.training = mode


def _learned_except(model: nn.Module, reached: Iterable[Tensor]) -> tuple[str, ...]:
    ids = set(map(id, reached))
    return tuple(name for key, name in ModelState(model).tensor_names.items() if key not in ids)


def _counters(source: nn.Module, target: nn.Module, slots: list[tuple[Weight, Weight]]) -> dict[Tensor, Tensor]:
    """Each of the target's counts of batches, with the source's. A norm without a momentum goes by it."""
    ours, theirs = (
        {m._buffers.get("running_mean"): x for m in model.modules() if (x := m._buffers.get(COUNTER)) is not None}
        for model in (source, target)
    )
    twins = [(held_tensors(giving)[0], held_tensors(taking)[0]) for giving, taking in slots]
    return {theirs[taking]: ours[giving].clone() for giving, taking in twins if giving in ours and taking in theirs}
