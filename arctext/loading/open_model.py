"""From a model's name on the command line to the model, its input and its architecture."""

import ast
import builtins
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from types import ModuleType
from typing import Any

from torch import nn

from arctext.errors import ArcTextError, MisfitError, suggestion
from arctext.loading.guards import Stopped, guarded
from arctext.loading.input_size import find_input, with_inputs
from arctext.loading.model_choice import choose
from arctext.loading.model_file import import_file, import_named, skips_of
from arctext.loading.network import ZOOS, InputSpec, Network, Options
from arctext.loading.zoos import zoo_model
from arctext.pytorch.capture.locate import ModelError, model_error


def open_model(home: str, expression: str | None, options: Options) -> Network:
    """`home` is a .py file, a module's name or a zoo. The user's prints go to stderr."""
    source, module, inputs = f"{home}:{expression}" if expression else home, None, options.inputs
    with _as_a_bare_script(home):
        if home.lower() in ZOOS:
            with _running(f"making {source}"):
                model, size = zoo_model(home.lower(), expression or "", options.initialised)
            if not inputs:
                inputs = (InputSpec(size),)
                options.report(f"input: {inputs[0]}, from {home.lower()}'s configuration of the model")
        else:
            with _running(f"importing {home}"):
                module = import_file(home) if home.lower().endswith(".py") else import_named(home)
            model = _model_in(module, home, expression, options)
        for setting in options.settings:
            _apply(model, setting)
        try:
            return (
                with_inputs(model, inputs, options.training) if inputs else find_input(model, module, source, options)
            )
        except MisfitError as error:
            sizes = " and ".join(map(str, inputs))
            raise (
                MisfitError(f"{error}\nThe input was {sizes}; a size has no batch, as in 3x32x32.") if inputs else error
            ) from None
        except ModelError as error:
            if isinstance(cause := error.__cause__, AttributeError) and isinstance(cause.obj or model, nn.Module):
                name = cause.name or str(cause).rpartition(" ")[2].strip("'")
                raise ModelError(f"{error}\nIf a training script sets it, add --set {name}=VALUE.") from None
            raise


@contextmanager
def _as_a_bare_script(name: str) -> Iterator[None]:
    arguments, sys.argv = sys.argv, [name]
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.argv = arguments


@contextmanager
def _running(doing: str, module: ModuleType | None = None) -> Iterator[None]:
    try:
        yield
    except ArcTextError:
        raise
    except Stopped as stop:
        where = str(model_error("", stop)).partition("\n")[2]
        raise ArcTextError(f"{doing} was stopped, because it {stop}\n{where}") from None
    except (Exception, SystemExit) as error:
        name = error.name if isinstance(error, NameError) else None
        notes = "".join(
            f"\n{name} is missing: {skip}" for skip in (skips_of(module) if module else []) if name in skip.names
        )
        raise ModelError(f"{model_error(doing, error)}{notes}") from error


class _Scope(dict[str, Any]):
    """A module's names. Any other name is imported, as `genotypes` is in `Network(genotypes.DARTS_V2)`."""

    def __missing__(self, name: str) -> Any:
        if name == "nn":
            return nn
        if hasattr(builtins, name) or not importlib.util.find_spec(name):
            raise KeyError(name)
        return importlib.import_module(name)


def _model_in(module: ModuleType, home: str, expression: str | None, options: Options) -> nn.Module:
    if skips := skips_of(module):
        lines = ", ".join(str(skip.statement.lineno) for skip in skips)
        options.report(f"not run: line {lines} of {home} (line {skips[0].statement.lineno} {skips[0].reason})")
    if not expression:
        with _running(f"looking for the model in {home}", module):
            expression, reason = choose(module, home, options)
        options.report(f"model: {expression}, {reason}")
    expression = expression.strip()
    if expression.isidentifier() and not hasattr(module, expression) and not any(expression in s.names for s in skips):
        raise ArcTextError(f"{home} has nothing named {expression}{suggestion(expression, vars(module))}")
    with _running(f"making {expression}", module), guarded():
        model = eval(compile(expression, "<command line>", "eval"), vars(module), _Scope(vars(module)))
        if callable(model) and not isinstance(model, nn.Module):
            model = model()
    if not isinstance(model, nn.Module):
        raise ArcTextError(f"{expression} gives a {type(model).__name__}, not a torch.nn.Module")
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
    except (AttributeError, TypeError) as error:
        raise ArcTextError(f"cannot set {path}: {error}") from None
