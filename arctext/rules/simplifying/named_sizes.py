"""The simplifying rules on a graph with named sizes. A rule fires only if it holds at every size that the text covers.

Most rules see the formulas themselves, and stop at a comparison that the conditions leave open. Those that reason on
strides, and the layout pass, see stand-ins.
"""

from functools import wraps

from arctext import ops
from arctext.architecture import Architecture
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder, Pass, Replacements, Rule, RuleSet, Weights
from arctext.graph.shapes import batched
from arctext.graph.sorting import topological
from arctext.rules.simplifying import (
    fused,
    fused_attention,
    inference,
    linear_maps,
    masks,
    positions,
    scales_and_biases,
)
from arctext.rules.simplifying.layout import lay_out
from arctext.rules.simplifying.linear_positions import COMPARISONS, CUM_SUM
from arctext.rules.simplifying.stand_ins import StandInBuilder, StandIns, real_node
from arctext.rules.simplifying.values import Placer
from arctext.rules.strided import View
from arctext.sizes.conditions import PROVING, stated_conditions
from arctext.sizes.formulas import formulas_in, mapped
from arctext.sizes.primes import Primes

ALONG_NAMED_AXES = RuleSet.from_table(
    [
        (positions.plain_positions, [ops.INDEX, ops.CONCAT, ops.SLICE, CUM_SUM]),
        (positions.settled_comparison, COMPARISONS),
        (positions.mask_of_positions, [ops.ATTENTION]),
        (positions.index_of_all, [ops.INDEX]),
        (positions.mean_over_named, [ops.DIV]),
        (positions.counted_embeddings, [ops.EMBEDDING]),
    ]
)
_ON_STRIDES = (
    fused.move_parameters,
    fused.rejoined_slices,
    fused.split_layers,
    fused_attention.attention_by_hand,
    inference.fold_batch_norms,
    linear_maps.einsum_as_product,
    masks.plain_mask,
    scales_and_biases.absorb_parameters,
)


class StandInPlacer(StandInBuilder, Placer):
    def __init__(self, weights: Weights, graph: StandIns) -> None:
        super().__init__(Builder(weights), graph)

    def priority(self, view: View) -> tuple[int, ...]:
        """A table over two named axes counts more values than any batch, but should not decide the layout."""
        return batched(view.distinct), *super().priority(view)


def lay_out_stand_ins(nodes: list[Node], placer: Placer) -> list[Node]:
    assert isinstance(placer, StandInPlacer)
    output = lay_out([placer.graph[node] for node in nodes], placer)[-1]
    return topological([real_node(output)])


def prepared(arch: Architecture, copies: list[Node]) -> StandIns:
    """Gives copies of the nodes their own conditions, under which comparisons are proved. Returns their stand-ins."""
    domain = stated_conditions(arch.sizes, arch.conditions)
    domain.mode = PROVING

    def rebound(value: object) -> object:
        return mapped(value, lambda size: domain.formula(size.terms))

    for node in copies:
        node.shape = tuple(map(rebound, node.shape))  # type: ignore[arg-type]
        node.attrs = {name: rebound(value) for name, value in node.attrs.items()}
    return StandIns(Primes(domain, [size for node in copies for size in formulas_in(node.shape)]))


def with_stand_ins(rule_set: RuleSet, graph: StandIns) -> RuleSet:
    def rule_on_stand_ins(rule: Rule) -> Rule:
        @wraps(rule)
        def tried(build: Builder, node: Node) -> Node | None:
            new = rule(StandInBuilder(build, graph), graph[node])
            return new and real_node(new)

        return tried if rule in _ON_STRIDES else rule

    def pass_on_stand_ins(find: Pass) -> Pass:
        @wraps(find)
        def tried(build: Builder, nodes: list[Node]) -> Replacements:
            found = find(StandInBuilder(build, graph), [graph[node] for node in nodes]) or {}
            return {real_node(old): real_node(new) for old, new in found.items()}

        return tried if find in _ON_STRIDES else find

    rules = {op: list(map(rule_on_stand_ins, tried)) for op, tried in rule_set.rules.items()}
    return RuleSet(rules, [list(map(pass_on_stand_ins, stage)) for stage in rule_set.stages])
