"""Where tensors enter and leave the graph."""

import math
from collections.abc import Callable
from dataclasses import replace

from arctext import limits
from arctext.errors import ShapeError
from arctext.graph.fields import EXACT_FLAG, EXACT_INTEGERS, Field, choice, number_text, read_formula
from arctext.graph.node import Node
from arctext.graph.op import BOOL, FLOAT, INT, MANY, Attrs, Op
from arctext.graph.shapes import Shape, axis_text, batched, check_fixed, is_free, require
from arctext.graph.wiring import WHOLE_NODE, Wiring
from arctext.ops import fixed_values, forms
from arctext.ops.wirings import (
    numbered,
)

DTYPE = choice(FLOAT, INT, BOOL, default=FLOAT)
SIZED: dict[str, Callable[[Shape], Shape]] = {"size": tuple}


def declared_dtype(attrs: Attrs, dtypes: list[str]) -> str:
    return attrs.get("dtype", FLOAT)


def _declared_size(attrs: Attrs) -> Shape:
    return attrs["size"]


def _learned_size(attrs: Attrs) -> Shape:
    check_fixed(attrs["size"], "learning a value")
    return attrs["size"]


def _read_values(text: str) -> float | str:
    length, low, _, _ = fixed_values.summary(text)
    return low if length == 1 else text


def check_representable(values: float | str, dtype: str) -> None:
    require(values == values, "a fixed value is NaN")
    if dtype != FLOAT:
        _, low, high, whole = fixed_values.summary(values)
        fits = low >= 0 and high <= 1 if dtype == BOOL else max(-low, high) < EXACT_INTEGERS
        require(whole and fits, f"a fixed value does not fit dtype {dtype}")


def _constant_size(attrs: Attrs) -> Shape:
    values, size = attrs["values"], attrs["size"]
    check_representable(values, attrs["dtype"])
    if isinstance(values, str):
        check_fixed(size, "a table of fixed values")
        count = fixed_values.summary(values).length
        if count != math.prod(size):
            raise ShapeError(f"values has {count} numbers, but out_size holds {math.prod(size)}")
    return size


def _positions_size(attrs: Attrs) -> Shape:
    require(len(attrs["size"]) == 1 and is_free(attrs["size"]), "out_size must be one batch axis, such as [B]")
    return attrs["size"]


def _number_size(attrs: Attrs) -> Shape:
    require(not batched(attrs["value"]), "it computes with the batch size as a number")
    require(is_free((attrs["value"],)), "value must depend on a named size")
    return ()


def _output_size(attrs: Attrs, *shapes: Shape) -> Shape:
    count = forms.count_tensors(forms.read_form(attrs["form"]))
    if count != len(shapes):
        raise ShapeError(f"form has places for {count} tensor(s), but {len(shapes)} arrive")
    return shapes[0]


def _learned_wiring(node: Node) -> Wiring:
    labels = numbered(len(node.shape))
    return Wiring(result=labels, slots={WHOLE_NODE: labels})


def _constant_wiring(node: Node) -> Wiring:
    """One number is the same in any order, and a table is not."""
    return Wiring() if is_table(node) else Wiring(result=numbered(len(node.shape)))


def _learned(name: str) -> Op:
    return replace(_source(name), shape=_learned_size, wiring=_learned_wiring)


def _source(name: str, **fields: Field) -> Op:
    return Op(name, _declared_size, fields, (0, 0), declared_dtype, family="source", implied=SIZED, repeatable=False)


# `holds` is the conditions on the named sizes, which `arctext.sizes.conditions` reads and writes.
INPUT = _source("Input", at=Field(forms.read_path, forms.path_text, (0,)), dtype=DTYPE, holds=Field(str, str, ""))
PARAMETER = _learned("Parameter")
STATISTIC = _learned("Statistic")
NOISE = _source("Noise", distribution=choice("Normal", "Uniform"))
# `values` is the one number that fills the tensor, or a table's text.
_VALUES = Field(_read_values, lambda values: values if isinstance(values, str) else number_text(values))
CONSTANT = Op(
    "Constant",
    _constant_size,
    {"dtype": DTYPE, "values": _VALUES} | EXACT_FLAG,
    (0, 0),
    declared_dtype,
    family="source",
    implied=SIZED,
    wiring=_constant_wiring,
)
POSITIONS = Op("Positions", _positions_size, {}, (0, 0), lambda attrs, dtypes: INT, family="source", implied=SIZED)
SIZE = Op(
    "Size",
    _number_size,
    {"value": Field(read_formula, axis_text, named=True)},
    (0, 0),
    lambda attrs, dtypes: INT,
    family="source",
)
OUTPUT = Op(
    "Output",
    _output_size,
    {"form": Field(lambda text: forms.form_text(forms.read_form(text)), str, "*")},
    (1, MANY),
    lambda attrs, dtypes: dtypes[0],
    family="output",
    repeatable=False,
)


def is_table(node: Node) -> bool:
    return node.op is CONSTANT and isinstance(node.attrs["values"], str)


def fill_of(node: Node) -> float | None:
    """The number that fills a constant, if one does and rules may round it or merge it with others."""
    if node.op is not CONSTANT or node.attrs["exact"] or isinstance(node.attrs["values"], str):
        return None
    return node.attrs["values"]


def check_table_sizes(nodes: list[Node]) -> None:
    sizes = (math.prod(node.shape) for node in nodes if node.op is CONSTANT and is_table(node))
    limits.check(sum(sizes), limits.FIXED_VALUES, "fixed values")
