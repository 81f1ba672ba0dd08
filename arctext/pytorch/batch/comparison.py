"""Checks that a text also holds where its recording is in doubt: at small batches, and in any memory layout."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from arctext.errors import ArcTextError, UnsupportedError
from arctext.graph.weight_expressions import held_tensors
from arctext.learned.captured import Captured
from arctext.learned.slots import held_weights, learned_tensors
from arctext.ops import BATCH
from arctext.pytorch.build import build, build_without_weights
from arctext.pytorch.capture.arguments import Arguments, Replace
from arctext.pytorch.perturbing import perturbed
from arctext.pytorch.source.locate import ModelError
from arctext.pytorch.state.model_state import ModelState
from arctext.pytorch.trials import TOLERANCE, least_error, random_arguments, run, squeezed_error
from arctext.rules.simplifying.pipeline import simplify

_LAYOUT_FLIPS = ([True], [True, False], [False, True])
_MOST_FILLED = 300_000_000  # learned values


@dataclass
class Comparison:
    """Of a model with its text. They are described with plain integers, and are run only if those texts differ."""

    model: Any
    arguments: Arguments
    captured: Captured
    training: bool
    sizes: Mapping[str, int]  # the values at which the named sizes were recorded
    capture_at: Callable[..., Captured]

    def check_batches(self, doubts: Mapping[int, str]) -> None:
        for batch in sorted(doubts):
            if not (self._is_described_alike(batch) or self._agrees(batch, self.sizes)):
                sizes = "".join(f" and {name}={size}" for name, size in self.sizes.items())
                raise _refusal(f"takes another path for a batch of {batch}{sizes}", doubts[batch])

    def check_layouts(self, place: str) -> None:
        """If the answers to `is_contiguous` show in the text, the true ones must give the same values."""
        if all(map(self._ignores_layout, _LAYOUT_FLIPS)):
            return
        batches = {1, 2, self.arguments.batch_size()}
        for sizes in self._telling_sizes():
            if not all(self._agrees(batch, sizes) for batch in batches) or not self._agrees(2, sizes, _strided):
                raise _refusal("takes another path for another memory layout", place)

    def _telling_sizes(self) -> list[Mapping[str, int]]:
        """A layout changes where an axis has one value, or where a slice covers its axis."""
        found = [self.sizes]
        for name, size in self.sizes.items():
            least = self.captured.architecture.sizes_near({**self.sizes, name: 1})[name]
            for target in least, least + 1, size + 1:
                found.append(self.captured.architecture.sizes_near({**self.sizes, name: target}))
        return found

    @cached_property
    def _plain(self) -> Arguments:
        return self.arguments.at_sizes(self.sizes, keep_names=False)

    @cached_property
    def _usual(self) -> Captured:
        """`captured` may come from two runs, after which its weights are in another order."""
        return self.capture_at(self.model, self._plain, BATCH)

    @cached_property
    def _rebuilt(self) -> nn.Module:
        return build_without_weights(self.captured.architecture)

    def _is_described_alike(self, batch: int) -> bool:
        with suppress(ArcTextError):
            try:
                own = self.capture_at(self.model, self._plain, batch)
            except ModelError:
                return True  # the model takes no such batch, so the text cannot give another result
            return self._matches(own, self.capture_at(self._rebuilt, self._plain, batch))
        return False

    def _ignores_layout(self, flips: list[bool]) -> bool:
        try:
            return self._matches(self.capture_at(self.model, self._plain, BATCH, flips), self._usual)
        except ArcTextError as error:
            return isinstance(error, ModelError)

    def _matches(self, own: Captured, other: Captured) -> bool:
        if _ids_in_order_of_use(own) != _ids_in_order_of_use(self._usual):
            return False
        return own.architecture == other.architecture or simplify(own.architecture) == simplify(other.architecture)

    def _agrees(self, batch: int, sizes: Mapping[str, int], lay_out: Replace = lambda tensor, path: tensor) -> bool:
        model, captured, training = self.model, self.captured, self.training
        arguments = self.arguments.at_sizes(sizes, keep_names=False)

        def difference(dtype: torch.dtype) -> float:
            inputs = random_arguments(arguments, dtype, batch).replace_tensors(lay_out)
            with perturbed(model, learned_tensors(captured), random_arguments(arguments, dtype), dtype, training):
                rebuilt = build(captured.architecture, held_weights(captured, copies=False)).to(dtype)
                try:
                    expected = run(model, inputs, training)
                except ModelError:
                    return 0.0
            return squeezed_error(expected, run(rebuilt, inputs, training))

        with suppress(ArcTextError), _with_values(ModelState(model)), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return least_error(difference) <= TOLERANCE
        return False


def _refusal(what: str, place: str) -> UnsupportedError:
    return UnsupportedError(
        f"cannot describe the model: its code {what}, so no one graph is the network\n{place}".rstrip()
    )


def _strided(tensor: torch.Tensor, path: Any) -> torch.Tensor:
    """The same values with the second axis last in memory, as `channels_last` has it, or else the first."""
    if tensor.dim() < 2:
        return tensor
    axis = int(tensor.dim() > 2)
    return tensor.movedim(axis, -1).contiguous().movedim(-1, axis)


def _ids_in_order_of_use(captured: Captured) -> list[int]:
    weights = (weight for slots in captured.weights.values() for weight in slots.values())
    return list(dict.fromkeys(id(tensor) for weight in weights for tensor in held_tensors(weight)))


@contextmanager
def _with_values(state: ModelState) -> Iterator[None]:
    """Within this, learned tensors on the meta device hold zeros, unless the model is too large for that."""
    empty = [x for x in dict.fromkeys((*state.parameters, *state.statistics.values())) if x.is_meta]
    with ExitStack() as undo:
        for tensor in empty if sum(x.numel() for x in empty) <= _MOST_FILLED else ():
            zeros = torch.zeros_like(tensor, device="cpu")
            zeros = nn.Parameter(zeros, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else zeros
            torch.utils.swap_tensors(tensor, zeros)
            undo.callback(torch.utils.swap_tensors, tensor, zeros)
        yield
