"""The command-line options that the search and the training share. Nothing here imports torch."""

from pathlib import Path

import click

from arctext.fgatr.presets import SEARCHES

NETWORK = "network.arc"  # in the folder of a search, and of a model

DATA = click.Argument(["data"], type=click.Path(exists=True, path_type=Path))
DEVICE = click.Option(
    ["--device"],
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="auto",
    help="By default, a GPU when there is one.",
)
SHARED = (
    click.Option(
        ["--preset"], type=click.Choice(list(SEARCHES), case_sensitive=False), default="paper", show_default=True
    ),
    click.Option(["--seed"], default=0, show_default=True, help="Of the split, the weights and the batches."),
    click.Option(
        ["--groups"],
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A CSV file with the columns path and group. The split keeps each group on one side.",
    ),
    click.Option(["--batch"], type=click.IntRange(2), help="Images in a step, over all processes."),
    DEVICE,
)
