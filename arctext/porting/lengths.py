"""The sizes at which two models are compared, beyond the first.

A window, a table's end or a branch shows only past some length. A description at a named size tells where: its
conditions have the branches, and its arithmetic on positions has the windows.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from torch import Tensor, nn

from arctext.architecture import Architecture
from arctext.diffing.telling_sizes import LONG, LONGEST, SHORT, numbers_beside_positions
from arctext.editing.specialise import specialised
from arctext.errors import ArcTextError, LimitError, MisfitError
from arctext.learned.captured import Captured
from arctext.porting.calls import Calls, Path
from arctext.pytorch.capture.arguments import Arguments, batch_axis, named_axes, with_named_axes
from arctext.pytorch.capture.describe import capture
from arctext.pytorch.source.locate import ModelError
from arctext.pytorch.state.model_state import ModelState
from arctext.pytorch.trials import random_arguments, run

Sizes = dict[str, int]

_LADDER = (1, 2, 100, 520, 1100, 2100, 4200, 8400, 33_000)  # for a model that has no text at a named size
_LONGEST_FOR_DRIFT = 2**12  # a model's last length is tried if it is no longer than this
_ROUND = 256  # for a model that takes only multiples of some length
_MOST_SIZES = 16  # for one name
_MOST_NAMED_TEXTS = 4
_NAMES = "LTUVW"


class UnknownAtSizeError(ArcTextError):
    """A model takes a size, and cannot be described there."""


def with_named_lengths(calls: Calls) -> Calls:
    """Names the length of tokens, masks and sequences, since a model that takes them is meant for other lengths too."""
    tensors = calls.source.tensors()
    if calls.source.named_sizes():
        return calls
    sequences = [x for x in tensors if _is_tokens(x)] or [x for x in tensors if x.dim() == 3 and not batch_axis(x)]
    names = dict(zip(dict.fromkeys(x.shape[1] for x in sequences), _NAMES))

    def named(tensor: Tensor, path: Path) -> Tensor:
        is_sequence = tensor.dim() in (2, 3) and not batch_axis(tensor) and tensor.shape[1] in names
        return with_named_axes(tensor, {1: names[tensor.shape[1]]}) if is_sequence else tensor

    return calls.with_source(calls.source.replace_tensors(named))


def has_tokens(arguments: Arguments) -> bool:
    return any(map(_is_tokens, arguments.tensors()))


def _is_tokens(tensor: Tensor) -> bool:
    return tensor.dim() == 2 and not tensor.is_floating_point() and not batch_axis(tensor)


def sequence_names(arguments: Arguments) -> set[str]:
    """The named sizes that stand alone in their tensors, unlike an image's sides."""
    every = [set(named_axes(x).values()) for x in arguments.tensors()]
    return set().union(*every).difference(*[names for names in every if len(names) > 1])


def small_sizes(arguments: Arguments, arch: Architecture) -> Sizes:
    """Values for a text's named sizes: short sequences, and any other size as the text states it."""
    return arch.sizes_near(dict.fromkeys(sequence_names(arguments) & arch.sizes.keys(), SHORT))


class Describer:
    """Describes one model at any sizes. A text with named sizes serves for all at which it holds."""

    def __init__(self, model: nn.Module, arguments: Arguments, training: bool) -> None:
        self.model, self.arguments, self.training = model, arguments, training
        self.named: list[Captured] = []
        self._attempts = 0

    def plainly(self, sizes: Sizes) -> Captured:
        return self._capture(sizes, keep_names=False)

    def _capture(self, sizes: Sizes, keep_names: bool) -> Captured:
        args, kwargs = self.arguments.at_sizes(self.arguments.named_sizes() | sizes, keep_names)
        return capture(self.model, args, kwargs=kwargs, training=self.training)

    def learn(self, sizes: Sizes) -> None:
        """Describes the model with named sizes, on the path that it takes at these."""
        if self._attempts < _MOST_NAMED_TEXTS and self.arguments.named_sizes():
            self._attempts += 1
            with suppress(ArcTextError):
                self.named.append(self._capture(sizes, keep_names=True))

    def takes_any(self, name: str, sizes: Sizes) -> bool:
        """Whether it takes a neighbouring length. One that is made for one length may take its multiples by chance."""
        with suppress(UnknownAtSizeError):
            return any(self.at(sizes | {name: size}) for size in (sizes[name] + 1, sizes[name] - 1) if size > 1)
        return False

    def at(self, sizes: Sizes) -> Captured | None:
        """None if the model does not take these sizes."""
        if known := self._from_named(sizes):
            return known
        if self.named and min(sizes.values()) > 1:
            self.learn(sizes)
            if known := self._from_named(sizes):
                return known
        try:
            return self.plainly(sizes)
        except (ModelError, MisfitError):
            return None
        except ArcTextError as error:
            if not isinstance(error, LimitError) and self._fails_at(sizes):
                return None
            raise UnknownAtSizeError(str(error)) from None

    def _fails_at(self, sizes: Sizes) -> bool:
        arguments = self.arguments.at_sizes(self.arguments.named_sizes() | sizes, keep_names=False)
        try:
            run(self.model, random_arguments(arguments, ModelState(self.model).float_dtype, batch=1), self.training)
        except ModelError:
            return True
        return False

    def _from_named(self, sizes: Sizes) -> Captured | None:
        for arch, weights in self.named:
            with suppress(ArcTextError, KeyError):
                return Captured(specialised(arch, {name: sizes[name] for name in arch.sizes}, weights), weights)
        return None


class Size(NamedTuple):
    value: int
    is_needed: bool  # a text says that a model behaves otherwise there, so it will not do to pass over it


def sizes_to_try(describers: tuple[Describer, Describer], name: str, base: Sizes, given: int) -> Iterator[Size]:
    """Values for one name, in ascending order. Describing at one may bring up more."""
    tried = {base[name]}
    while len(tried) <= _MOST_SIZES:
        texts = [x.architecture for describer in describers for x in describer.named]
        needed = {size for arch in texts for size in _beyond_conditions(arch, name)}
        windows = [number + 2 for arch in texts for number in numbers_beside_positions(arch)]
        step = _ROUND if any(f"{name}%" in condition for arch in texts for condition in arch.conditions) else 1
        if max(windows, default=0) > base[name]:
            needed.add(math.ceil(max(windows) / step) * step)

        if name not in sequence_names(describers[0].arguments):
            others = {2 * base[name]}
        elif all(describer.named for describer in describers):
            limits = [limit for arch in texts for limit in _upper_limits(arch, name) if limit <= _LONGEST_FOR_DRIFT]
            others = {*limits, *([] if any(limit >= LONG for limit in limits) else [math.ceil(LONG / step) * step])}
        else:
            others = {*_LADDER, given}
        waiting = [size for size in (needed | others) - tried if 0 < size <= LONGEST]
        if not waiting:
            return
        tried.add(min(waiting))
        yield Size(min(waiting), min(waiting) in needed)


def _upper_limits(arch: Architecture, name: str) -> list[int]:
    return [int(x.removeprefix(f"{name}<=")) for x in arch.conditions if re.fullmatch(rf"{name}<=\d+", x)]


def _beyond_conditions(arch: Architecture, name: str) -> Iterator[int]:
    """Sizes at which a condition fails. Past an upper limit there are two, since paths often meet where they part."""
    for limit in _upper_limits(arch, name):
        yield limit + 1
        yield limit + limit // 8 + 2
    for condition in arch.conditions:
        if found := re.fullmatch(rf"{name}(>=|!=)(\d+)", condition):
            yield from [1, int(found[2]) - 1] if found[1] == ">=" else [int(found[2])]
        elif re.search(rf"\b{name}\b", condition) and not re.fullmatch(rf"{name}<=\d+", condition):
            yield arch.sizes[name] + 1
            yield from (int(number) + 1 for number in re.findall(r"\d{2,}", condition))
