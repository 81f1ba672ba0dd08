"""The table of the operators that are read: for each, the function that makes its torch calls."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import onnx
import torch
from onnx import TensorProto
from torch import Tensor

from arctext.errors import UnsupportedError
from arctext.formats.onnx.batches import Batching
from arctext.formats.onnx.protos import FLOATS, Program, Step, check_type

Function = TypeVar("Function", bound=Callable[..., Any])

_OTHER_TYPES: dict[int, torch.dtype] = {
    TensorProto.INT16: torch.int16, TensorProto.INT8: torch.int8, TensorProto.UINT8: torch.uint8,
    TensorProto.BOOL: torch.bool,
}  # fmt: skip
_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")


class Context:
    """What an operator's function sees besides its operands and attributes."""

    step: Step

    def __init__(self, program: Program, batching: Batching) -> None:
        self.program, self.opset, self.batching = program, program.opset, batching
        self.float_dtype = torch.float64 if program.float_type == TensorProto.DOUBLE else torch.float32
        self.made: dict[Any, Any] = {}  # learned tensors in another layout than the file's, which layers may share

    def dtype(self, kind: int, what: str) -> torch.dtype:
        """A text has one type of float, and one of integer. The narrow integers stay, since they can wrap around."""
        check_type(kind, what)
        return self.float_dtype if kind in FLOATS else _OTHER_TYPES.get(kind, torch.int64)


class Reader(NamedTuple):
    """The function takes a Context, then the operands in order, and the attributes by name."""

    function: Callable[..., Tensor | Sequence[Tensor]]
    names: tuple[str, ...]  # of its arguments
    plain: tuple[int, ...]  # the operands that it takes as Python numbers, which must not depend on an input's values


READERS: dict[str, Reader] = {}


def reads(*ops: str, plain: str = "") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        names = tuple(inspect.signature(function).parameters)[1:]
        READERS.update(dict.fromkeys(ops, Reader(function, names, tuple(map(names.index, plain.split())))))
        return function

    return register


def check_operators(nodes: list[onnx.NodeProto]) -> None:
    """Names every operator that is not read, and not only the first."""
    refused: dict[str, dict[str, None]] = {}
    for node in nodes:
        op = node.op_type[:60]
        if node.domain not in ("", "ai.onnx"):
            refused.setdefault("custom operators", {})[f"{node.domain[:60]}.{op}"] = None
        elif op in _CONTROL_FLOW:
            refused.setdefault("control flow", {})[op] = None
        elif any(word in op.lower() for word in ("quantize", "qlinear", "integer")):
            refused.setdefault("quantised operators", {})[op] = None
        elif op != "Constant" and not (op in READERS and op[0].isupper()):
            refused.setdefault("operators", {})[op] = None
    if refused:
        kinds = " and ".join(f"{kind} ({', '.join(list(ops)[:12])})" for kind, ops in refused.items())
        raise UnsupportedError(f"it has {kinds} that ArcText does not describe")


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise UnsupportedError(f"a tensor with {rank} axes has no axis {axis}")
    return axis % rank
