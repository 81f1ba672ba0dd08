"""Groups normalised operations into units, the lines of the text.

1. In topological order, a convolution or pooling takes the unclaimed BatchNorm and activation before it, then fills
   its free slots from those after it, never across a fork. A linear layer takes the flattening before it, and the
   activation and dropout after it.
2. An activation, a flattening or a merge is copied into its consumers when all of them can take it.
3. The input and the output get no line where the paper's notation implies them.
"""

from dataclasses import dataclass, field

from arctext.graph.shapes import batch_first
from arctext.ops import ADD, BATCH_NORM, CONCAT, CONV, DROPOUT, INPUT, LINEAR, OUTPUT, PARAMETER, RESHAPE, Node
from arctext.ops.pooling import as_pool
from arctext.sizes.formulas import is_named

CONV_UNIT, POOL_UNIT, FULL_UNIT, MF_UNIT = "ConvArcUnit", "PoolArcUnit", "FullArcUnit", "MFArcUnit"
NULL, DIRECT, ADDITION, CONCATENATION, OPERANDS = "Null", "Direct", "Addition", "Concatenation", "Operands"


@dataclass(eq=False, slots=True)
class Unit:
    kind: str
    layer: Node
    chain: list[Node]  # its operations, in the order in which they run
    norm: Node | None = None
    activation: Node | None = None
    dropout: Node | None = None
    bias: Node | None = None  # a pooling's bias Parameter
    merge: Node | None = None  # the sum or concatenation that its input_mode stands for
    mode: str = DIRECT
    operands: list["Unit"] = field(default_factory=list)
    id: int = 0

    @property
    def reader(self) -> Node:
        """The node whose inputs are the unit's operands."""
        return self.merge or self.chain[0]


def fold(nodes: list[Node], inputs: list[Node]) -> list[Unit]:
    """The units of a normalised graph, in topological order."""
    kinds = {node: kind for node in nodes if (kind := _paper_kind(node))}
    ending_at: dict[Node, Unit] = {}
    taken: set[Node] = set()
    copied = {node for node in nodes if _can_be_copied(node, kinds)}
    for layer, kind in kinds.items():
        unit = Unit(kind, layer, [layer])
        if kind is FULL_UNIT:
            _extend_full(unit, copied)
        else:
            _extend_window(unit, taken, copied)
        taken.update(unit.chain)
        ending_at[unit.chain[-1]] = unit
        if unit.bias:
            taken.add(unit.bias)

    output = nodes[-1]
    if output.attrs == OUTPUT.defaults and output.inputs[0].op is not INPUT:
        taken.add(output)
    merges = {node for node in nodes if (node.op is ADD or node.op is CONCAT) and _is_input_mode(node)}
    units = []
    for node in [x for x in inputs if not x.users] + nodes:
        own = ending_at.get(node)
        if not own:
            if node in taken or node in merges:
                continue
            own = ending_at[node] = Unit(MF_UNIT, node, [node])
        sources = own.chain[0].inputs
        if len(sources) != 1:
            own.mode = OPERANDS if sources else NULL
        elif sources[0] in merges:
            own.merge = sources[0]
            own.mode = ADDITION if own.merge.op is ADD else CONCATENATION
            sources = own.merge.inputs
        own.operands = [ending_at[source] for source in sources]
        units.append(own)
    return _without_implied_input(units, inputs)


def _paper_kind(node: Node) -> str | None:
    if node.op is CONV:
        kind = CONV_UNIT
    elif node.op is LINEAR:
        kind = FULL_UNIT
    elif as_pool(node):
        kind = POOL_UNIT
    else:
        return None
    plain = len(node.inputs) == 1 and batch_first(node.inputs[0].shape)
    return kind if plain and len(node.shape) == (2 if kind is FULL_UNIT else 4) else None


def _is_batch_norm(node: Node) -> bool:
    return node.op is BATCH_NORM and len(node.inputs) == 1


def _is_activation(node: Node) -> bool:
    return node.op.activation and len(node.inputs) == 1


def _can_be_copied(node: Node, kinds: dict[Node, str]) -> bool:
    if node.op is RESHAPE:
        return batch_first(node.inputs[0].shape) and all(kinds.get(user) is FULL_UNIT for user in node.users)
    if not node.op.activation or node.op.slots or len(node.users) == 1:
        return False
    layers = (user.users[0] if _is_batch_norm(user) and len(user.users) == 1 else user for user in node.users)
    return all(kinds.get(layer) in (CONV_UNIT, POOL_UNIT) for layer in layers)


def _claim(unit: Unit, node: Node) -> bool:
    """Makes the node the unit's norm or activation, if it can be one and the unit has none yet."""
    if not unit.norm and _is_batch_norm(node):
        unit.norm = node
    elif not unit.activation and _is_activation(node):
        unit.activation = node
    else:
        return False
    return True


def _extend_window(unit: Unit, taken: set[Node], copied: set[Node]) -> None:
    chain = unit.chain
    while chain[0] not in copied:
        before = chain[0].inputs[0]
        unclaimed = len(before.users) == 1 and before not in taken
        if not ((unclaimed or before in copied) and _claim(unit, before)):
            break
        chain.insert(0, before)
    if unit.kind is POOL_UNIT and (bias := _bias_after(unit.layer)):
        unit.bias = bias
        chain.append(bias.users[0])
    while len(chain[-1].users) == 1:
        after = chain[-1].users[0]
        if not _claim(unit, after):
            break
        copied.discard(after)
        chain.append(after)


def _bias_after(pool: Node) -> Node | None:
    total = pool.users[0]
    if len(pool.users) > 1 or total.op is not ADD or len(total.inputs) != 2 or total.attrs["scalar"]:
        return None
    bias = total.inputs[1] if total.inputs[0] is pool else total.inputs[0]
    per_channel = (pool.shape[1], 1, 1) if pool.shape[1] > 1 else ()
    is_own_bias = bias.op is PARAMETER and bias.shape == per_channel and len(bias.users) == 1
    return bias if is_own_bias else None


def _extend_full(unit: Unit, copied: set[Node]) -> None:
    chain = unit.chain
    before = chain[0].inputs[0]
    if before.op is RESHAPE and before in copied:
        chain.insert(0, before)

    after = _only_user(chain[-1])
    if after and _is_activation(after):
        unit.activation = after
        chain.append(after)
        after = _only_user(after)
    if after and after.op is DROPOUT and after.attrs == DROPOUT.defaults | {"rate": after.attrs["rate"]}:
        unit.dropout = after
        chain.append(after)


def _only_user(node: Node) -> Node | None:
    return node.users[0] if len(node.users) == 1 else None


def _is_input_mode(node: Node) -> bool:
    if node.op is ADD:
        plain = len(node.inputs) > 1 and not node.attrs["scalar"] and all(x.shape == node.shape for x in node.inputs)
    else:
        plain = node.attrs["axis"] == 1
    return plain and all(len(user.inputs) == 1 and user.op not in (ADD, OUTPUT) for user in node.users)


def _without_implied_input(units: list[Unit], inputs: list[Node]) -> list[Unit]:
    if len(inputs) != 1 or len(inputs[0].users) != 1 or inputs[0].attrs["at"] != (0,) or is_named(inputs[0].shape):
        return units
    readers = [unit for unit in units if unit.operands and unit.operands[0].layer is inputs[0]]
    if len(readers) != 1 or readers[0].kind is MF_UNIT or readers[0].mode is not DIRECT:
        return units
    if readers[0].chain[0].op is RESHAPE:  # in_size would not tell the input's shape
        return units
    source = readers[0].operands.pop()
    readers[0].mode = NULL
    return [unit for unit in units if unit is not source]
