import click

from arctext.cli.common import NETWORK_HELP, emit, model_options, output_option
from arctext.sources import Options, open_network


@click.command("describe", epilog=NETWORK_HELP)
@click.argument("network")
@model_options
@output_option
def command(network: str, options: Options, output: str | None) -> None:
    """Print a network's canonical text."""
    emit(open_network(network, options).architecture.text, output)
