import click

from arctext.cli.common import NETWORK_HELP, check_options_apply, emit, model_options, output_option
from arctext.loading.network import open_network
from arctext.loading.request import Options


@click.command("summary", epilog=NETWORK_HELP)
@click.argument("network")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@model_options
@output_option
def command(network: str, as_json: bool, options: Options, output: str | None) -> None:
    """Print a table of units, sizes, parameters and MACs."""
    from arctext.analysis.summary import summary

    check_options_apply(options, network)
    table = summary(open_network(network, options).architecture)
    emit(table.to_json() + "\n" if as_json else table.text(), output)
