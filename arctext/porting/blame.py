"""Within a region that disagrees, finds the operation to look at first.

A tensor is innocent if the other model holds its values too, in any order, or if an innocent one is computed from it:
such a tensor is only spelling. The first that is left is where the values part. Its cause may lie just before it, in
a table, a factor or a reshape.
"""

from collections import Counter
from collections.abc import Callable, Container

from arctext import ops
from arctext.ops import Node, topological
from arctext.ops.queries import reading_input
from arctext.porting.fingerprints import Fingerprint, Trace, fingerprint
from arctext.pytorch.recording.table_steps import TableStep
from arctext.rules.strided import MOVEMENT, unmoved


class Suspects:
    """The nodes of one model that lead to the place where the two part, against what the other computed so far."""

    def __init__(self, own: Trace, other: Trace, permuted: Container[Node]) -> None:
        self.permuted = permuted  # the layers whose channels the other model has in another order
        computed_with = [node for node in other.nodes if any(user.op not in MOVEMENT for user in node.users)]
        self.read = [*map(other.nodes.__getitem__, computed_with), *other.inner]
        self.prints, self.others = own.nodes, other.nodes
        self.known = [*other.nodes.values(), *other.inner]
        self.varying = reading_input(list(self.prints))
        self.matched = {node for node in self.prints if self._is_known(node, Fingerprint.has_values_of)}
        self.innocent = set(topological([node for node in self.matched if node.inputs and self._is_telling(node)]))
        self.innocent |= self.matched

    def _is_known(self, node: Node, is_alike: Callable[[Fingerprint, Fingerprint], bool]) -> bool:
        return any(is_alike(self.prints[node], other) for other in self.known)

    def _is_telling(self, node: Node) -> bool:
        quantiles = self.prints[node].quantiles
        return node.dtype == ops.FLOAT and bool(quantiles.min() != quantiles.max())

    def first(self, reader: Node) -> Node | None:
        """None if this model only lacks something before `reader`, the layer at which the two part."""
        left = [x for x in self.prints if x not in self.innocent and x in self.varying]
        parting = next((x for x in left if not self._is_known(x, Fingerprint.is_multiple_of)), None)
        if parting is None:
            return self._factor(left) or self._misplaced(reader)
        return self._table(parting) or self._factor(topological(parting.inputs)) or self._misplaced(parting) or parting

    def _table(self, node: Node) -> Node | None:
        """The first tensor of fixed values behind the node that the other model does not have."""
        fixed = topological([x for x in node.inputs if x not in self.varying])
        return next(
            (x for x in fixed if x not in self.innocent and x.origin.line and x.shape and x.op is not ops.PARAMETER),
            None,
        )

    def _factor(self, nodes: list[Node]) -> Node | None:
        """The number, or else the operation, that first left a tensor a wrong multiple of the other model's."""
        scaled = [x for x in nodes if x not in self.innocent and x in self.varying]
        factors = [x for x in scaled if x.op in (ops.MUL, ops.DIV) and len(x.inputs) == 1]
        return next(iter(factors or scaled), None)

    def _misplaced(self, node: Node) -> Node | None:
        """A movement that gives the node a layer's right values in the wrong places."""
        if not node.op.macs and not any(x.op is node.op and x.attrs == node.attrs for x in self.others):
            return None
        for operand in node.inputs:
            source = unmoved(operand)
            is_layers = source.op.macs or source.op is ops.SOFTMAX
            if source is operand or not is_layers or source in self.permuted:
                continue
            if not any(map(self.prints[operand].is_in_order_of, self.read)):
                chain = topological([operand], lambda x: x.inputs if x.op in MOVEMENT else [])[1:]
                return next((x for x in chain if not self._is_known(x, Fingerprint.is_same_as)), operand)
        return None


def line_of_table(table: Fingerprint, own: list[TableStep], other: list[TableStep]) -> tuple[str, int] | None:
    """The first line on the way to a table whose result the other model does not compute, if `forward` makes it."""
    prints, known = {x: fingerprint(x.values) for x in own}, [fingerprint(x.values) for x in other]
    made = [step for step in own if prints[step].has_values_of(table)][:1]
    steps = set(topological(made))
    matched = [x for x in steps if x.inputs and any(map(prints[x].has_values_of, known))]
    innocent = set(topological(matched))
    return next((step.line for step in own if step in steps and step.inputs and step not in innocent), None)


def unlike_the_other(own: list[Node], other: list[Node]) -> Node:
    """Without values to go by: the first node whose operation and numbers the other side's glue does not have."""
    forms = Counter(map(_form, other))
    left = []
    for node in own:
        forms[_form(node)] -= 1
        if forms[_form(node)] < 0 and node.op not in MOVEMENT:
            left.append(node)
    with_numbers = [
        x
        for x in left
        if x.inputs and any(type(value) is float and value not in (0, 1, -1) for value in x.attrs.values())
    ]
    return (with_numbers or [x for x in left if x.inputs] or left or own)[0]


def _form(node: Node) -> tuple[object, ...]:
    return node.op, *[value for name, value in node.attrs.items() if name not in ("size", "axis", "axes")]
