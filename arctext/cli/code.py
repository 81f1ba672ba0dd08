import os

import click

from arctext.cli.common import NETWORK_HELP, check_options_apply, emit, model_options, output_option
from arctext.errors import ArcTextError
from arctext.loading.network import open_network
from arctext.loading.request import Options


@click.command("code", epilog=NETWORK_HELP)
@click.argument("network")
@model_options
@output_option
@click.option("--force", is_flag=True, help="Replace a file that this command did not write.")
def command(network: str, options: Options, output: str | None, force: bool) -> None:
    """Write a standalone PyTorch file for a network."""
    check_options_apply(options, network)
    arch = open_network(network, options).architecture

    from arctext.pytorch.codegen.program import HEADER, code

    if output and os.path.isfile(output) and not force:
        with open(output, "rb") as file:
            if file.read(len(HEADER)) not in (HEADER.encode(), b""):
                raise ArcTextError(f"{output} was not written by arctext code; --force replaces it")
    emit(code(arch), output)
