"""Code for the operations that move, pick or place values."""

from collections.abc import Sequence
from typing import Any

from arctext import ops
from arctext.graph.shapes import Shape
from arctext.ops.movement import pad_amounts, slice_ranges
from arctext.pytorch.codegen.site import Site, call, literal, typed, writes
from arctext.sizes.formulas import surely_at_least


def _kept(site: Site, shape: Shape) -> list[tuple[Any, ...]]:
    """Start, stop and step on each axis up to the last that is narrowed; None where Python's default will do."""
    ranges = slice_ranges(site.attrs, shape)[: site.attrs["axes"][-1] + 1]
    bounds = []
    for kept, size in zip(ranges, shape):
        runs_to_end = surely_at_least(kept.stop + kept.step - 1, size)
        stop = None if runs_to_end else kept.stop
        step = kept.step if kept.step > 1 else None
        bounds.append((kept.start or None, stop, step))
    return bounds


@writes(ops.SLICE)
def _write_slice(site: Site) -> str:
    parts = []
    for bounds in _kept(site, site.in_shape):
        sources = [literal(bound) if bound else "" for bound in bounds]
        parts.append(":".join(sources).removesuffix(":"))
    return f"{site.x}[{', '.join(parts)}]"


@writes(ops.SLICE_WRITE)
def _write_slice_write(site: Site) -> str:
    index = "".join(f"slice{literal(bounds)}, " for bounds in _kept(site, site.in_shape))
    return f"written({site.x}, ({index.rstrip()}), {site.operands[1]})"


def padded(x: str, amounts: Sequence[int], value: float = 0, **options: Any) -> str:
    """`amounts` are before and after for the trailing axes, first axis first."""
    last_axis_first: list[int] = []
    for start in range(len(amounts) - 2, -1, -2):
        last_axis_first += amounts[start : start + 2]
    operands = [x, literal(tuple(last_axis_first))]
    if value:
        operands.append(f"value={typed(value, ops.FLOAT)}")
    return call("F.pad", *operands, **options)


@writes(ops.PAD)
def _write_pad(site: Site) -> str:
    amounts, first, rank = pad_amounts(site.node), site.attrs["axes"][0], len(site.in_shape)
    if site.attrs["mode"] == "Constant":
        return padded(site.x, amounts[2 * first :], **site.options(value="value"))
    return padded(site.x, amounts[2 * min(first, 2, rank - 1) :], mode=site.attrs["mode"].lower())


@writes(ops.RESHAPE)
def _write_reshape(site: Site) -> str:
    sizes = [literal(size) for size in site.node.shape] or ["()"]
    return call(f"{site.x}.reshape", *sizes)


writes(ops.PERMUTE)(lambda site: f"{site.x}.permute{literal(site.attrs['axes'])}")
writes(ops.EXPAND)(lambda site: f"{site.x}.expand({literal(site.node.shape)})")
writes(ops.CONCAT)(lambda site: f"torch.cat([{', '.join(site.operands)}], {site.attrs['axis']})")
writes(ops.FLIP)(lambda site: call(f"{site.x}.flip", dims=site.attrs["axes"]))
writes(ops.ROLL)(lambda site: call(f"{site.x}.roll", shifts=site.attrs["shifts"], dims=site.attrs["axes"]))
writes(ops.WINDOWS)(lambda site: call(f"{site.x}.unfold", *map(literal, site.attrs.values())))


@writes(ops.INDEX)
def _write_index(site: Site) -> str:
    return f"{site.x}[{':, ' * site.attrs['axis']}{', '.join(site.operands[1:])}]"


@writes(ops.INDEX_WRITE)
def _write_index_write(site: Site) -> str:
    index = "slice(None), " * site.attrs["axis"] + ", ".join(site.operands[2:])
    return f"written({site.x}, ({index},), {site.operands[1]})"


@writes(ops.SCATTER)
def _write_scatter(site: Site) -> str:
    x, values, index = site.operands
    method = "scatter_add" if site.attrs["adds"] else "scatter"
    return f"{x}.{method}({site.attrs['axis']}, {index}, {values})"


writes(ops.GATHER)(lambda site: f"{site.x}.gather({site.attrs['axis']}, {site.operands[1]})")


@writes(ops.SCATTER_REDUCE)
def _write_scatter_reduce(site: Site) -> str:
    x, values, index = site.operands
    reduce = {"Max": "amax", "Min": "amin"}.get(site.attrs["reduce"], site.attrs["reduce"].lower())
    options = site.options(include_self="include_self")
    return call(f"{x}.scatter_reduce", literal(site.attrs["axis"]), index, values, literal(reduce), **options)


@writes(ops.SEARCH_SORTED)
def _write_search(site: Site) -> str:
    return call("torch.searchsorted", *(f"{x}.contiguous()" for x in site.operands), **site.options(right="right"))
