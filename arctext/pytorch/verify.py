"""`verify`: rebuilds a model from its text, carries the weights over and compares the outputs."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from arctext.architecture import Architecture, parse
from arctext.errors import ArcTextError
from arctext.learned.slots import held_weights, learned_tensors
from arctext.pytorch.build import build
from arctext.pytorch.capture.arguments import Arguments, InputSize, batch_axis, example_arguments, result_form
from arctext.pytorch.capture.describe import BORROWING, Captured, capture, materialised
from arctext.pytorch.capture.locate import ModelError, model_error
from arctext.pytorch.capture.state import ModelState
from arctext.pytorch.on_cpu import OnCpu

Tensor = torch.Tensor

TOLERANCE = 1e-4
_DROPOUTS = {F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout, torch.dropout,
             torch.feature_dropout, torch.alpha_dropout, torch.feature_alpha_dropout}  # fmt: skip
_WEIGHTED = {F.conv1d, F.conv2d, F.conv3d, F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d, F.linear}


@dataclass(frozen=True)
class Verification:
    """True when the rebuilt module gives the model's outputs and describes to the same text."""

    architecture: Architecture
    error: float  # the largest difference in any output, relative to that output's largest value
    same_text: bool

    def __bool__(self) -> bool:
        return self.same_text and self.error <= TOLERANCE


def verify(
    model: Any,
    example: Any = None,
    *,
    input_size: InputSize | None = None,
    kwargs: Mapping[str, Any] | None = None,
    training: bool = False,
) -> Verification:
    """Checks the round trip, on perturbed weights and at another batch size. The model is left as it was."""
    with BORROWING, torch.random.fork_rng(devices=[]), ModelState(model).as_when_training():
        torch.manual_seed(0)
        state = ModelState(model)
        arguments = example_arguments(example, input_size, kwargs, state.float_dtype)
        model = materialised(model, arguments) if state.is_lazy else model
        captured = capture(model, arguments.args, kwargs=arguments.kwargs, training=training)
        parsed = parse(captured.architecture.text)

        def compare(dtype: torch.dtype) -> tuple[float, torch.nn.Module]:
            with perturbed(model, captured, arguments, dtype, training):
                inputs = random_arguments(arguments, dtype)
                expected = run(model, inputs, training)
                rebuilt = build(parsed, held_weights(captured)).to(dtype)
            return relative_error(expected, run(rebuilt, inputs, training)), rebuilt

        error, rebuilt = compare(torch.float32)
        if error > TOLERANCE:  # a deep network can magnify float32's rounding that far
            with suppress(ModelError):  # not every model runs in float64
                error = compare(torch.float64)[0]
        args, kwargs = random_arguments(arguments)
        again = capture(rebuilt, args, kwargs=kwargs, training=training)
    return Verification(parsed, error, parsed == captured.architecture == again.architecture)


def random_arguments(arguments: Arguments, dtype: torch.dtype = torch.float32) -> Arguments:
    """New inputs at another batch size. Integers and masks keep the example's values, which are known to be valid."""
    batch = 3 if arguments.batch_size() == 2 or any(x.shape[:1] == (2,) for x in arguments.tensors()) else 2

    def create(tensor: Tensor, shape: tuple[int, ...], path: Any) -> Tensor:
        if tensor.is_floating_point():
            return torch.randn(shape, dtype=dtype)
        values = torch.zeros(tensor.shape, dtype=tensor.dtype) if tensor.is_meta else tensor.cpu()
        axis = batch_axis(tensor) or 0
        return values if shape == values.shape else values.index_select(axis, torch.arange(batch) % values.shape[axis])

    return arguments.at_batch(batch, create)


def run(model: Any, inputs: Arguments, training: bool = False, mode: TorchFunctionMode | None = None) -> Any:
    """The model's result on copies of the inputs, with dropout off."""
    args, kwargs = inputs.replace_tensors(lambda tensor, path: tensor.clone())
    state = ModelState(model)
    try:
        with state.borrowed(training), mode or _Steady():
            state.apply_custom_modes(training)
            return model(*args, **kwargs)
    except Exception as error:
        raise model_error("forward", error, state.module_names) from error


def relative_error(expected: Any, actual: Any) -> float:
    wanted: list[Tensor] = []
    found: list[Tensor] = []
    if result_form(expected, wanted) != result_form(actual, found):
        return math.inf
    worst = 0.0
    for a, b in zip(wanted, found):
        a, b = a.double(), b.double()
        finite = a.isfinite()
        if a.shape != b.shape or not torch.equal(a[~finite].nan_to_num(), b[~finite].nan_to_num()):
            return math.inf
        if not finite.any():
            raise ArcTextError("the model's output holds no finite number, so there is nothing to compare")
        difference = (a - b)[finite].abs().nan_to_num(math.inf).max()
        worst = max(worst, float(difference / a[finite].abs().max().clamp_min(1e-30)))
    return worst


@contextmanager
def perturbed(
    model: Any, captured: Captured, arguments: Arguments, dtype: torch.dtype = torch.float32, training: bool = False
) -> Iterator[None]:
    """Within this, the model is on the CPU with weights under which every branch shows in the output.

    A new network hides wiring faults: zero scales silence branches, and its depth washes the input out.
    """
    statistics = ModelState(model).statistics
    learned = {id(tensor): tensor for tensor in learned_tensors(captured)}
    with holding(model, {}, dtype, learned.values()):
        for key, tensor in learned.items():
            _perturb(tensor.data, is_statistic=key in statistics)
        run(model, random_arguments(arguments, dtype), training, _Calibrating(set(learned)))
        yield


@contextmanager
def holding(
    model: Any, values: Mapping[int, Tensor], dtype: torch.dtype, outside: Iterable[Tensor] = ()
) -> Iterator[None]:
    """Within this, the model's tensors and those `outside` it hold CPU copies of their own or, by id, of `values`."""
    state = ModelState(model)
    originals = [(x, x.data) for x in {id(x): x for x in (*state.parameters, *state.buffers, *outside)}.values()]
    try:
        for tensor, data in originals:
            data = values.get(id(tensor), data).detach()
            tensor.data = data.to("cpu", dtype if data.is_floating_point() else data.dtype, copy=True)
        yield
    finally:
        for tensor, data in originals:
            tensor.data = data


def _perturb(values: Tensor, is_statistic: bool) -> None:
    noise = torch.rand_like(values).sub_(0.5)
    if is_statistic:
        values.add_(noise.abs_(), alpha=0.2)  # a variance stays positive
    elif values.squeeze().dim() > 1:
        values.add_(noise, alpha=float(values.view(-1)[:4096].std()) or values[0].numel() ** -0.5)
    else:
        values.add_(noise, alpha=0.5)


class _Steady(OnCpu):
    """Takes the randomness out of dropout, stochastic depth and noise."""

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func in _DROPOUTS:
            return args[0]
        if func is Tensor.bernoulli_:
            return args[0].fill_(1)
        result = super().__torch_function__(func, types, args, kwargs)
        return result.fill_(0.999) if func in (torch.rand, torch.randn, torch.rand_like, torch.randn_like) else result


class _Calibrating(_Steady):
    """Scales each layer's weights to give outputs of unit variance, and sets each BatchNorm's statistics."""

    def __init__(self, learned: set[int]) -> None:
        super().__init__()
        self.pending = learned

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func is F.batch_norm and id(args[1]) in self.pending:
            self.pending.remove(id(args[1]))
            variance, mean = torch.var_mean(args[0], [0, *range(2, args[0].dim())], correction=0)
            args[1].copy_(mean)
            args[2].copy_(variance + 0.1 * variance.mean() + 0.01)
        result = super().__torch_function__(func, types, args, kwargs)
        if func in _WEIGHTED and len(args) > 1 and id(args[1]) in self.pending and result.numel() > 1:
            self.pending.remove(id(args[1]))
            if 0 < (spread := float(result.std())) < math.inf:
                for tensor in (result, *args[1:3]):
                    if tensor is not None:
                        tensor.data.div_(spread)
        return result
