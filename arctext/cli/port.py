import os
import sys
from contextlib import redirect_stdout
from dataclasses import replace

import click

from arctext.cli.common import NETWORK_HELP, emit, model_options, note
from arctext.errors import ArcTextError
from arctext.loading.network import inputs_of, is_model, open_network
from arctext.loading.request import Options


@click.command("port", epilog=NETWORK_HELP)
@click.argument("source")
@click.argument("target")
@click.option(
    "--weights", required=True, type=click.Path(exists=True, dir_okay=False), help="SOURCE's .safetensors or .pt file."
)
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="A .safetensors or .pt file.")
@model_options
def command(source: str, target: str, weights: str, output: str, options: Options) -> None:
    """Turn one implementation's checkpoint into another's.

    Weights are matched by structure, and the outputs are compared before anything is written. A text stands for the
    module that `arctext code` writes. Exit status 1 means that the networks differ, and the diff is printed.
    """
    from arctext.learned.checkpoints import check_checkpoint_name, read_checkpoint, write_checkpoint
    from arctext.learned.port import MismatchError, port_state
    from arctext.pytorch.build import build
    from arctext.pytorch.capture.arguments import arguments_for

    check_checkpoint_name(output)
    if os.path.exists(output) and os.path.samefile(weights, output):
        raise ArcTextError(f"{output} is the checkpoint to read, which would be lost: write to another file")
    state = read_checkpoint(weights)

    # Both models get one input. A text is read first, since it takes no other size than its own.
    names = sorted({source, target}, key=lambda name: (is_model(name), name != source))
    options = replace(options, initialised=True)
    first = open_network(names[0], options)
    arguments = first.arguments or arguments_for(first.architecture)
    sizes = inputs_of(first)
    opened = {names[0]: first} | {name: open_network(name, replace(options, inputs=sizes)) for name in names[1:]}
    models = {name: build(found.architecture) if found.model is None else found.model for name, found in opened.items()}
    try:
        with redirect_stdout(sys.stderr):
            ported, report = port_state(models[source], models[target], state, arguments, options.training)
    except MismatchError as error:
        emit(error.diff.text(), None)
        note(f"{source} and {target} are different networks, so nothing was written")
        raise click.exceptions.Exit(1) from None
    write_checkpoint(ported, output)
    for keys, fate in (
        (report.unused, f"of {source} were left out"),
        (report.unfilled, f"of {target} are as initialised"),
    ):
        if keys:
            note(f"{len(keys)} tensors {fate}, since they reach no output: {keys[0]}{' and so on' * (len(keys) > 1)}")
    click.echo(f"{output}: {report.tensors} tensors carried over; the outputs agree to {report.error:.1e}")
