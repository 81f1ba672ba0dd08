"""What a producer is."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import click

from arctext.runs.records import Record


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
