import click

from arctext.cli.common import NETWORK_HELP, check_options_apply, emit, model_options, output_option
from arctext.loading.network import open_network
from arctext.loading.request import Options


@click.command("summary", epilog=NETWORK_HELP)
@click.argument("network")
@click.option("--depth", type=click.IntRange(1), help="1 shows the stages, 2 their blocks, and 3 every layer.")
@click.option("--units", is_flag=True, help="A row for each line of the text.")
@click.option("--modules", is_flag=True, help="Totals by a model's modules, --depth names deep.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a Markdown table.")
@model_options
@output_option
def command(
    network: str,
    depth: int | None,
    units: bool,
    modules: bool,
    as_json: bool,
    as_csv: bool,
    as_markdown: bool,
    options: Options,
    output: str | None,
) -> None:
    """Print the stages and layers, with their sizes, parameters and MACs."""
    from arctext.presentation.summary import summary

    if as_json + as_csv + as_markdown > 1:
        raise click.UsageError("choose one of --json, --csv and --markdown")
    if units and (modules or depth):
        raise click.UsageError("--units lists every unit, and takes neither --modules nor --depth")
    check_options_apply(options, network)
    opened = open_network(network, options)
    if units:
        by = "units"
    elif modules:
        by = "modules"
    else:
        by = "blocks"
    table = summary(opened.architecture, opened.model, by=by, depth=depth)
    if as_json:
        text = table.to_json() + "\n"
    elif as_csv:
        text = table.csv()
    elif as_markdown:
        text = table.markdown()
    else:
        text = table.text()
    emit(text, output)
