import sys
from contextlib import redirect_stdout
from dataclasses import replace

import click

from arctext.cli.common import NETWORK_HELP, check_options_apply, model_options
from arctext.extras import needs_extra
from arctext.formats.model_files import is_onnx_file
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

    from arctext.pytorch.build import build
    from arctext.pytorch.capture.arguments import Arguments, arguments_for
    from arctext.pytorch.trials import TOLERANCE
    from arctext.pytorch.verify import GRADIENT_TOLERANCE, verify, verify_simplified

    arch = opened.architecture
    model = build(arch) if opened.model is None else opened.model
    args, kwargs = opened.arguments or arguments_for(arch)
    with redirect_stdout(sys.stderr):
        if options.simplify:
            result = verify_simplified(model, Arguments(args, kwargs), options.inference, options.training)
        else:
            result = verify(model, args, kwargs=kwargs, training=options.training)
    same_text = result.same_text and result.architecture == arch
    runtime, allowed = None, TOLERANCE
    if is_onnx_file(network):
        with needs_extra("onnx"):
            from arctext.formats.onnx.comparing import runtime_error, runtime_tolerance
        runtime, allowed = runtime_error(network, arch, model), runtime_tolerance(network)
    passed = bool(result) and same_text and (runtime or 0) <= allowed
    click.echo(f"{'ok' if passed else 'differs'}: {arch.hash}")
    if runtime is not None:
        click.echo(f"  onnxruntime relative error {runtime:.1e} with the file's weights (at most {allowed:.0e})")
    click.echo(f"  outputs     relative error {result.error:.1e} (at most {TOLERANCE:.0e})")
    for trial in result.failed_on:
        click.echo(f"  outputs     differ on {trial}")
    if result.gradient_error is not None:
        click.echo(f"  gradients   relative error {result.gradient_error:.1e} (at most {GRADIENT_TOLERANCE:.0e})")
    elif not options.simplify:
        click.echo("  gradients   not compared, since the model's backward pass fails")
    click.echo(f"  text        the rebuilt module describes to {'the same' if same_text else 'another'} text")
    click.echo(f"  parameters  {arch.parameters:,}")
    raise click.exceptions.Exit(int(not passed))
