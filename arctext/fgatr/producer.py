"""The FGATR-Net search as a producer. Torch is imported only once it runs."""

from collections.abc import Iterator
from pathlib import Path

import click

from arctext.architecture import Architecture
from arctext.cells import Cell
from arctext.errors import ArcTextError
from arctext.extras import needs_extra
from arctext.fgatr import options
from arctext.fgatr.presets import SEARCHES, Search, overridden
from arctext.files import write_text
from arctext.producers import Producer, Record

NETWORK = "network.arc"


def network(cell: Cell, settings: Search, classes: int) -> Architecture:
    """A genotype's network, as deep as the last phase and as wide as the parameter budget allows."""
    for channels in range(settings.network_channels, 0, -2):
        found = cell.network(
            channels=channels,
            depth=settings.blocks[-1],
            classes=classes,
            input_size=settings.network_size,
            stem="fgatr",
        )
        if found.parameters <= settings.max_parameters:
            return found
    raise ArcTextError(f"no network for {classes} classes has at most {settings.max_parameters:,} parameters")


def produce(
    folder: Path,
    data: Path,
    preset: str = "paper",
    seed: int = 0,
    groups: Path | None = None,
    batch: int | None = None,
    size: int | None = None,
    device: str = "auto",
) -> Iterator[Record]:
    with needs_extra("fgatr"):
        from arctext.fgatr import pictures
        from arctext.fgatr.dataset import Dataset, choose
        from arctext.fgatr.search import Searcher
        from arctext.fgatr.workers import team

    settings = overridden(SEARCHES[preset], batch=batch, size=size, network_size=size)
    dataset = Dataset(data)
    train, _ = dataset.split(seed, groups)
    subset = choose(train, settings.share, seed, {})
    second = choose(subset, 0.5, seed + 1, dataset.groups)
    first = sorted(set(subset) - set(second), key=lambda sample: sample.name)
    # Every image is decoded, so that a corrupt one is named now and not after the search.
    others = sorted(set(dataset.samples) - set(subset), key=lambda sample: sample.name)
    halves = dataset.load([first, second, others], (3, settings.size, settings.size))[:2]
    classes = len(dataset.classes)
    with team(device) as workers:
        halves = [workers.keep(half) for half in halves]
        searcher = Searcher(settings, halves, classes, seed, workers, folder, dataset.identify(first, second))
        for finding in searcher.run():
            found = network(finding.cell, settings, classes)
            if finding.provenance["stage"] == "final" and workers.rank == 0:
                found.save(folder / NETWORK)
                write_text(folder / "genotype.txt", f"{finding.cell}\n")
                pictures.draw_cells(finding.cell, folder / "cells.png")
                pictures.draw_operation_weights(searcher.history, folder / "operations.png")
            metrics = {"accuracy": finding.accuracy, "parameters": found.parameters}
            yield Record(found, str(finding.cell), metrics, finding.provenance)


producer = Producer(
    "Search for an FGATR-Net on DATA, a folder or zip of class folders.",
    produce,
    [
        options.DATA,
        *options.SHARED,
        click.Option(["--size"], type=click.IntRange(16, 4096), help="The side to which images are resized."),
    ],
)
