"""Checks that a text also holds at the small batch sizes that the model's code sets apart."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch

from arctext.analysis.fixing import at_batch_size
from arctext.architecture import Architecture
from arctext.errors import ArcTextError, UnsupportedError
from arctext.learned.captured import Captured
from arctext.learned.slots import held_weights, learned_tensors
from arctext.pytorch.build import build
from arctext.pytorch.capture.arguments import Arguments
from arctext.pytorch.capture.locate import ModelError
from arctext.pytorch.trials import TOLERANCE, least_error, perturbed, random_arguments, relative_error, run

_MOST_TRIED = 8


def check_small_batches(
    model: Any,
    arguments: Arguments,
    captured: Captured,
    training: bool,
    doubts: Mapping[int, str],
    describe_at: Callable[[Arguments, int], Architecture],
) -> None:
    """The model is described at each doubted size. Only if that gives another text is it run on real values."""
    arch = captured.architecture
    if arch.sizes:
        arguments = arguments.at_sizes(arch.sizes, keep_names=False)
    for batch in sorted(doubts)[:_MOST_TRIED]:
        try:
            if describe_at(arguments, batch) == at_batch_size(arch, batch):
                continue
        except ModelError:
            continue  # the model takes no such batch, so the text cannot give another result
        except ArcTextError:
            pass
        if not _agrees(model, arguments, captured, training, batch):
            raise UnsupportedError(
                f"cannot describe the model: its code takes another path for a batch of {batch}, so no one graph is "
                f"the network\n{doubts[batch]}".rstrip()
            )


def _agrees(model: Any, arguments: Arguments, captured: Captured, training: bool, batch: int) -> bool:
    """Axes of size 1 are overlooked, since `squeeze` drops a batch of one. A model without values cannot agree."""

    def difference(dtype: torch.dtype) -> float:
        inputs = random_arguments(arguments, dtype, batch)
        with perturbed(model, learned_tensors(captured), random_arguments(arguments, dtype), dtype, training):
            rebuilt = build(captured.architecture, held_weights(captured, copies=False)).to(dtype)
            try:
                expected = run(model, inputs, training)
            except ModelError:
                return 0.0
        return relative_error([x.squeeze() for x in expected], [x.squeeze() for x in run(rebuilt, inputs, training)])

    with suppress(ArcTextError), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return least_error(difference) <= TOLERANCE
    return False
