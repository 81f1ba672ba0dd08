"""Writes the second network in the first's spelling, wherever running has shown the two equal.

What then still differs is substance, which `diff` can align and name.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from arctext import ops
from arctext.architecture import Architecture
from arctext.diffing.diff import Substance
from arctext.equivalence.deciding import Decision, Question, closest
from arctext.equivalence.ends import End, pair_inputs
from arctext.equivalence.preparation import ONE_WAY_TO_HOLD
from arctext.equivalence.trying import Disagreement
from arctext.equivalence.verdict import Verdict
from arctext.graph.sorting import find_cycle, topological
from arctext.learned.captured import Captured
from arctext.ops import Node
from arctext.rules.apply import rewritten


class _Part(NamedTuple):
    """A node of the new graph, by the node of either graph that it is made from."""

    node: Node
    is_copy: bool = False  # a node of the second graph that keeps its own spelling


def settle(first: Architecture, second: Architecture, ignored: Collection[str]) -> Substance:
    """For `diff`, whose networks are simplified and have no weights."""
    ours, theirs = ([End(x.attrs["at"], x.dtype, x.shape) for x in arch.structure.inputs] for arch in (first, second))
    if sorted(end[1:] for end in ours) != sorted(end[1:] for end in theirs):
        return Substance(first, second)
    question = Question(pair_inputs(ours, theirs), minds_blind_queries=True)
    held_alike = [rewritten(arch, ONE_WAY_TO_HOLD) for arch in (first, second)]
    decision = closest(Captured(held_alike[0], {}), Captured(held_alike[1], {}), question)
    has_settled = bool(decision.verdict and decision.verdict.settled)
    if has_settled or decision.is_equal or held_alike != [first, second]:
        return substance_of(decision)
    return Substance(first, second)


def substance_of(decision: Decision) -> Substance:
    first, second, verdict = decision.first.architecture, decision.second.architecture, decision.verdict
    if verdict is None:
        return Substance(first, second)
    regions = [
        ({x for node in (*found.first, *found.second) for x in _lineage(node)}, _remark(found.disagreement))
        for found in verdict.differences
        if found.disagreement
    ]
    return Substance(first, respelt(first, second, verdict), regions)


def _lineage(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.origin.node


def _remark(found: Disagreement) -> str:
    if found.is_unknown:
        return f": {found.when}"
    return f": the two differ {found.when}"


def respelt(first: Architecture, second: Architecture, verdict: Verdict) -> Architecture:
    if not verdict.settled:
        return second
    known = verdict.links.by_second
    links = {node: link for node, link in known.items() if _same_size(node, link.first) and not link.is_assumed}
    layers = {x.first: x.second for x in verdict.matches if x.first and x.second in known}
    # The nodes of the first graph for which the second has something else.
    shared = {link.first for link in links.values()}
    replaced = {link.first: node for node, link in known.items() if link.is_assumed and node.inputs}
    replaced = {first: node for first, node in replaced.items() if first not in shared}
    readers = [found.readers for found in verdict.differences if found.disagreement]
    replaced |= {first: node for first, node in readers if node in links and links[node].first is first}

    def sources(part: _Part) -> list[_Part]:
        node = part.node
        if not part.is_copy and node in replaced:
            return [_Part(replaced[node], is_copy=True)]
        if not part.is_copy and node in links:
            return [_Part(links[node].first)]
        if node.op is ops.OUTPUT:
            return [_Part(verdict.equal_outputs.get(x, x)) for x in node.inputs]
        return [_Part(x) for x in node.inputs]

    output = _Part(second.structure.output, is_copy=True)
    parts = topological([*map(_Part, second.structure.inputs), output], sources)
    if find_cycle(parts, sources):
        return second
    made: dict[_Part, Node] = {}
    for part in parts:
        node, operands = part.node, [made[x] for x in sources(part)]
        if not part.is_copy and (node in replaced or node in links):
            made[part] = _in_shape_of(node, operands[0])
        else:
            own = layers.get(node, node)
            attrs = own.attrs if own.inputs else node.attrs
            made[part] = Node(node.op, attrs, operands, node.shape, node.dtype, own.origin.rewritten_from(own))
    inputs = dict.fromkeys(x for x in made.values() if x.op is ops.INPUT)
    result = Architecture.from_graph(list(inputs), made[output])
    return second if verdict.differences and result == first else result


def _same_size(second: Node, first: Node) -> bool:
    return math.prod(first.shape) == math.prod(second.shape)


def _in_shape_of(node: Node, value: Node) -> Node:
    if value.shape == node.shape:
        return value
    reshaped = ops.make(ops.RESHAPE, value, size=node.shape)
    reshaped.origin = value.origin
    return reshaped
