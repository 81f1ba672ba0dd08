"""An input as the command line spells it, in `--input` and `--at`."""

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from arctext import limits
from arctext.errors import ArcTextError, suggestion
from arctext.sizes.terms import NAME, NAMED_SIZE

DTYPES = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "uint8", "bool")

_DTYPE_NAMES = {"float": "float32", "half": "float16", "double": "float64", "long": "int64", "int": "int64"}
_FIXED_VALUE = re.compile(r"True|False|None|-?\d{1,12}\.\d{0,20}(e-?\d{1,2})?")
_NUMBER = re.compile("[0-9]{1,12}")
_NAME_AND_VALUE = re.compile(rf"\s*({NAME.pattern})\s*=\s*({_NUMBER.pattern})\s*")


class InputSpec(NamedTuple):
    """One `--input`."""

    size: tuple[int | str, ...]  # without the batch, in torch's order; a string is a named size
    dtype: str | None = None
    name: str | None = None  # for a keyword argument
    batch_axis: int | None = None  # where the user put the batch; if nowhere, it is first
    value: str | None = None  # the literal that stands in place of a tensor, as in `causal=True`

    def __str__(self) -> str:
        text = self.value or "x".join(map(str, self.with_batch())) or "B"
        if self.name:
            text = f"{self.name}={text}"
        if self.dtype:
            text = f"{text}:{self.dtype}"
        return text

    def fixed_size(self) -> tuple[int, ...]:
        for n in self.size:
            if isinstance(n, str):
                raise ArcTextError(f"only a model can be described with a named size such as {n}; give a number")
        return tuple(map(int, self.size))

    def with_batch(self) -> tuple[int | str, ...]:
        """The size as `input_size` takes it."""
        if self.batch_axis is None:
            return self.size
        return (*self.size[: self.batch_axis], "B", *self.size[self.batch_axis :])


def parse_input(text: str) -> InputSpec:
    """`3x32x32`; `128:int64` with a dtype; `5xBx6` or `B` with the batch; `mask=128` or `causal=True` by keyword."""
    name, _, rest = (part.strip() for part in text.rpartition("="))
    if "=" in text and not name.isidentifier():
        raise ArcTextError(f"an input's name is a parameter of forward, as in mask=128, not {name[:40]!r}")
    if name and _FIXED_VALUE.fullmatch(rest):
        return InputSpec((), name=name, value=repr(ast.literal_eval(rest)))

    sizes, _, dtype = rest.partition(":")
    axes = _split_axes(sizes)
    batch_axis = None
    if "B" in axes:
        batch_axis = axes.index("B")
        del axes[batch_axis]
    if not all(map(_is_size, axes)):
        raise ArcTextError(
            f"an input size is positive numbers without the batch, such as 3x32x32, not {text[:40]!r}. "
            "One B may stand for the batch, as in 5xBx6, and other capitals for sizes that stay free, as in 3xHxW"
        )
    limits.check(len(axes) + 1, limits.RANK, "axes")
    size = tuple(int(axis) if axis.isdigit() else axis for axis in axes)
    return InputSpec(size, _parse_dtype(dtype), name or None, batch_axis)


def _split_axes(sizes: str) -> list[str]:
    """A capital X separates axes too, unless it may be part of a name."""
    has_names = "x" in sizes and re.search("[AC-WYZ]", sizes)
    times = "x" if has_names else "xX"
    bare = sizes.strip().strip("()[]").strip().removesuffix(",")
    return re.split(rf"\s*[{times}\u00d7*,]\s*", bare)


def _is_size(axis: str) -> bool:
    if _NUMBER.fullmatch(axis):
        return int(axis) > 0
    return bool(NAMED_SIZE.fullmatch(axis))


def _parse_dtype(text: str) -> str | None:
    dtype = text.strip().lower().removeprefix("torch.")
    dtype = _DTYPE_NAMES.get(dtype, dtype)
    if dtype and dtype not in DTYPES:
        raise ArcTextError(f"the dtype {dtype[:20]!r} is not one of {', '.join(DTYPES)}{suggestion(dtype, DTYPES)}")
    return dtype or None


def parse_sizes(texts: Sequence[str]) -> tuple[tuple[str, int], ...]:
    """`H=256,W=320`, in one text or several."""
    parts = [part for text in texts for part in text.split(",")]
    sizes = []
    for part in parts:
        match = _NAME_AND_VALUE.fullmatch(part)
        if not match:
            raise ArcTextError(f"--at takes values for named sizes, such as H=256,W=320, not {','.join(parts)[:40]!r}")
        sizes.append((match[1], int(match[2])))
    return tuple(sizes)
