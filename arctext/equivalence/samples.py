"""The values on which regions are tried. Ordinary ones hide differences, so most of these are not ordinary."""

import math
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from typing import NamedTuple

import torch
from torch import Tensor

from arctext import ops
from arctext.equivalence.execution import DTYPES
from arctext.ops import Node, Shape
from arctext.rules.strided import MOVEMENT

PADDINGS = ("random", "none", "right", "left", "one", "all")

_MAGNITUDES = (0.03, 1e-3, 1e-6, 5.0, 30.0, 1e3, 1e6, 1e9)
_AROUND = (0.5, 0.999, 1.0, 1.001, 2.0, 10.0)  # multiples of a number that a region holds
_MOST_NUMBERS = 16
_OTHER_INTEGERS = (4, 32, 1000)


class Domain(NamedTuple):
    """The values that an input takes."""

    pair: tuple[float, float] | None = None  # a mask's two
    tokens: int | None = None  # how many there are, if it holds tokens


ANY = Domain()


class Trial(NamedTuple):
    name: str  # finishes the sentence "they differ ..."
    style: str = "normal"
    magnitude: float = 1.0
    padding: str = "random"
    number: int = 0  # the integer that stands for padding among tokens
    seed: int = 0

    @property
    def is_small(self) -> bool:
        return self.magnitude < 0.5 or self.style in ("zeros", "mixed")

    @property
    def is_large(self) -> bool:
        return self.magnitude > 10 or self.style == "mixed"


ORDINARY = Trial("on ordinary values")


def trials(floats: Iterable[float], integers: Iterable[int], has_masks: bool, largest: float) -> Iterator[Trial]:
    """Those beyond the ordinary one. `floats` and `integers` are the numbers that a region holds."""
    paddings = cycle(PADDINGS)
    for seed, trial in enumerate(_trials(floats, integers, has_masks, largest), 1):
        padding = trial.padding if trial.style == "normal" and trial.magnitude == 1 else next(paddings)
        yield trial._replace(seed=seed, padding=padding)


def mask_trials(integers: Iterable[int], has_masks: bool) -> Iterator[Trial]:
    for number in islice(sorted({0, *integers}, key=abs), _MOST_NUMBERS) if has_masks else ():
        for padding in PADDINGS:
            yield Trial(
                f"under a mask, or for the integer {number}" if number else "under a mask",
                padding=padding,
                number=number,
            )


def _trials(floats: Iterable[float], integers: Iterable[int], has_masks: bool, largest: float) -> Iterator[Trial]:
    yield Trial("on values between 0 and 1", "unit")
    yield from mask_trials(integers, has_masks)
    for magnitude in _MAGNITUDES:
        if magnitude <= largest:
            yield Trial(f"on values of about {magnitude:g}", magnitude=magnitude)
    yield from [Trial("on values of unlike sizes", "mixed")] * 3
    yield Trial("on whole numbers and zeros", "whole")
    yield Trial("on zeros", "zeros")
    numbers = sorted({abs(number) for number in floats} - {0.0}, key=lambda number: -abs(math.log(number)))
    for number in numbers[:_MOST_NUMBERS]:
        yield Trial(f"on values near {number:g}", "around", number)
        for magnitude in number, math.sqrt(number), 1 / number:
            if not _MAGNITUDES[2] <= magnitude <= _MAGNITUDES[-1] and magnitude < 1e30:
                yield Trial(f"on values of about {magnitude:.1g}", magnitude=10 * magnitude)
                yield Trial(f"on values of about {magnitude:.1g}", magnitude=magnitude / 10)


def sample(shape: Shape, dtype: str, domain: Domain, trial: Trial, generator: torch.Generator) -> Tensor:
    if domain.pair or dtype == ops.BOOL:
        pair = torch.tensor(domain.pair or (0, 1)).to(DTYPES[dtype])
        return pair[is_content(shape, trial.padding, generator).long()]
    if dtype == ops.INT:
        return _integers(shape, domain, trial, generator)
    return _floats(shape, trial, generator)


def is_content(shape: Shape, padding: str, generator: torch.Generator) -> Tensor:
    """False where a row is padded. The first row has the most padding."""
    if padding == "random" or not shape:
        return torch.rand(shape, generator=generator) < 0.6
    length, rows = shape[-1], math.prod(shape[:-1])
    amounts = (length // 2) // (1 + torch.arange(rows)[:, None])
    positions = torch.arange(length).expand(rows, length)
    content = {
        "none": positions >= 0,
        "right": positions < length - amounts,
        "left": positions >= amounts,
        "one": positions == amounts,
        "all": torch.arange(rows)[:, None].expand(rows, length) > 0,
    }
    return content[padding].reshape(shape)


def _integers(shape: Shape, domain: Domain, trial: Trial, generator: torch.Generator) -> Tensor:
    values = torch.randint(domain.tokens or _OTHER_INTEGERS[trial.seed % 3], shape, generator=generator)
    if trial.name == ORDINARY.name:
        return values
    special = torch.full(shape, trial.number)
    if trial.padding == "random":
        special += torch.randint(-1, 2, shape, generator=generator)
    if domain.tokens:
        special = special.clamp(0, domain.tokens - 1)
    return torch.where(is_content(shape, trial.padding, generator), values, special)


def _floats(shape: Shape, trial: Trial, generator: torch.Generator) -> Tensor:
    values = torch.randn(shape, generator=generator).double()
    match trial.style:
        case "unit":
            return values.sigmoid()
        case "whole":
            return values.round()
        case "zeros":
            return torch.zeros_like(values)
        case "mixed":
            return values * 10.0 ** int(torch.randint(-3, 4, (), generator=generator))
        case "around":
            factors = torch.tensor(_AROUND, dtype=torch.float64)[
                torch.randint(len(_AROUND), shape, generator=generator)
            ]
            return values.sign() * factors * trial.magnitude
    return values * trial.magnitude


def input_domain(twins: list[Node], example: Tensor | None) -> Domain:
    """What an input holds, by how the networks read it and by what its example holds. `twins` are its nodes."""
    node, readers = twins[0], [reader for twin in twins for reader in _readers(twin)]
    if node.dtype == ops.BOOL:
        return Domain(pair=(0, 1))
    if tables := [x.attrs["entries"] for x in readers if x.op is ops.EMBEDDING]:
        return Domain(tokens=min(tables))
    held = (
        {0.0} if example is None or example.is_meta or example.numel() > 2**22 else set(example.unique()[:3].tolist())
    )
    if node.dtype == ops.INT:
        numbers = {x.attrs.get(name) for x in readers for name in ("scalar", "min", "max")}
        is_mask = len(node.shape) > 1 and held <= {0, 1} and numbers <= {None, -1, 0, 1}
        return Domain(pair=(0, 1)) if is_mask and not any(x.op in (ops.INDEX, ops.GATHER) for x in readers) else ANY
    if any(x.op.slots for x in readers) or len(held) > 2:
        return ANY
    if min(held) <= -1e4 and max(held) <= 0:
        return Domain(pair=(min(held), 0))
    return Domain(pair=(0, 1)) if held == {0, 1} or (held == {1} and all(map(_could_mask, readers))) else ANY


def _could_mask(reader: Node) -> bool:
    """Whether it compares, inverts or counts its operand, or combines it with another tensor."""
    return reader.dtype != ops.FLOAT or len(reader.inputs) > 1 or reader.op in (ops.SUB, ops.SUM)


def _readers(node: Node) -> Iterator[Node]:
    for user in node.users:
        if user.op in MOVEMENT:
            yield from _readers(user)
        else:
            yield user
