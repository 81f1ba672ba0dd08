"""The `cells` producer: samples or enumerates a published cell space."""

import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from arctext.cells import Cell
from arctext.cells.options import NETWORK_OPTIONS
from arctext.cells.spaces import MOST_VERTICES, enumerate_space, sample_space
from arctext.producers.protocol import Producer
from arctext.runs.records import Record


def produce(
    folder: Path,
    space: str,
    sample: int | None = None,
    seed: int = 0,
    vertices: int = MOST_VERTICES,
    distinct: bool = False,
    **skeleton: Any,
) -> Iterator[Record]:
    chance = random.Random(seed)
    cells: Iterable[Cell] = (
        (sample_space(space, chance, vertices) for _ in range(sample)) if sample else enumerate_space(space, vertices)
    )
    seen: set[str] = set()
    for index, cell in enumerate(cells):
        if distinct:
            if cell.hash in seen:
                continue
            seen.add(cell.hash)
        network = cell.network(**skeleton)
        metrics = {"parameters": network.parameters, "macs": network.macs}
        yield Record(network, str(cell), metrics, {"space": space, "index": index, "cell_hash": cell.hash})


producer = Producer(
    "Enumerate or sample the cells of DARTS, NAS-Bench-101 or NAS-Bench-201.",
    produce,
    [
        click.Argument(["space"], type=click.Choice(["darts", "nasbench101", "nasbench201"], case_sensitive=False)),
        click.Option(["--sample"], type=click.IntRange(1), help="Draw this many at random, and do not enumerate."),
        click.Option(["--seed"], default=0, show_default=True),
        click.Option(
            ["--vertices"],
            type=click.IntRange(2, MOST_VERTICES),
            default=MOST_VERTICES,
            show_default=True,
            help="The most that a NAS-Bench-101 cell has.",
        ),
        click.Option(["--distinct"], is_flag=True, help="Skip a cell whose hash came before."),
        *NETWORK_OPTIONS,
    ],
)
