"""A network as mining sees it: a DAG of layers and merges.

Sums and concatenations are vertices, whether or not they have a line. What only adjusts one tensor (a norm, an
activation, dropout, a reshape, a slice) rides on the vertex before it.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from arctext import ops
from arctext.architecture import mac_count, parameter_count
from arctext.canon.fold import ADDITION, CONCATENATION, MF_UNIT, NULL
from arctext.graph.shapes import at_batch, batched
from arctext.ops import Node, Op, Shape
from arctext.text.read import Body
from arctext.text.skim import read_line, skim, without_sizes

INPUT, OUTPUT, ADD, CONCAT = (op.name for op in (ops.INPUT, ops.OUTPUT, ops.ADD, ops.CONCAT))

# Corpora store sketches of these graphs, so an operation cannot change sides. Other movements have a vertex.
_RIDING_MOVEMENTS = {ops.EXPAND, ops.FLIP, ops.PAD, ops.PERMUTE, ops.RESHAPE, ops.ROLL, ops.SLICE}


class Layer(NamedTuple):
    kind: str  # such as "Conv 3x3 depthwise"; it says nothing of sizes, strides, norms or activations
    variant: str  # all that the line says, apart from sizes
    operations: tuple[str, ...]
    channels: int
    positions: int
    parameters: int = 0
    macs: int = 0
    reach: int = 0  # how far its window extends, in positions
    strided: bool = False
    normalises: bool = False
    activates: bool = False
    adjusts: bool = False


class LayerGraph(NamedTuple):
    """Vertices are in topological order."""

    layers: list[Layer]
    sources: list[tuple[int, ...]]
    units: list[int]  # for each vertex, the id of a unit that holds it
    riders: list[tuple[int, Layer]]  # every other unit, with the vertex that it rides on

    @property
    def parameters(self) -> int:
        return sum([layer.parameters for layer in self.layers] + [layer.parameters for _, layer in self.riders])

    @property
    def macs(self) -> int:
        return sum([layer.macs for layer in self.layers] + [layer.macs for _, layer in self.riders])


def layer_graph(text: str) -> LayerGraph:
    """The layers of a text that is known to be canonical."""
    lines, operands, ordered = skim(text)
    graph = LayerGraph([], [], [], [])
    shapes: dict[int, Shape] = {}
    vertex_of: dict[int, int] = {}  # a unit whose value does not depend on the sample has none
    merges: dict[tuple[Layer, tuple[int, ...]], int] = {}

    def vertex(layer: Layer, sources: tuple[int, ...], unit: int) -> int:
        graph.layers.append(layer)
        graph.sources.append(sources)
        graph.units.append(unit)
        return len(graph.layers) - 1

    for unit in ordered:
        ids = operands[unit]
        merge, layer, shapes[unit] = layer_of(lines[unit], tuple([shapes[operand] for operand in ids]))
        sources = tuple([vertex_of[operand] for operand in ids if operand in vertex_of])
        if merge and (len(sources) > 1 or not ids):
            key = merge, tuple(ids)
            if key not in merges:
                merges[key] = vertex(merge, sources, unit)
            sources = (merges[key],)
        if len(sources) == 1 and layer.adjusts:
            vertex_of[unit] = sources[0]
            graph.riders.append((sources[0], layer))
        elif sources or layer.kind == INPUT:
            vertex_of[unit] = vertex(layer, sources, unit)
        else:
            graph.riders.append((0, layer))
    return graph


@lru_cache(maxsize=8192)
def layer_of(line: str, operands: tuple[Shape, ...]) -> tuple[Layer | None, Layer, Shape]:
    """The merge or input that the line implies, the line's own layer, and its result's shape."""
    body, in_size, out_size = read_line(line)
    before = in_size or ()
    result = out_size or before
    implied = _implied_kind(body)
    reads_one_tensor = implied or body.kind is not MF_UNIT
    nodes = _nodes(body, (before,) if reads_one_tensor else operands, result)
    main = next((node for node in nodes if "kernel" in node.attrs), nodes[0])
    if main.op in (ops.ADD, ops.CONCAT) and len(operands) > 1 and not implied:
        return None, _plain(main.op.name, result)._replace(adjusts=True), result
    families = {node.op.family for node in nodes}
    kernel = main.attrs.get("kernel", (1,))
    channels, positions = _extent(result)
    layer = Layer(
        kind=_kind(main),
        variant=without_sizes(line),
        operations=tuple(node.op.name for node in nodes),
        channels=channels,
        positions=positions,
        parameters=sum(map(parameter_count, nodes)),
        macs=sum(map(mac_count, nodes)),
        reach=(max(kernel) - 1) * max(main.attrs.get("dilation", (1,))),
        strided=max(main.attrs.get("stride", (1,))) > 1,
        normalises="norm" in families,
        activates="activation" in families,
        adjusts=_only_adjusts(main.op),
    )
    merge = _plain(implied, before) if implied else None
    return merge, layer, result


def _implied_kind(body: Body) -> str | None:
    """The vertex that a line's input_mode stands for."""
    if body.mode == ADDITION:
        return ADD
    if body.mode == CONCATENATION:
        return CONCAT
    if body.mode == NULL and body.kind is not MF_UNIT:
        return INPUT
    return None


def _only_adjusts(op: Op) -> bool:
    if op.pointwise or op.family in ("norm", "activation", "dropout", "output"):
        return True
    return op is ops.DETACH or op in _RIDING_MOVEMENTS


def _nodes(body: Body, operands: tuple[Shape, ...], result: Shape) -> list[Node]:
    """The line's operations, with only as much around them as counting their costs needs."""
    nodes = []
    for op, attrs in body.steps:
        inputs = [Node(ops.INPUT, {}, [], operand, ops.FLOAT) for operand in operands]
        if body.kind is MF_UNIT or op.macs or "kernel" in attrs:
            operands = (result,)
        is_bias = op is ops.PARAMETER and body.kind is not MF_UNIT
        implied = {name: read(result) for name, read in op.implied.items()}
        shape = result[1:2] if is_bias else operands[0]
        nodes.append(Node(op, op.defaults | attrs | implied, inputs, shape, ops.FLOAT))
    return nodes


def _plain(kind: str, shape: Shape) -> Layer:
    return Layer(kind, kind, () if kind == INPUT else (kind,), *_extent(shape))


def _extent(shape: Shape) -> tuple[int, int]:
    """Channels and positions. Three axes are taken as a sequence of feature vectors."""
    fixed = [size for size in shape if not batched(size)] or [1]
    channels = fixed[0] if len(shape) > 3 else fixed[-1]
    return channels, at_batch(math.prod(shape)) // channels


def _kind(node: Node) -> str:
    attrs, words = node.attrs, [node.op.name]
    if "kernel" not in attrs:
        return words[0]
    if not node.op.slots and set(node.shape[2:]) == {1}:
        return f"Global{words[0]}"
    words.append("x".join(map(str, attrs["kernel"])))
    groups = attrs.get("groups", 1)
    if groups > 1:
        words.append("depthwise" if groups == node.inputs[0].shape[1] else "grouped")
    if max(attrs.get("dilation", (1,))) > 1:
        words.append("dilated")
    return " ".join(words)
