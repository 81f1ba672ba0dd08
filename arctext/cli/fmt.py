from dataclasses import replace
from pathlib import Path

import click

from arctext.architecture import Architecture, parse
from arctext.cli.common import NETWORK_HELP, emit, model_options, note, output_option
from arctext.errors import ArcTextError
from arctext.files import allow_replacing, decode
from arctext.formats.model_files import is_model_file
from arctext.loading.network import is_model, is_text, open_network, read_stdin
from arctext.loading.request import Options
from arctext.sizes.input_specs import InputSpec


@click.command("fmt", epilog=NETWORK_HELP)
@click.argument("networks", nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Print nothing, and exit 1 if a file is not byte for byte canonical.")
@click.option("--classes", type=click.IntRange(min=1), help="Give the last layer this many outputs.")
@click.option("--guess", is_flag=True, help="With --input, settle what the text leaves open, and do not refuse.")
@model_options
@output_option
def command(
    networks: tuple[str, ...], check: bool, classes: int | None, guess: bool, options: Options, output: str | None
) -> None:
    """Print the canonical form of a text. To rewrite a file, name it after -o too.

    --input and --classes derive the text of the same layers for another input size or number of classes.
    """
    if not check:
        if len(networks) > 1:
            raise click.UsageError("only --check takes several files")
        text = _resized(networks[0], options, classes, guess).text
        if output and is_text(networks[0]):
            allow_replacing(output)
        return emit(text, output)
    if options.inputs or classes or output:
        raise click.UsageError("--check does not go with --input, --classes or -o")
    untidy = [network for network in networks if not _is_canonical(network)]
    for network in untidy:
        note(f"{network} is not canonical")
    raise click.exceptions.Exit(int(bool(untidy)))


def _resized(network: str, options: Options, classes: int | None, guess: bool) -> Architecture:
    from arctext.editing.resize import resize

    if is_model(network) or is_model_file(network) or not options.inputs:  # a model is described at the size itself
        return resize(open_network(network, options).architecture, classes=classes)
    if len(options.inputs) > 1 or options.inputs[0] != InputSpec(options.inputs[0].size):
        raise ArcTextError("a text takes one --input, without a dtype, a name or a B")
    arch = open_network(network, replace(options, inputs=())).architecture
    return resize(arch, options.inputs[0].fixed_size(), classes, guess=guess)


def _is_canonical(network: str) -> bool:
    if is_model(network) or is_model_file(network):
        raise ArcTextError(f"--check takes texts; to compare {network} with one, use describe --check")
    if network != "-":
        return open_network(network).architecture.text.encode() == Path(network).read_bytes()
    data = read_stdin()
    return parse(decode(data, "<stdin>"), "<stdin>").text.encode() == data
