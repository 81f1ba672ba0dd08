import click

from arctext.cli.common import NETWORK_HELP, check_options_apply, emit, model_options, note, output_option
from arctext.loading.network import is_model, open_network, open_pair
from arctext.loading.request import Options


@click.command("describe", epilog=NETWORK_HELP)
@click.argument("network")
@model_options
@output_option
@click.option("--check", metavar="FILE", help="Compare with this text: print the diff and exit 1 if they differ.")
def command(network: str, options: Options, output: str | None, check: str | None) -> None:
    """Print a network's canonical text."""
    check_options_apply(options, network)
    if check is None:
        return emit(open_network(network, options).architecture.text, output)
    if output or is_model(check):
        raise click.UsageError("--check takes a .arc file, and does not go with -o")

    from arctext.diffing.diff import diff

    stored, current = open_pair(check, network, options)
    changes = diff(stored.architecture, current.architecture)
    if changes:
        emit(changes.text(), None)
        note(f"{network} is no longer the network in {check}. If that is intended, use -o in place of --check.")
        raise click.exceptions.Exit(1)
