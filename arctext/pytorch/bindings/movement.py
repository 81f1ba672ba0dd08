"""Reshaping, permuting, slicing, joining and padding."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from arctext import limits, ops
from arctext.errors import ShapeError, UnsupportedError
from arctext.graph.shapes import (
    at_batch,
    batched,
    broadcast,
    check_fixed,
    is_free,
    is_one,
    require,
    size_text,
    with_axis,
)
from arctext.ops import BATCH
from arctext.ops.movement import pad_attrs, slice_attrs
from arctext.pytorch.bindings.arithmetic import promoted
from arctext.pytorch.bindings.registry import BINDINGS, Binding, axis_of, bind, binds, names_batch, one_of, unpacked
from arctext.pytorch.recording.traced import Sharing, Traced
from arctext.pytorch.recording.tracer import Tracer
from arctext.sizes.formulas import Formula, is_named, terms_of, whole
from arctext.sizes.spans import span
from arctext.sizes.terms import exact_quotient


def _left_over(total: Any, known: Any) -> int:
    """The size that -1 stands for. The reshape itself then requires that the division is exact."""
    domain: Any = (total if isinstance(total, Formula) else known).domain
    if isinstance(known, Formula) and exact_quotient(terms_of(total) or (), known.terms) is None:
        total, known = map(domain.formula, domain.aligned(terms_of(total), known.terms))
    require(batched(total) or not batched(known), "the size that -1 stands for would depend on the batch size")
    return total // known


def reshape(t: Tracer, x: Tensor, size: Sequence[int], sharing: Sharing = "always") -> Traced:
    size = tuple(size)
    if -1 in size:
        known = -math.prod(size)
        if is_named((known, x.numel())):
            return t.view(x, ops.RESHAPE, sharing, size=with_axis(size, size.index(-1), _left_over(x.numel(), known)))
        if known <= 0 or x.numel() % known:
            shown = ", ".join("B" if n == BATCH else str(n) for n in size)
            raise ShapeError(f"{size_text(tuple(x.shape))} cannot be reshaped to ({shown}) at every batch size B")
        size = with_axis(size, size.index(-1), x.numel() // known)
    return t.view(x, ops.RESHAPE, sharing, size=size)


@binds("Tensor.view")
def _view(t: Tracer, x: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    if sizes and isinstance(sizes[0], torch.dtype):
        raise UnsupportedError("it reinterprets a tensor's bits")
    return reshape(t, x, unpacked(sizes if size is None else (size,)))


@binds("reshape")
def _reshape(t: Tracer, x: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    return reshape(t, x, unpacked(sizes if shape is None else (shape,)), "if viewable")


bind(lambda t, x, other: reshape(t, x, other.shape), "view_as")
bind(lambda t, x, other: reshape(t, x, other.shape, "if viewable"), "reshape_as")


@binds("flatten", "ravel")
def _flatten(t: Tracer, x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape, start, end = x.shape, axis_of(start_dim, x.dim()), axis_of(end_dim, x.dim()) + 1
    return reshape(t, x, (*shape[:start], math.prod(shape[start:end]), *shape[end:]), "if viewable")


@binds("unflatten")
def _unflatten(t: Tracer, x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    axis = axis_of(dim, x.dim())
    return reshape(t, x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


@binds("squeeze")
def _squeeze(t: Tracer, x: Tensor, *dims: Any, dim: Any = None) -> Tensor:
    dims = dims if dim is None else (dim,)
    axes = {axis_of(axis, x.dim()) for axis in unpacked(dims)} if dims else range(x.dim())
    if any(batched(size) and at_batch(size) == 1 for axis, size in enumerate(x.shape) if axis in axes):
        t.memory.batch.note_squeezing()
    # For a named size, `>` notes that the axis stays only while it is longer than 1.
    return reshape(t, x, [size for axis, size in enumerate(x.shape) if axis not in axes or size > 1 or size < 1])


@binds("unsqueeze")
def unsqueeze(t: Tracer, x: Tensor, dim: int) -> Tensor:
    axis = axis_of(dim, x.dim() + 1)
    return reshape(t, x, (*x.shape[:axis], 1, *x.shape[axis:]))


@binds("permute")
def permute(t: Tracer, x: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    rank = x.dim()
    return t.view(x, ops.PERMUTE, axes=tuple([axis_of(n, rank) for n in unpacked(axes if dims is None else (dims,))]))


@binds("transpose", "swapaxes", "swapdims")
def _transpose(t: Tracer, x: Tensor, dim0: int, dim1: int) -> Tensor:
    axes = list(range(x.dim()))
    if axes:
        axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return t.view(x, ops.PERMUTE, axes=tuple(axes))


@binds("t", "Tensor.T", "Tensor.H")
def _reverse_axes(t: Tracer, x: Tensor) -> Tensor:
    return t.view(x, ops.PERMUTE, axes=tuple(reversed(range(x.dim()))))


@binds("movedim", "moveaxis")
def _move_axes(t: Tracer, x: Tensor, source: Any, destination: Any) -> Tensor:
    marked = torch.empty(tuple(range(x.dim())), device="meta")  # each axis has its own number as its size
    return permute(t, x, marked.movedim(source, destination).shape)


bind(lambda t, x: _transpose(t, x, -2, -1), "Tensor.mT", "Tensor.mH")


def _reshaping_in_place(handler: Callable[..., Traced]) -> Binding:
    def record(t: Tracer, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if type(x) is not Traced:
            raise UnsupportedError("it changes the shape of a learned tensor")
        x.data = result = handler(t, x, *args, **kwargs)
        x.contents, x.sizes = result.contents, result.sizes
        return x

    return Binding(record)


for _name in "squeeze", "unsqueeze", "transpose", "t":
    BINDINGS[getattr(Tensor, _name + "_")] = _reshaping_in_place(BINDINGS[getattr(Tensor, _name)].handler)


@binds("expand", "broadcast_to", records=names_batch)
def expand(t: Tracer, x: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    size = unpacked(sizes if size is None else (size,))
    size = tuple([x.shape[axis] if n == -1 else n for axis, n in enumerate(size, -len(size))])
    return t.view(x, ops.EXPAND, size=size) if t.is_live(x) or is_free(size) else x.expand(size)


@binds("broadcast_tensors")
def _broadcast(t: Tracer, *tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(expand(t, x, broadcast(*[tuple(x.shape) for x in tensors])) for x in tensors)


bind(lambda t, x, other: expand(t, x, other.shape), "expand_as")


def _repeated(t: Tracer, x: Tensor, counts: Sequence[int], interleaved: bool) -> Tensor:
    """Spelt as an expansion along new axes, so that it equals the same thing written by hand."""
    shape = (1,) * (len(counts) - x.dim()) + tuple(x.shape)
    narrow: list[int] = []
    wide: list[int] = []
    for size, count in zip(shape, counts):
        if is_one(count):
            pairs = [(size, size)]
        elif is_one(size):
            pairs = [(1, count)]
        else:
            pairs = [(1, count), (size, size)]
        for before, after in pairs[:: -1 if interleaved else 1]:
            narrow.append(before)
            wide.append(after)
    node = t.make(ops.EXPAND, t.make(ops.RESHAPE, t.node(x), size=tuple(narrow)), size=tuple(wide))
    return reshape(t, t.wrap(node, row_major=True, dtype=x.dtype), [size * n for size, n in zip(shape, counts)])


@binds("repeat", "tile", records=names_batch)
def _repeat(t: Tracer, x: Tensor, *sizes: Any, repeats: Any = None, dims: Any = None) -> Tensor:
    counts = unpacked(sizes or (repeats or dims,))
    return _repeated(t, x, (1,) * (x.dim() - len(counts)) + counts, False)


@binds("repeat_interleave", records=names_batch)
def _repeat_interleave(
    t: Tracer, x: Tensor, repeats: Any, dim: int | None = None, *, output_size: Any = None
) -> Tensor:
    del output_size  # it only saves a synchronisation
    if isinstance(repeats, Tensor) and t.is_live(repeats):
        raise UnsupportedError("the size of its result depends on a tensor's values")
    x, axis = (_flatten(t, x), 0) if dim is None else (x, axis_of(dim, x.dim()))
    return _repeated(t, x, with_axis((1,) * x.dim(), axis, whole(repeats)), True)


# Slices


def sliced(t: Tracer, x: Tensor, ranges: Sequence[range]) -> Tensor:
    return t.view(x, ops.SLICE, **slice_attrs(ranges, x.shape))


@binds("narrow")
def _narrow(t: Tracer, x: Tensor, dim: int, start: int, length: int) -> Tensor:
    ranges = [span(0, size) for size in x.shape]
    first = whole(start) + x.shape[dim] * bool(start < 0)
    ranges[dim] = span(first, first + whole(length))
    return sliced(t, x, ranges)


@binds("select")
def _select(t: Tracer, x: Tensor, dim: int, index: int) -> Tensor:
    return _squeeze(t, _narrow(t, x, dim, index, 1), dim)


@binds("split", "split_with_sizes")
def _split(
    t: Tracer,
    x: Tensor,
    split_size: Any = None,
    dim: int = 0,
    *,
    split_sizes: Any = None,
    split_size_or_sections: Any = None,
) -> tuple[Tensor, ...]:
    sizes, total = one_of(split_size, split_sizes, split_size_or_sections), x.shape[dim]
    if not isinstance(sizes, list | tuple):
        if not batched(sizes):
            check_fixed((total,), "splitting")
        parts = int(-(-total // sizes))
        limits.check(parts, limits.UNITS, "parts")
        sizes = [sizes] * (parts - 1) + [total - (parts - 1) * sizes] * (parts > 0)
    require(sum(sizes) == total, f"the parts do not add up to {total}")
    starts = itertools.accumulate(sizes, initial=0)
    return tuple(_narrow(t, x, dim, start, size) for start, size in zip(starts, sizes))


@binds("chunk")
def _chunk(t: Tracer, x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return _split(t, x, -(-x.shape[dim] // chunks), dim)


@binds("tensor_split")
def _tensor_split(
    t: Tracer, x: Tensor, indices_or_sections: Any = None, dim: int = 0, *, sections: Any = None, indices: Any = None
) -> tuple[Tensor, ...]:
    cuts, size = one_of(indices_or_sections, sections, indices), x.shape[dim]
    if isinstance(cuts, list | tuple):
        with t:
            return tuple(x[(*[slice(None)] * (dim % x.dim()), slice(*ends))] for ends in zip((0, *cuts), (*cuts, size)))
    parts = torch.empty(int(size), device="meta").tensor_split(cuts)
    return tuple(_narrow(t, x, dim, int(part.storage_offset()), len(part)) for part in parts)


@binds("unbind")
def _unbind(t: Tracer, x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(_squeeze(t, part, dim) for part in _split(t, x, 1, dim))


@binds("cat", "concat", "concatenate")
def _cat(t: Tracer, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    tensors = [x for x in tensors if x.shape != (0,)]
    return t.apply(ops.CONCAT, *tensors, kind=promoted(*tensors), axis=axis_of(dim, tensors[0].dim()))


@binds("stack")
def _stack(t: Tracer, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _cat(t, [unsqueeze(t, x, dim) for x in tensors], dim)


bind(lambda tensors: torch.cat(torch.atleast_1d(tensors), int(tensors[0].dim() > 1)), "hstack", composite=True)
bind(lambda tensors: torch.cat(torch.atleast_2d(tensors)), "vstack", "row_stack", composite=True)
bind(lambda tensors: torch.cat(torch.atleast_3d(tensors), 2), "dstack", composite=True)


def _at_least(rank: int, t: Tracer, *given: Any) -> Any:
    tensors = given[0] if isinstance(given[0], list | tuple) else given
    results = []
    for x in tensors:
        sizes = (1,) * (min(rank, 2) - x.dim()) + tuple(x.shape)
        results.append(x if x.dim() >= rank else reshape(t, x, sizes + (1,) * (rank - len(sizes))))
    return tuple(results) if tensors is not given or len(results) > 1 else results[0]


for _rank in 1, 2, 3:
    bind(partial(_at_least, _rank), f"atleast_{_rank}d")


@binds("diff", composite=True)
def _difference(x: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    if n == 0:  # torch then adds nothing at either end
        return x.clone()
    x = torch.cat([part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(n):
        x = x.narrow(dim, 1, x.shape[dim] - 1) - x.narrow(dim, 0, x.shape[dim] - 1)
    return x


@binds(torch.meshgrid, composite=True)
def _meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    lines = tensors[0] if isinstance(tensors[0], list | tuple) else tensors
    grids = torch.broadcast_tensors(*(x.view(-1, *(1,) * (len(lines) - 1 - axis)) for axis, x in enumerate(lines)))
    return tuple(grid.transpose(0, 1) if indexing == "xy" and len(lines) > 1 else grid for grid in grids)


@binds("pad")
def _pad(t: Tracer, x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    amounts = [0] * (2 * x.dim() - len(pad)) + [whole(n) for i in range(len(pad) - 2, -1, -2) for n in pad[i : i + 2]]
    if any(amount < 0 for amount in amounts):
        require(mode == "constant", "negative padding is described only in constant mode")
        cuts = [-amount if amount < 0 else 0 for amount in amounts]
        x = sliced(t, x, [span(a, n - b) for n, a, b in zip(x.shape, cuts[::2], cuts[1::2])])
    attrs = pad_attrs([0 if amount < 0 else amount for amount in amounts])
    return t.apply(ops.PAD, x, mode=mode.capitalize(), value=float(value or 0), **attrs)


bind(lambda t, x, pad, value=0: _pad(t, x, pad, value=value), "constant_pad_nd")


@binds("flip")
def _flip(t: Tracer, x: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    return t.apply(ops.FLIP, x, axes=tuple(axis_of(n, x.dim()) for n in unpacked(axes if dims is None else (dims,))))


bind(lambda t, x: _flip(t, x, 1), "fliplr")
bind(lambda t, x: _flip(t, x, 0), "flipud")


@binds("rot90", composite=True)
def _rot90(x: Tensor, k: int = 1, dims: Any = (0, 1)) -> Tensor:
    if k % 2 == 0:
        return x.flip(dims) if k % 4 else x.clone()
    return x.flip(dims[k % 4 == 1]).transpose(*dims)


@binds("roll")
def _roll(t: Tracer, x: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    axes = unpacked((dims,))
    if not axes:
        return reshape(t, _roll(t, _flatten(t, x), shifts, 0), x.shape)
    return t.apply(ops.ROLL, x, axes=tuple(axis_of(axis, x.dim()) for axis in axes), shifts=unpacked((shifts,)))


@binds("Tensor.unfold")
def _windows(t: Tracer, x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    return t.view(x, ops.WINDOWS, axis=axis_of(dimension, x.dim()), length=size, step=step)


@binds("pixel_shuffle", composite=True)
def _pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    (*batch, channels, height, width), r = x.shape, upscale_factor
    blocks = x.reshape(-1, channels // r**2, r, r, height, width).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(*batch, channels // r**2, height * r, width * r).clone()


@binds("pixel_unshuffle", composite=True)
def _pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    (*batch, channels, height, width), r = x.shape, downscale_factor
    blocks = x.reshape(-1, channels, height // r, r, width // r, r).permute(0, 1, 3, 5, 2, 4)
    return blocks.reshape(*batch, channels * r**2, height // r, width // r).clone()


@binds("channel_shuffle", composite=True)
def _channel_shuffle(x: Tensor, groups: int) -> Tensor:
    return x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2).clone()
