"""The traced tensors that stand for fixed ones, also after a `forward` has written computed values to them.

Such a write never reaches the real tensor. It gets a lasting stand-in, and its memory is marked as overwritten, so
that no later call reads the old values.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakMethod

from torch import Tensor

from arctext.errors import UnsupportedError
from arctext.graph.shapes import Shape, with_axis
from arctext.pytorch.recording.dtypes import dtype_of
from arctext.pytorch.recording.fixed_values import FixedValues
from arctext.pytorch.recording.traced import Contents, Memory, Traced, reached_by_writing
from arctext.pytorch.settling.caches import stale


class FixedStandIns:
    """The tables are by a real tensor's id, and hold that tensor, so that its id stays taken."""

    def __init__(self, fixed: FixedValues, memory: Memory, retrace: Callable[[Tensor], Traced | None]) -> None:
        """For a real view, `retrace` gives the same view of its base's lasting stand-in."""
        self.has_caches = False  # whether a buffer that is written to counts as a cache, whose old values are unknown
        self.wrote_to_a_buffer = False
        self._fixed, self._memory = fixed, memory
        self._retrace: Any = WeakMethod(retrace)  # a cycle would leave the whole record to the garbage collector
        self._unwritten: dict[int, tuple[Tensor, Traced]] = {}
        self._written: dict[int, tuple[Tensor, Traced]] = {}
        self._batch_rows: dict[tuple[int, int, int], tuple[Tensor, Traced]] = {}  # also by axis and number of rows
        self._caches: list[Traced] = []

    def for_reading(self, tensor: Tensor) -> Traced:
        if id(tensor) in self._written or self._fixed.is_overwritten(tensor):
            return self.for_writing(tensor)
        return self._constant(tensor)

    def for_writing(self, tensor: Tensor) -> Traced:
        if id(tensor) not in self._written:
            self.note_write(tensor)
            self._written[id(tensor)] = tensor, self._lasting(tensor)
            self._fixed.mark_overwritten(tensor)
        return self._written[id(tensor)][1]

    def note_write(self, tensor: Tensor) -> None:
        if type(tensor) is Traced:
            viewed = tensor.contents.base().fixed_tensor
            if viewed is None:
                return
            tensor = viewed
        base = tensor if tensor._base is None else tensor._base
        self.wrote_to_a_buffer = self.wrote_to_a_buffer or self._fixed.state.holds(base)

    def before_writing_to(self, view: Traced) -> None:
        """The write may reach a fixed tensor, as one to `table[:, :L]` does."""
        if not self._unwritten or view.contents.base().fixed_tensor is None:
            return
        base = reached_by_writing(view.contents)
        tensor, base.fixed_tensor = base.fixed_tensor, None
        if tensor is None:
            return
        lasting = self.for_writing(tensor).contents
        if lasting is not base:  # the tensor is itself a view, or has changed since
            self._memory.maybe_same(base, lasting)

    def batch_rows(self, buffer: Tensor, axis: int, rows: int) -> Traced:
        """A cache with as many rows as the batch has. The model takes no larger batch, since its write would fail."""
        key = id(buffer), axis, rows
        if key not in self._batch_rows:
            if self._fixed.is_overwritten(buffer):
                raise UnsupportedError("it takes a buffer's rows in more than one way")
            self._batch_rows[key] = buffer, self._new_cache(buffer, with_axis(tuple(buffer.shape), axis, rows))
            self._fixed.mark_overwritten(buffer)
        return self._batch_rows[key][1]

    def forget_caches(self) -> None:
        """A new call finds unknown values in them."""
        for cache in self._caches:
            self._forget(cache)

    def _constant(self, tensor: Tensor) -> Traced:
        """While its values stay the same, a fixed tensor has one stand-in, so that its views see all writes."""
        node = self._fixed.constant(tensor, dtype_of(tensor))
        known = self._unwritten.get(id(tensor))
        if known and known[1].contents.node is node:
            return known[1]
        stand_in = self._memory.tensor(Contents(node, tensor.is_contiguous()), tensor.dtype)
        stand_in.contents.fixed_tensor = tensor
        self._unwritten[id(tensor)] = tensor, stand_in
        return stand_in

    def _lasting(self, tensor: Tensor) -> Traced:
        is_intact = not self._fixed.is_overwritten(tensor)
        own_values = None
        if is_intact and not self.has_caches:
            own_values = self._fixed.constant(tensor, dtype_of(tensor))
        view = self._retrace()(tensor)
        if view is not None:
            view.contents.node = own_values or view.contents.node  # the text shows no more of the base than it reads
            return view
        if self.has_caches and not self._fixed.is_overwritten(tensor) and self._fixed.state.holds(tensor):
            return self._whole_cache(tensor)
        return self._constant(tensor)

    def _whole_cache(self, buffer: Tensor) -> Traced:
        if id(buffer) not in self._unwritten:
            return self._new_cache(buffer, tuple(buffer.shape))
        cache = self._unwritten[id(buffer)][1]  # it has views already
        self._caches.append(cache)
        self._forget(cache)
        return cache

    def _new_cache(self, buffer: Tensor, shape: Shape) -> Traced:
        contents = Contents(stale(shape, dtype_of(buffer)), buffer.is_contiguous())
        self._caches.append(self._memory.tensor(contents, buffer.dtype))
        return self._caches[-1]

    def _forget(self, cache: Traced) -> None:
        self._memory.forget(cache.contents, stale(cache.sizes, dtype_of(cache)))
