"""What the user says about a model, and the network that comes back. Nothing here imports torch."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from arctext import limits
from arctext.architecture import Architecture
from arctext.errors import ArcTextError, suggestion
from arctext.sizes.terms import NAME, NAMED_SIZE

if TYPE_CHECKING:
    from torch import Tensor, nn

    from arctext.pytorch.capture.arguments import Arguments

ZOOS = ("torchvision", "timm")
HUB = "hf"
DTYPES = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "uint8", "bool")

_DTYPE_NAMES = {"float": "float32", "half": "float16", "double": "float64", "long": "int64", "int": "int64"}
_FIXED_VALUE = re.compile(r"True|False|None|-?\d{1,12}\.\d{0,20}(e-?\d{1,2})?")


class InputNeededError(ArcTextError):
    """A model's input was not given, and could not be found."""


class InputSpec(NamedTuple):
    """One `--input`."""

    size: tuple[int | str, ...]  # without the batch, in torch's order; a string is a named size
    dtype: str | None = None
    name: str | None = None  # for a keyword argument
    batch_axis: int | None = None  # where the user put the batch; if nowhere, it is first
    value: str | None = None  # the literal that stands in place of a tensor, as in `causal=True`

    def __str__(self) -> str:
        text = self.value or "x".join(map(str, self.with_batch())) or "B"
        return (f"{self.name}=" if self.name else "") + text + (f":{self.dtype}" if self.dtype else "")

    def fixed_size(self) -> tuple[int, ...]:
        if names := [n for n in self.size if isinstance(n, str)]:
            raise ArcTextError(f"only a model can be described with a named size such as {names[0]}; give a number")
        return tuple(map(int, self.size))

    def with_batch(self) -> tuple[int | str, ...]:
        """The size as `input_size` takes it."""
        axis = self.batch_axis
        return self.size if axis is None else (*self.size[:axis], "B", *self.size[axis:])


@dataclass(frozen=True)
class Options:
    """How to describe a model. A text takes only `simplify`, `inference`, `at` and `one_size`."""

    inputs: tuple[InputSpec, ...] = ()
    settings: tuple[str, ...] = ()  # `attribute=value`
    training: bool = False
    initialised: bool = False  # a zoo's model needs real initial weights, which describing alone does not
    overwritten: bool = False  # a checkpoint will replace all its weights, so a zoo's model needs none after all
    report: Callable[[str], None] = lambda note: None  # hears which model and which size were chosen, and why
    script_arguments: tuple[str, ...] = ()  # what a model file sees as its command line
    neighbours_inputs: tuple[InputSpec, ...] = ()  # those of the network beside it, for a file that declares none
    command_line: tuple[str, ...] = ()  # as it was typed, from the program's name on
    simplify: bool = False
    inference: bool = False  # as in `arctext.simplify`
    part: tuple[str, ...] = ()  # the modules to describe in place of the whole model
    at: tuple[tuple[str, int], ...] = ()  # values for the named sizes
    one_size: bool = False  # the command cannot work on named sizes, which then take their stated values
    pretrained: bool = False  # a hub's model needs its published weights
    arguments: Arguments | None = None  # an example from Python, in place of `inputs`
    arguments_for: Callable[[nn.Module], Arguments] | None = None  # makes them once the model is there
    with_mask: bool = True  # a hub's model takes its attention mask

    def command(self, typed: str, source: str, inputs: Sequence[object] = ()) -> str:
        """The user's command, ready to paste, with `source` where `typed` stood and with other inputs."""
        words = list(self.command_line or ("arctext", "describe", typed))
        position = next((index for index, word in enumerate(words) if word.strip() == typed.strip()), None)
        if position is None:  # the name came from a folder or a pattern
            words = ["arctext", "describe", typed]
            position = 2
        words[position] = source
        if inputs:
            dropped = {index + step for index, word in enumerate(words) if word == "--input" for step in (0, 1)}
            words = [x for index, x in enumerate(words) if index not in dropped and not x.startswith("--input=")]
        end = words.index("--") if "--" in words else len(words)
        words[end:end] = [word for spec in inputs for word in ("--input", str(spec))]
        return shlex.join(words)


@dataclass(frozen=True)
class Network:
    architecture: Architecture
    model: nn.Module | None = None
    arguments: Arguments | None = None
    inputs: tuple[InputSpec, ...] = ()  # if the arguments were made from sizes
    named: Architecture | None = None  # the text whose sizes were fixed to give `architecture`; weights have its keys

    def weights(self, options: Options) -> dict[str, Tensor]:
        """Its learned values, with the keys of `arctext.weights`. `options` are those that it was opened with."""
        if self.model is None or self.arguments is None:
            raise ArcTextError("a text holds no weights; name the model that it describes")

        from arctext.loading.script.confinement import confined
        from arctext.pytorch.extraction import weights

        args, kwargs = self.arguments
        extract = partial(
            weights,
            self.model,
            args,
            kwargs=kwargs,
            training=options.training,
            simplify=options.simplify,
            inference=options.inference,
        )
        return confined(extract)


def parse_input(text: str) -> InputSpec:
    """`3x32x32`; `128:int64` with a dtype; `5xBx6` or `B` with the batch; `mask=128` or `causal=True` by keyword."""
    name, _, rest = (part.strip() for part in text.rpartition("="))
    if "=" in text and not name.isidentifier():
        raise ArcTextError(f"an input's name is a parameter of forward, as in mask=128, not {name[:40]!r}")
    if name and _FIXED_VALUE.fullmatch(rest):
        return InputSpec((), name=name, value=repr(ast.literal_eval(rest)))
    sizes, _, dtype = rest.partition(":")
    times = "x" if "x" in sizes and re.search("[AC-WYZ]", sizes) else "xX"  # a name may hold an X
    parts = re.split(rf"\s*[{times}\u00d7*,]\s*", sizes.strip().strip("()[]").strip().removesuffix(","))
    batch_axis = next((axis for axis, part in enumerate(parts) if part == "B"), None)
    if batch_axis is not None:
        del parts[batch_axis]
    if not all((re.fullmatch("[0-9]{1,12}", part) and int(part)) or NAMED_SIZE.fullmatch(part) for part in parts):
        raise ArcTextError(
            f"an input size is positive numbers without the batch, such as 3x32x32, not {text[:40]!r}. "
            "One B may stand for the batch, as in 5xBx6, and other capitals for sizes that stay free, as in 3xHxW"
        )
    limits.check(len(parts) + 1, limits.RANK, "axes")
    dtype = dtype.strip().lower().removeprefix("torch.")
    if (dtype := _DTYPE_NAMES.get(dtype, dtype)) and dtype not in DTYPES:
        raise ArcTextError(f"the dtype {dtype[:20]!r} is not one of {', '.join(DTYPES)}{suggestion(dtype, DTYPES)}")
    return InputSpec(
        tuple(int(part) if part.isdigit() else part for part in parts), dtype or None, name or None, batch_axis
    )


def parse_sizes(texts: Sequence[str]) -> tuple[tuple[str, int], ...]:
    """`H=256,W=320`, in one text or several."""
    parts = [part for text in texts for part in text.split(",")]
    found = [re.fullmatch(rf"\s*({NAME.pattern})\s*=\s*([0-9]{{1,12}})\s*", part) for part in parts]
    if not all(found):
        raise ArcTextError(f"--at takes values for named sizes, such as H=256,W=320, not {','.join(parts)[:40]!r}")
    return tuple((match[1], int(match[2])) for match in found if match)
