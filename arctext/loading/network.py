"""Networks as the command line names them: a .arc file, `-`, `model.py[:name]`, `package.module:name` or a zoo's."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from arctext import limits
from arctext.architecture import Architecture, load, parse
from arctext.errors import ArcTextError, suggestion
from arctext.files import decode, read_text

if TYPE_CHECKING:
    from torch import nn

    from arctext.pytorch.capture.arguments import Arguments

ZOOS = ("torchvision", "timm")
DTYPES = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "uint8", "bool")

_DTYPE_NAMES = {"float": "float32", "half": "float16", "double": "float64", "long": "int64", "int": "int64"}
_MODEL = re.compile(r"(?P<home>.+?\.py)(?::(?P<name>.+))?|(?P<module>[A-Za-z_][\w.]+):(?P<member>.+)", re.I | re.S)


class InputSpec(NamedTuple):
    size: tuple[int, ...]  # without the batch, in torch's order
    dtype: str | None = None

    def __str__(self) -> str:
        return "x".join(map(str, self.size)) + (f":{self.dtype}" if self.dtype else "")


@dataclass(frozen=True)
class Options:
    """How to describe a model. A text takes none of this."""

    inputs: tuple[InputSpec, ...] = ()
    settings: tuple[str, ...] = ()  # `attribute=value`
    training: bool = False
    initialised: bool = False  # a zoo's model needs real initial weights, which describing alone does not
    report: Callable[[str], None] = lambda note: None  # hears which model and which size were chosen, and why
    command: Callable[[str], str] = lambda arguments: f"arctext describe {arguments}"  # for messages, ready to paste


@dataclass(frozen=True)
class Network:
    architecture: Architecture
    model: nn.Module | None = None
    arguments: Arguments | None = None


def parse_input(text: str) -> InputSpec:
    """`3x32x32`, or `128:int64` with a dtype."""
    sizes, _, dtype = text.lower().partition(":")
    parts = re.split(r"\s*[x\u00d7*,]\s*", sizes.strip().strip("()[]").strip().removesuffix(","))
    if not all(re.fullmatch("[0-9]{1,12}", part) and int(part) for part in parts):
        raise ArcTextError(f"an input size is positive numbers without the batch, such as 3x32x32, not {text[:40]!r}")
    limits.check(len(parts) + 1, limits.RANK, "axes")
    dtype = dtype.strip().removeprefix("torch.")
    if (dtype := _DTYPE_NAMES.get(dtype, dtype)) and dtype not in DTYPES:
        raise ArcTextError(f"the dtype {dtype[:20]!r} is not one of {', '.join(DTYPES)}{suggestion(dtype, DTYPES)}")
    return InputSpec(tuple(map(int, parts)), dtype or None)


def is_model(source: str) -> bool:
    """Whether reading the source runs Python code."""
    return bool(_MODEL.fullmatch(source)) and (source.lower().endswith(".py") or not os.path.isfile(source))


def read_stdin() -> bytes:
    return sys.stdin.buffer.read(limits.TEXT_BYTES + 1)


def open_network(source: str, options: Options | None = None) -> Network:
    if source == "-":
        return Network(parse(decode(read_stdin(), "<stdin>"), "<stdin>"))
    if not (is_model(source) and (match := _MODEL.fullmatch(source))):
        is_json = source.lower().endswith(".json")
        return Network(Architecture.from_json(read_text(source)) if is_json else load(source))
    if match["home"] and not os.path.isfile(match["home"]):
        raise ArcTextError(f"cannot read {match['home']}: No such file")

    from arctext.loading.open_model import open_model

    return open_model(match["home"] or match["module"], match["name"] or match["member"], options or Options())
