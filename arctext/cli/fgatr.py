"""`arctext fgatr`: search, train, evaluate and predict."""

from pathlib import Path

import click

from arctext.cli.common import emit, note
from arctext.cli.produce import producer_command
from arctext.extras import needs_extra
from arctext.fgatr import options, presets

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


class Steps(click.Group):
    """`search` is the fgatr producer's own command, made only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["search", *self.commands]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return producer_command("fgatr", name) if name == "search" else super().get_command(ctx, name)


@click.group(cls=Steps)
def command() -> None:
    """Search for, train and use an FGATR-Net image classifier."""


@command.command(
    params=[click.Argument(["network"], type=click.Path(exists=True, path_type=Path)), options.DATA, *options.SHARED]
)
@click.option("--epochs", type=click.IntRange(1))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    required=True,
    metavar="MODEL",
    help="The model's folder. The same command resumes an interrupted training.",
)
def train(
    network: Path,
    data: Path,
    output: Path,
    preset: str,
    seed: int,
    groups: Path | None,
    device: str,
    **given: int | None,
) -> None:
    """Train NETWORK, any .arc file or a search's folder, on DATA from scratch."""
    with needs_extra("fgatr"):
        from arctext.architecture import load
        from arctext.fgatr import training

    architecture = load(_searched_network(network, seed, groups) if network.is_dir() else network)
    settings = presets.overridden(presets.TRAININGS[preset], **given)
    accuracy = training.train(architecture, data, output, settings, seed, groups, device)
    if accuracy is not None:
        click.echo(f"test accuracy {accuracy:.2%}, {architecture.parameters:,} parameters")


def _searched_network(folder: Path, seed: int, groups: Path | None) -> Path:
    from arctext.errors import ArcTextError
    from arctext.runs.folder import read_manifest

    searched = read_manifest(folder)["settings"]
    if not (folder / options.NETWORK).exists():
        raise ArcTextError(f"{folder} has no {options.NETWORK}: only a finished search has one")
    if (searched.get("seed"), searched.get("groups")) != (seed, groups and str(groups.resolve())):
        note("warning: the search had another --seed or --groups, so it may have seen some of these test images")
    return folder / options.NETWORK


@command.command(params=[options.DEVICE])
@click.argument("model", type=FOLDER)
@click.argument("data", type=click.Path(exists=True, path_type=Path), required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="For the report and pictures; by default, a folder in MODEL.",
)
def evaluate(model: Path, data: Path | None, output: Path | None, device: str) -> None:
    """Measure MODEL on the images held out from its training, or on DATA."""
    with needs_extra("fgatr"):
        from rich.console import Console
        from rich.table import Column, Table
        from rich.text import Text

        from arctext.fgatr import evaluation

    report = evaluation.evaluate(model, data, output, device)
    table = Table("class", Column("images", justify="right"), Column("accuracy", justify="right"), box=None)
    for name, result in report["classes"].items():
        accuracy = f"{result['accuracy']:.2%}" if result["images"] else "-"
        table.add_row(Text(_printable(name)), str(result["images"]), accuracy)
    Console().print(table)
    click.echo(
        f"overall accuracy {report['accuracy']:.2%} on {report['images']} images, {report['parameters']:,} parameters"
    )
    note(f"measured on {report['data']}: {report['selection']}; the report and pictures are in {report['folder']}")
    if not report["maps"]:
        note("the network has no feature map, so it has no class activation maps")


@command.command(params=[options.DEVICE])
@click.argument("model", type=FOLDER)
@click.argument("images", type=click.Path(exists=True, path_type=Path), nargs=-1, required=True)
def predict(model: Path, images: tuple[Path, ...], device: str) -> None:
    """Classify IMAGES: files, folders or zips. Prints each one's path, class and probability, separated by tabs."""
    with needs_extra("fgatr"):
        from arctext.fgatr import evaluation
        from arctext.tables.rows import inert

    for place, name, probability in evaluation.predict(model, list(images), device):
        emit(f"{inert(_printable(place))}\t{inert(_printable(name))}\t{probability:.4f}\n", None)


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)[1:-1]
