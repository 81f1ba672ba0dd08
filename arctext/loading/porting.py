"""Opens the two sides of a port, so that both take the same input."""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor, nn

from arctext.errors import ArcTextError, first_of
from arctext.loading.given_inputs import with_arguments, with_inputs
from arctext.loading.hub_weights import stored_tensors
from arctext.loading.network import inputs_of, is_hub_model, is_model, open_network, open_pair
from arctext.loading.own_weights import fresh_parameters, noting_loaded
from arctext.loading.request import InputNeededError, InputSpec, Network, Options
from arctext.pytorch.build import build
from arctext.pytorch.capture.arguments import Arguments, arguments_for

Side = str | nn.Module


class Sides(NamedTuple):
    models: tuple[nn.Module, nn.Module]
    arguments: tuple[Arguments, Arguments]
    unloaded: list[str]  # the source's parameters that nothing has filled


def open_sides(source: Side, target: Side, options: Options, fetches: bool) -> Sides:
    """A text stands for the module that it builds. Unless the source `fetches` its weights, a checkpoint fills it."""
    both_from_hub = all(isinstance(side, str) and is_hub_model(side) for side in (source, target))
    options = replace(
        options, initialised=True, simplify=False, inference=False, one_size=True, with_mask=both_from_hub
    )
    with noting_loaded() as loaded:
        first, second = _open_both(
            source, target, options, replace(options, pretrained=fetches, overwritten=not fetches)
        )
    giving, taking = (build(x.named or x.architecture) if x.model is None else x.model for x in (first, second))
    ours, theirs = (x.arguments or arguments_for(x.architecture) for x in (first, second))
    must_load = isinstance(source, str) and (is_model(source) or first.model is None)
    return Sides((giving, taking), (ours, theirs), fresh_parameters(giving, loaded) if must_load else [])


def check_loaded(source: Side, model: nn.Module, unloaded: list[str], options: Options) -> None:
    if unloaded and len(unloaded) == len(list(model.parameters())):
        advice = "Name its checkpoint with --weights" if options.command_line else "Give a module that holds them"
        raise ArcTextError(f"{source} loads no weights, so it has only random ones. {advice}.")
    if unloaded:
        options.report(f"{len(unloaded)} parameters of {source} were not loaded, and are random: {first_of(unloaded)}")


def own_checkpoint(source: Side, model: nn.Module) -> dict[str, Tensor]:
    """The state that gives `port_state` the precision of a source which fetched its own weights."""
    if isinstance(source, str) and is_hub_model(source):
        return stored_tensors(model)
    return {}


def _open_both(source: Side, target: Side, options: Options, giving: Options) -> tuple[Network, Network]:
    """A text is read first, since it takes no other size than its own. A live module comes last: it tells no size."""
    if isinstance(target, str) and (not isinstance(source, str) or (is_model(source) and not is_model(target))):
        second = open_network(target, options)
        inputs = options.inputs or inputs_of(second)
        return _open(source, giving, inputs if isinstance(source, str) else _positional(inputs)), second
    try:
        first = _open(source, giving, options.inputs)
    except InputNeededError:
        if not (isinstance(source, str) and isinstance(target, str)):
            raise
        return open_pair(source, target, options)
    return first, _open(target, options, _positional(options.inputs or inputs_of(first)))


def _open(side: Side, options: Options, inputs: tuple[InputSpec, ...]) -> Network:
    if isinstance(side, str):
        return open_network(side, replace(options, inputs=inputs))
    if not isinstance(side, nn.Module):
        raise ArcTextError(f"port takes instances of torch.nn.Module or names, not {type(side).__name__}")
    return with_arguments(side, options.arguments, options) if options.arguments else with_inputs(side, inputs, options)


def _positional(inputs: tuple[InputSpec, ...]) -> tuple[InputSpec, ...]:
    """One library's keyword for a lone input means nothing to another."""
    return (inputs[0]._replace(name=None),) if len(inputs) == 1 else inputs
