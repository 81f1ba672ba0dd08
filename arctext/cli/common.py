"""What the commands that take a network share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from arctext.files import write_text
from arctext.loading.network import Options, is_model, parse_input

NETWORK_HELP = (
    "A network is a .arc file, - for stdin, model.py[:name], package.module:name, torchvision:NAME or timm:NAME. "
    "Naming a Python file or module runs its code."
)

output_option = click.option("-o", "--output", type=click.Path(dir_okay=False), help="Write here, not to stdout.")


def note(message: str) -> None:
    click.echo(message, err=True)


def emit(text: str, output: str | None) -> None:
    """Writes bytes, so that no platform turns LF into CRLF and changes the hash."""
    if output in (None, "-"):
        click.echo(text.encode(), nl=False)
    else:
        write_text(output, text)


def check_options_apply(options: Options, *networks: str) -> None:
    if (options.inputs or options.settings or options.training) and not any(map(is_model, networks)):
        raise click.UsageError("--input, --set and --training apply to a model; fmt --input resizes a text")


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --input, --set and --training, and passes them on as `options`."""

    @click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="CxHxW[:DTYPE]",
        help="A model's input size, without the batch. Repeat it for several inputs.",
    )
    @click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Set an attribute of the model first.")
    @click.option("--training", is_flag=True, help="Describe the training graph, with auxiliary heads.")
    @functools.wraps(command)
    def with_options(inputs: tuple[str, ...], settings: tuple[str, ...], training: bool, **rest: Any) -> Any:
        name = click.get_current_context().command_path
        options = Options(
            tuple(map(parse_input, inputs)),
            settings,
            training,
            report=note,
            command=lambda arguments: f"{name} {arguments}",
        )
        return command(options=options, **rest)

    return with_options
