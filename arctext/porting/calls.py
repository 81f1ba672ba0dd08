"""Calls two models on the same tensors, however each names and orders its arguments."""

import inspect
from collections.abc import Collection, Iterator
from itertools import chain, islice, permutations
from typing import Any, NamedTuple

from torch import Tensor, nn

from arctext.equivalence.ends import End, pair_inputs
from arctext.equivalence.samples import input_domain
from arctext.errors import ArcTextError, LimitError
from arctext.ops.forms import Key
from arctext.pytorch.capture.arguments import Arguments, batch_axis, named_axes, with_named_axes
from arctext.pytorch.capture.describe import capture
from arctext.pytorch.signatures import forward_parameters

Path = tuple[Key, ...]

_MOST_PARAMETERS = 6  # of `forward`, among which the places for some inputs are sought
_MOST_ATTEMPTS = 40
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Calls(NamedTuple):
    """The arguments of two models."""

    source: Arguments
    target: Arguments
    shared: dict[Path, Path]  # for each of the target's tensors that the source takes too: its path there

    def with_source(self, source: Arguments) -> "Calls":
        """The target gets the same tensors."""
        tensors = by_path(source)
        target = self.target.replace_tensors(lambda x, path: tensors[self.shared[path]] if path in self.shared else x)
        return Calls(source, target, self.shared)

    def reversed(self) -> "Calls":
        return Calls(self.target, self.source, {ours: theirs for theirs, ours in self.shared.items()})

    def at_sizes(self, sizes: dict[str, int], keep_names: bool = False) -> "Calls":
        own = {name: sizes.get(name, size) for name, size in self.target.named_sizes().items()}
        resized = self._replace(target=self.target.at_sizes(own, keep_names))
        return resized.with_source(self.source.at_sizes(sizes, keep_names))


def by_path(arguments: Arguments) -> dict[Path, Tensor]:
    tensors: dict[Path, Tensor] = {}
    arguments.replace_tensors(lambda tensor, path: tensors.setdefault(path, tensor))
    return tensors


def _positional_names(model: nn.Module) -> list[str]:
    return [x.name for x in forward_parameters(model) if x.kind in _POSITIONAL]


def paired_calls(models: tuple[nn.Module, nn.Module], arguments: tuple[Arguments, Arguments]) -> Calls:
    """Inputs pair by name, then by shape and dtype. Of two that pair, the one with fixed sizes serves for both."""
    ours, theirs = (_ends(model, given) for model, given in zip(models, arguments))
    places = pair_inputs(list(ours.values()), list(theirs.values()))
    shared = {path: list(ours)[place] for path, place in zip(theirs, places) if place is not None}
    fixed = {shared[path]: x for path, x in by_path(arguments[1]).items() if path in shared and not named_axes(x)}
    source = arguments[0].replace_tensors(lambda x, path: fixed.get(path, x) if named_axes(x) else x)
    return Calls(source, arguments[1], shared).with_source(source)


def _ends(model: nn.Module, arguments: Arguments) -> dict[Path, End]:
    names = _positional_names(model)
    ends = {}
    for path, tensor in by_path(arguments).items():
        head, *inner = path
        name = head if isinstance(head, str) else names[head] if head < len(names) else None
        shape = [named_axes(tensor).get(axis, size) for axis, size in enumerate(tensor.shape)]
        if (axis := batch_axis(tensor)) is not None:
            shape[axis] = "B"
        dtype = float if tensor.is_floating_point() else bool if tensor.dtype.itemsize == 1 else int
        ends[path] = End(name and (name, *inner), dtype, shape)
    return ends


def calls_from_source(
    models: tuple[nn.Module, nn.Module],
    given: Arguments,
    sizes: dict[str, int],
    training: bool,
    optional: Collection[str] = (),
) -> Calls:
    """The target gets the source's arguments, in the first places in which it takes them at these sizes.

    The source goes without its `optional` keywords, unless the target has them too, or cannot do without.
    """
    failures: list[ArcTextError] = []
    for source in _ways_to_call(models[1], given, optional):
        # Each tensor becomes an object of its own, by which it is found again among the target's arguments.
        source = source.replace_tensors(lambda tensor, path: with_named_axes(tensor, named_axes(tensor)))
        taken = _taken_calls(models, source, sizes, training, failures)
        first = next(taken, None)
        if first is None:
            continue
        if not _has_like_integers(source):
            return first[0]
        # Tokens, segments and a mask all fit in each other's places. The tables that they look up tell them apart.
        ours = _tables_by_input(models[0], first[0].at_sizes(sizes).source, training)
        for calls, theirs in chain([first], taken):
            if all(theirs[path] == ours[own] for path, own in calls.shared.items()):
                return calls
        return first[0]
    raise failures[0]


def _taken_calls(
    models: tuple[nn.Module, nn.Module],
    source: Arguments,
    sizes: dict[str, int],
    training: bool,
    failures: list[ArcTextError],
) -> Iterator[tuple[Calls, dict[Path, int | None]]]:
    """Each call that the target takes, with the tables that its inputs look up. The others' errors are `failures`."""
    paths = {id(tensor): path for path, tensor in by_path(source).items()}
    for target in islice(_placements(models, source), _MOST_ATTEMPTS):
        calls = Calls(source, target, {path: paths[id(tensor)] for path, tensor in by_path(target).items()})
        try:
            tables = _tables_by_input(models[1], calls.at_sizes(sizes).target, training)
        except LimitError:
            raise
        except ArcTextError as error:
            failures.append(error)
        else:
            yield calls, tables


def _tables_by_input(model: nn.Module, arguments: Arguments, training: bool) -> dict[Path, int | None]:
    """For each input, the number of rows of the table in which it is looked up, if it is."""
    arch = capture(model, arguments.args, kwargs=arguments.kwargs, training=training).architecture
    return {node.attrs["at"]: input_domain([node], None).tokens for node in arch.structure.inputs}


def _has_like_integers(arguments: Arguments) -> bool:
    shapes = [tensor.shape for tensor in arguments.tensors() if not tensor.is_floating_point()]
    return len(set(shapes)) < len(shapes)


def _ways_to_call(target: nn.Module, given: Arguments, optional: Collection[str]) -> list[Arguments]:
    """The last resort is one sample without a batch axis, for a target that loops over its batch."""
    takes = {x.name for x in forward_parameters(target)}
    kept = {name: value for name, value in given.kwargs.items() if name in takes or name not in optional}
    ways = [Arguments(given.args, kept), given] if len(kept) < len(given.kwargs) else [given]
    return [*ways, one_sample(ways[0])]


def one_sample(arguments: Arguments) -> Arguments:
    """The first sample, for a text without a batch axis."""

    def first(tensor: Tensor, shape: tuple[int, ...], path: Path) -> Tensor:
        return tensor[tuple(map(slice, shape))]

    return arguments.at_batch(1, first).without_batch()


def _placements(models: tuple[nn.Module, nn.Module], given: Arguments) -> Iterator[Arguments]:
    """Each way to give the target these arguments, the likeliest first."""
    names, theirs = _positional_names(models[0]), _positional_names(models[1])
    takes = {x.name for x in forward_parameters(models[1]) if x.kind is x.KEYWORD_ONLY}.union(theirs)
    named = [*zip(names, given.args), *[(None, x) for x in given.args[len(names) :]], *given.kwargs.items()]
    by_name = {name: value for name, value in named if name in takes and name}
    others = [
        x for name, x in named if name not in by_name and (Arguments((x,), {}).tensors() or name not in given.kwargs)
    ]
    free = [name for name in theirs if name not in by_name][:_MOST_PARAMETERS]
    if len(others) <= len(free):
        yield _as_arguments(theirs, by_name | dict(zip(free, others)))
    yield given
    for chosen in islice(permutations(free, len(others)), 1, None):
        yield _as_arguments(theirs, by_name | dict(zip(chosen, others)))
    if len(others) > len(free) and not theirs:
        yield Arguments(tuple(others), by_name)


def _as_arguments(positional: list[str], values: dict[str, Any]) -> Arguments:
    """By position for as long as no parameter is skipped."""
    count = next((place for place, name in enumerate(positional) if name not in values), len(positional))
    leading = positional[:count]
    return Arguments(tuple([values[name] for name in leading]), {k: x for k, x in values.items() if k not in leading})
