"""Opens the model in a Python file or module as a network."""

import ast
from contextlib import nullcontext
from functools import partial

from torch import nn

from arctext.errors import ArcTextError
from arctext.loading.advice import describe_with_advice
from arctext.loading.input_size import InputSearch
from arctext.loading.making import make_model, parse_expression
from arctext.loading.model_choice import choose_model, passed_over_as_losses
from arctext.loading.model_file import ModelFile
from arctext.loading.own_weights import fresh_parameters, noting_loaded
from arctext.loading.request import Network, Options
from arctext.loading.script.confinement import confined
from arctext.loading.script.guards import guarded
from arctext.loading.script.model_taint import taint_in_text
from arctext.loading.script.project import import_file, import_named
from arctext.loading.script.state import Script
from arctext.loading.script.stopping import Stopped
from arctext.loading.script.tainted_reads import taint_of_model
from arctext.loading.user_code import apply_setting, reporting_failures
from arctext.pytorch.capture.describe import capture
from arctext.pytorch.state.modes import inner_network


def open_script(home: str, expression: str | None, typed: str, options: Options) -> Network:
    script = Script(expression)
    try:
        with noting_loaded() as loaded:
            network = confined(partial(_open, script, home, typed, options), home)
    finally:
        script.registries.restore()
    is_unfetched = options.pretrained and script.lacks_pretrained
    if is_unfetched and network.model is not None and fresh_parameters(network.model, loaded):
        raise ArcTextError(
            f"{typed} asks for pretrained weights, which are not fetched for a file, so it has random ones. "
            "Give its checkpoint with --weights, or in Python give the module itself."
        )
    return network


def _open(script: Script, home: str, typed: str, options: Options) -> Network:
    making = parse_expression(script.expression) if script.expression else None
    with reporting_failures(f"importing {home}"):
        module = import_file(script, home) if home.lower().endswith(".py") else import_named(script, home)
    script.values.generators.clear()  # a model that is made from here on is not the script's
    file = ModelFile(script, module, home, typed, options)
    _report_skips(file)

    if making is None:
        with reporting_failures(f"looking for the model in {home}"):
            making, reason = choose_model(file)
        options.report(f"model: {ast.unparse(making)}, {reason}")
    with reporting_failures(f"making {ast.unparse(making)}"):
        model = make_model(file, making)
        for setting in options.settings:
            script.places.clear(apply_setting(model, setting))
        _check_untainted(file, model)
    if not script.expression:
        for name in passed_over_as_losses(file, model):
            options.report(f"not chosen: {name}, which is taken for a loss by its name")

    runs_own_code = bool(script.sources.trees)
    with reporting_failures("describing"), guarded(script, watching_tensors=False) if runs_own_code else nullcontext():
        network = _describe(file, model, making)
        taint = taint_in_text(script, model, partial(_has_the_same_text, network, options))
        if taint:
            raise file.tainted(taint, part="a buffer or a mask in the model")
    return network


def _report_skips(file: ModelFile) -> None:
    skips = [skip for skip in file.script.skips if skip.filename == getattr(file.module, "__file__", None)]
    if skips:
        lines = ", ".join(map(str, sorted({skip.line for skip in skips})))
        reason = skips[0].reason.partition("\n")[0]
        file.options.report(f"not run: line {lines} of {file.home} (line {skips[0].line} {reason})")


def _check_untainted(file: ModelFile, model: nn.Module) -> None:
    taint = taint_of_model(file.script, model)
    if taint:
        raise file.tainted(taint)
    if not file.options.pretrained:
        return
    for parameter in model.parameters():
        skip = file.script.unloaded.get(parameter)
        if skip:
            raise ArcTextError(
                f"the weights of {file.home} may depend on a checkpoint that was not loaded:\n{skip.explained()}\n"
                "Give the checkpoint with --weights, or in Python give the module itself."
            )


def _describe(file: ModelFile, model: nn.Module, making: ast.expr) -> Network:
    """If a trainer cannot be described, the error points to the network in it."""
    try:
        return describe_with_advice(InputSearch(model, file.typed, file.options, file, making), file.options.inputs)
    except (ArcTextError, Stopped) as error:
        inner = inner_network(model)
        if not inner:
            raise
        cause = f"forward {error}" if isinstance(error, Stopped) else str(error).partition("\n")[0]
        trainer = ast.unparse(making)
        if isinstance(file.scope.get(trainer), type):
            trainer += "()"
        message = f"{type(model).__name__} is a trainer around a network, and cannot be described ({cause})."
        raise file.question(f"{message} Describe the network in it:", [f"{trainer}.{inner}"]) from None


def _has_the_same_text(network: Network, options: Options) -> bool:
    assert network.model is not None and network.arguments is not None
    args, kwargs = network.arguments
    return capture(network.model, args, kwargs=kwargs, training=options.training).architecture == network.architecture
