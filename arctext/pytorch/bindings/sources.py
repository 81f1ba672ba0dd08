"""Making tensors, converting them, and the calls that change nothing."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from arctext.errors import UnsupportedError
from arctext.graph.shapes import has_batch
from arctext.ops import (
    DETACH,
    EXPAND,
    FLOAT,
    NOISE,
    POSITIONS,
    RESHAPE,
)
from arctext.pytorch.bindings.registry import always, bind, binds, names_batch, unpacked
from arctext.pytorch.capture.tracer import Tracer, kind_of

NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16)


def _full(t: Tracer, size: Any, fill_value: Any, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    size, dtype = unpacked((size,)), dtype or t.dtypes[kind_of(fill_value)]
    if not has_batch(size) and not t.is_live(fill_value):
        return torch.full(size, fill_value, dtype=dtype, device="cpu")
    return t.wrap(t.make(EXPAND, t.node(fill_value, kind_of(dtype)), size=size), dtype=dtype)


def _noise(distribution: str, t: Tracer, size: Any, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    return t.wrap(t.make(NOISE, size=unpacked((size,)), distribution=distribution), dtype=dtype)


def _bind_factory(name: str, create: Any, records: Any) -> None:
    def sized(t: Tracer, *sizes: Any, size: Any = None, **options: Any) -> Tensor:
        return (
            create(t, sizes if size is None else size, **options) if len(sizes) != 1 else create(t, *sizes, **options)
        )

    def like(t: Tracer, x: Tensor, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
        return create(t, x.shape, dtype=dtype or x.dtype)

    def new(t: Tracer, x: Tensor, *sizes: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
        return sized(t, *sizes, dtype=dtype or x.dtype, **options)

    bind(sized, getattr(torch, name), records=records)
    bind(like, f"{name}_like", records=records)
    bind(new, f"new_{name}", *(["Tensor.new"] if name == "empty" else []), records=records)


_bind_factory("zeros", partial(_full, fill_value=0.0), names_batch)
_bind_factory("ones", partial(_full, fill_value=1.0), names_batch)
_bind_factory("empty", partial(_full, fill_value=0.0), always)  # so that leftover memory cannot reach the text
_bind_factory("randn", partial(_noise, "Normal"), always)
_bind_factory("rand", partial(_noise, "Uniform"), always)
bind(_full, torch.full, records=names_batch)


@binds("new_full", records=names_batch)
def _new_full(t: Tracer, x: Tensor, size: Any, fill_value: Any, dtype: Any = None, **placement: Any) -> Tensor:
    return _full(t, size, fill_value, dtype or x.dtype)


@binds("full_like", "fill")
def _full_like(t: Tracer, x: Tensor, fill_value: Any = None, dtype: Any = None, value: Any = None, **_: Any) -> Tensor:
    return _full(t, x.shape, value if fill_value is None else fill_value, dtype or x.dtype)


bind(lambda t, x: _full(t, x.shape, 0.0, x.dtype), "zero")


@binds("new_tensor")
def _new_tensor(t: Tracer, x: Tensor, data: Any, dtype: Any = None, **placement: Any) -> Tensor:
    return _tensor(t, data, dtype or x.dtype)


@binds(torch.tensor)
def _tensor(t: Tracer, data: Any, dtype: Any = None, **placement: Any) -> Tensor:
    if not t.is_live(data):
        return torch.tensor(data, dtype=dtype)
    if not isinstance(data, Tensor):
        raise UnsupportedError("the code takes a tensor's values out of torch; use torch.stack")
    return _convert(t, t.apply(DETACH, data) if kind_of(data) == FLOAT else _clone(t, data), dtype)


@binds(torch.arange, records=names_batch)
def _arange(t: Tracer, *bounds: Any, dtype: Any = None, **placement: Any) -> Tensor:
    if bounds[:-1] not in ((), (0,)) or type(bounds[-1]) is not int:
        raise UnsupportedError("a range over the batch must count by one from zero")
    return _convert(t, t.wrap(t.make(POSITIONS, size=bounds[-1:])), dtype)


@binds(torch.eye, records=names_batch, composite=True)
def _eye(n: int, m: int | None = None, dtype: Any = None, **placement: Any) -> Tensor:
    return (torch.arange(n)[:, None] == torch.arange(m or n)).to(dtype or torch.get_default_dtype())


@binds(
    *"bernoulli normal uniform randint randint_like randperm multinomial poisson exponential geometric".split(),
    *"random cauchy log_normal rrelu gumbel_softmax binomial manual_seed _standard_gamma".split(),
    *(getattr(torch.nn.init, name) for name in ("uniform_", "normal_", "kaiming_uniform_")),
    records=always,
)
def _random(t: Tracer, *args: Any, **kwargs: Any) -> None:
    raise UnsupportedError("ArcText's only randomness is dropout, stochastic depth, and normal or uniform noise")


# Conversions


def _convert(t: Tracer, x: Tensor, dtype: torch.dtype | None, copy: bool = False) -> Tensor:
    if not t.is_live(x):
        return t.state.on_cpu(x).to(dtype or x.dtype, copy=copy) if not x.is_meta else x
    if dtype in (None, x.dtype):
        return _clone(t, x) if copy else x
    if dtype.is_floating_point and dtype.itemsize < 4:
        if dtype not in t.input_dtypes and all(tensor.dtype != dtype for tensor in t.state.parameters):
            raise UnsupportedError(f"it rounds to {dtype}, which is coarser than the model's own precision")
    elif dtype in NARROW_INTEGERS and x.dtype is not torch.bool:
        raise UnsupportedError(f"{dtype} wraps around, and the text's integers do not")
    return t.wrap(t.node(x, kind_of(dtype)), x, dtype=dtype)


@binds("Tensor.to", records=always)
def _to(t: Tracer, x: Tensor, *args: Any, copy: bool = False, memory_format: Any = None, **kwargs: Any) -> Tensor:
    dtypes = [getattr(value, "dtype", value) for value in (*args, *kwargs.values())]
    x = _convert(t, x, next((dtype for dtype in dtypes if isinstance(dtype, torch.dtype)), None), copy)
    return x if memory_format in (None, torch.preserve_format) or not t.is_live(x) else _contiguous(t, x, memory_format)


@binds("Tensor.type", records=always)
def _type(t: Tracer, x: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return torch.empty(0, dtype=x.dtype).type()
    if not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, dtype.rpartition(".")[2] if isinstance(dtype, str) else dtype.__name__).dtype
    return _convert(t, x, dtype)


for _name, _dtype in {
    "float": torch.float32,
    "double": torch.float64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "long": torch.int64,
    "int": torch.int32,
    "short": torch.int16,
    "byte": torch.uint8,
    "bool": torch.bool,
}.items():
    bind(partial(_convert, dtype=_dtype), f"Tensor.{_name}")
bind(lambda t, x, other: _convert(t, x, other.dtype), "type_as")
bind(lambda t, data, dtype=None, device=None: _convert(t, data, dtype), torch.as_tensor, torch.asarray)


@binds("Tensor.contiguous")
def _contiguous(t: Tracer, x: Tensor, memory_format: Any = torch.contiguous_format) -> Tensor:
    plain = memory_format == torch.contiguous_format
    result = t.view(x, RESHAPE, "if contiguous" if plain else "unknown", size=tuple(x.shape))
    result.cell.row_major = plain
    return result


@binds("clone")
def _clone(t: Tracer, x: Tensor, memory_format: Any = None) -> Tensor:
    layout = {torch.contiguous_format: True, torch.channels_last: False}.get(memory_format)
    return t.wrap(t.node(x), x, row_major=layout, dtype=x.dtype)


bind(lambda t, x, memo: _clone(t, x), Tensor.__deepcopy__)


@binds("detach", "Tensor.data")
def _detach(t: Tracer, x: Tensor) -> Tensor:
    return t.view(x, DETACH) if kind_of(x) == FLOAT else x


@binds(Tensor.data.__set__, records=always)  # type: ignore[attr-defined]
def _set_data(t: Tracer, x: Tensor, value: Tensor) -> None:
    t.write(x, value)


@binds("Tensor.cuda", "Tensor.cpu", "Tensor.pin_memory", Tensor.requires_grad_, records=always)
def _unchanged(t: Tracer, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return x


bind(_unchanged, "positive", "__pos__", "conj", "real", "resolve_conj", "resolve_neg", "to_dense")
bind(lambda *args, **kwargs: None, Tensor.requires_grad.__set__, "retain_grad", records=always)  # type: ignore[attr-defined]
bind(lambda t, x, hook: torch.utils.hooks.RemovableHandle(torch.nn.Module()._backward_hooks), "register_hook")
bind(lambda t, x, *args, **kwargs: f"<tensor of shape {tuple(x.shape)}>", "Tensor.__repr__", "Tensor.__format__")


@binds(torch._assert, "_assert_async", "_assert_scalar")
def _assert(t: Tracer, *args: Any, **kwargs: Any) -> None:
    """A check on a tensor's values changes no result."""
