import click

from arctext.cli.common import NETWORK_HELP, check_options_apply, model_options
from arctext.loading.network import open_network
from arctext.loading.request import Options


@click.command("hash", epilog=NETWORK_HELP)
@click.argument("networks", nargs=-1, required=True)
@model_options
def command(networks: tuple[str, ...], options: Options) -> None:
    """Print the SHA-224 of each network's canonical text.

    With several networks, each hash is followed by the network's name.
    """
    check_options_apply(options, *networks)
    for network in networks:
        digest = open_network(network, options).architecture.hash
        click.echo(f"{digest}  {network}" if len(networks) > 1 else digest)
