"""The record that defines an operation. The records themselves are in `arctext.ops`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from arctext.errors import ShapeError
from arctext.graph.fields import REQUIRED, Field, flag
from arctext.graph.shapes import Shape
from arctext.graph.wiring import Wiring

FLOAT, INT, BOOL = "Float", "Int", "Bool"
MANY = 2**31

Attrs = dict[str, Any]
DtypeRule = Callable[[Attrs, list[str]], str]

# What an operation is. Code that treats a kind of operation asks for this, and keeps no list of its own.
Family = Literal[
    "source",  # has no operands: an input, a parameter, noise or a fixed value
    "output",
    "convolution",  # plain or transposed
    "linear",
    "embedding",
    "recurrent",
    "norm",  # a normalisation layer. The length of a vector is a reduction
    "activation",  # may be a unit's act_fun
    "dropout",
    "pooling",
    "reduction",  # shrinks its `axes` to size 1
    "scan",  # works along one `axis`, as a softmax, a running sum or a ranking does
    "elementwise",  # arithmetic, logic and functions, in which each position is computed alone
    "movement",  # puts values at places that its attributes fix, and computes nothing
    "indexing",  # reads, writes or finds positions that depend on a tensor
    "product",  # of matrices that it does not own
    "attention",
    "resampling",
    "fourier",
    "marker",  # stands in a graph only during capture
]
# How a movement that needs no copy shows its operand's values.
View = Literal[
    "rearranges",  # each of them once
    "selects",  # some of them, once
    "repeats",  # each of them, several times
]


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


def all_pinned(node: Any) -> Wiring:
    return Wiring()


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """One kind of operation."""

    name: str
    shape: Callable[..., Shape] = same_shape  # (attributes, *operand shapes); raises ShapeError
    fields: dict[str, Field] = field(default_factory=dict)
    operands: tuple[int, int] = (1, 1)  # fewest and most, given weights aside
    dtype: DtypeRule = floating
    _: KW_ONLY
    family: Family
    view: View | None = None  # set if the result is a strided view of the one operand
    # Attributes that the text leaves out because they can be read from out_size.
    implied: dict[str, Callable[[Shape], Any]] = field(default_factory=dict)
    # The learned values by slot name, from the attributes and the first operand's shape. A node owns them,
    # unless `given_weights` is set: then they are its last operands, which is how sharing is said.
    slots: Callable[[Attrs, Shape], dict[str, Shape]] | None = None
    macs: Callable[[Any], int] | None = None  # from a node
    # From a node: which axes of its operands, result and weights go together. Saying nothing is safe, but then no
    # channels can be reordered or narrowed through it.
    wiring: Callable[[Any], Wiring] = all_pinned
    # A constant operand gives the same constant as the result: always ("uniform"), or only if it is zero.
    keeps: Literal["zero", "uniform"] | None = None
    commutative: bool = False
    pointwise: bool = False  # elementwise, without weights, and on operands of one dtype
    repeatable: bool = True  # False if it draws random numbers or has an identity
    activation: bool = field(init=False)  # its family is "activation"
    has_matrix: bool = field(init=False)  # it is a convolution or a linear layer
    is_trailing_norm: bool = field(init=False)  # it normalises its last `trailing` axes, as LayerNorm does
    defaults: Attrs = field(init=False)
    adjusted: list[tuple[str, Field]] = field(init=False)  # the fields whose values `make` rounds or repeats

    def __post_init__(self) -> None:
        self.activation = self.family == "activation"
        self.has_matrix = self.family in ("convolution", "linear")
        self.is_trailing_norm = self.family == "norm" and "trailing" in self.fields
        if self.slots:
            self.fields = {**self.fields, "given_weights": flag()}
        self.defaults = {name: kind.default for name, kind in self.fields.items()}
        self.defaults |= dict.fromkeys(self.implied, REQUIRED)
        self.adjusted = [(name, kind) for name, kind in self.fields.items() if kind.per_axis or kind.rounded]

    def __repr__(self) -> str:
        return self.name


def is_statistic(slot: str) -> bool:
    return slot.startswith("running_")
