"""One canonical text for a neural network.

Names that need torch, pydantic or networkx are imported on first use, so that reading a text starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

from arctext.architecture import Architecture, parse
from arctext.errors import ArcTextError, LimitError, ParseError, UnsupportedError
from arctext.formats.model_files import export, load, load_weights
from arctext.notebook import show_pictures

if TYPE_CHECKING:
    from arctext import cells, mining, testing
    from arctext.analysis.blocks import blocks
    from arctext.analysis.diff import diff
    from arctext.analysis.draw import draw
    from arctext.analysis.resize import resize
    from arctext.analysis.summary import summary
    from arctext.canon.dags import canonical_graph, canonical_order, canonical_text
    from arctext.learned.port import port
    from arctext.learned.slots import save_weights, weights
    from arctext.pytorch.build import build
    from arctext.pytorch.capture.arguments import with_batch_axis, with_named_axes
    from arctext.pytorch.codegen.by_blocks import block_weights, code
    from arctext.pytorch.describing import describe
    from arctext.pytorch.parts import part
    from arctext.pytorch.verify import verify
    from arctext.rules.simplifying.pipeline import simplify
    from arctext.units import ConvArcUnit, FullArcUnit, MFArcUnit, PoolArcUnit

show_pictures()

_SUBMODULES = ("cells", "mining", "testing")
_HOMES = {
    "analysis.blocks": ("blocks",),
    "analysis.diff": ("diff",),
    "analysis.draw": ("draw",),
    "analysis.resize": ("resize",),
    "analysis.summary": ("summary",),
    "canon.dags": ("canonical_graph", "canonical_order", "canonical_text"),
    "pytorch.build": ("build",),
    "pytorch.capture.arguments": ("with_batch_axis", "with_named_axes"),
    "pytorch.describing": ("describe",),
    "pytorch.parts": ("part",),
    "learned.port": ("port",),
    "pytorch.codegen.by_blocks": ("block_weights", "code"),
    "pytorch.verify": ("verify",),
    "learned.slots": ("save_weights", "weights"),
    "rules.simplifying.pipeline": ("simplify",),
    "units": ("ConvArcUnit", "FullArcUnit", "MFArcUnit", "PoolArcUnit"),
}

__all__ = [
    "ArcTextError", "Architecture", "ConvArcUnit", "FullArcUnit", "LimitError", "MFArcUnit", "ParseError",
    "PoolArcUnit", "UnsupportedError", "block_weights", "blocks", "build", "canonical_graph", "canonical_order",
    "canonical_text", "cells", "code", "describe", "diff", "draw", "export", "load", "load_weights", "mining", "parse",
    "part", "port", "resize", "save_weights", "simplify", "summary", "testing", "verify", "weights", "with_batch_axis",
    "with_named_axes",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"arctext.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"arctext.{home}"), name)
    raise AttributeError(f"module 'arctext' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
