"""Where tensors enter and leave the graph."""

import math
from collections.abc import Callable
from functools import lru_cache

from arctext import limits
from arctext.errors import ShapeError
from arctext.ops import forms, tables
from arctext.ops.core import BOOL, FLOAT, INT, MANY, Attrs, Make, Node, Op
from arctext.ops.fields import EXACT_INTEGERS, Field, choice, number_text
from arctext.ops.shapes import Shape, check_fixed, has_batch, require

DTYPE = choice(FLOAT, INT, BOOL, default=FLOAT)
SIZED = {"size": tuple}


def declared_dtype(attrs: Attrs, dtypes: list[str]) -> str:
    return attrs.get("dtype", FLOAT)


def _declared_size(attrs: Attrs) -> Shape:
    return attrs["size"]


def _learned_size(attrs: Attrs) -> Shape:
    check_fixed(attrs["size"], "learning a value")
    return attrs["size"]


def _read_values(text: str) -> float | str:
    runs = tables.read_runs(text)
    return runs[0][0] if len(runs) == 1 and not runs[0][2] else tables.encode(tables.expand(runs))


@lru_cache(maxsize=64)
def value_summary(values: float | str) -> tuple[int, float, float, bool]:
    """A table's length, least and greatest value, and whether all its values are whole."""
    runs = tables.read_runs(values) if isinstance(values, str) else [(values, 1, 0)]
    ends = [end for first, count, step in runs for end in (first, first + step * (count - 1))]
    return sum(run[1] for run in runs), min(ends), max(ends), all(float(end).is_integer() for end in ends)


def check_representable(values: float | str, dtype: str) -> None:
    require(values == values, "a fixed value is NaN")
    if dtype != FLOAT:
        _, low, high, whole = value_summary(values)
        fits = low >= 0 and high <= 1 if dtype == BOOL else max(-low, high) < EXACT_INTEGERS
        require(whole and fits, f"a fixed value does not fit dtype {dtype}")


def _constant_size(attrs: Attrs) -> Shape:
    values, size = attrs["values"], attrs["size"]
    check_representable(values, attrs["dtype"])
    if isinstance(values, str):
        check_fixed(size, "a table of fixed values")
        if (count := value_summary(values)[0]) != math.prod(size):
            raise ShapeError(f"values has {count} numbers, but out_size holds {math.prod(size)}")
    return size


def _positions_size(attrs: Attrs) -> Shape:
    require(len(attrs["size"]) == 1 and has_batch(attrs["size"]), "out_size must be one batch axis, such as [B]")
    return attrs["size"]


def _output_size(attrs: Attrs, *shapes: Shape) -> Shape:
    if (count := forms.count_tensors(forms.read_form(attrs["form"]))) != len(shapes):
        raise ShapeError(f"form has places for {count} tensor(s), but {len(shapes)} arrive")
    return shapes[0]


def _source(
    name: str, shape: Callable[[Attrs], Shape] = _declared_size, repeatable: bool = False, **fields: Field
) -> Op:
    return Op(name, shape, fields, (0, 0), declared_dtype, SIZED, repeatable=repeatable)


INPUT = _source("Input", at=Field(forms.read_path, forms.path_text, (0,)), dtype=DTYPE)
PARAMETER = _source("Parameter", _learned_size)
STATISTIC = _source("Statistic", _learned_size)
NOISE = _source("Noise", distribution=choice("Normal", "Uniform"))
# `values` is the one number that fills the tensor, or a table's text.
CONSTANT = _source(
    "Constant",
    _constant_size,
    repeatable=True,
    dtype=DTYPE,
    values=Field(_read_values, lambda values: values if isinstance(values, str) else number_text(values)),
)
POSITIONS = Op("Positions", _positions_size, {}, (0, 0), lambda attrs, dtypes: INT, SIZED)
OUTPUT = Op(
    "Output",
    _output_size,
    {"form": Field(lambda text: forms.form_text(forms.read_form(text)), str, "*")},
    (1, MANY),
    lambda attrs, dtypes: dtypes[0],
    repeatable=False,
)


def fill_of(node: Node) -> float | None:
    """The number that fills a uniform constant."""
    return node.attrs["values"] if node.op is CONSTANT and not isinstance(node.attrs["values"], str) else None


def filled(make: Make, like: Node, value: float) -> Node:
    return make(CONSTANT, size=like.shape, dtype=like.dtype, values=value)


def check_table_sizes(nodes: list[Node]) -> None:
    sizes = (math.prod(node.shape) for node in nodes if node.op is CONSTANT and fill_of(node) is None)
    limits.check(sum(sizes), limits.FIXED_VALUES, "fixed values")
