"""An ONNX file's architecture and weights."""

import re
from collections.abc import Callable, Sequence

import onnx
import torch

from arctext.editing.specialise import specialised
from arctext.errors import ArcTextError, UnsupportedError
from arctext.files import StrPath
from arctext.formats.declared import Declared, Dims, GivenSize, by_input, completed
from arctext.formats.onnx.accounting import check_container, check_nodes
from arctext.formats.onnx.batches import Batching
from arctext.formats.onnx.double_steps import check_double_steps
from arctext.formats.onnx.fusions import fuse
from arctext.formats.onnx.interpreter import Interpreter
from arctext.formats.onnx.own_files import read_own_file
from arctext.formats.onnx.protos import Program, needed_nodes, program_of, read_model
from arctext.formats.onnx.roles import settle_roles
from arctext.formats.onnx.table import Context
from arctext.formats.onnx.writer import is_fixed
from arctext.formats.recording import naming_file
from arctext.graph.shapes import axis_text
from arctext.learned.captured import Captured

# Of several free axes, these are preferred for the batch. Whichever is taken, the text computes the same.
_BATCH_NAME = re.compile(r".*batch.*|n|b|bs", re.I)


def read_onnx(path: StrPath, sizes: Sequence[GivenSize], report: Callable[[str], None]) -> Captured:
    with naming_file(path):
        model = read_model(path)
        check_container(model)
        if own := read_own_file(model, path, report):
            return _at_sizes(own, model.graph, sizes)
        nodes = needed_nodes(model.graph)
        check_nodes(model, nodes)
        program = program_of(model, nodes, path)
        declared = _declared(model.graph, Context(program, Batching(None)))
        inputs, baked_batch = _sized(declared, sizes)
        settle_roles(program, model, report)
        fuse(program)
        try:
            return _captured(program, inputs, baked_batch)
        except UnsupportedError as error:
            if sizes or not baked_batch or not (steps_first := _with_batch_second(declared[0], program)):
                raise
            try:
                return _captured(program, *_sized(declared, [steps_first]))
            except UnsupportedError:
                raise error from None


def _captured(program: Program, inputs: list[Declared], baked_batch: int | None) -> Captured:
    interpreter = Interpreter(program, inputs, baked_batch)
    captured = interpreter.record()
    if interpreter.mixes_floats:
        check_double_steps(interpreter, captured)
    return captured


def _with_batch_second(first: Declared, program: Program) -> GivenSize | None:
    """A recurrent network often takes (steps, batch, features)."""
    steps, *others = first.dims or (0,)
    is_recurrent = any(step.op in ("LSTM", "GRU", "RNN") for step in program.steps)
    return GivenSize((steps, "B", *others[1:])) if is_recurrent and others else None


def _at_sizes(own: Captured, graph: onnx.GraphProto, sizes: Sequence[GivenSize]) -> Captured:
    """A file of our own, with its named sizes as the user gives them."""
    inputs = [
        Declared(value.name, tuple(n if is_fixed(n) else axis_text(n) for n in node.shape), torch.float32)
        for value, node in zip(graph.input, own.architecture.structure.inputs)
    ]
    pairs = zip(inputs, completed(inputs, by_input(inputs, sizes)))
    values = {old: new for a, b in pairs for old, new in zip(a.dims or (), b.dims or ()) if old != new}
    if not (numbers := {str(name): size for name, size in values.items() if isinstance(size, int)}):
        return own
    return Captured(specialised(own.architecture, numbers, own.weights), own.weights)


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older files list their weights among the inputs too."""
    stored = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def _declared(graph: onnx.GraphProto, context: Context) -> list[Declared]:
    """The inputs, with the file's own names for open sizes. A size without a name gets one that starts with "?"."""
    inputs: list[Declared] = []
    for value in fed_inputs(graph):
        what, tensor = f"the input {value.name[:80]!r}", value.type.tensor_type
        if not value.type.HasField("tensor_type"):
            raise UnsupportedError(f"{what} is not a tensor")
        sizes = tensor.shape.dim[0 if inputs else 1 :]  # a 0 in the very first place stands for any batch
        if any(dim.HasField("dim_value") and not dim.dim_value for dim in sizes):
            raise UnsupportedError(f"{what} holds no values")
        dims = tuple(
            dim.dim_value if dim.dim_value > 0 else dim.dim_param.strip("?") or f"?{len(inputs)}.{axis}"
            for axis, dim in enumerate(tensor.shape.dim)
        )
        inputs.append(
            Declared(value.name, dims if tensor.HasField("shape") else None, context.dtype(tensor.elem_type, what))
        )
    if not inputs:
        raise ArcTextError("it has no input")
    return inputs


def _sized(inputs: list[Declared], sizes: Sequence[GivenSize]) -> tuple[list[Declared], int | None]:
    """The inputs with the user's sizes, and the batch size if the file has fixed it."""
    given = by_input(inputs, sizes)
    shaped = [x for x in inputs if x.dims]
    placed = {x.name: given[x.name].index("B") for x in shaped if "B" in given.get(x.name, ())[: len(x.dims or ())]}
    batches = [x.dims[placed[x.name]] for x in shaped if x.dims and x.name in placed] or _batch_dims(shaped)
    if not (batches or given):
        raise UnsupportedError("no input has a batch axis. If the file gives no sizes, name them with --input")
    baked = batches[0] if batches and isinstance(batches[0], int) else None
    names: dict[int | str, int | str] = {dim: "B" for dim in batches if isinstance(dim, str)}

    def renamed(x: Declared) -> Dims | None:
        dims = [n if isinstance(n, int) else _short_name(n, names, axis, x) for axis, n in enumerate(x.dims or ())]
        if baked in dims and x.name in given:  # the others' batch is found as the steps run
            dims[placed.get(x.name, dims.index(baked))] = "B"
        return None if x.dims is None else tuple(dims)

    return completed([x._replace(dims=renamed(x)) for x in inputs], given), baked


def _batch_dims(inputs: list[Declared]) -> list[int | str]:
    """The names that stand for the batch, or else the size that it has."""
    shapes = [x.dims for x in inputs if x.dims]
    names = [n for dims in shapes for n in dims if isinstance(n, str)]
    if named := [name for name in names if _BATCH_NAME.fullmatch(name)]:
        return [named[0]]
    first = shapes[0] if shapes else ()
    if first and isinstance(first[0], str):  # each input may have its own name for it
        inner = {n for dims in shapes for n in dims[1:]}
        return [first[0], *(dims[0] for dims in shapes if isinstance(dims[0], str) and dims[0] not in inner)]
    return list(first[:1])


def _short_name(name: str, names: dict[int | str, int | str], axis: int, x: Declared) -> int | str:
    """H and W for an image's sides and L for a sequence's length, as a user would call them."""
    if name not in names:
        rank = len(x.dims or ())
        sides = "DHW"[5 - rank :] if rank in (4, 5) else ""
        is_last = bool(sides) and isinstance((x.dims or ())[-1], int) and not isinstance((x.dims or ())[1], int)
        usual = dict(enumerate(sides, 1 if is_last else 2)).get(axis, "L")
        names[name] = next(n for n in (usual, *"LMNPQRSTUV", f"S{len(names)}") if n not in names.values())
    return names[name]
