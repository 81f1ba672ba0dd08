"""Puts values in place of a text's named sizes."""

import numbers
from collections.abc import Mapping, Sequence

from arctext import limits
from arctext.architecture import Architecture
from arctext.errors import ArcTextError, ShapeError
from arctext.graph.rewrite import Weights
from arctext.graph.shapes import batch_first, batched
from arctext.ops import CONSTANT, INPUT, INT, POSITIONS, SIZE, Node, make
from arctext.sizes.formulas import RELATIONS, mapped
from arctext.sizes.terms import NAME, evaluate
from arctext.text.labels import shape_text


def specialised(
    arch: Architecture, sizes: Sequence[int] | Mapping[str, int], weights: Weights | None = None
) -> Architecture:
    """The text for one size. `sizes` are by name, or else the one input's size. `weights` is extended to its nodes."""
    values = _checked(arch, sizes if isinstance(sizes, Mapping) else _by_name(arch, sizes))
    made: dict[Node, Node] = {}
    try:
        for node in arch.nodes:
            made[node] = _specialised_node(node, [made[x] for x in node.inputs], values)
            made[node].origin = node.origin.rewritten_from(node)
            if weights and node in weights:
                weights[made[node]] = weights[node]
        return Architecture.from_graph([made[x] for x in arch.structure.inputs], made[arch.structure.output], weights)
    except ShapeError as error:
        raise ArcTextError(f"at {sizes_text(values)}, {error}") from None


def sizes_text(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in values.items())


def stated_sizes(*architectures: Architecture) -> str:
    """What follows a cost that depends on named sizes, as in "MACs at H=224, W=224". Otherwise it is empty."""
    stated = dict.fromkeys(sizes_text(arch.sizes) for arch in architectures if arch.conditions)
    return f" at {' and '.join(stated)}" if stated else ""


def _specialised_node(node: Node, inputs: list[Node], values: Mapping[str, int]) -> Node:
    attrs = {name: mapped(value, lambda size: evaluate(size.terms, values)) for name, value in node.attrs.items()}
    if node.op is SIZE:
        return make(CONSTANT, size=(), dtype=INT, values=float(attrs["value"]))
    if node.op is POSITIONS and not batched(attrs["size"][0]):
        count = attrs["size"][0]
        return make(CONSTANT, size=(count,), dtype=INT, values=f"0..{count - 1}" if count > 1 else 0.0)
    if node.op is INPUT:
        attrs["holds"] = ""  # no conditions are left
    return make(node.op, *inputs, **attrs)


def _by_name(arch: Architecture, sizes: Sequence[int]) -> dict[str, int]:
    source, *others = arch.structure.inputs
    if others or not batch_first(source.shape):
        raise ArcTextError(f"give this network's sizes by name, such as {sizes_text(arch.sizes)}")
    axes = source.shape[1:]
    misfit = f"the input is {shape_text(source.shape)}, which {sizes!r:.60} does not fit"
    if not isinstance(sizes, Sequence) or len(sizes) != len(axes):
        raise ArcTextError(misfit)
    values = {str(axis): size for axis, size in zip(axes, sizes) if NAME.fullmatch(str(axis))}
    are_whole = all(isinstance(size, numbers.Integral) for size in sizes)  # `_checked` refuses the others
    if are_whole and tuple(sizes) != mapped(axes, lambda size: evaluate(size.terms, values)):
        raise ArcTextError(misfit)
    return values


def _checked(arch: Architecture, given: Mapping[str, int]) -> dict[str, int]:
    from arctext.sizes.conditions import read_condition  # not at the top: it needs NumPy

    if given.keys() != arch.sizes.keys():
        has = f"the named sizes {', '.join(arch.sizes)}" if arch.sizes else "no named sizes"
        raise ArcTextError(f"the network has {has}, but values were given for {', '.join(map(str, given)) or 'none'}")
    if not all(isinstance(size, numbers.Integral) and size > 0 for size in given.values()):
        raise ArcTextError(f"a size is a positive whole number, unlike {sizes_text(given):.60}")
    values = {name: int(given[name]) for name in arch.sizes}
    limits.check(max(values.values(), default=0), limits.NAMED_SIZE, "values on a named axis")
    for text in arch.conditions:
        terms, relation = read_condition(text)
        if not RELATIONS[relation](evaluate(terms, values), 0):
            nearest = sizes_text(arch.sizes_near(values))
            raise ArcTextError(f"the text holds for {text}, and so not at {sizes_text(values)}; it does at {nearest}")
    return values
