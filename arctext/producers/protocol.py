"""What a producer is, and what it yields."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from arctext.architecture import Architecture


@dataclass(frozen=True)
class Record:
    """One network that a producer met. `metrics` holds numbers, and `provenance` anything that JSON can."""

    architecture: Architecture
    genotype: str | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Producer:
    """The object that an `arctext.producers` entry point names.

    `produce(folder, **settings)` gets the run's folder, where it may keep files of its own, and a keyword for each of
    `options`. Called again with the same arguments after an interruption, it yields the same records from the first.
    The options named in `adjustable`, such as a number of workers, may differ when a run is resumed.
    """

    summary: str
    produce: Callable[..., Iterable[Record]]
    options: Sequence[click.Parameter] = ()
    adjustable: Sequence[str] = ()
