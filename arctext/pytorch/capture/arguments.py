"""A model's example arguments, and the tensors inside them."""

import ast
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from arctext import limits
from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.graph.shapes import at_batch, batched, has_batch
from arctext.ops import BATCH, BOOL, INT, Node
from arctext.ops.forms import Key
from arctext.sizes.formulas import Formula
from arctext.sizes.terms import NAME, NAMED_SIZE

Tensor = torch.Tensor
InputSize = Sequence[int | str] | Sequence[Sequence[int | str]]
Replace = Callable[[Tensor, tuple[Key, ...]], Any]

_DTYPES = {INT: torch.int64, BOOL: torch.bool}
_BATCH_AXIS = "arctext_batch_axis"  # the attribute by which an example says where its batch is
_NAMED_AXES = "arctext_named_axes"  # and the one by which it names other axes


def with_batch_axis(tensor: Tensor, axis: int | None) -> Tensor:
    """Marks an example whose batch is not its first axis. Give the result to `describe` in its place.

    Args:
        tensor: The example.
        axis: Where its batch is, such as 1 for (steps, batch, features). None says that it has no batch.
    """
    if not isinstance(tensor, Tensor):
        raise ArcTextError(f"with_batch_axis takes a tensor, not a {type(tensor).__name__}")
    if axis is not None and not (type(axis) is int and -tensor.dim() <= axis < tensor.dim()):
        raise ArcTextError(f"a tensor of shape {tuple(tensor.shape)} has no axis {axis!r}")
    return _marked(tensor, _BATCH_AXIS, None if axis is None else axis % tensor.dim())


def with_named_axes(tensor: Tensor, names: Mapping[int, str]) -> Tensor:
    """Marks the axes of an example that may have any size. Give the result to `describe` in its place.

    Args:
        tensor: The example. Where the model's code branches on a size, the text follows the path that this tensor
            takes. An axis of size 1 leaves that choice to arctext.
        names: In capitals, by axis, such as {1: "L"} for tokens of any length.
    """
    if not isinstance(tensor, Tensor) or not isinstance(names, Mapping):
        raise ArcTextError('with_named_axes takes a tensor and the names by axis, as in {2: "H", 3: "W"}')
    for axis, name in names.items():
        if not (type(axis) is int and -tensor.dim() <= axis < tensor.dim()):
            raise ArcTextError(f"a tensor of shape {tuple(tensor.shape)} has no axis {axis!r}")
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            raise ArcTextError(f"a size's name is in capitals, such as H or L2, and B is the batch; not {name!r:.40}")
    return _marked(tensor, _NAMED_AXES, {axis % tensor.dim(): name for axis, name in names.items()})


def _marked(tensor: Tensor, attribute: str, value: Any) -> Tensor:
    marked = _marked_like(tensor.detach(), tensor)
    setattr(marked, attribute, value)
    return marked


def _marked_like(tensor: Tensor, example: Tensor) -> Tensor:
    for attribute in _BATCH_AXIS, _NAMED_AXES:
        if hasattr(example, attribute):
            setattr(tensor, attribute, getattr(example, attribute))
    return tensor


def named_axes(tensor: Tensor) -> dict[int, str]:
    return getattr(tensor, _NAMED_AXES, {})


def batch_axis(tensor: Tensor) -> int | None:
    """The axis that an example names as its batch, or else its first."""
    return getattr(tensor, _BATCH_AXIS, 0 if tensor.dim() else None)


def names_batch_axis(tensor: Tensor) -> bool:
    return hasattr(tensor, _BATCH_AXIS)


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def replace_tensors(self, replace: Replace) -> "Arguments":
        """A copy with each tensor replaced. `replace` also gets the tensor's path."""
        return Arguments(_replaced(self.args, replace, ()), _replaced(self.kwargs, replace, ()))

    def tensors(self) -> list[Tensor]:
        found: list[Tensor] = []
        self.replace_tensors(lambda tensor, path: found.append(tensor))
        return found

    def named_sizes(self) -> dict[str, int]:
        """Each name, with the size that an example has there. A size of 1 says nothing."""
        sizes: dict[str, int] = {}
        for tensor in self.tensors():
            for axis, name in named_axes(tensor).items():
                if axis == batch_axis(tensor):
                    raise ArcTextError(f"the batch is always free, so its axis cannot be named {name}")
                known, size = sizes.get(name, 1), tensor.shape[axis]
                if known != size and 1 not in (known, size):
                    raise ArcTextError(f"{name} is {known} in one place and {size} in another")
                sizes[name] = max(known, size)
        limits.check(len(sizes), limits.NAMES, "named sizes")
        return sizes

    def at_sizes(self, sizes: Mapping[str, int], keep_names: bool = True) -> "Arguments":
        """Repeats or cuts each example along its named axes, to these sizes."""

        def replace(tensor: Tensor, path: tuple[Key, ...]) -> Tensor:
            result = tensor
            for axis, name in named_axes(tensor).items():
                result = result.index_select(axis, torch.arange(sizes[name], device=tensor.device) % tensor.shape[axis])
            if result is not tensor and not keep_names:
                return _marked(_marked_like(result, tensor), _NAMED_AXES, {})
            return _marked_like(result, tensor)

        return self.replace_tensors(replace)

    def without_batch(self) -> "Arguments":
        """Every axis keeps the size that it has."""
        return self.replace_tensors(lambda tensor, path: with_batch_axis(tensor, None))

    def as_taken_by(self, arch: Architecture) -> "Arguments":
        """The same arguments, without a batch if the text has none."""
        return self if any(has_batch(node.shape) for node in arch.structure.inputs) else self.without_batch()

    def batch_size(self) -> int:
        for tensor in self.tensors():
            if (axis := batch_axis(tensor)) is not None:
                return tensor.shape[axis]
        if any(map(names_batch_axis, self.tensors())):
            return 1
        raise ArcTextError("the example needs a tensor whose first axis is the batch")

    def at_batch(self, batch: int, create: Callable[[Tensor, tuple[int, ...], tuple[Key, ...]], Any]) -> "Arguments":
        """Replaces each tensor by `create(tensor, shape, path)`, with the shape that it has at another batch size.

        Unless an example names another, the batch axis is the first of the first tensor, and of every other whose
        first axis has that size.
        """
        given = self.batch_size()

        def replace(tensor: Tensor, path: tuple[Key, ...]) -> Any:
            axis, shape = batch_axis(tensor), list(tensor.shape)
            if axis is not None and (names_batch_axis(tensor) or shape[axis] == given):
                shape[axis] = batch
            fixed = tuple(size for index, size in enumerate(shape) if index != axis)
            if 0 in shape or any(map(batched, fixed)):
                raise ArcTextError(f"an input's size cannot be 0 or a multiple of {BATCH:,}, as in {fixed}")
            return _marked_like(create(tensor, tuple(shape), path), tensor)

        return self.replace_tensors(replace)


def _replaced(value: Any, replace: Replace, path: tuple[Key, ...]) -> Any:
    limits.check(len(path), limits.NESTING, "levels of nested arguments")
    if isinstance(value, Tensor):
        if not all(type(key) in (int, str) for key in path):
            raise ArcTextError(f"the keys of a dict of inputs must be strings or integers, not {path}")
        return replace(value, path)
    if isinstance(value, Mapping):
        return {key: _replaced(item, replace, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        items = [_replaced(item, replace, (*path, index)) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if not isinstance(value, torch.nn.Module) and any(
        isinstance(item, Tensor) for item in getattr(value, "__dict__", {}).values()
    ):
        raise ArcTextError(f"input tensors must be in tuples, lists or dicts, not in a {type(value).__name__}")
    return value


def example_arguments(
    example: Any, input_size: InputSize | None, kwargs: Mapping[str, Any] | None, dtype: torch.dtype, model: Any = None
) -> Arguments:
    if example is None and input_size is None and not kwargs:
        example = getattr(model, "arctext_example", None)  # a part of a model knows its own
    if input_size is not None:
        if example is not None:
            raise ArcTextError("give an example or an input_size, not both")
        several = isinstance(input_size, Sequence) and all(isinstance(x, list | tuple) for x in input_size)
        example = tuple(placeholder(size, dtype) for size in (input_size if several else [input_size]))
    if example is None:
        example = ()
    arguments = Arguments(example if type(example) is tuple else (example,), dict(kwargs or {}))
    count = len(arguments.tensors())
    if not count:
        raise ArcTextError("give an example that holds a tensor, or a size without the batch: input_size=(3, 224, 224)")
    limits.check(max(count, len(arguments.args)), limits.ARGUMENTS, "inputs")
    return arguments


def placeholder(size: Any, dtype: torch.dtype) -> Tensor:
    """An example of one sample. The batch goes first, unless the size has a place for it, as (5, "B", 6) has.

    Another string is a named size: "H", or "H@64" for the path that the model takes at 64.
    """
    given = list(size) if isinstance(size, Sequence) and not isinstance(size, str) else [0]
    parts = given if "B" in given else ["B", *given]
    shape: list[Any] = list(parts)
    shape[parts.index("B")] = 1
    names = {}
    for axis, part in enumerate(shape):
        if isinstance(part, str) and (named := NAMED_SIZE.fullmatch(part)):
            names[axis], shape[axis] = named[1], int(named[2] or 1)
    if not all(isinstance(n, numbers.Integral) and int(n) > 0 for n in shape):
        raise ArcTextError(
            "input_size must be positive integers, such as (3, 224, 224), or names in capitals, such as "
            f'(3, "H", "W"), not {size!r}'
        )
    limits.check(len(shape), limits.RANK, "axes")
    limits.check(math.prod(map(int, shape)), limits.SAMPLE_VALUES, "values in one sample")
    example = torch.zeros((), dtype=dtype).expand(shape)
    if "B" in given:
        example = with_batch_axis(example, given.index("B"))
    return with_named_axes(example, names) if names else example


def arguments_for(arch: Architecture, batch: int = 2) -> Arguments:
    """Zeros in the arguments that the architecture's rebuilt module takes."""
    tree: dict[Key, Any] = {}
    for node in arch.structure.inputs:
        *keys, last = node.attrs["at"]
        branch = tree
        for key in keys:
            branch = branch.setdefault(key, {})
        branch[last] = _zeros_for(node, batch)
    count = 1 + max((key for key in tree if isinstance(key, int)), default=-1)
    for index in set(range(count)).difference(tree):
        with suppress(ValueError, SyntaxError):  # a value that is no literal is left out
            tree[index] = ast.literal_eval(arch.fixed_arguments.get((index,), "None"))
    return Arguments(tuple(map(tree.get, range(count))), {k: value for k, value in tree.items() if isinstance(k, str)})


def _zeros_for(node: Node, batch: int) -> Tensor:
    """An example for an Input, marked with its batch axis and its named ones."""
    zeros = torch.zeros([at_batch(size, batch) for size in node.shape], dtype=_DTYPES.get(node.dtype))
    batch_axes = [axis for axis, size in enumerate(node.shape) if batched(size)]
    zeros = with_batch_axis(zeros, batch_axes[0] if batch_axes else None)
    names = {axis: str(size) for axis, size in enumerate(node.shape) if isinstance(size, Formula)}
    return with_named_axes(zeros, names) if names else zeros
