"""From a model's name on the command line to the model, its input and its architecture."""

import ast
import builtins
import importlib
import importlib.util
import os
import re
import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from arctext.errors import ArcTextError, MisfitError, UnsupportedError, suggestion
from arctext.files import files_read, note_read
from arctext.loading.given_inputs import with_arguments, with_inputs
from arctext.loading.hub import hub_model
from arctext.loading.hub_inputs import at_one_length, task_inputs, with_values
from arctext.loading.input_size import InputSearch
from arctext.loading.model_choice import ModelFile
from arctext.loading.own_weights import fresh_parameters, noting_loaded
from arctext.loading.request import HUB, ZOOS, Network, Options
from arctext.loading.script.confinement import confined, is_refusal
from arctext.loading.script.effects import effects_of
from arctext.loading.script.fixed_values import doubt_in_text
from arctext.loading.script.guards import REFUSED, Stopped, guarded
from arctext.loading.script.ledger import Place, ledger
from arctext.loading.script.leftovers import forget_registered_models, undo_patches
from arctext.loading.script.needs import obstacle, obstacle_to_model
from arctext.loading.script.project import import_file, import_named
from arctext.loading.script.syntax_trees import plain_name, root_name
from arctext.loading.signatures import required_parameters
from arctext.loading.zoos import zoo_model
from arctext.pytorch.batch.sequences import BatchAxisError
from arctext.pytorch.capture.describe import capture
from arctext.pytorch.parts import largest_part
from arctext.pytorch.signatures import forward_parameters
from arctext.pytorch.source.locate import ModelError, model_error
from arctext.pytorch.state.modes import inner_network
from arctext.sizes.input_specs import InputSpec

_ALWAYS_KNOWN = {"nn": nn, "SimpleNamespace": SimpleNamespace}


def open_model(home: str, expression: str | None, options: Options) -> Network:
    """`home` is a .py file, a module's name, a zoo or the hub. The user's prints go to stderr."""
    typed = f"{home}:{expression}" if expression else home
    if not options.initialised:  # otherwise an earlier model is still to be run, and needs its file's patches
        undo_patches()
    note_read(*_strings_in(expression or ""))  # such as a checkpoint among a constructor's arguments
    with _as_a_script(home, options):
        if home.lower() == HUB:
            return _open_hub_model((expression or "").strip(), typed, options)
        if home.lower() not in ZOOS:
            with noting_loaded() as loaded:
                network = confined(lambda: _open_file(home, expression and expression.strip(), typed, options), home)
            is_unfetched = options.pretrained and ledger.lacks_pretrained
            if is_unfetched and network.model is not None and fresh_parameters(network.model, loaded):
                raise ArcTextError(
                    f"{typed} asks for pretrained weights, which are not fetched for a file, so it has random ones. "
                    "Give its checkpoint with --weights, or in Python give the module itself."
                )
            return network
        with _running(f"making {typed}"):
            model, size = zoo_model(home.lower(), expression or "", options.initialised and not options.overwritten)
        if not (options.inputs or options.arguments or options.arguments_for):
            options.report(f"input: {InputSpec(size)}, from {home.lower()}'s configuration of the model")
        for setting in options.settings:
            _apply(model, setting)
        return _described(InputSearch(model, None, ast.Pass(), typed, options), options.inputs or (InputSpec(size),))


def _strings_in(expression: str) -> list[str]:
    return [text for _, text in re.findall(r"""(['"])(.+?)\1""", expression)]


def _open_hub_model(name: str, typed: str, options: Options) -> Network:
    with _running(f"making {typed}"):
        model = hub_model(os.path.expanduser(name), options.initialised, options.pretrained, options.report)
    for path in files_read():
        if path.name == "config.json":  # the weights beside it are read by native code
            note_read(*path.parent.glob("*.safetensors"))
    for setting in options.settings:
        _apply(model, setting)
    search = InputSearch(model, None, ast.Pass(), typed, options)
    search.required = []  # a transformers model takes any of its inputs
    if options.arguments or options.arguments_for:
        return _described(search, ())
    network = _described(search, options.inputs) if options.inputs else _on_task_inputs(search)
    if not (options.initialised and network.arguments) or options.part:
        return network
    return replace(network, arguments=with_values(network.arguments, network.architecture.sizes, model.config))


def _on_task_inputs(search: InputSearch) -> Network:
    """Or on those of the network beside it, if they fit. A model that takes no named length gets a usual one."""
    model, options = search.model, search.options
    if options.neighbours_inputs:
        with suppress(ArcTextError):
            network = with_inputs(model, options.neighbours_inputs, options)
            options.report(f"input: {' and '.join(map(str, network.inputs))}, as for the other network")
            return network
    if not (inputs := task_inputs(model, options.with_mask)):
        raise search.help()
    fixed, found = at_one_length(inputs, model.config), None
    with suppress(UnsupportedError, ModelError):
        found = with_inputs(model, inputs, options) if inputs != fixed else None
    network = found or _described(search, fixed)
    options.report(f"input: {' and '.join(map(str, network.inputs))}, for {type(model).__name__}")
    return network


def _open_file(home: str, expression: str | None, typed: str, options: Options) -> Network:
    making = _parsed(expression) if expression else None
    with _running(f"importing {home}"):
        module = (import_file if home.lower().endswith(".py") else import_named)(home, expression)
    ledger.stale_generators.clear()  # a model that is made from here on is not the script's
    file = ModelFile(module, home, typed, options)
    if skips := [skip for skip in ledger.skips if skip.filename == getattr(module, "__file__", None)]:
        lines = ", ".join(map(str, sorted({skip.line for skip in skips})))
        reason = skips[0].reason.partition("\n")[0]
        options.report(f"not run: line {lines} of {home} (line {skips[0].line} {reason})")
    if making is None:
        with _running(f"looking for the model in {home}"):
            making, reason = file.choose()
        options.report(f"model: {ast.unparse(making)}, {reason}")
    with _running(f"making {ast.unparse(making)}"):
        model = _made(file, making)
        for setting in options.settings:
            _apply(model, setting)
        if skip := obstacle_to_model(model):
            raise file.unreachable(skip)
        for parameter in model.parameters() if options.pretrained else ():
            if skip := ledger.unloaded.get(parameter):
                raise ArcTextError(
                    f"the weights of {home} may depend on a checkpoint that was not loaded:\n{skip.explained()}\n"
                    "Give the checkpoint with --weights, or in Python give the module itself."
                )
    search = InputSearch(model, module, making, typed, options)
    with _running("describing"), guarded(watching_tensors=False) if ledger.trees else nullcontext():
        try:
            network = _described(search, options.inputs)
        except (ArcTextError, Stopped) as error:
            if not (inner := inner_network(model)):
                raise
            cause = f"forward {error}" if isinstance(error, Stopped) else str(error).partition("\n")[0]
            whole = f"{ast.unparse(making)}{'()' * isinstance(_variable(file, making), type)}"
            message = f"{type(model).__name__} is a trainer around a network, and cannot be described ({cause})."
            raise file.question(f"{message} Describe the network in it:", [f"{whole}.{inner}"]) from None
        if skip := doubt_in_text(model, lambda: _has_the_same_text(network, options)):
            raise file.unreachable(skip, part="a buffer or a mask in the model")
    return network


def _has_the_same_text(network: Network, options: Options) -> bool:
    assert network.model is not None and network.arguments is not None
    args, kwargs = network.arguments
    return capture(network.model, args, kwargs=kwargs, training=options.training).architecture == network.architecture


def _described(search: InputSearch, inputs: tuple[InputSpec, ...]) -> Network:
    """Adds to an error what the user can do about it."""
    model = search.model
    if search.options.arguments_for:
        return with_arguments(model, search.options.arguments_for(model), search.options)
    if search.options.arguments:
        return with_arguments(model, search.options.arguments, search.options)
    if inputs and len(inputs) < len(search.required):
        raise search.help()
    try:
        return with_inputs(model, inputs, search.options) if inputs else search.find()
    except BatchAxisError as error:
        second = tuple(x._replace(batch_axis=min(1, len(x.size))) for x in inputs)
        raise (search.batch_axis_help(error, inputs, second) if inputs else error) from None
    except UnsupportedError as error:
        if names := error.arguments and largest_part(model, error.arguments, search.options.training):
            command = f"{search.options.command(search.typed, search.typed)} --part {shlex.quote(','.join(names))}"
            raise UnsupportedError(f"{error}\nThis part of the model can be described:\n\n    {command}") from None
        advice = f"\nThe input was {' and '.join(map(str, inputs))}; a size has no batch, as in 3x32x32."
        if inputs and isinstance(error, MisfitError):
            raise MisfitError(f"{error}{advice}") from None
        raise
    except ModelError as error:
        cause = error.__cause__
        if cause and is_refusal(cause):
            lines = [x for x in traceback.extract_tb(cause.__traceback__) if x.filename in ledger.trees]
            where = "".join(f"\n  at {x.filename}:{x.lineno}\n    {x.line}" for x in lines[-1:])
            raise ArcTextError(f"describing was stopped, because it {REFUSED} ({cause}){where}") from None
        if isinstance(cause, AttributeError) and isinstance(cause.obj or model, nn.Module):
            name = cause.name or str(cause).rpartition(" ")[2].strip("'")
            raise ModelError(f"{error}\nIf a training script sets it, add --set {name}=VALUE.") from None
        if isinstance(cause, TypeError) and re.search(r"forward\(\) (takes|missing|got)", str(cause)):
            raise ModelError(f"{error}\nIt is forward({', '.join(map(str, forward_parameters(model)))}).") from None
        raise


@contextmanager
def _as_a_script(name: str, options: Options) -> Iterator[None]:
    """Gives the file its command line. What it does to the process does not reach the next network."""
    arguments, sys.argv = sys.argv, [name, *options.script_arguments]
    dtype, gradients = torch.get_default_dtype(), torch.is_grad_enabled()
    try:
        with redirect_stdout(sys.stderr), redirect_stderr(sys.stderr), chdir(os.getcwd()):
            yield
    finally:
        sys.argv = arguments
        torch.set_default_dtype(dtype)
        torch.set_grad_enabled(gradients)
        forget_registered_models()


@contextmanager
def _running(doing: str) -> Iterator[None]:
    try:
        yield
    except (ArcTextError, KeyboardInterrupt):
        raise
    except Stopped as stop:
        where = str(model_error("", stop)).partition("\n")[2]
        raise ArcTextError(f"{doing} was stopped, because it {stop}\n{where}") from None
    except BaseException as error:
        raise ModelError(str(model_error(doing, error))) from error


def _parsed(expression: str) -> ast.expr:
    try:
        tree = ast.parse(expression, "<command line>", "eval").body
    except (SyntaxError, ValueError) as error:
        raise ArcTextError(f"{expression[:80]!r} is not a Python expression: SyntaxError: {error.args[0]}") from None
    if any(isinstance(node, ast.Constant) and node.value is ... for node in ast.walk(tree)):
        raise ArcTextError(f"put a value in place of each ... in {expression}")
    return tree


class _Scope(dict[str, Any]):
    """A module's names. Any other name is imported, as `genotypes` is in `Network(genotypes.DARTS_V2)`."""

    def __missing__(self, name: str) -> Any:
        if name in _ALWAYS_KNOWN:
            return _ALWAYS_KNOWN[name]
        if "." in name or hasattr(builtins, name) or not importlib.util.find_spec(name):
            raise KeyError(name)
        return importlib.import_module(name)


class _ScriptVariables(ast.NodeTransformer):
    """Reads `main.model` as that variable of `main`, and so `model`, if the file has no other."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.scope = scope

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        name = ast.unparse(node)
        return ast.Name(name, ast.Load()) if name in ledger.variables else self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        namesakes = [name for name, home in ledger.variables.items() if home and plain_name(name) == node.id]
        is_global = node.id in self.scope or node.id in ledger.marks(self.scope)
        return ast.Name(namesakes[0], ast.Load()) if len(namesakes) == 1 and not is_global else node


def _variable(file: ModelFile, expression: ast.expr) -> Any:
    return vars(file.module).get(getattr(expression, "id", ""))


def _made(file: ModelFile, expression: ast.expr) -> nn.Module:
    """Evaluates the expression among the file's names. A class or a function is called."""
    text = ast.unparse(expression)
    expression = _ScriptVariables(vars(file.module)).visit(expression)
    scope = ledger.variables.get(root_name(expression)) or vars(file.module)
    if (
        isinstance(expression, ast.Name)
        and expression.id not in scope
        and not ledger.changer(Place(scope, expression.id))
    ):
        if not hasattr(file.module, text):  # a package may load its members on first use
            raise ArcTextError(f"{file.home} has nothing named {text}{suggestion(text, scope)}")
        scope = scope | {text: getattr(file.module, text)}

    def evaluated(node: ast.expr) -> Any:
        if ledger.has_marks and (skip := obstacle(effects_of(node, scope, importing=True))):
            raise file.unreachable(skip)
        code = compile(ast.fix_missing_locations(ast.Expression(node)), "<command line>", "eval")
        with guarded():
            return eval(code, scope, _Scope(scope))

    model = evaluated(expression)
    if callable(model) and not isinstance(model, nn.Module):
        if required_parameters(model) and hasattr(file.module, text):
            raise file.arguments_needed(text)
        model = evaluated(ast.Call(expression, [], []))
    if not isinstance(model, nn.Module):
        raise ArcTextError(f"{text} gives a {type(model).__name__}, not a torch.nn.Module")
    return model


def _apply(model: nn.Module, setting: str) -> None:
    path, equals, text = (part.strip() for part in setting.partition("="))
    owner, _, name = path.rpartition(".")
    if not (equals and name.isidentifier()):
        raise ArcTextError(f"--set takes attribute=value, such as drop_path_prob=0, not {setting!r}")
    try:
        value = ast.literal_eval(text)
    except (SyntaxError, ValueError):
        value = {"true": True, "false": False, "none": None}.get(text.lower(), text)
    try:
        setattr(model.get_submodule(owner), name, value)
        ledger.clear(Place(model.get_submodule(owner), name))
    except (AttributeError, TypeError) as error:
        raise ArcTextError(f"cannot set {path}: {error}") from None
