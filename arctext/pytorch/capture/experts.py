"""Gives transformers' mixtures of experts one text, whichever of their equal implementations a model would choose."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def grouping_experts() -> Iterator[None]:
    """Within this, experts sort the tokens and take one grouped product, with no loop that depends on values."""
    library = (
        vars(sys.modules["transformers.integrations.moe"]) if "transformers.integrations.moe" in sys.modules else {}
    )
    with ExitStack() as undo:
        if {"ALL_EXPERTS_FUNCTIONS", "grouped_mm_experts_forward", "is_torchdynamo_compiling"} <= library.keys():
            choices = vars(library["ALL_EXPERTS_FUNCTIONS"])
            undo.callback(choices.pop, "get_interface", None)
            # "batched_mm" picks each token's weights by indexing, which has a text of its own.
            kept = {"batched_mm": library.get("batched_mm_experts_forward")}
            choices["get_interface"] = lambda name, *_: kept.get(name) or library["grouped_mm_experts_forward"]
            # Unless it is being compiled, it saves memory by working on a number of rows that depends on the batch.
            undo.callback(library.__setitem__, "is_torchdynamo_compiling", library["is_torchdynamo_compiling"])
            library["is_torchdynamo_compiling"] = lambda: True
        yield
