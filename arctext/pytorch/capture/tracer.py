"""The torch function mode that turns each call of a `forward` into nodes."""

import math
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from arctext import limits
from arctext.errors import ArcTextError, LimitError, MisfitError, ShapeError, UnsupportedError
from arctext.graph.fields import FLOAT32_MAX
from arctext.graph.node import UNKNOWN, Origin, check_weights
from arctext.graph.op import Attrs, is_statistic
from arctext.graph.rewrite import Weights
from arctext.graph.shapes import Shape, has_batch
from arctext.learned.expressions import Held
from arctext.ops import (
    BATCH,
    BOOL,
    CAST,
    CONSTANT,
    DETACH,
    FLOAT,
    INT,
    PARAMETER,
    PERMUTE,
    RESHAPE,
    STATISTIC,
    Node,
    Op,
    fixed_values,
    make,
)
from arctext.pytorch.bindings.registry import (
    BINDINGS,
    COMPLEX_BINDINGS,
    HELPERS,
    MAKING_COMPLEX,
    METADATA,
    Binding,
    unbound_cause,
)
from arctext.pytorch.capture.aliases import find_aliases, view_of
from arctext.pytorch.capture.checks import passing_answer
from arctext.pytorch.capture.digits import AMPLIFYING, keep_digits, rounds_to_whole
from arctext.pytorch.capture.gradients import OVERWRITTEN, UNTRACKED, settle_gradients
from arctext.pytorch.capture.locate import place
from arctext.pytorch.capture.state import ModelState, written_by
from arctext.pytorch.capture.traced import Contents, Link, Memory, Pair, Sharing, Traced

Tensor = torch.Tensor

_MODULE_CALL = torch.nn.Module._wrapped_call_impl.__code__
_SWITCH_GRADIENTS = torch._C._set_grad_enabled
_ALIASES = {"axis": "dim", "axes": "dims", "keepdims": "keepdim", "x": "input", "self": "input"}
# These say where a tensor lives or how a call is computed, and never change a value.
_PLACEMENT = {"device", "pin_memory", "non_blocking", "requires_grad", "generator", "sparse_grad", "cudnn_enabled"}
_PYTHON_DTYPES: dict[Any, torch.dtype] = {
    int: torch.int64,
    float: torch.float64,
    bool: torch.bool,
    complex: torch.complex128,
}


def _is_idle(name: str, value: Any) -> bool:
    return name in _PLACEMENT or (name == "layout" and value in (None, torch.strided))


def _is_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_complex, value))
    dtype = value.dtype if isinstance(value, Tensor) else value
    return isinstance(value, complex) or (isinstance(dtype, torch.dtype) and dtype.is_complex)


def _argument_cause(error: Exception) -> str:
    """A handler names every argument that it reads, so Python rejects the call if there is any other."""
    if unknown := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
        return f"its argument {unknown[1]} is not supported"
    if isinstance(error, TypeError) and re.search("positional argument|multiple values", str(error)):
        return "this form of the call is not supported"
    return f"these arguments are not supported ({error})"


def torch_dtype(value: Any) -> Any:
    """torch takes `int`, `float` and `bool` for dtypes. Any other value is returned as it is."""
    return _PYTHON_DTYPES.get(value, value) if isinstance(value, type) else value


def kind_of(value: Any) -> str:
    """A tensor's, a torch dtype's or a number's dtype in the text."""
    if type(value) is Traced:
        return value.contents.node.dtype
    if type(value) in (int, float):
        return INT if type(value) is int else FLOAT
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return INT if isinstance(value, torch.SymInt) else FLOAT
    dtype = (
        value if isinstance(value, torch.dtype) else (value if isinstance(value, Tensor) else torch.tensor(value)).dtype
    )
    if dtype.is_complex:
        raise UnsupportedError("it is not described for complex numbers")
    return FLOAT if dtype.is_floating_point else BOOL if dtype is torch.bool else INT


class Tracer(TorchFunctionMode):
    """Calls on inputs or learned values are recorded. Calls on fixed values alone really run, and give constants."""

    def __init__(self, state: ModelState, training: bool) -> None:
        super().__init__()
        self.state, self.training = state, training
        self.weights: Weights = {}
        self.memory = Memory(self.place)
        self.dtypes = {FLOAT: state.float_dtype, INT: torch.int64, BOOL: torch.bool}
        self.origin = UNKNOWN
        self.calls = 0
        self.numbers: set[float] = set()  # the scalars, and each table's extremes
        self.input_dtypes: set[torch.dtype] = set()
        # Real tensors by id. Each entry holds its tensor, so that the id stays taken.
        self._stand_ins: dict[int, tuple[Tensor, Traced]] = {}
        self._owners: dict[int, tuple[Node, dict[str, Tensor]]] = {}
        self._constants: dict[tuple[Any, ...], Node] = {}
        self._meta_names: dict[int, tuple[Tensor, str]] = {}  # the buffer that a tensor without values came from
        self._overwritten: set[int] = set()  # storages whose real values are out of date
        self._holders = find_aliases((*state.parameters, *state.buffers), state.tensor_names)
        self._sharing_memory = {*self._holders, *map(id, self._holders.values())}
        self._layers: dict[tuple[Any, ...], tuple[Attrs, Shape, str]] = {}

        self.unrounded: dict[Node, Any] = {}  # each table's values and each Clamp's bounds, with all their digits
        self.operations: set[Op] = set()
        self.follows_gradients = False  # only within `forward`, and not within a custom Function's
        self.detaches = True
        self._unseen_writes: list[Node] = []  # those through `.data`, which autograd does not notice
        self.asked_for_gradients = True  # by the code's last switch; torch also turns them off within a Function
        self.has_complex = any(map(Tensor.is_complex, state.parameters))
        is_half = state.float_dtype.itemsize < 4
        self._largest = torch.finfo(state.float_dtype).max if is_half else FLOAT32_MAX

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        binding = BINDINGS.get(func) or HELPERS.get(func.__name__)
        if binding is METADATA:
            if func is _SWITCH_GRADIENTS:
                self.asked_for_gradients = args[0]
            return func(*args, **kwargs) if kwargs else func(*args)
        kwargs = kwargs or {}
        if func in MAKING_COMPLEX or (
            (self.has_complex or "dtype" in kwargs) and _is_complex((*args, *kwargs.values()))
        ):
            self.has_complex = True
            binding = COMPLEX_BINDINGS.get(func)
        if not (args and type(args[0]) is Traced) and not self._is_recorded(binding, args, kwargs):
            return self._evaluate(func, args, kwargs)
        try:
            if binding is None:
                if (answer := passing_answer(func, args)) is not None:
                    return answer
                raise UnsupportedError(
                    "it is not described for complex numbers" if func in BINDINGS else unbound_cause(func)
                )
            self.calls += 1
            limits.check(self.calls, limits.OPERATIONS, "operations")
            self._note_calling_module()
            return self._record(binding, args, kwargs)
        except Exception as error:
            raise self._refusal(func, error) from None

    def _record(self, binding: Binding, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        out = None
        if kwargs:
            kwargs = {_ALIASES.get(name, name): value for name, value in kwargs.items() if not _is_idle(name, value)}
            if not args and "input" in kwargs and "condition" not in kwargs:
                args = (kwargs.pop("input"),)
            if "dtype" in kwargs:
                kwargs["dtype"] = torch_dtype(kwargs["dtype"])
            out = kwargs.pop("out", None)
            if kwargs.pop("inplace", False):
                out = args[0]
        if binding.in_place:
            out = args[0]
        if binding.composite:
            with self:
                result = binding.handler(*args, **kwargs)
        else:
            result = binding.handler(self, *args, **kwargs)
        if out is None or result is out:
            return result
        targets, values = (out.parts, result.parts) if type(out) is Pair else (out, result)
        for target, value in zip(targets, values) if isinstance(targets, tuple) else [(out, result)]:
            self.write(target, value)
        return out

    def _refusal(self, func: Any, error: Exception) -> ArcTextError:
        if self.memory.refusal:
            return self.memory.refusal
        name = func.__self__.__name__ if func.__name__ in ("__get__", "__set__") else func.__name__
        cause = str(error) if isinstance(error, ArcTextError) else _argument_cause(error)
        kinds: dict[type, type[ArcTextError]] = {LimitError: LimitError, ShapeError: MisfitError}
        kind = kinds.get(type(error), UnsupportedError)
        return self.memory.refuse(kind(f"cannot describe {name}: {cause}\n{self.place()}".rstrip()))

    def place(self) -> str:
        return place(traceback.walk_stack(sys._getframe()), self.state.module_names)

    def _note_calling_module(self) -> None:
        """Sets `origin`. The outer of a module call's two frames is read, since it has far fewer variables."""
        frame: Any = sys._getframe(2)
        while frame and frame.f_code is not _MODULE_CALL:
            frame = frame.f_back
        name = self.state.module_names.get(id(frame.f_locals["self"]), "") if frame else ""
        if name is not self.origin.module:
            self.origin = Origin(name)

    # Real tensors

    def is_live(self, value: Any) -> bool:
        """Whether a value, or any in a list, depends on an input or a learned value."""
        if isinstance(value, Tensor):
            return (
                type(value) in (Traced, Pair)
                or value.requires_grad
                or id(value) in self._stand_ins
                or id(value) in self._holders
                or (value.numel() >= BATCH and has_batch(value.shape))
                or self._learned_op(value) is not None
                or (bool(self._overwritten) and value.untyped_storage()._cdata in self._overwritten)
            )
        return isinstance(value, list | tuple) and any(map(self.is_live, value))

    def _is_recorded(self, binding: Binding | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        values = (*args, *kwargs.values())
        return self.is_live(values) or bool(binding and binding.records and binding.records(values))

    def _evaluate(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs a call on fixed values, on the CPU so that the device cannot show in the text."""
        if kwargs.get("device") is not None:
            kwargs = kwargs | {"device": "cpu"}
        if self.state.on_accelerator:
            args, kwargs = tree_map_only(Tensor, self.state.on_cpu, (args, kwargs))
        if (target := written_by(func, args, kwargs)) is not None:
            self.state.before_writing(target)
        if self.state.has_meta_tensors and (empty := [x for x in tree_leaves(args) if getattr(x, "is_meta", False)]):
            # The result has no values either, which matters only if the network reads it.
            if target is not None and not target.is_meta:
                raise self._refusal(func, UnsupportedError(self._without_values(empty[0])))
            args, kwargs = tree_map_only(Tensor, lambda x: x.to("meta"), (args, kwargs))
            try:
                result = func(*args, **kwargs | {"device": "meta"} if "device" in kwargs else kwargs)
            except RuntimeError:
                raise self._refusal(func, UnsupportedError(self._without_values(empty[0]))) from None
            self._meta_names[id(result)] = result, self._meta_name(empty[0])
            return result
        return func(*args, **kwargs)

    def _meta_name(self, tensor: Tensor) -> str:
        return self._meta_names[id(tensor)][1] if id(tensor) in self._meta_names else self.state.name_of(tensor)

    def _learned_op(self, tensor: Tensor) -> Op | None:
        if id(tensor) in self.state.statistics:
            return STATISTIC
        if type(tensor) is Parameter:  # at once, since `isinstance` asks Parameter's metaclass
            return PARAMETER
        learned = isinstance(tensor, Parameter) or (tensor.requires_grad and tensor.grad_fn is None)
        return PARAMETER if learned else None

    def _constant(self, tensor: Tensor, kind: str) -> Node:
        if tensor.grad_fn is not None:
            raise UnsupportedError("it reads a tensor that was computed from parameters before this call")
        if has_batch(tensor.shape):
            raise UnsupportedError(
                "it reads a batch-sized tensor that was not made by torch.zeros, torch.full or the like"
            )
        if tensor.is_meta:
            raise UnsupportedError(self._without_values(tensor))
        if self._overwritten and tensor.untyped_storage()._cdata in self._overwritten:
            raise UnsupportedError("it reads a fixed tensor after a computed value was written into a view of it")
        limits.check(tensor.numel(), limits.FIXED_VALUES, "fixed values")
        dtype = {FLOAT: torch.promote_types(self.state.float_dtype, torch.float32), INT: torch.int64, BOOL: torch.bool}[
            kind
        ]
        values = tensor.detach().to_dense().cpu()
        if values.dtype is torch.float64 or (values.is_floating_point() and self._largest < FLOAT32_MAX):
            values = values.double()
            is_extreme = values.isfinite() & ((values.abs() == self._largest) | (values.abs() > FLOAT32_MAX))
            values = values.where(~is_extreme, values.sign() * FLOAT32_MAX)
        flat = values.to(dtype).reshape(-1).numpy().copy()
        key = (kind, tensor.shape, flat.tobytes())
        if key not in self._constants:
            if (flat != flat).any():
                raise UnsupportedError("a fixed value is NaN")
            encoded = fixed_values.encode(flat.astype("f4") if kind == FLOAT else flat) if len(flat) else 0.0
            self.numbers.update((float(flat.min()), float(flat.max())) if len(flat) else ())
            self._constants[key] = make(CONSTANT, size=tuple(tensor.shape), dtype=kind, values=encoded)
            if len(flat) > 1:
                self.unrounded[self._constants[key]] = flat
        return self._constants[key]

    def _without_values(self, tensor: Tensor) -> str:
        name = self._meta_name(tensor)
        what = f"the buffer {name}, which is" if name else "fixed values that are"
        return f"it reads {what} on the meta device and so without values. Make it on the CPU; parameters may stay"

    def traced(self, tensor: Tensor) -> Traced:
        """The traced tensor that stands for any tensor."""
        if type(tensor) is Traced:
            if tensor.memory is not self.memory:
                raise UnsupportedError("it reads a tensor that was kept from an earlier description")
            return tensor
        if id(tensor) in self._holders and id(tensor) not in self._stand_ins:
            self._stand_ins[id(tensor)] = tensor, self._alias(tensor, self._holders[id(tensor)])
        if id(tensor) not in self._stand_ins:
            if not (op := self._learned_op(tensor)):
                node = self._constant(tensor, kind_of(tensor))
                return self.memory.tensor(Contents(node, tensor.is_contiguous()), tensor.dtype)
            if not (tensor.is_floating_point() or tensor.is_complex()):
                raise UnsupportedError(f"a learned tensor has dtype {tensor.dtype}")
            node = make(op, size=(*tensor.shape, 2) if tensor.is_complex() else tuple(tensor.shape))
            node.origin = Origin(self.state.tensor_names.get(id(tensor), ""))
            self.weights[node] = {"": Held(tensor)}
            self._stand_ins[id(tensor)] = (
                tensor,
                self.memory.tensor(Contents(node, tensor.is_contiguous()), tensor.dtype.to_real()),
            )
            if id(tensor) in self._owners:
                self._share(*self._owners[id(tensor)])
        return self._stand_ins[id(tensor)][1]

    def _alias(self, tensor: Tensor, holder: Tensor) -> Traced:
        """A buffer that shares a parameter's memory has its values, but takes no gradient."""
        held = self.traced(holder)
        node = view_of(holder, self.node(held), tensor)
        node = node if self._learned_op(tensor) is self._learned_op(holder) else make(DETACH, node)
        link = Link(held.contents, RESHAPE, {}, "unknown")
        return self.memory.tensor(Contents(node, tensor.is_contiguous(), link, self.memory.writes), tensor.dtype)

    def _share(self, layer: Node, weights: dict[str, Tensor]) -> None:
        """A layer's weight has another use after all, so its weights become operands."""
        for tensor in weights.values():
            self._owners.pop(id(tensor), None)
        layer.inputs += map(self.node, weights.values())
        layer.attrs = layer.attrs | {"given_weights": True}
        del self.weights[layer]

    def input_shape(self, example: Tensor, shape: Shape) -> Shape:
        """The shape of the Input that stands for an example, which has `shape` at the tracer's batch."""
        return shape

    # What bindings call

    def node(self, value: Any, kind: str | None = None) -> Node:
        """The node of a tensor or a number, converted to `kind` if that is given."""
        if type(value) is Traced and value.memory is self.memory and not self.has_complex:  # the usual case
            node = self.memory.read(value.contents)
        elif isinstance(value, Node):
            node = value
        elif not isinstance(value, Tensor):
            kind = kind or kind_of(value)
            number = self.number(value if kind == FLOAT else int(value) if kind == INT else bool(value))
            return make(CONSTANT, size=(), dtype=kind, values=number)
        elif type(value) is not Traced and not self.is_live(value):
            return self._constant(value, kind or kind_of(value))
        elif self.has_complex and value.is_complex():
            raise UnsupportedError("it is not described for complex numbers")
        else:
            node = self.memory.read(self.traced(value).contents)
        return node if kind in (None, node.dtype) else self.make(CAST, node, dtype=kind)

    def number(self, value: Any) -> float:
        """A scalar for the text. The ends of a half-precision model's range stand for those of float32's."""
        number = float(value)
        if abs(number) == self._largest:
            number = math.copysign(FLOAT32_MAX, number)
        self.numbers.add(number)
        return number

    def make(self, op: Op, *inputs: Node, **attrs: Any) -> Node:
        node = make(op, *inputs, **attrs)
        node.origin = self.origin
        self.operations.add(op)
        return node

    def untracked(self, node: Node) -> Node:
        """The node's value, from which no gradient flows back."""
        return self.make(UNTRACKED, node) if node.dtype == FLOAT else node

    def _as_torch_tracks(self, node: Node) -> Node:
        return node if torch.is_grad_enabled() or not self.follows_gradients else self.untracked(node)

    @contextmanager
    def ignoring_gradients(self, detaches: bool = False) -> Iterator[None]:
        """Within this, `no_grad` leaves no mark, and `detach` only leaves one if `detaches` is set."""
        before, self.follows_gradients = self.follows_gradients, False
        self.detaches, detached = detaches, self.detaches
        try:
            yield
        finally:
            self.follows_gradients, self.detaches = before, detached

    def wrap(self, node: Node, *operands: Any, row_major: bool | None = None, dtype: Any = None) -> Traced:
        """A new tensor that holds `node`, with the torch dtype and layout that its operands give it."""
        ordered = True
        for operand in operands:
            if type(operand) is Traced:
                ordered = ordered and operand.contents.row_major
                if dtype is None and operand.contents.node.dtype == node.dtype:
                    dtype = operand.dtype
            elif isinstance(operand, Tensor):
                ordered = ordered and operand.is_contiguous()
        return self.memory.tensor(
            Contents(self._as_torch_tracks(node), ordered if row_major is None else row_major),
            dtype or self.dtypes[node.dtype],
        )

    def is_row_major(self, tensor: Tensor) -> bool:
        return tensor.contents.row_major if type(tensor) is Traced else tensor.is_contiguous()

    def apply(self, op: Op, *operands: Any, kind: str | None = None, **attrs: Any) -> Traced:
        return self.wrap(self.make(op, *[self.node(x, kind) for x in operands], **attrs), *operands)

    def view(self, tensor: Tensor, op: Op, sharing: Sharing = "always", **attrs: Any) -> Traced:
        """Like `apply`, for a result that may share the tensor's memory."""
        base = self.traced(tensor)
        node = self.make(op, self.memory.read(base.contents), **attrs)
        row_major = sharing == "if contiguous" or (base.contents.row_major and op is not PERMUTE)
        contents = Contents(
            self._as_torch_tracks(node), row_major, Link(base.contents, op, attrs, sharing), self.memory.writes
        )
        return self.memory.tensor(contents, base.dtype)

    def linked(self, result: Traced, link: Link) -> Traced:
        """Makes a new tensor a view."""
        result.contents.link, result.contents.source, result.contents.seen = (
            link,
            self.memory.read(link.parent),
            self.memory.writes,
        )
        return result

    def maybe_view(self, result: Traced, tensor: Tensor) -> Traced:
        """For a result that torch may give as a view of the tensor: after a write to either, the other is refused."""
        return self.linked(result, Link(self.traced(tensor).contents, RESHAPE, {}, "unknown"))

    def layer(self, op: Op, operands: list[Any], weights: dict[str, Tensor | None], **attrs: Any) -> Traced:
        """Like `apply`, for an operation with slots. A weight that is None is left out."""
        inputs = list(map(self.node, operands))
        present = {slot: tensor for slot, tensor in weights.items() if tensor is not None}
        ids = set(map(id, present.values()))
        if self._suit_their_slots(present) and len(ids) == len(present) and self._are_unused(ids):
            node = self._layer_node(op, inputs, [tensor.shape for tensor in present.values()], attrs)
            self.weights[node] = dict(zip(present, map(Held, present.values())))
            self._owners.update(dict.fromkeys(ids, (node, present)))
        else:
            node = self.make(op, *inputs, *map(self.node, present.values()), given_weights=True, **attrs)
        return self.wrap(node, *operands)

    def _suit_their_slots(self, weights: dict[str, Tensor]) -> bool:
        """Whether each is a parameter or a statistic, as its slot asks. A fixed tensor there becomes a statistic."""
        statistics, suit = self.state.statistics, True
        for slot, tensor in weights.items():
            if not is_statistic(slot):
                suit = suit and type(tensor) is not Traced and self._learned_op(tensor) is PARAMETER
            elif id(tensor) not in statistics:
                if self.is_live(tensor):
                    suit = False
                else:
                    statistics[id(tensor)] = tensor
        return suit

    def _are_unused(self, ids: set[int]) -> bool:
        is_new = self._owners.keys().isdisjoint(ids) and self._stand_ins.keys().isdisjoint(ids)
        return is_new and self._sharing_memory.isdisjoint(ids)

    def _layer_node(self, op: Op, inputs: list[Node], weight_shapes: list[Any], attrs: Attrs) -> Node:
        """Most layers repeat an earlier one, and then need no shape rule and no check."""
        key = (op, *attrs.items(), *weight_shapes, *[(x.shape, x.dtype) for x in inputs])
        if twin := self._layers.get(key):
            return Node(op, twin[0], inputs, twin[1], twin[2], self.origin)
        node = self.make(op, *inputs, **attrs)
        check_weights(node, weight_shapes)
        self._layers[key] = node.attrs, node.shape, node.dtype
        return node

    def writable(self, target: Tensor) -> Traced:
        """Like `traced`, for a tensor about to be updated. A real one keeps its values and gets a lasting stand-in."""
        tensor = self.traced(target)
        if tensor is not target:
            self._stand_ins[id(target)] = target, tensor
            self._overwritten.add(target.untyped_storage()._cdata)
        return tensor

    def write(self, target: Tensor, value: Any) -> None:
        tensor = self.writable(target)
        node = self.node(value, tensor.contents.node.dtype)
        if node.shape != tensor.contents.node.shape:
            raise UnsupportedError("the result does not have the shape of the tensor that it overwrites")
        if self.follows_gradients and not torch.is_grad_enabled():
            node = self._hidden_write(node, self.memory.read(tensor.contents))
        self.memory.write(tensor.contents, node, self._unseen_write)

    def swap_data(self, target: Tensor, value: Tensor) -> None:
        """After `target.data = value`, the target has other memory and its old gradient."""
        tensor, source = self.writable(target), self.traced(value)
        node = self.node(source, tensor.contents.node.dtype)
        if node.shape != tensor.contents.node.shape:
            raise UnsupportedError("it gives a tensor another shape")
        old = tensor.contents
        tensor.contents = Contents(
            self._unseen_write(node, self.memory.read(old), in_place=False), source.contents.row_major
        )
        self.maybe_view(tensor, source)
        self.memory.abandon(old)
        tensor.contents.is_locked = True

    def _hidden_write(self, new: Node, old: Node, in_place: bool = True) -> Node:
        return self.make(OVERWRITTEN, new, old, in_place=in_place) if new.dtype == FLOAT and self.detaches else new

    def _unseen_write(self, new: Node, old: Node, in_place: bool = True) -> Node:
        if (write := self._hidden_write(new, old, in_place)) is not new:
            self._unseen_writes.append(write)
        return write

    def settle(self, output: Node) -> None:
        """Finishes a record, with what shows only in the whole graph."""
        self.memory.check_known(output)
        if not self.operations.isdisjoint((UNTRACKED, OVERWRITTEN)):
            settle_gradients(output, self._unseen_writes)
        if not self.operations.isdisjoint(AMPLIFYING) or any(map(rounds_to_whole, self.numbers)):
            keep_digits(output, self.unrounded, self.state.float_dtype is torch.float64)

    def overwrote_real_tensors(self) -> bool:
        return bool(self._overwritten) or any(tensor.contents.node.inputs for _, tensor in self._stand_ins.values())
