"""Finds a model's input: what its file declares or uses, or else the only standard size that fits."""

import ast
import inspect
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from arctext.errors import ArcTextError, MisfitError, UnsupportedError
from arctext.loading.given_inputs import with_arguments, with_inputs
from arctext.loading.likely_inputs import choices_for, layers_inputs
from arctext.loading.model_file import ModelFile
from arctext.loading.request import InputNeededError, Network, Options
from arctext.loading.size_hints import Size, declared_sizes, image_sizes, literal_sizes
from arctext.ops import BATCH
from arctext.pytorch.batch.sequences import BatchAxisError
from arctext.pytorch.capture.arguments import Arguments
from arctext.pytorch.signatures import forward_parameters
from arctext.pytorch.source.locate import ModelError
from arctext.sizes.input_specs import InputSpec

Inputs = tuple[InputSpec, ...]

STANDARD_SIZES = [(1, 28, 28), (1, 32, 32), (3, 32, 32), (3, 64, 64), (3, 224, 224), (3, 299, 299)]
_RARER_SIZES = [(channels, n, n) for channels in (3, 1) for n in (28, 48, 96, 112, 128, 227, 256, 384, 512)]
_EXAMPLE_NAMES = ("example_input_array", "example_inputs", "example_input", "example", "dummy_input", "sample_input")
_MOST_TRIES = 400
_MOST_SUGGESTED = 3


class InputSearch:
    """`typed` is the network as the user named it. For a file, `making` is the expression that gave the model."""

    def __init__(
        self,
        model: nn.Module,
        typed: str,
        options: Options,
        file: ModelFile | None = None,
        making: ast.AST | None = None,
    ) -> None:
        self.model, self.typed, self.options, self.file = model, typed, options, file
        self.module = file.module if file else None
        self.tree = file.tree if file else ast.Module([], [])
        self.making = making or ast.Pass()
        self.networks: dict[Inputs, Network] = {}
        self.errors: dict[Inputs, ArcTextError] = {}
        variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        self.required = [x for x in forward_parameters(model) if x.default is x.empty and x.kind not in variadic]

    def find(self) -> Network:
        for network in self._attempts():
            if network:
                return network
        raise self.help()

    def _attempts(self) -> Iterator[Network | None]:
        """Each way to find the input, the surest first."""
        yield self._from_example()
        if len(self.required) > 1:  # a size says nothing of several inputs
            yield self._from_scripts_call()
            yield self._from_neighbour()
            return
        yield self._only_fit(declared_sizes(self.model, self.module))
        literals = dict(literal_sizes(self.tree))
        if len(self._fitting(literals)) != 1:
            yield self._from_scripts_call()
        yield self._only_fit(literals.items())
        yield self._only_fit(image_sizes(self.model, self.module, [self.making, self.tree]))
        yield self._from_neighbour()
        yield self._from_standard_sizes()

    def _from_neighbour(self) -> Network | None:
        if not self.options.neighbours_inputs:
            return None
        network = self._try(self.options.neighbours_inputs)
        if network:
            self.options.report(f"input: {listed(network.inputs)}, as for the other network")
        return network

    def _from_example(self) -> Network | None:
        for owner, name in itertools.product((self.model, self.module), _EXAMPLE_NAMES):
            example = getattr(owner, name, None)
            arguments = Arguments(example if type(example) is tuple else (example,), {})
            if isinstance(example, torch.Tensor | tuple) and arguments.tensors():
                return self._on_example(arguments, name)
        return None

    def _from_scripts_call(self) -> Network | None:
        """The arguments with which the script itself called the model, or one like it that it did not keep."""
        calls = self.file.script.model_calls if self.file else []
        own = [call for call in calls if call.model is self.model]
        for call in own or [call for call in calls if repr(call.model) == repr(self.model)]:
            arguments = Arguments(call.args, call.kwargs)
            if arguments.tensors():
                with suppress(MisfitError):  # the call was not run, so it may be a stale one
                    return self._on_example(arguments, f"line {call.line} of the file")
        return None

    def _on_example(self, arguments: Arguments, origin: str) -> Network:
        sizes = [InputSpec(tuple(x.shape[1:])) for x in arguments.tensors()]
        try:
            network = with_arguments(self.model, arguments, self.options)
        except BatchAxisError as error:
            second = [InputSpec((len(x), *x.shape[2:]), batch_axis=1) for x in arguments.tensors() if x.dim() > 1]
            raise self.batch_axis_help(error, tuple(sizes), tuple(second)) from None
        self.options.report(f"input: {listed(sizes)}, from {origin}")
        return network

    def _from_standard_sizes(self) -> Network | None:
        for sizes in STANDARD_SIZES, _RARER_SIZES:
            fitting = list(self._fitting(sizes))
            if len(fitting) == 1:  # a network that takes 64 may take any multiple of it
                channels, side, _ = fitting[0]
                fitting += self._fitting((channels, side * factor, side * factor) for factor in (2, 4))
            if fitting:
                return self._only_fit((size, "the only standard size that fits") for size in fitting)
        first = next((x for x in self.model.modules() if isinstance(x, nn.Linear | nn.modules.conv._ConvNd)), None)
        if isinstance(first, nn.Linear) and not any(isinstance(x, nn.Embedding) for x in self.model.modules()):
            return self._only_fit([((first.in_features,), "the size that the first linear layer takes")])
        return None

    def _only_fit(self, candidates: Iterable[tuple[Size, str]]) -> Network | None:
        reasons = dict(candidates)
        fitting = self._fitting(reasons)
        if len(fitting) > 1:
            message = f"{self.typed} takes several input sizes, and the size is part of the text. Choose one:"
            raise InputNeededError(message + self._commands(network.inputs for network in fitting.values()))
        for size, network in fitting.items():
            self.options.report(f"input: {listed(network.inputs)}, {reasons[size]}")
            return network
        return None

    def _fitting(self, sizes: Iterable[Size]) -> dict[Size, Network]:
        tried = {size: self._try((InputSpec(size),), guessed=True) for size in sizes}
        return {size: network for size, network in tried.items() if network}

    def _try(self, inputs: Inputs, guessed: bool = False) -> Network | None:
        """The network, or None if the inputs do not fit. What no input would mend is raised."""
        if inputs in self.errors:
            return None
        if inputs not in self.networks:
            try:
                self.networks[inputs] = with_inputs(self.model, inputs, self.options)
            except (MisfitError, ModelError, BatchAxisError) as error:
                self.errors[inputs] = error
                return None
        network = self.networks[inputs]
        if guessed and network.inputs != inputs and len(inputs[0].size) == 3:  # token ids do not come as an image
            self.errors[inputs] = MisfitError("the model takes integers")
        elif network.architecture.structure.output.shape[:1] > (BATCH,) and guessed:  # as from `view(-1, 320)`
            self.errors[inputs] = MisfitError("the output has more rows than the batch")
        return None if inputs in self.errors else network

    # Errors that say what to type

    def help(self) -> ArcTextError:
        """Nothing says what the input is. Shows `forward`'s parameters, and inputs that fit if some are found."""
        failures = dict(self.errors)
        fitting = list(itertools.islice(self._suggestions(), _MOST_SUGGESTED))
        if not fitting and failures and len({str(error) for error in self.errors.values()}) == 1:
            return next(iter(failures.values()))  # the input is not the cause
        parameters = ", ".join(str(x.replace(annotation=x.empty)) for x in forward_parameters(self.model))
        if len(self.required) > 1:
            problem = f"{self.typed} takes {len(self.required)} inputs"
            template = [f"{x.name}=SIZE" for x in self.required]
        else:
            problem = f"no standard input size fits {self.typed}"
            template = ["SIZE"]
        message = f"{problem}: forward({parameters})\n"
        message += "Give each without the batch. B alone is one value a sample, and NAME= makes a keyword argument."
        if fitting:
            return InputNeededError(f"{message}\nThese fit, but put in your own sizes:{self._commands(fitting)}")
        message += f"\nPut a size such as 3x32x32 in place of SIZE:{self._commands([template])}"
        telling = [inputs for inputs, error in failures.items() if isinstance(error, ModelError)]
        usual = [inputs for inputs in failures if inputs[0].size == (3, 224, 224)]
        shown = telling or usual or list(self.errors)
        if shown:
            message += f"\n\nWith {listed(shown[0])}: {self.errors[shown[0]]}"
        return InputNeededError(message)

    def batch_axis_help(self, error: BatchAxisError, first: Inputs, second: Inputs) -> ArcTextError:
        """The same inputs with the batch named, as their second axis and as their first."""
        named = tuple(x if x.value else x._replace(batch_axis=0) for x in first)
        networks = [self._quietly(inputs) for inputs in (second, named) if inputs]
        fitting = [network.inputs for network in networks if network]
        if not fitting:
            return error
        return BatchAxisError(f"{error}\nChoose one:{self._commands(fitting)}")

    def _suggestions(self) -> Iterator[Inputs]:
        """Inputs that fit, among those that the model's layers would take."""
        candidates = list(dict.fromkeys(layers_inputs(self.model)))
        choices = [choices_for(parameter, candidates) for parameter in self.required] or [candidates]
        ranks = itertools.islice(itertools.product(*[range(len(x)) for x in choices]), 100 * _MOST_TRIES)
        suggested: set[Inputs] = set()
        for picked in sorted(ranks, key=_alike_and_likely_first)[:_MOST_TRIES]:
            network = self._quietly(tuple(options[index] for options, index in zip(choices, picked)))
            if network and network.inputs not in suggested:
                suggested.add(network.inputs)
                yield network.inputs

    def _quietly(self, inputs: Inputs) -> Network | None:
        try:
            return self._try(inputs)
        except UnsupportedError as error:  # a wrong input can lead the code anywhere
            self.errors[inputs] = error
            return None

    def _commands(self, choices: Iterable[Any]) -> str:
        return "\n" + "".join(f"\n    {self.options.command(self.typed, self.typed, inputs)}" for inputs in choices)


def _alike_and_likely_first(ranks: tuple[int, ...]) -> tuple[bool, int]:
    """Each input has a rank among its choices. Inputs of one kind are tried before mixed ones."""
    return len(set(ranks)) > 1, sum(ranks)


def listed(inputs: Iterable[InputSpec]) -> str:
    return " and ".join(map(str, inputs))
