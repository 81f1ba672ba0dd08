"""Running a model for real, to compare it with another: its inputs, its weights, and no randomness."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from arctext.errors import ArcTextError
from arctext.pytorch.capture.arguments import Arguments, batch_axis
from arctext.pytorch.capture.results import result_form
from arctext.pytorch.on_cpu import OnCpu
from arctext.pytorch.source.locate import ModelError, model_error
from arctext.pytorch.state.aliases import storage_groups
from arctext.pytorch.state.model_state import ModelState

Tensor = torch.Tensor

TOLERANCE = 1e-4
_DROPOUTS = {F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout, torch.dropout,
             torch.feature_dropout, torch.alpha_dropout, torch.feature_alpha_dropout}  # fmt: skip


_WEIGHTED = {F.conv1d, F.conv2d, F.conv3d, F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d, F.linear}

_STEADY_NOISE = 0.999
_SATURATING = 30


def random_arguments(arguments: Arguments, dtype: torch.dtype = torch.float32, batch: int = 0) -> Arguments:
    """New inputs at another batch size. Integers and masks keep the example's values, which are known to be valid."""
    has_two = arguments.batch_size() == 2 or any(x.shape[:1] == (2,) for x in arguments.tensors())
    batch = batch or (3 if has_two else 2)

    def create(tensor: Tensor, shape: tuple[int, ...], path: Any) -> Tensor:
        if tensor.is_floating_point():
            return torch.randn(shape, dtype=dtype)
        values = torch.zeros(tensor.shape, dtype=tensor.dtype) if tensor.is_meta else tensor.cpu()
        axis = batch_axis(tensor) or 0
        return values if shape == values.shape else values.index_select(axis, torch.arange(batch) % values.shape[axis])

    return arguments.at_batch(batch, create)


def _is_mask(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() and bool(((tensor == 0) | (tensor == 1)).all())


def hard_arguments(inputs: Arguments) -> Iterator[tuple[str, Arguments]]:
    """Inputs that show the faults which ordinary ones hide, each with its name. Not every model takes them."""
    tensors = inputs.tensors()
    if any(x.is_floating_point() for x in tensors):
        large = inputs.replace_tensors(lambda x, path: (x * _SATURATING).round() if x.is_floating_point() else x)
        yield "large whole numbers", large
    if any(not x.is_floating_point() and x.dim() > 1 for x in tensors):
        for padding in 0, 1:  # a mask may mark either the padding or the rest
            yield "padded rows", inputs.replace_tensors(lambda x, path: _padded(x, padding))  # noqa: B023


def _padded(tensor: Tensor, padding: int) -> Tensor:
    """The first row is padded on the left, and the last on the right. Tokens are padded with 0."""
    if tensor.is_floating_point() or tensor.dim() < 2:
        return tensor
    tensor, padding = (torch.full_like(tensor, 1 - padding), padding) if _is_mask(tensor) else (tensor.clone(), 0)
    half = tensor.shape[-1] // 2
    tensor[0, ..., :half] = tensor[-1, ..., tensor.shape[-1] - half :] = padding
    return tensor


@contextmanager
def running(model: Any, training: bool, mode: TorchFunctionMode | None = None) -> Iterator[None]:
    """Within this, the model runs with dropout off. It is left as it was, and its exceptions name their line."""
    state = ModelState(model)
    try:
        with state.borrowed(training), mode or Steady():
            state.apply_custom_modes(training)
            yield
    except Exception as error:
        raise model_error("forward", error, state.module_names) from error


def run(model: Any, inputs: Arguments, training: bool = False, mode: TorchFunctionMode | None = None) -> list[Tensor]:
    """Copies of the tensors in the model's result."""
    args, kwargs = inputs.replace_tensors(lambda tensor, path: tensor.clone())
    results: list[Tensor] = []
    with running(model, training, mode):
        result_form(model(*args, **kwargs), results)
        return [x.detach().clone() for x in results]  # a result may be one of the model's own parameters


def relative_error(expected: Any, actual: Any, skips_nan: bool = False) -> float:
    """The largest difference in any tensor, relative to that tensor's largest value.

    With `skips_nan`, nothing is asked where the expected value is not a number.
    """
    wanted: list[Tensor] = []
    found: list[Tensor] = []
    if result_form(expected, wanted) != result_form(actual, found):
        return math.inf
    worst = 0.0
    for a, b in zip(wanted, found):
        a, b = a.double().cpu(), b.double().cpu()
        finite = a.isfinite()
        odd = a.isinf() if skips_nan else ~finite
        if a.shape != b.shape or not torch.allclose(a[odd], b[odd], equal_nan=True):
            return math.inf
        if finite.any():
            difference = (a - b)[finite].abs().nan_to_num(math.inf, math.inf).max()
            worst = max(worst, float(difference / a[finite].abs().max().clamp_min(1e-30)))
        elif not skips_nan:
            raise ArcTextError("the model's output holds no finite number, so there is nothing to compare")
    return worst


def squeezed_error(expected: list[Tensor], actual: list[Tensor], skips_nan: bool = False) -> float:
    """Axes of size 1 are overlooked, since `squeeze` drops a batch of one."""
    return relative_error([x.squeeze() for x in expected], [x.squeeze() for x in actual], skips_nan)


def least_error(difference: Callable[[torch.dtype], float]) -> float:
    """The difference in float32, or else in float64: a deep network can magnify rounding past the tolerance."""
    if (error := difference(torch.float32)) > TOLERANCE:
        with suppress(ModelError):  # not every model runs in float64
            error = difference(torch.float64)
    return error


@contextmanager
def perturbed(
    model: Any, learned: list[Tensor], inputs: Arguments, dtype: torch.dtype, training: bool
) -> Iterator[None]:
    """Within this, the model is on the CPU with weights under which every branch shows in the output.

    A new network hides wiring faults: zero scales silence branches, and its depth washes the input out.
    """
    statistics = ModelState(model).statistics
    with holding(model, dtype, learned):
        for tensor in learned:
            _perturb(torch.view_as_real(tensor.data) if tensor.is_complex() else tensor.data, id(tensor) in statistics)
        run(model, inputs, training, _Calibrating(set(map(id, learned))))
        yield


@contextmanager
def holding(model: Any, dtype: torch.dtype | None, outside: Iterable[Tensor] = ()) -> Iterator[None]:
    """Within this, the model's tensors and those `outside` it hold CPU copies, which share memory as they do."""
    state = ModelState(model)
    originals = {x: x.data for x in (*state.parameters, *state.buffers, *outside)}

    def copied(values: Tensor) -> Tensor:
        wanted = dtype and (
            dtype
            if values.is_floating_point()
            else torch.promote_types(dtype, torch.complex64)
            if values.is_complex()
            else None
        )
        return values.to("cpu", wanted or values.dtype, copy=True)

    copies: dict[Tensor, Tensor] = {}
    for group in storage_groups(originals):
        memory = copied(group[0].new_empty(0).set_(group[0].untyped_storage()))
        copies |= {
            x: memory.as_strided(x.shape, x.stride(), x.storage_offset()) for x in group if x.dtype == group[0].dtype
        }
    try:
        for tensor, data in originals.items():
            tensor.data = copies[tensor] if tensor in copies else copied(data)
        yield
    finally:
        for tensor, data in originals.items():
            tensor.data = data


def _perturb(values: Tensor, is_statistic: bool) -> None:
    noise = torch.rand_like(values).sub_(0.5)
    if is_statistic:
        values.add_(noise.abs_(), alpha=0.2)  # a variance stays positive
    elif values.squeeze().dim() > 1:
        values.add_(noise, alpha=float(values.reshape(-1)[:4096].std()) or values[0].numel() ** -0.5)
    else:
        values.add_(noise, alpha=0.5)


class Steady(OnCpu):
    """Takes the randomness out of dropout, stochastic depth and noise."""

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if func in _DROPOUTS:
            given = dict(zip(("p", "train"), args[1:])) | (kwargs or {})
            is_copied = given.get("p") and (given.get("training") or given.get("train")) and not given.get("inplace")
            return args[0].clone() if is_copied else args[0]
        if func is Tensor.bernoulli_:
            return args[0].fill_(1)
        if func is F.scaled_dot_product_attention:
            args, kwargs = (
                ((*args[:4], 0.0, *args[5:]), kwargs) if args[4:] else (args, {**(kwargs or {}), "dropout_p": 0.0})
            )
        if func in (Tensor.normal_, Tensor.uniform_, torch.normal):
            return _steady_sample(func, args, kwargs or {})
        result = super().__torch_function__(func, types, args, kwargs)
        return (
            result.fill_(_STEADY_NOISE)
            if func in (torch.rand, torch.randn, torch.rand_like, torch.randn_like)
            else result
        )


def _steady_sample(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    names = ("from", "to") if func is Tensor.uniform_ else ("mean", "std")
    given = dict(zip(names, args[func is not torch.normal :])) | kwargs
    first, second = given.get(names[0], 0), given.get(names[1], 1)
    value = first + _STEADY_NOISE * (second - first if func is Tensor.uniform_ else second)
    return func(*args, **kwargs).detach().copy_(torch.as_tensor(value).detach())


class _Calibrating(Steady):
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
