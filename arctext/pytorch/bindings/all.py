"""Importing this fills the registry."""

from arctext.pytorch.bindings import (  # noqa: F401
    arithmetic,
    attention,
    dropout,
    indexing,
    layers,
    movement,
    norms,
    pointwise,
    pooling,
    products,
    recurrent,
    reductions,
    resampling,
    sources,
)
