"""Importing this fills the registry."""

from arctext.pytorch.bindings import (  # noqa: F401
    arithmetic,
    attention,
    dropout,
    functions,
    indexing,
    movement,
    norms,
    pooling,
    products,
    recurrent,
    reductions,
    resampling,
    sources,
    weighted,
)
