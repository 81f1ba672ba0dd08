import click

from arctext.cli.common import NETWORK_HELP, Output, check_options_apply, emit, model_options
from arctext.cli.diff import compared, ignore_option
from arctext.errors import ArcTextError
from arctext.loading.network import open_network
from arctext.loading.request import Options


@click.command("draw", epilog=NETWORK_HELP)
@click.argument("network")
@click.argument("second", required=False)
@click.option("-o", "--output", type=Output(), help="A .svg, .png, .html or .dot file. Without it, print SVG.")
@click.option("--cell", is_flag=True, help="NETWORK is a searched cell: its notation, or a file that holds it.")
@click.option("--units", is_flag=True, help="A box for every unit, and no blocks.")
@ignore_option
@model_options
def command(
    network: str,
    second: str | None,
    output: str | None,
    cell: bool,
    units: bool,
    ignore: tuple[str, ...],
    options: Options,
) -> None:
    """Draw a network, a cell, or the diff of two networks."""
    from arctext.presentation.draw import draw
    from arctext.presentation.picture import format_of

    path = None if output == "-" else output
    if path:
        format_of(path)
    if (cell and (second or units)) or (ignore and not second):
        raise click.UsageError("--cell takes one cell and no --units, and --ignore two networks")
    if cell:
        from arctext.cells.lists import read_cells

        source = read_cells(network)
        rows = source.table.rows
        if len(rows) > 1:
            raise ArcTextError(f"{network} holds {len(rows)} cells, and a picture shows one")
        picture = draw(source.cell(rows[0]), path)
    elif second:
        found = compared(network, second, (options, options), ignore)
        picture = draw(found, path, units=units, names=(network, second))
    else:
        check_options_apply(options, network)
        picture = draw(open_network(network, options).architecture, path, units=units)
    if not path:
        emit(picture.svg(), None)
