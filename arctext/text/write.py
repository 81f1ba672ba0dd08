"""Writes numbered units as canonical text."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from arctext import limits
from arctext.canon.fold import CONV_UNIT, FULL_UNIT, MF_UNIT, NULL, Unit
from arctext.errors import ShapeError
from arctext.graph.fields import flag_text, number_text
from arctext.graph.op import Attrs
from arctext.graph.shapes import Shape, size_text
from arctext.ops import AVG_POOL, CONCAT, LINEAR, Node, Op
from arctext.ops.pooling import as_pool
from arctext.ops.windows import WINDOW_FIELDS, Window, window_of
from arctext.text.layout import ACTIVATION_PREFIX, NORM_PREFIX


def write(units: list[Unit], bodies: Mapping[Unit, tuple[str, str]]) -> str:
    """The text of numbered units, which are given by ascending id, each with its `unit_body`."""
    targets: list[list[str]] = [[] for _ in range(len(units) + 1)]
    for unit in units:
        name = str(unit.id)
        for operand in unit.operands:
            known = targets[operand.id]
            if name not in known[-1:]:
                known.append(name)
    lines = []
    for unit in units:
        head, tail = bodies[unit]
        if len(unit.operands) > 1:
            if unit.kind is MF_UNIT:
                head += _operands_field(unit)
            else:
                tail += _operands_field(unit)
        lines.append(f"id:{unit.id};{head};connect_to:{'-'.join(targets[unit.id]) or NULL}{tail}\n")
    text = "".join(lines)
    limits.check(len(text), limits.TEXT_BYTES, "bytes of text")
    return text


def _operands_field(unit: Unit) -> str:
    """Said only when the operands are not each used once, by ascending id."""
    ids = [operand.id for operand in unit.operands]
    return "" if ids == sorted(set(ids)) else ";operands:" + "-".join(map(str, ids))


def mf_in_size(node: Node) -> Shape:
    """An MFArcUnit's in_size: its first operand's, or all its operands' together where none need come first."""
    together = node.op is CONCAT or (node.op.commutative and len(node.inputs) > 1)
    return node.shape if together or not node.inputs else node.inputs[0].shape


def _attributes(op: Op, attrs: Attrs, prefix: str = "") -> str:
    if attrs is op.defaults:
        return ""
    text = ""
    for name, kind in op.fields.items():
        value = attrs[name]
        if kind.always_written or value != kind.default:
            # A table is too long to cache or to read back.
            written = kind.write(value) if name == "values" else _value_text(op, name, value)
            text += f";{prefix}{name}:{written}"
    return text


@lru_cache(maxsize=4096, typed=True)
def _value_text(op: Op, name: str, value: Any) -> str:
    """An attribute's text. It is read back once, so that no text is written that could not be parsed."""
    text = op.fields[name].write(value)
    try:
        op.fields[name].read(text)
    except ValueError as error:
        raise ShapeError(f"{op.name}'s {name} is {text}, but {error}") from None
    return text


@lru_cache(maxsize=1024)
def _window_fields(window: Window, pad_value: float | None) -> str:
    parts = {name: kind.write(value) for (name, kind), value in zip(WINDOW_FIELDS.items(), window)}
    if pad_value is not None:  # a convolution's padding is a value and a count for each side
        parts["padding"] = "-".join(f"{number_text(pad_value if count else 0)}-{count}" for count in window.padding)
    return ";".join(f"{name}:{text}" for name, text in parts.items())


def _operation_order(unit: Unit, layer: str) -> str:
    """The letters in running order. One that is not used takes its place in CBA or PBA, or else comes last."""
    used = ""
    for node in unit.chain:
        if node is unit.layer:
            used += layer
        elif node is unit.norm:
            used += "B"
        elif node is unit.activation:
            used += "A"
    if used == "P":
        return "PAB"  # as in the paper's Table V
    if len(used) == 3:
        return used
    if used[0] == layer:
        return layer + "BA"
    return used + ("A" if unit.norm else "B")


def unit_body(unit: Unit) -> tuple[str, str]:
    """The unit's fields before `connect_to` and after it, less `id` and `operands`."""
    layer, activation, norm = unit.layer, unit.activation, unit.norm
    attrs, tail = layer.attrs, ";input_mode:" + unit.mode
    if unit.kind is MF_UNIT:
        in_size = size_text(mf_in_size(layer)) if layer.inputs else NULL
        out_size = size_text(layer.shape) if layer.users or layer.op.implied else NULL
        return f"name:{layer.op.name};in_size:{in_size};out_size:{out_size}{_attributes(layer.op, attrs)}", tail

    act_fun, extras = NULL, ""
    if activation:
        act_fun, extras = activation.op.name, _attributes(activation.op, activation.attrs, ACTIVATION_PREFIX)
    if unit.kind is FULL_UNIT:
        sizes = f"in_size:{layer.inputs[0].shape[1]};out_size:{layer.shape[1]}"
        rate = number_text(unit.dropout.attrs["rate"] if unit.dropout else 0)
        return f"{sizes};dropout:{rate};act_fun:{act_fun}", tail + _attributes(LINEAR, attrs) + extras

    if norm and norm.attrs != norm.op.defaults:
        extras += _attributes(norm.op, norm.attrs, NORM_PREFIX)
    sizes = f"in_size:{size_text(layer.inputs[0].shape)};out_size:{size_text(layer.shape)}"
    if unit.kind is CONV_UNIT:
        head = f"{sizes};{_window_fields(window_of(attrs), attrs['pad_value'])};groups:{attrs['groups']}"
        bias, order = attrs["bias_used"], _operation_order(unit, "C")
    else:
        op, attrs = as_pool(layer) or (layer.op, attrs)
        head = f"type:{'Avg' if op is AVG_POOL else 'Max'};{sizes};{_window_fields(window_of(attrs), None)}"
        bias, order = bool(unit.bias), _operation_order(unit, "P")
        for name in op.fields:
            if name not in WINDOW_FIELDS and attrs[name] != op.defaults[name]:
                tail += f";{name}:{flag_text(attrs[name])}"
    around = f";act_fun:{act_fun};bias_used:{flag_text(bias)};bn_used:{flag_text(bool(norm))};ope_order:{order}"
    return head + around, tail + extras
