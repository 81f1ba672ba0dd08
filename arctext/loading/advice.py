"""Describes a model that has been made, and adds to an error what the user can do about it."""

import re
import shlex
import traceback

from torch import nn

from arctext.errors import ArcTextError, MisfitError, UnsupportedError
from arctext.loading.given_inputs import with_arguments, with_inputs
from arctext.loading.input_size import Inputs, InputSearch, listed
from arctext.loading.request import Network
from arctext.loading.script.confinement import is_refusal
from arctext.loading.script.skips import REFUSED
from arctext.pytorch.batch.sequences import BatchAxisError
from arctext.pytorch.parts import largest_part
from arctext.pytorch.signatures import forward_parameters
from arctext.pytorch.source.locate import ModelError


def describe_with_advice(search: InputSearch, inputs: Inputs) -> Network:
    """Without inputs or an example, they are searched for."""
    model, options = search.model, search.options
    if options.arguments_for:
        return with_arguments(model, options.arguments_for(model), options)
    if options.arguments:
        return with_arguments(model, options.arguments, options)
    if inputs and len(inputs) < len(search.required):
        raise search.help()
    try:
        return with_inputs(model, inputs, options) if inputs else search.find()
    except BatchAxisError as error:
        if not inputs:
            raise
        batch_second = tuple(x._replace(batch_axis=min(1, len(x.size))) for x in inputs)
        raise search.batch_axis_help(error, inputs, batch_second) from None
    except UnsupportedError as error:
        _advise_on_refusal(search, error, inputs)
        raise
    except ModelError as error:
        _advise_on_failure(search, error)
        raise


def _advise_on_refusal(search: InputSearch, error: UnsupportedError, inputs: Inputs) -> None:
    """Raises a more helpful error, if there is one."""
    names = error.arguments and largest_part(search.model, error.arguments, search.options.training)
    if names:
        command = f"{search.options.command(search.typed, search.typed)} --part {shlex.quote(','.join(names))}"
        raise UnsupportedError(f"{error}\nThis part of the model can be described:\n\n    {command}") from None
    if inputs and isinstance(error, MisfitError):
        raise MisfitError(f"{error}\nThe input was {listed(inputs)}; a size has no batch, as in 3x32x32.") from None


def _advise_on_failure(search: InputSearch, error: ModelError) -> None:
    """Raises a more helpful error, if there is one."""
    model, cause = search.model, error.__cause__
    if cause and is_refusal(cause):
        where = _users_line(search, cause)
        raise ArcTextError(f"describing was stopped, because it {REFUSED} ({cause}){where}") from None
    if isinstance(cause, AttributeError) and isinstance(cause.obj or model, nn.Module):
        name = cause.name or str(cause).rpartition(" ")[2].strip("'")
        raise ModelError(f"{error}\nIf a training script sets it, add --set {name}=VALUE.") from None
    if isinstance(cause, TypeError) and re.search(r"forward\(\) (takes|missing|got)", str(cause)):
        raise ModelError(f"{error}\nIt is forward({', '.join(map(str, forward_parameters(model)))}).") from None


def _users_line(search: InputSearch, error: BaseException) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if search.file and frame.filename in search.file.script.sources.trees:
            return f"\n  at {frame.filename}:{frame.lineno}\n    {frame.line}"
    return ""
