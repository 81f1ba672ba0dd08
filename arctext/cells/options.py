"""The arguments of `Cell.network` as command-line options."""

import click

from arctext.sizes.input_specs import parse_input


def _size(ctx: click.Context, _: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    return None if text is None else parse_input(text).fixed_size()


NETWORK_OPTIONS = (
    click.Option(["--channels"], type=int, help="The first cell's width."),
    click.Option(["--depth"], type=int, help="Cells in the network for DARTS; in each stage for the benchmarks."),
    click.Option(["--classes"], type=int),
    click.Option(["--input", "input_size"], metavar="CxHxW", callback=_size, help="An image's size."),
    click.Option(
        ["--stem"], type=click.Choice(["cifar", "imagenet", "fgatr"], case_sensitive=False), help="For DARTS."
    ),
)
