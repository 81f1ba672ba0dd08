"""Gives transformers' mixtures of experts one text, whichever of their equal implementations a model would choose."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from arctext.pytorch.source.patches import stand_in_for_this_thread

_GROUPED = "grouped_mm_experts_forward"


@contextmanager
def grouping_experts() -> Iterator[None]:
    """Within this, experts sort the tokens and take one grouped product, with no loop that depends on values."""
    library = getattr(sys.modules.get("transformers.integrations.moe"), "__dict__", {})
    with ExitStack() as undo:
        if {"ALL_EXPERTS_FUNCTIONS", _GROUPED, "is_torchdynamo_compiling"} <= library.keys():
            # "batched_mm" picks each token's weights by indexing, which has a text of its own.
            kept, grouped = {"batched_mm": library.get("batched_mm_experts_forward")}, library[_GROUPED]
            choices = vars(library["ALL_EXPERTS_FUNCTIONS"])
            stand_in_for_this_thread(undo, choices, "get_interface", lambda name, *_: kept.get(name) or grouped)
            # Unless it is being compiled, it saves memory by working on a number of rows that depends on the batch.
            stand_in_for_this_thread(undo, library, "is_torchdynamo_compiling", lambda: True)
        yield
