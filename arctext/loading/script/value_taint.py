"""Follows the values that a skipped line would have changed without naming them.

Training changes weights, and a line that draws random numbers changes every later draw. Neither matters to the text,
until a mask or a width is made from such a value. So taint passes from a tensor to all that is computed from it, and
no Python number may be taken from a tainted tensor or generator.
"""

import random
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from arctext.loading.script.libraries import ZOOS, Callee
from arctext.loading.script.skips import Skip
from arctext.loading.script.sources import Sources
from arctext.pytorch.state.model_state import written_by

_GENERATORS = ("torch", "numpy", "random")
_STATE_READERS: dict[str, Callable[[], Any]] = {
    "numpy": lambda: [np.asarray(part).tobytes() for part in np.random.get_state()],
    "random": random.getstate,
}
_IGNORES_VALUES = re.compile(r"(zeros|ones|empty|full)_like|new_(zeros|ones|empty|full)|__get__")
_READS_ONLY_THE_FIRST = re.compile(r"to|(type|view|reshape|expand)_as")
_REVEALS_VALUES = re.compile(
    r"item|tolist|numpy|__(array|bool|int|float|index)__|nonzero|argwhere|masked_select|unique"
)
_INITIALISING_MODULES = ("torch.nn.init", "timm.layers.weight_init", "transformers.initialization")
_INITIALISERS = ("reset_parameters", "_reset_parameters", "init_weights", "_init_weights")  # in torch and the zoos


class TaintedValues:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.memory: WeakKeyDictionary[torch.UntypedStorage, Skip] = WeakKeyDictionary()
        self.numbers: dict[tuple[nn.Module, str], Skip] = {}  # attributes, such as a count of steps
        self.generators: dict[str, Skip] = {}  # those that were seeded, with a line that was skipped since
        self._seeded: set[str] = set()
        self._last_states: dict[str, Any] = {}

    # Random numbers

    def note_seed(self, generator: str) -> None:
        self._seeded.add(generator)
        self.generators.pop(generator, None)

    def taint_generators(self, skip: Skip, may_seed: bool) -> None:
        """Only a seeded generator can be tainted: without a seed, one draw is as good as another."""
        if may_seed:
            self._seeded.update(_GENERATORS)
        for generator in self._seeded:
            self.generators.setdefault(generator, skip)
        self.new_draw()  # earlier draws were sound

    def new_draw(self) -> Skip | None:
        """The taint of Python's or NumPy's generator, if it was drawn from since the last call."""
        taint = None
        for name in _STATE_READERS.keys() & self.generators.keys():
            state = _STATE_READERS[name]()
            if state != self._last_states.get(name):
                self._last_states[name] = state
                taint = self.generators[name]
        return taint

    # Tensors

    def taint(self, tensors: Iterable[Any], skip: Skip) -> None:
        for storage in map(storage_of, tensors):
            if storage is not None:
                self.memory.setdefault(storage, skip)

    def follow(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], call: Callable[[], Any]
    ) -> tuple[Any, Skip | None]:
        """Makes a torch call. Returns its result, and the taint if that now reaches a number or a size."""
        name = func.__name__
        generator_taint = self.generators.get("torch")
        if not (generator_taint or self.memory) or _IGNORES_VALUES.fullmatch(name):
            return call(), None

        state_before = torch.get_rng_state() if generator_taint else None
        result = call()
        if state_before is not None and not torch.equal(state_before, torch.get_rng_state()):
            taint = generator_taint
        elif _READS_ONLY_THE_FIRST.fullmatch(name):
            taint = self._taint_in(args[:1])
        else:
            taint = self._taint_in((args, kwargs))
        if not taint:
            return result, None

        self.taint([*tree_leaves(result), written_by(func, args, kwargs)], taint)
        if self._reveals_values(name, args, result) and not self._is_initialising():
            return result, taint
        return result, None

    def _taint_in(self, values: Any) -> Skip | None:
        for storage in map(storage_of, tree_leaves(values)):
            if storage is not None and storage in self.memory:
                return self.memory[storage]
        return None

    def _reveals_values(self, name: str, args: tuple[Any, ...], result: Any) -> bool:
        """Whether the call's result is a Python value, or has a size that depends on values."""
        if name == "__getitem__":
            masks = [x for x in tree_leaves(args[1]) if getattr(x, "dtype", None) is torch.bool]
            if self._taint_in(masks):
                return True
        makes_count = _is_count(result) and not any(map(_is_count, args))  # copying a model's counter makes none
        finds_indices = name == "where" and len(args) == 1
        return makes_count or finds_indices or bool(_REVEALS_VALUES.fullmatch(name))

    def _is_initialising(self) -> bool:
        """Whether a known library is giving parameters their first values."""
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            if frame.f_code.co_filename in self._sources.trees:
                return False
            running = Callee(str(frame.f_globals.get("__name__")), frame.f_code.co_name)
            is_initialiser = running.is_in(("torch", *ZOOS)) and running.name in _INITIALISERS
            if is_initialiser or running.is_in(_INITIALISING_MODULES):
                return True
        return False


def storage_of(value: Any) -> torch.UntypedStorage | None:
    """Taint belongs to the memory, so that views share it."""
    if not isinstance(value, Tensor) or torch.nn.parameter.is_lazy(value):
        return None
    if value.is_meta or not torch._C._has_storage(value):
        return None
    return value.untyped_storage()


def _is_count(value: Any) -> bool:
    """A tensor of one whole number can serve as a size, with no further call."""
    return isinstance(value, Tensor) and value.numel() == 1 and not value.is_floating_point()
