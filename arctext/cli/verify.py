import sys
from contextlib import redirect_stdout
from dataclasses import replace

import click

from arctext.cli.common import NETWORK_HELP, check_options_apply, model_options
from arctext.collector import heavy_imports
from arctext.loading.network import open_network
from arctext.loading.request import Options


@click.command("verify", epilog=NETWORK_HELP)
@click.argument("network")
@model_options
def command(network: str, options: Options) -> None:
    """Rebuild a model from its text and compare outputs and gradients.

    The weights are perturbed, then carried over, and the batch size is another. A text is built first, and that
    module is checked. An ONNX file's module is also compared with onnxruntime. Exit status 1 means that the rebuilt
    module differs.
    """
    check_options_apply(options, network)
    opened = open_network(network, replace(options, initialised=True))

    with heavy_imports():
        from arctext.loading.verifying import verify_network
        from arctext.pytorch.trials import TOLERANCE
        from arctext.pytorch.verify import GRADIENT_TOLERANCE

    with redirect_stdout(sys.stderr):
        result = verify_network(network, opened, options)
    arch, passed, runtime = opened.architecture, bool(result), result.runtime_error
    click.echo(f"{'ok' if passed else 'differs'}: {arch.hash}")
    if runtime is not None:
        allowed = result.runtime_tolerance
        click.echo(f"  onnxruntime relative error {runtime:.1e} with the file's weights (at most {allowed:.0e})")
    click.echo(f"  outputs     relative error {result.error:.1e} (at most {TOLERANCE:.0e})")
    for trial in result.failed_on:
        click.echo(f"  outputs     differ on {trial}")
    if result.gradient_error is not None:
        click.echo(f"  gradients   relative error {result.gradient_error:.1e} (at most {GRADIENT_TOLERANCE:.0e})")
    elif not options.simplify:
        click.echo("  gradients   not compared, since the model's backward pass fails")
    which = "the same" if result.same_text else "another"
    click.echo(f"  text        the rebuilt module describes to {which} text")
    click.echo(f"  parameters  {arch.parameters:,}")
    raise click.exceptions.Exit(int(not passed))
