"""Checks that a text also holds at the small batch sizes that the model's code sets apart."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import nn

from arctext.errors import ArcTextError, UnsupportedError
from arctext.learned.captured import Captured
from arctext.learned.expressions import held_tensors
from arctext.learned.slots import held_weights, learned_tensors
from arctext.ops import BATCH
from arctext.pytorch.build import build, build_without_weights
from arctext.pytorch.capture.arguments import Arguments
from arctext.pytorch.capture.locate import ModelError
from arctext.pytorch.capture.state import ModelState
from arctext.pytorch.trials import TOLERANCE, least_error, perturbed, random_arguments, relative_error, run
from arctext.rules.simplifying.pipeline import simplify

_MOST_TRIED = 8
_MOST_FILLED = 300_000_000  # learned values


def check_small_batches(
    model: Any,
    arguments: Arguments,
    captured: Captured,
    training: bool,
    doubts: Mapping[int, str],
    capture_at: Callable[[Any, Arguments, int], Captured],
) -> None:
    """The model and its rebuilt module are described at each doubted size. Only if those texts differ are they run."""
    arch = captured.architecture
    if arch.sizes:
        arguments = arguments.at_sizes(arch.sizes, keep_names=False)
    rebuilt = build_without_weights(arch)

    @cache
    def usual_weights() -> list[int]:
        """`captured` may come from two runs, after which its weights are in another order."""
        return _ids_in_order_of_use(capture_at(model, arguments, BATCH))

    for batch in sorted(doubts)[:_MOST_TRIED]:
        with suppress(ArcTextError):
            try:
                own = capture_at(model, arguments, batch)
            except ModelError:
                continue  # the model takes no such batch, so the text cannot give another result
            texts = own.architecture, capture_at(rebuilt, arguments, batch).architecture
            has_same_weights = _ids_in_order_of_use(own) == usual_weights()
            if has_same_weights and (texts[0] == texts[1] or simplify(texts[0]) == simplify(texts[1])):
                continue
        if not _agrees(model, arguments, captured, training, batch):
            raise UnsupportedError(
                f"cannot describe the model: its code takes another path for a batch of {batch}, so no one graph is "
                f"the network\n{doubts[batch]}".rstrip()
            )


def _ids_in_order_of_use(captured: Captured) -> list[int]:
    weights = (weight for slots in captured.weights.values() for weight in slots.values())
    return list(dict.fromkeys(id(tensor) for weight in weights for tensor in held_tensors(weight)))


def _agrees(model: Any, arguments: Arguments, captured: Captured, training: bool, batch: int) -> bool:
    """Axes of size 1 are overlooked, since `squeeze` drops a batch of one."""

    def difference(dtype: torch.dtype) -> float:
        inputs = random_arguments(arguments, dtype, batch)
        with perturbed(model, learned_tensors(captured), random_arguments(arguments, dtype), dtype, training):
            rebuilt = build(captured.architecture, held_weights(captured, copies=False)).to(dtype)
            try:
                expected = run(model, inputs, training)
            except ModelError:
                return 0.0
        return relative_error([x.squeeze() for x in expected], [x.squeeze() for x in run(rebuilt, inputs, training)])

    with suppress(ArcTextError), _with_values(ModelState(model)), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return least_error(difference) <= TOLERANCE
    return False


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
