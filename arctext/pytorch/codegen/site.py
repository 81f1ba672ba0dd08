"""What a code writer sees of one node, and the literals that it may write.

Nothing from a text reaches the code except through `literal`, so a text cannot become code.
"""

import math
import re
from collections.abc import Callable
from typing import Any

from arctext.graph.fields import FLOAT32_MAX
from arctext.graph.shapes import batched
from arctext.ops import ADD, BATCH, BATCH_NORM, BOOL, CONV, CONV_TRANSPOSE, FLOAT, INT, LINEAR, Node, Op
from arctext.sizes.formulas import Formula
from arctext.sizes.terms import NAME, terms_text

DTYPES = {FLOAT: "self.like.dtype", INT: "torch.int64", BOOL: "torch.bool"}
_TAKEN = re.compile(r"F|OWN|TABLE\d+")  # names in capitals that generated code has for itself


def literal(value: Any) -> str:
    """Python source for a number, a string or a tuple of them. A multiple of the batch size refers to `batch`."""
    if isinstance(value, tuple):
        return tuple_source(list(map(literal, value)))
    if isinstance(value, Formula):
        return formula_source(terms_text(value.terms))
    if type(value) is int and batched(value):
        return "batch" if value == BATCH else f"{literal(value // BATCH)} * batch"
    if type(value) is float and math.isinf(value):
        return "torch.inf" if value > 0 else "-torch.inf"
    return repr(value)


def tuple_source(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def formula_source(text: str) -> str:
    """Python source for a formula or a condition, as a canonical text has it."""
    text = re.sub(r"(?<=[\w)])(//|[-+*%]|[<>=!]=)", r" \1 ", text)
    text = NAME.sub(_variable, text)
    return re.sub(r"\bB\b", "batch", text)


def _variable(size: re.Match[str]) -> str:
    name = size[0]
    return f"{name}_" if _TAKEN.fullmatch(name) else name


def typed(value: float, dtype: str) -> str:
    """A number in `forward`. The ends of float32's range stand for those of the module's own dtype."""
    if dtype != FLOAT:
        return repr(int(value) if dtype == INT else bool(value))
    if abs(value) == FLOAT32_MAX:
        return f"torch.finfo(self.like.dtype).{'max' if value > 0 else 'min'}"
    return literal(value)


def compact(sizes: tuple[int, ...]) -> int | tuple[int, ...]:
    """One number for sizes that are all equal, as torch's layers take it."""
    return sizes[0] if len(set(sizes)) == 1 else sizes


def call(function: str, *operands: str, **options: Any) -> str:
    """Operands are source; options are values."""
    keywords = [f"{name}={literal(value)}" for name, value in options.items()]
    return f"{function}({', '.join([*operands, *keywords])})"


def is_spare(node: Node) -> bool:
    """Whether its one user may overwrite it: the tensor is new, and its own backward pass does not read it."""
    fresh = node.op in (CONV, CONV_TRANSPOSE, BATCH_NORM, ADD) or (node.op is LINEAR and len(node.shape) == 2)
    return fresh and len(node.users) == 1


def slot_of(weight: Node, user: Node) -> str:
    """The slot that a tensor fills as a given weight of this layer. It is empty for any other operand."""
    if not user.op.slots:
        return ""
    given = user.inputs[user.op.operands[0] :]
    return dict(zip(given, user.slots())).get(weight, "")


class Site:
    def __init__(self, node: Node, operands: list[str], setup: list[str]) -> None:
        self.node, self.attrs, self.operands = node, node.attrs, operands
        self.x = operands[0] if operands else ""
        self.in_shape = node.inputs[0].shape if operands else ()
        self.setup = setup  # the lines of __init__
        self.attribute = f"self.{node.name}"

    def options(self, **names: str) -> dict[str, Any]:
        """The attributes that differ from their defaults, as `torch_name="attribute"`."""
        defaults = self.node.op.defaults
        return {option: self.attrs[name] for option, name in names.items() if self.attrs[name] != defaults[name]}

    def layer(self, kind: str, *values: Any, **options: Any) -> str:
        """Adds `nn.<kind>(...)` to the module, and returns the source that names it."""
        self.setup.append(f"{self.attribute} = {call(f'nn.{kind}', *map(literal, values), **options)}")
        return self.attribute

    def given(self) -> dict[str, str]:
        """The source of each given weight, by slot."""
        return dict(zip(self.node.slots(), self.operands[self.node.op.operands[0] :]))


Writer = Callable[[Site], str]
WRITERS: dict[Op, Writer] = {}


def writes(*ops: Op) -> Callable[[Writer], Writer]:
    """Makes a function the one that writes these operations' expressions."""

    def register(writer: Writer) -> Writer:
        WRITERS.update(dict.fromkeys(ops, writer))
        return writer

    return register
