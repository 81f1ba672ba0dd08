import sys
from contextlib import redirect_stdout

import click

from arctext.cli.common import NETWORK_HELP, Output, emit, model_options, note
from arctext.collector import heavy_imports
from arctext.errors import first_of
from arctext.files import check_output, note_read
from arctext.loading.request import Options


@click.command("port", epilog=NETWORK_HELP)
@click.argument("source")
@click.argument("target")
@click.option(
    "--weights",
    type=click.Path(exists=True),
    help="SOURCE's checkpoint: a .safetensors or torch file, a folder of shards, or its index. "
    "By default, the weights that SOURCE loads itself, or that the hub has for it.",
)
@click.option("--key", help="Which weights to take from a checkpoint that has several, such as state_dict_ema.")
@click.option("-o", "--output", required=True, type=Output(), help="A .safetensors or .pt file.")
@click.option(
    "--ignore",
    multiple=True,
    metavar="classes,eps,inference",
    help="Leave a head of another width as it is; accept other epsilons; go between folded and unfolded BatchNorm.",
)
@model_options
def command(
    source: str,
    target: str,
    weights: str | None,
    key: str | None,
    output: str,
    ignore: tuple[str, ...],
    options: Options,
) -> None:
    """Turn one implementation's checkpoint into another's.

    Weights are matched by structure, however each side is spelt, and the outputs are compared before anything is
    written. A text stands for the module that `arctext code` writes. Exit status 1 means that the networks differ,
    and the diff is printed.
    """
    with heavy_imports():
        from arctext.learned.checkpoints import (
            check_checkpoint_name,
            checkpoint_files,
            read_checkpoint,
            write_checkpoint,
        )
        from arctext.learned.matching import find_weights
        from arctext.learned.pairing import MismatchError
        from arctext.learned.port import port_state
        from arctext.loading.porting import check_loaded, open_sides
        from arctext.loading.script.confinement import confined
        from arctext.pytorch.trials import TOLERANCE

    check_checkpoint_name(output)
    if key and not weights:
        raise click.UsageError("--key chooses within the checkpoint that --weights names")
    if weights:
        note_read(*checkpoint_files(weights))
    check_output(output)  # before the long work too
    state = read_checkpoint(weights) if weights else {}
    ignore = (*ignore, "inference") if options.inference else ignore
    models, arguments, unloaded = open_sides(source, target, options, fetches=not weights)

    with redirect_stdout(sys.stderr):
        if weights:
            found = find_weights(state, models[0], key)
            state = found.state
            for line in found.notes():
                note(line)
        else:
            check_loaded(source, models[0], unloaded, options)
    try:
        with redirect_stdout(sys.stderr):
            ported, report = confined(lambda: port_state(*models, state, arguments, options.training, ignore))
    except MismatchError as error:
        emit(error.diff.text(), None)
        note(f"{source} and {target} are different networks, so nothing was written")
        raise click.exceptions.Exit(1) from None
    write_checkpoint(ported, output)
    for keys, fate in (
        (report.unused, f"of {source} {'was' if len(report.unused) == 1 else 'were'} left out"),
        (report.unfilled, f"of {target} {'is' if len(report.unfilled) == 1 else 'are'} as initialised"),
    ):
        if keys:
            note(f"{len(keys)} tensor{'s' * (len(keys) > 1)} {fate}: {first_of(keys)}")
    agreement = "agree to" if report.error <= TOLERANCE else "differ, because of their epsilons, by"
    click.echo(f"{output}: {report.tensors} tensors carried over; the outputs {agreement} {report.error:.1e}")
