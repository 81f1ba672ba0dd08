"""What opening any model needs: a frame for running its code, and `--set`."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import torch
from torch import nn

from arctext.errors import ArcTextError
from arctext.loading.script.places import Place
from arctext.loading.script.stopping import Stopped
from arctext.pytorch.source.locate import ModelError, model_error

_WORDS = {"true": True, "false": False, "none": None}


@contextmanager
def as_a_program(command_line: list[str]) -> Iterator[None]:
    """The code's prints go to stderr, and what it does to the process does not reach the next network."""
    arguments, sys.argv = sys.argv, command_line
    dtype, gradients = torch.get_default_dtype(), torch.is_grad_enabled()
    try:
        with redirect_stdout(sys.stderr), redirect_stderr(sys.stderr), chdir(os.getcwd()):
            yield
    finally:
        sys.argv = arguments
        torch.set_default_dtype(dtype)
        torch.set_grad_enabled(gradients)


@contextmanager
def reporting_failures(doing: str) -> Iterator[None]:
    """Whatever the code raises becomes an error that says what was being done, and where it failed."""
    try:
        yield
    except (ArcTextError, KeyboardInterrupt):
        raise
    except Stopped as stop:
        where = str(model_error("", stop)).partition("\n")[2]
        raise ArcTextError(f"{doing} was stopped, because it {stop}\n{where}") from None
    except BaseException as error:
        raise ModelError(str(model_error(doing, error))) from error


def apply_setting(model: nn.Module, setting: str) -> Place:
    """Applies one `--set`, and returns the place that it has set."""
    path, equals, text = (part.strip() for part in setting.partition("="))
    owner, _, name = path.rpartition(".")
    if not (equals and name.isidentifier()):
        raise ArcTextError(f"--set takes attribute=value, such as drop_path_prob=0, not {setting!r}")
    try:
        module = model.get_submodule(owner)
        setattr(module, name, _value_of(text))
    except (AttributeError, TypeError) as error:
        raise ArcTextError(f"cannot set {path}: {error}") from None
    return Place(module, name)


def _value_of(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return _WORDS.get(text.lower(), text)
