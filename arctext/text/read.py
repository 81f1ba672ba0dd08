"""Reads one line's fields as the operations that the unit stands for."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from arctext.canon.fold import ADDITION, CONCATENATION, CONV_UNIT, DIRECT, FULL_UNIT, MF_UNIT, NULL, OPERANDS
from arctext.errors import suggestion
from arctext.graph.fields import (
    REQUIRED,
    choice,
    is_null,
    read_flag,
    read_integer,
    read_number,
    read_size,
    round_number,
    split_parts,
)
from arctext.graph.op import Attrs
from arctext.graph.shapes import batch_first
from arctext.ops import AVG_POOL, BATCH, BATCH_NORM, CONV, DROPOUT, LINEAR, MAX_POOL, OPS, OUTPUT, PARAMETER, Op, Shape
from arctext.sizes.formulas import is_named
from arctext.text.layout import ACTIVATION_PREFIX, BASIC_FIELDS, NORM_PREFIX, unit_kind

Step = tuple[Op, Attrs]

# The fields that differ from line to line. The rest, a line's body, repeats so often that it is read only once.
REQUIRED_OWN_FIELDS = ("id", "in_size", "out_size", "connect_to")
OWN_FIELDS = (*REQUIRED_OWN_FIELDS, "operands")

_read_mode = choice(NULL, DIRECT, ADDITION, CONCATENATION, OPERANDS).read
_read_pool_type = choice("Max", "Avg").read
_OPS = {name.lower(): op for name, op in OPS.items()}
_ACTIVATIONS = {name: op for name, op in _OPS.items() if op.activation}


class FieldError(Exception):
    """A fault in the named field of a line, or in the line as a whole."""

    def __init__(self, field: str, cause: str) -> None:
        self.field, self.cause = field, cause


class Body(NamedTuple):
    """What a line says, apart from its `OWN_FIELDS`."""

    kind: str
    mode: str
    read_in_size: Callable[[str], Shape | None]
    read_out_size: Callable[[str], Shape | None]
    steps: tuple[Step, ...]  # a Parameter step is a pooling's bias
    is_named: bool  # an attribute holds a formula

    @property
    def first_op(self) -> Op:
        return self.steps[0][0]


def split_fields(line: str) -> dict[str, str]:
    fields = {}
    for part in line.split(";"):
        name, colon, value = part.partition(":")
        if colon:
            name = name.strip().lower()
            if name in fields:
                raise FieldError(name, f"{name} is given twice")
            fields[name] = value.strip()
    return fields


def read_field(name: str, text: str, read: Callable[[str], Any]) -> Any:
    try:
        return read(text)
    except ValueError as error:
        shown = text if len(text) <= 40 else text[:40] + "..."
        raise FieldError(name, f"{name} is {shown!r}, but {error}") from None


class _Fields:
    """A line's fields, each to be taken once."""

    def __init__(self, line: str) -> None:
        self.left = split_fields(line)
        self.kind = unit_kind({*self.left, *REQUIRED_OWN_FIELDS})
        self.known = [*BASIC_FIELDS[self.kind], *OWN_FIELDS]

    def take(self, name: str, read: Callable[[str], Any]) -> Any:
        if name not in self.left:
            for other in self.left.keys() - self.known:
                if suggestion(other, [name]):
                    self.reject([other], [name])
            raise FieldError("", f"{'an' if self.kind is MF_UNIT else 'a'} {self.kind} needs the field {name}")
        return read_field(name, self.left.pop(name), read)

    def attributes(self, op: Op, prefix: str = "", skip: Iterable[str] = ()) -> Attrs:
        attrs = {}
        for name, kind in op.fields.items():
            if name in skip or (name == "given_weights" and self.kind is not MF_UNIT):
                continue
            written = prefix + name
            self.known.append(written)
            if written in self.left or kind.default is REQUIRED or written in BASIC_FIELDS[self.kind]:
                attrs[name] = self.take(written, kind.read)
        if "scalar" in attrs and not attrs.get("exact"):  # a typed sum's terms are rounded before they are gathered
            attrs["scalar"] = round_number(attrs["scalar"])
        return attrs

    def reject(self, names: Iterable[str], known: list[str]) -> None:
        for name in names:
            raise FieldError(name, f"{name} is not a field of this {self.kind}{suggestion(name, known)}")


def _read_op(text: str, ops: dict[str, Op] = _OPS, what: str = "an operation") -> Op:
    if text.lower() not in ops:
        raise ValueError(f"that is not {what}{suggestion(text, [op.name for op in ops.values()])}")
    return ops[text.lower()]


def _read_activation(text: str) -> Op | None:
    return None if is_null(text) else _read_op(text, _ACTIVATIONS, "an activation")


def _read_optional_size(text: str) -> Shape | None:
    return None if is_null(text) else read_size(text)


@lru_cache(maxsize=1024)
def _read_image_size(text: str) -> Shape:
    size = read_size(text)
    if len(size) != 4 or not batch_first(size):
        raise ValueError("must be three numbers, width-height-channels")
    return size


def _read_features(text: str) -> Shape:
    return BATCH, read_integer(text, 1)


@lru_cache(maxsize=256)
def _read_conv_padding(text: str) -> tuple[tuple[int, ...], float]:
    parts = split_parts(text)
    if len(parts) == 1:
        return (read_integer(parts[0]),), 0.0
    if len(parts) != 8:
        raise ValueError("must be eight numbers: a value and a count for up, down, left and right")
    counts = tuple(map(read_integer, parts[1::2]))
    values = {read_number(value) for value, count in zip(parts[::2], counts) if count}
    if len(values) > 1:
        raise ValueError("must have one value on all sides, since they meet at the corners")
    return counts, values.pop() if values else 0.0


def _activation_steps(fields: _Fields) -> list[Step]:
    op = fields.take("act_fun", _read_activation)
    return [(op, fields.attributes(op, ACTIVATION_PREFIX))] if op else []


def _window_steps(fields: _Fields) -> list[Step]:
    if fields.kind is CONV_UNIT:
        attrs = fields.attributes(CONV, skip=("padding", "pad_value"))
        attrs["padding"], attrs["pad_value"] = fields.take("padding", _read_conv_padding)
        letter, layer = "C", [(CONV, attrs)]
    else:
        op = MAX_POOL if fields.take("type", _read_pool_type) == "Max" else AVG_POOL
        letter, layer = "P", [(op, fields.attributes(op))]
        if fields.take("bias_used", read_flag):
            layer.append((PARAMETER, {}))
    norm = []
    if fields.take("bn_used", read_flag):
        norm.append((BATCH_NORM, fields.attributes(BATCH_NORM, NORM_PREFIX)))
    steps = {letter: layer, "B": norm, "A": _activation_steps(fields)}

    def read_order(text: str) -> str:
        if sorted(text.upper()) != sorted(steps):
            raise ValueError(f"must be the letters {letter}, B and A in some order")
        return text.upper()

    return [step for name in fields.take("ope_order", read_order) for step in steps[name]]


def read_body(line: str) -> Body:
    """`line` is a unit without its `OWN_FIELDS`. The steps lack the attributes that out_size implies."""
    fields = _Fields(line)
    read_in_size: Callable[[str], Shape | None]
    read_out_size: Callable[[str], Shape | None]
    if fields.kind is MF_UNIT:
        op = fields.take("name", _read_op)
        read_in_size = _read_optional_size
        read_out_size = _read_optional_size if op is OUTPUT else read_size
        steps = [(op, fields.attributes(op))]
    elif fields.kind is FULL_UNIT:
        read_in_size = read_out_size = _read_features
        steps = [(LINEAR, fields.attributes(LINEAR)), *_activation_steps(fields)]
        if rate := fields.take("dropout", DROPOUT.fields["rate"].read):
            steps.append((DROPOUT, {"rate": rate}))
    else:
        read_in_size = read_out_size = _read_image_size
        steps = _window_steps(fields)
    mode = fields.take("input_mode", _read_mode)
    fields.reject(fields.left, fields.known)
    values = [value for op, attrs in steps for name, value in attrs.items() if op.fields[name].named]
    named = any(is_named(value if isinstance(value, tuple) else [value]) for value in values)
    return Body(fields.kind, mode, read_in_size, read_out_size, tuple(steps), named)
