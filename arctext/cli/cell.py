"""`arctext cell`: hash, describe and deduplicate searched cells."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click

from arctext.cells import Cell
from arctext.cells.lists import CellTable, read_cells
from arctext.cells.options import NETWORK_OPTIONS
from arctext.cli.common import Output, emit, note, output_option
from arctext.errors import ArcTextError
from arctext.tables.rows import Row, write_rows

Result = TypeVar("Result")


SOURCE = (
    click.Argument(["cells"]),
    click.Option(
        ["--column", "columns"],
        multiple=True,
        help="The column of cells. Give it twice for a matrix and its operations.",
    ),
    click.Option(
        ["--format", "form"],
        type=click.Choice(["list", "csv", "json", "jsonl"]),
        help="By default, the file's suffix decides.",
    ),
    click.Option(["--operation", "operations"], multiple=True, metavar="NAME", help="A DARTS operation of your own."),
)
BY_NETWORK = click.Option(["--network", "by_network"], is_flag=True, help="Hash the whole network, and not the cell.")


class Reading:
    """Goes through a source's cells. A bad row is reported and skipped, and fails the command at its end."""

    def __init__(self, cells: str, columns: tuple[str, ...], form: str | None, operations: tuple[str, ...]) -> None:
        self.source = read_cells(cells, columns, form, operations)
        self.table, self.faults = self.source.table, 0

    def each(self, work: Callable[[Cell], Result]) -> Iterator[tuple[Row, Result]]:
        for row in self.table.rows:
            try:
                result = work(self.source.cell(row))
            except ArcTextError as error:
                if len(self.table.rows) == 1:
                    raise ArcTextError(f"{self.table.source}:{row.line}: {error}") from None
                self.faults += 1
                note(f"{self.table.source}:{row.line}: {error}")
            else:
                yield row, result

    def write(self, text: str, output: str | None) -> None:
        if self.faults < len(self.table.rows):
            emit(text, output)

    def finish(self) -> None:
        if self.faults:
            raise ArcTextError(f"{self.faults} of {len(self.table.rows)} rows are bad, and were left out")


def _check_skeleton(used: bool, skeleton: dict[str, Any], remedy: str) -> None:
    if not used and any(value is not None for value in skeleton.values()):
        raise ArcTextError(f"a cell does not depend on its skeleton's options: for the whole network, {remedy}")


def _hasher(by_network: bool, skeleton: dict[str, Any]) -> Callable[[Cell], str]:
    _check_skeleton(by_network, skeleton, "add --network")
    if by_network:
        return lambda cell: cell.network(**skeleton).hash
    return lambda cell: cell.hash


@click.group()
def command() -> None:
    """Hash, describe and deduplicate searched cells.

    CELLS is a cell in its own notation, or a file (- for stdin) with a list of them or a CSV, JSON or JSON Lines table.
    """


@command.command("hash", params=[*SOURCE, BY_NETWORK, *NETWORK_OPTIONS])
def hash_cells(
    cells: str,
    columns: tuple[str, ...],
    form: str | None,
    operations: tuple[str, ...],
    by_network: bool,
    **skeleton: Any,
) -> None:
    """Print each cell's hash. Where there are several, its native notation follows."""
    hasher, reading = _hasher(by_network, skeleton), Reading(cells, columns, form, operations)
    several = len(reading.table.rows) > 1
    for _, line in reading.each(lambda cell: f"{hasher(cell)}  {cell}" if several else hasher(cell)):
        click.echo(line)
    reading.finish()


@command.command(params=[*SOURCE, *NETWORK_OPTIONS])
@click.option(
    "--as",
    "kind",
    type=click.Choice(["network", "cell", "native"]),
    default="network",
    show_default=True,
    help="The network's ArcText, the cell's text, or its native notation.",
)
@click.option(
    "-o", "--output", type=Output(dir_okay=True), help="A file; for several networks, a folder for a HASH.arc each."
)
def describe(
    cells: str,
    columns: tuple[str, ...],
    form: str | None,
    operations: tuple[str, ...],
    kind: str,
    output: str | None,
    **skeleton: Any,
) -> None:
    """Write the ArcText of each cell's network."""
    _check_skeleton(kind == "network", skeleton, "leave out --as")
    reading = Reading(cells, columns, form, operations)
    needs_folder = len(reading.table.rows) > 1 or (output and os.path.isdir(output))
    if kind == "network" and needs_folder:
        if not output:
            raise ArcTextError("several networks need a folder: name one with -o")
        Path(output).mkdir(parents=True, exist_ok=True)
        for row, network in reading.each(lambda cell: cell.network(**skeleton)):
            path = Path(output, f"{network.hash}.arc")
            network.save(path)
            click.echo(f"{path}  line {row.line}")
    else:
        writers: dict[str, Callable[[Cell], str]] = {
            "network": lambda cell: cell.network(**skeleton).text,
            "cell": lambda cell: cell.text,
            "native": lambda cell: f"{cell}\n",
        }
        reading.write("".join(text for _, text in reading.each(writers[kind])), output)
    reading.finish()


@command.command(params=[*SOURCE, BY_NETWORK, *NETWORK_OPTIONS])
@click.option("--all", "keep_all", is_flag=True, help="Keep every row, with the rows of a class together.")
@output_option
def dedup(
    cells: str,
    columns: tuple[str, ...],
    form: str | None,
    operations: tuple[str, ...],
    by_network: bool,
    keep_all: bool,
    output: str | None,
    **skeleton: Any,
) -> None:
    """Keep the first row of each class of equal cells.

    A row keeps its columns, and gains its class's hash, size and line numbers.
    """
    hasher, reading = _hasher(by_network, skeleton), Reading(cells, columns, form, operations)
    classes: dict[str, list[Row]] = defaultdict(list)
    for row, digest in reading.each(hasher):
        classes[digest].append(row)
    reading.write(_classes_text(reading.source, classes, keep_all, Path(output or "").suffix.lower()), output)
    sizes = [len(rows) for rows in classes.values()]
    note(
        f"{sum(sizes)} cells in {len(sizes)} classes; "
        f"{sum(size > 1 for size in sizes)} have duplicates, and the largest has {max(sizes, default=0)}"
    )
    reading.finish()


def _classes_text(source: CellTable, classes: dict[str, list[Row]], keep_all: bool, suffix: str) -> str:
    """In the format that the output's suffix names, or else in the input's."""
    table, added = source.table, ["class_hash", "class_size", "class_lines"]
    while set(added) & set(table.columns):
        added = [f"{name}_" for name in added]
    kept = []
    for digest, rows in classes.items():
        lines = " ".join(str(row.line) for row in rows)
        kept.append(rows[0].values | dict(zip(added, (digest, len(rows), lines))))
        if keep_all:
            kept += [row.values | dict(zip(added, (digest, len(rows), ""))) for row in rows[1:]]
    delimiters = {".csv": (table.delimiter or ",").replace("\t", ","), ".tsv": "\t", ".jsonl": None, ".ndjson": None}
    if suffix == ".json":
        return json.dumps(kept, indent=1) + "\n"
    if source.is_list and suffix not in delimiters:
        return "".join(f"# {row['class_hash']} {row['class_lines']}\n{row['cell']}\n" for row in kept)
    return write_rows([*table.columns, *added], kept, delimiters.get(suffix, table.delimiter))
