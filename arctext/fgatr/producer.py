"""The FGATR-Net search as a producer. Torch is imported only once it runs."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from arctext.architecture import Architecture
from arctext.cells import Cell
from arctext.errors import ArcTextError
from arctext.extras import needs_extra
from arctext.fgatr import options
from arctext.fgatr.options import NETWORK
from arctext.fgatr.presets import SEARCHES, TRAININGS, Search, first_release, overridden
from arctext.files import write_text
from arctext.producers import Producer, Record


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
    trials: int | None = None,
) -> Iterator[Record]:
    with needs_extra("fgatr"):
        from arctext.fgatr import pictures
        from arctext.fgatr.dataset import Dataset
        from arctext.fgatr.procedure import Procedure, began_in_first_release
        from arctext.fgatr.workers import team

    dataset = Dataset(data)
    train, _ = dataset.split(seed, groups)
    with team(device) as workers:
        settings = first_release(preset) if began_in_first_release(folder, workers) else SEARCHES[preset]
        settings = overridden(settings, batch=batch, size=size, network_size=size)
        network_of = partial(network, settings=settings, classes=len(dataset.classes))
        procedure = Procedure(dataset, train, settings, seed, workers, folder)
        for finding in procedure.run(trials or 0, TRAININGS[preset], network_of):
            found = network_of(finding.cell)
            if finding.provenance["stage"] == ("refined" if trials else "final") and workers.rank == 0:
                found.save(folder / NETWORK)
                write_text(folder / "genotype.txt", f"{finding.cell}\n")
                pictures.draw_cells(finding.cell, folder / "cells.png")
                pictures.draw_operation_weights(procedure.searcher.history, folder / "operations.png")
            metrics = {"accuracy": finding.accuracy, "parameters": found.parameters}
            if math.isfinite(finding.loss):
                metrics["loss"] = finding.loss
            yield Record(found, str(finding.cell), metrics, finding.provenance)


producer = Producer(
    "Search for an FGATR-Net on DATA, a folder or zip of class folders.",
    produce,
    [
        options.DATA,
        *options.SHARED,
        click.Option(["--size"], type=click.IntRange(16, 4096), help="The side to which images are resized."),
        click.Option(
            ["--trials"],
            type=click.IntRange(1),
            help="Then spend this many short trainings on a guided search. It needs the mining extra.",
        ),
    ],
)
