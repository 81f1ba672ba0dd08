"""The record that defines an operation, and the graph node that applies one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from arctext.errors import ShapeError
from arctext.ops.fields import REQUIRED, Field, flag, round_number
from arctext.ops.shapes import Shape, batch_first, check_fixed, size_text

FLOAT, INT, BOOL = "Float", "Int", "Bool"
MANY = 2**31

Attrs = dict[str, Any]
Make = Callable[..., "Node"]
DtypeRule = Callable[[Attrs, list[str]], str]
Channels = Literal["passes", "absorbs"] | None

OPS: dict[str, "Op"] = {}


def alike(*allowed: str, result: str | None = None) -> DtypeRule:
    """The dtype rule of an operation whose operands all have one dtype."""

    def rule(attrs: Attrs, dtypes: list[str]) -> str:
        first = dtypes[0]
        if first not in allowed or dtypes.count(first) < len(dtypes):
            raise ShapeError(f"the operands must be all {' or all '.join(allowed)}, not {', '.join(dtypes[:4])}")
        return result or first

    return rule


floating, numeric, any_dtype = alike(FLOAT), alike(FLOAT, INT), alike(FLOAT, INT, BOOL)


def same_shape(attrs: Attrs, shape: Shape) -> Shape:
    return shape


def passes(node: "Node") -> Channels:
    return "passes"


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """One kind of operation. Creating the record registers it in `OPS`."""

    name: str
    shape: Callable[..., Shape] = same_shape  # (attributes, *operand shapes); raises ShapeError
    fields: dict[str, Field] = field(default_factory=dict)
    operands: tuple[int, int] = (1, 1)  # fewest and most, given weights aside
    dtype: DtypeRule = floating
    # Attributes that the text leaves out because they can be read from out_size.
    implied: dict[str, Callable[[Shape], Any]] = field(default_factory=dict)
    # The learned values by slot name, from the attributes and the first operand's shape. A node owns them,
    # unless `given_weights` is set: then they are its last operands, which is how sharing is said.
    slots: Callable[[Attrs, Shape], dict[str, Shape]] | None = None
    macs: Callable[["Node"], int] | None = None
    # Returns the node's canonical spelling, built with `make`, or None after tidying the node in place.
    simplify: Callable[[Make, "Node"], "Node | None"] | None = None
    # What becomes of a reordering of the operand's channels.
    channels: Callable[["Node"], Channels] | None = None
    keeps: Literal["zero", "uniform"] | None = None  # which filled operand gives a result filled alike
    commutative: bool = False
    activation: bool = False  # may be a unit's act_fun
    pointwise: bool = False
    repeatable: bool = True  # False if it draws random numbers or has an identity
    defaults: Attrs = field(init=False)
    adjusted: list[tuple[str, Field]] = field(init=False)

    def __post_init__(self) -> None:
        if self.slots:
            self.fields = {**self.fields, "given_weights": flag()}
        self.defaults = {name: kind.default for name, kind in self.fields.items()}
        self.defaults |= dict.fromkeys(self.implied, REQUIRED)
        self.adjusted = [(name, kind) for name, kind in self.fields.items() if kind.per_axis or kind.rounded]
        OPS[self.name] = self

    def __repr__(self) -> str:
        return self.name


class Node:
    """One application of an operation. `attrs` may be shared between nodes: replace it, never change it."""

    __slots__ = (
        "attrs", "channel_order", "dtype", "inputs", "op", "origin", "shape", "unit", "unordered", "users", "weights",
    )  # fmt: skip

    def __init__(self, op: Op, attrs: Attrs, inputs: list["Node"], shape: Shape, dtype: str) -> None:
        self.op, self.attrs, self.inputs, self.shape, self.dtype = op, attrs, inputs, shape, dtype
        self.unordered = op.commutative
        self.users: list[Node] = []  # one entry an edge; set by normalising
        self.unit = 0  # id of the first unit that holds the node; set by ordering
        self.origin = ""  # the module that it came from, if known
        self.weights: dict[str, Any] | None = None  # a model's learned tensors, by slot
        self.channel_order: list[int] | None = None  # for each input channel, its position in that model

    def __repr__(self) -> str:
        return f"<{self.name} {size_text(self.shape)}>"

    @property
    def name(self) -> str:
        """Its name in a rebuilt module and in weights files."""
        stem = self.op.name.lower()
        return f"{stem}_{self.unit}" if stem[-1].isdigit() else f"{stem}{self.unit}"  # relu6_8 is not relu68

    @property
    def owns_weights(self) -> bool:
        return self.op.slots is not None and not self.attrs["given_weights"]

    def slots(self) -> dict[str, Shape]:
        return self.op.slots(self.attrs, self.inputs[0].shape) if self.op.slots else {}

    def update(self, **changes: Any) -> None:
        self.attrs = self.attrs | changes


def is_statistic(slot: str) -> bool:
    return slot.startswith("running_")


def make(op: Op, *inputs: Node, **given: Any) -> Node:
    """A node that applies `op` to `inputs`, checked against the operation's rules."""
    attrs = op.defaults
    if given:
        attrs = attrs | given
        for name, kind in op.adjusted:
            value = attrs[name]
            if kind.rounded:
                if value is not kind.default:
                    attrs[name] = round_number(value)
            elif inputs and (type(value) is int or len(value) == 1):
                attrs[name] = ((value,) if type(value) is int else value) * kind.per_axis * (len(inputs[0].shape) - 2)
    operands = inputs
    if op.slots and attrs["given_weights"] and inputs:
        operands = inputs[: op.operands[0]]
    if not op.operands[0] <= len(operands) <= op.operands[1]:
        fewest, most = op.operands
        wanted = fewest if fewest == most else f"at least {fewest}" if most == MANY else f"{fewest} to {most}"
        raise ShapeError(f"{op.name} takes {wanted} operand(s), not {len(operands)}")
    if len(operands) == 1:
        shape, dtype = op.shape(attrs, operands[0].shape), op.dtype(attrs, [operands[0].dtype])
    else:
        shape, dtype = op.shape(attrs, *[x.shape for x in operands]), op.dtype(attrs, [x.dtype for x in operands])
    node = Node(op, attrs, list(inputs), shape, dtype)
    if op.slots and attrs["given_weights"]:
        weights = inputs[len(operands) :]
        check_weights(node, [weight.shape for weight in weights])
        if weights:
            floating(attrs, [weight.dtype for weight in weights])
    elif op.slots and not (batch_first(shape) and batch_first(operands[0].shape)):
        for size in node.slots().values():
            check_fixed(size, "learning a value")
    return node


def check_weights(node: Node, shapes: list[Shape]) -> None:
    slots = node.slots()
    if list(slots.values()) != shapes:
        wanted = ", ".join(f"{slot} {size_text(shape)}" for slot, shape in slots.items()) or "no weights"
        found = ", ".join(size_text(tuple(shape)) for shape in shapes) or "none"
        raise ShapeError(f"on an input of {size_text(node.inputs[0].shape)} it needs {wanted}, but has {found}")


def topological(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they are computed from, each node after its operands."""
    order: list[Node] = []
    finished: dict[Node, bool] = {}
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node not in finished:
            finished[node] = False
            stack.append(node)
            stack += node.inputs[::-1]
        elif not finished[node]:
            finished[node] = True
            order.append(node)
    return order
