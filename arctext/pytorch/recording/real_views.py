"""Real tensors into which a `forward` writes computed values: a tensor of zeros that it fills, or a buffer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

from arctext.graph.shapes import batched
from arctext.pytorch.batch.replay import Call


class ViewCall(NamedTuple):
    """The call by which one real tensor was made as a view of another."""

    function: Any
    base: Tensor
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    position: int | None  # in the result, if that is a tuple

    def pick(self, result: Any) -> Any:
        return result if self.position is None else result[self.position]


def view_call(view: Tensor, calls: list[Call]) -> ViewCall | None:
    """None if the tensor is no view, or if none of the calls made it as it now is."""
    for call in _calls_that_gave(view, calls):
        if _memory_of(call.base)[0] == _memory_of(view)[0]:
            again = call.pick(call.function(call.base, *call.args, **call.kwargs))
            return call if _memory_of(again) == _memory_of(view) else None
    return None


def _calls_that_gave(tensor: Tensor, calls: list[Call]) -> Iterator[ViewCall]:
    for function, args, kwargs, _, result in reversed(calls):
        if not args or type(args[0]) is not Tensor or args[0] is tensor:
            continue
        if result is tensor:
            yield ViewCall(function, args[0], args[1:], kwargs, None)
        elif type(result) is tuple:
            for position, part in enumerate(result):
                if part is tensor:
                    yield ViewCall(function, args[0], args[1:], kwargs, position)


def _memory_of(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride()


def batch_slice(index: Any) -> tuple[int, int] | None:
    """The axis and the stop of an entry such as `:len(x)` in a subscript."""
    for axis, entry in enumerate(index if type(index) is tuple else (index,)):
        if type(entry) is slice:
            starts_at_zero = entry.start is None or (type(entry.start) is int and entry.start == 0)
            if type(entry.stop) is int and batched(entry.stop) and starts_at_zero and entry.step is None:
                return axis, entry.stop
        elif type(entry) is not int:  # it may stand for any number of axes
            return None
    return None
