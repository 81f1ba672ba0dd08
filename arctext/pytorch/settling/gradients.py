"""What a model does to its gradients without changing its values: `no_grad`, and writes behind autograd's back.

While recording, two marks stand for these. `settle_gradients` turns the marks that matter into `Detach` nodes.
"""

from arctext import ops
from arctext.graph.fields import flag
from arctext.graph.node import NodeError
from arctext.graph.sorting import topological
from arctext.ops import DETACH, FLOAT, Node, Op, make

# A value that was computed while gradients were off.
UNTRACKED = Op("Untracked", family="marker")
# The first operand's value with the second operand's gradient, as after `y.data = value`.
OVERWRITTEN = Op("Overwritten", lambda attrs, value, carrier: value, {"in_place": flag()}, (2, 2), family="marker")

_MOVING = {op for op in ops.OPS.values() if op.view} | {ops.CONCAT, ops.SLICE_WRITE}
# What a backward pass does not read. A lookup reads only its positions.
_READING_NO_OPERAND = _MOVING | {ops.ADD, ops.SUB, ops.EMBEDDING, ops.INDEX, ops.SUM, ops.MEAN, OVERWRITTEN}
_READING_NO_RESULT = _READING_NO_OPERAND | {ops.MUL, ops.INPUT, ops.PARAMETER, ops.MATMUL, ops.CLAMP, ops.CONSTANT}


def has_parameters(node: Node) -> bool:
    return node.op is ops.PARAMETER or (node.owns_weights and any("running_" not in slot for slot in node.slots()))


def _differentiated(node: Node) -> list[Node]:
    """The operands that a gradient flows back to."""
    if node.op is DETACH or node.op is UNTRACKED or (node.dtype != FLOAT and node.op is not ops.OUTPUT):
        return []
    return node.inputs[1:] if node.op is OVERWRITTEN else node.inputs


def depends_on_parameters(node: Node) -> bool:
    """What `requires_grad` is for this value, when the inputs need no gradient."""
    seen, pending = {node}, [node]
    while pending:
        node = pending.pop()
        if has_parameters(node):
            return True
        fresh = set(_differentiated(node)) - seen
        pending += fresh
        seen |= fresh
    return False


def settle_gradients(output: Node, unseen_writes: list[Node]) -> None:
    """Changes a newly recorded graph. A mark stays as a Detach only where a gradient would otherwise have flowed.

    A write that autograd did not notice spoils what a backward pass has saved, even if its value is never read.
    """
    overwritten = [(write, write.inputs[1]) for write in unseen_writes]
    nodes = topological([output])
    readers = _gradient_sources(nodes)
    settled: dict[Node, Node] = {}
    flowing: set[Node] = set()  # the nodes that pass a gradient on to an input or a parameter
    for node in nodes:
        recorded, node.inputs = node.inputs, [settled.get(x, x) for x in node.inputs]
        if node.op is UNTRACKED or node.op is OVERWRITTEN:
            value = node.inputs[0]
            settled[node] = make(DETACH, value) if node in readers and value in flowing else value
            carrier = node.inputs[-1]
            if node.op is OVERWRITTEN and node in readers and carrier in flowing:
                _check_unread(node, carrier, readers[recorded[1]])
                settled[node] = make(ops.ADD, settled[node], gradient_only(carrier))
                flowing.add(settled[node])
        elif node.dtype == FLOAT and (
            node.op is ops.INPUT or has_parameters(node) or not flowing.isdisjoint(_differentiated(node))
        ):
            flowing.add(node)
    for write, carrier in overwritten:
        passing = [reader for reader in readers.get(carrier, ()) if reader in flowing]
        if passing and (carrier in flowing or not _READING_NO_OPERAND.issuperset(x.op for x in passing)):
            _check_unread(write, carrier, passing)


def _gradient_sources(nodes: list[Node]) -> dict[Node, list[Node]]:
    """For each node that gets a gradient, the users that it comes from. The output is the last of `nodes`."""
    users: dict[Node, list[Node]] = {nodes[-1]: []}
    for node in reversed(nodes):
        if node in users:
            for x in _differentiated(node):
                users.setdefault(x, []).append(node)
    return users


def gradient_only(node: Node) -> Node:
    """x - x.detach(), which is zero and has x's gradient."""
    return make(ops.SUB, node, make(DETACH, node))


def _check_unread(write: Node, carrier: Node, readers: list[Node]) -> None:
    is_result_read = write.attrs["in_place"] and carrier.op not in _READING_NO_RESULT and not carrier.op.slots
    if is_result_read or any(reader.op not in _READING_NO_OPERAND for reader in readers):
        cause = "it overwrites a tensor through .data or under no_grad, and the backward pass would read the new values"
        raise NodeError(cause, write.origin)
