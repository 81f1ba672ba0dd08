"""How a weight that no layer owns starts: as torch starts a tensor of that role."""

import math

from arctext import ops
from arctext.ops import Node
from arctext.ops.layers import state_sizes
from arctext.pytorch.codegen.site import WRITERS, Site, literal, slot_of

_SCALING = (ops.MUL, ops.DIV)
_MOST_STEPS = 8  # from a tensor to the layer that uses it


def initial_value(node: Node) -> str:
    """Source for the first values of a Parameter or a Statistic."""
    user, slot, is_packed = _role(node)
    if slot:
        return _layer_weight(node, user, slot, is_packed)
    shape = literal(node.shape)
    sizes = [size for size in node.shape if size > 1]
    is_added = user.op in (ops.ADD, ops.CONCAT)
    if node.op is ops.PARAMETER and len(sizes) > 1:
        deviation = 0.02 if is_added else math.prod(sizes[1:]) ** -0.5
        return f"torch.randn({shape}) * {deviation:.3g}"
    if node.op is ops.PARAMETER and is_added:
        return f"torch.zeros({shape})"
    return f"torch.ones({shape})"


def _layer_weight(node: Node, layer: Node, slot: str, is_packed: bool) -> str:
    shape = literal(node.shape)

    def uniform(bound: float) -> str:
        return f"torch.empty({shape}).uniform_(-{bound:.3g}, {bound:.3g})"

    if layer.op.family == "recurrent":
        return uniform(state_sizes(layer.attrs)[1] ** -0.5)
    if layer.op.has_matrix and not is_packed:
        return uniform(math.prod(layer.slots()["weight"][1:]) ** -0.5)
    if layer.op.has_matrix and slot != "bias":  # as attention starts its three projections
        return uniform((6 / (node.shape[0] + node.shape[-1])) ** 0.5)
    if layer.op is ops.EMBEDDING:
        return f"torch.randn({shape})"
    if layer.op is ops.PRELU:
        return f"torch.full({shape}, 0.25)"
    if slot in ("bias", "running_mean"):
        return f"torch.zeros({shape})"
    return f"torch.ones({shape})"


def _role(node: Node) -> tuple[Node, str, bool]:
    """The layer that the tensor serves, its slot there, and whether that is a slice of it; or else its first user."""
    reached = [(node, False)]
    for tensor, is_packed in reached:  # the list grows as it is read
        users = sorted(tensor.users, key=lambda user: user.unit)
        for user in users:
            slot = slot_of(tensor, user)
            if slot:
                return user, slot, is_packed
        if len(reached) >= _MOST_STEPS:
            continue
        for user in users:
            is_normalised = user.op in _SCALING and user.shape == tensor.shape and len(tensor.shape) > 1
            if user.op.view or is_normalised:
                reached.append((user, is_packed or user.op is ops.SLICE))
    user = min(node.users, key=lambda user: user.unit)
    while user.op.view:
        user = min(user.users, key=lambda user: user.unit)
    return user, "", False


def dependent_values(nodes: list[Node]) -> list[str]:
    """Statements for the tensors that start from another's values: those of spectral norm and of weight norm."""
    starts: dict[Node, str] = {}
    for node in nodes:
        if node.op is ops.MATMUL:
            starts |= _singular_vectors(node)
        elif node.op is ops.DIV and len(node.inputs) == 2:
            length, norm = node.inputs[0], _unmoved(node.inputs[1])
            fits = math.prod(length.shape) == math.prod(norm.shape)
            if length.op is ops.PARAMETER and norm.op is ops.NORM and norm.inputs[0].op is ops.PARAMETER and fits:
                starts[length] = _source(norm)
    return [
        f"self.{node.name}.data = {start}.detach().reshape({literal(node.shape)})" for node, start in starts.items()
    ]


def _singular_vectors(product: Node) -> dict[Node, str]:
    """In `u @ (W @ v)`, u and v start as the leading singular vectors of W, so that W starts with norm 1."""
    matrix, vector = product.inputs[0], _unmoved(product.inputs[1])
    if len(matrix.shape) != 2 or vector.op is not ops.STATISTIC or _unmoved(matrix).op is not ops.PARAMETER:
        return {}
    if product.inputs[1].shape != (matrix.shape[1], 1):
        return {}
    starts = {vector: f"leading_vectors({_source(matrix)})[1]"}
    for user in product.users:
        left = _unmoved(user.inputs[0])
        if user.op is ops.MATMUL and left.op is ops.STATISTIC and user.inputs[0].shape == (1, matrix.shape[0]):
            starts[left] = f"leading_vectors({_source(matrix)})[0]"
    return starts


def _unmoved(node: Node) -> Node:
    while node.op.view == "rearranges":
        node = node.inputs[0]
    return node


def _source(node: Node) -> str:
    """Source for a chain of operations on one parameter."""
    return WRITERS[node.op](Site(node, [_source(node.inputs[0])], [])) if node.inputs else f"self.{node.name}"
