from dataclasses import replace
from typing import TYPE_CHECKING

import click

from arctext.cli.common import NETWORK_HELP, check_options_apply, emit, model_options
from arctext.loading.network import open_pair
from arctext.loading.request import Options

if TYPE_CHECKING:
    from arctext.analysis.diff import Diff

ignore_option = click.option(
    "--ignore",
    multiple=True,
    metavar="spelling,dropout,inference,eps,size,classes",
    help="Overlook spelling, dropout, all that only training notices, epsilons, the input size, or the last width.",
)


def compared(first: str, second: str, options: Options, ignore: tuple[str, ...]) -> "Diff":
    from arctext.analysis.diff import SIMPLIFYING, diff

    if first == second == "-":
        raise click.UsageError("only one network can come from stdin")
    check_options_apply(options, first, second)
    simplifies = any(word in part.lower() for part in ignore for word in SIMPLIFYING)
    one, other = open_pair(first, second, replace(options, one_size=simplifies))
    return diff(one.architecture, other.architecture, ignore)


@click.command("diff", epilog=NETWORK_HELP)
@click.argument("first")
@click.argument("second")
@ignore_option
@click.option("--all", "every_place", is_flag=True, help="List every place of a repeated change, and the spelling.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@model_options
def command(
    first: str, second: str, ignore: tuple[str, ...], every_place: bool, as_json: bool, options: Options
) -> None:
    """Show how two networks differ.

    The changes are those that turn FIRST into SECOND, with those of substance apart from spelling.
    Exit status 1 means that there are some.
    """
    found = compared(first, second, options, ignore)
    emit(found.to_json() + "\n" if as_json else found.text(every_place), None)
    raise click.exceptions.Exit(int(bool(found)))
