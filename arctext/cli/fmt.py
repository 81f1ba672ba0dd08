from pathlib import Path

import click

from arctext.architecture import parse
from arctext.cli.common import NETWORK_HELP, emit, model_options, note, output_option
from arctext.errors import ArcTextError
from arctext.files import decode
from arctext.sources import Options, is_model, open_network, read_stdin


@click.command("fmt", epilog=NETWORK_HELP)
@click.argument("networks", nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Print nothing, and exit 1 if a file is not byte for byte canonical.")
@model_options
@output_option
def command(networks: tuple[str, ...], check: bool, options: Options, output: str | None) -> None:
    """Print the canonical form of a text. To rewrite a file, name it after -o too."""
    if not check:
        if len(networks) > 1:
            raise click.UsageError("only --check takes several files")
        return emit(open_network(networks[0], options).architecture.text, output)
    untidy = [network for network in networks if not _is_canonical(network)]
    for network in untidy:
        note(f"{network} is not canonical")
    raise click.exceptions.Exit(int(bool(untidy)))


def _is_canonical(network: str) -> bool:
    if is_model(network):
        raise ArcTextError(f"--check takes texts; to compare {network} with one, use describe --check")
    if network != "-":
        return open_network(network).architecture.text.encode() == Path(network).read_bytes()
    data = read_stdin()
    return parse(decode(data, "<stdin>"), "<stdin>").text.encode() == data
