"""`blocks`: takes the authors' blocks, and finds others along the main path, in its branches and inside blocks."""

from collections import Counter
from itertools import groupby, pairwise

from arctext import ops
from arctext.architecture import Architecture, check_architecture
from arctext.collector import collector_paused
from arctext.graph.shapes import has_batch
from arctext.ops import Node
from arctext.stages.authors import authors_stages
from arctext.stages.calls import class_name
from arctext.stages.carving import carved, leading_only_to, of_one_kind
from arctext.stages.flow import DEPTHWISE, Flow, MainPath, count_layers
from arctext.stages.grouping import stage_runs
from arctext.stages.names import block_name, numbered_name
from arctext.stages.repeats import PLAIN_RUN, Span, find_spans
from arctext.stages.streams import stream_stages
from arctext.stages.tree import Block, Stage, Tree, can_be_ordered, every_stage, in_running_order

_DEEPEST_SEARCH = 12  # branches of branches, and repeats of repeats
_SEARCHED_LAYERS = 4  # a branch with fewer is not searched
_LONG_REPEAT = 4  # blocks
_NAMING_SAMPLE = 8  # so many blocks of a kind decide its name


@collector_paused()
def blocks(arch: Architecture) -> Tree:
    """`arctext.blocks`, once any name has been opened."""
    check_architecture(arch, "blocks")
    flow = Flow(arch.nodes)
    live = [node for node in flow.nodes if node in flow.live]
    stages = _combined(flow, live, authors_stages(flow) or stream_stages(flow, live))
    roots = [*arch.structure.inputs, arch.structure.output]
    tree = Tree(flow, flow.nodes, in_running_order(flow, flow.nodes, stages, roots))
    _name_blocks(tree)
    return tree


def _combined(flow: Flow, live: list[Node], known: list[Stage]) -> list[Stage]:
    """The stages that are known already, and those that the main path shows beside them.

    A long repeat also takes the place of lone blocks, as where attentions and perceptrons are kept in two lists.
    """
    repeated = {node for stage in known if stage.count > 1 for node in stage.nodes}
    left = [node for node in live if node not in repeated]
    if known and flow.count_layers(left) < _SEARCHED_LAYERS:
        return known
    found = _stages_among(flow, left, level=0)
    if not known:
        return found
    owner = {node: stage for stage in known for node in stage.nodes}
    half_of_layers = flow.count_layers(live) / 2
    stages = known
    for stage in found:
        overlapped = {owner[node] for node in stage.nodes if node in owner}
        is_long = stage.count >= _LONG_REPEAT or flow.count_layers(stage.nodes) > half_of_layers
        joins_lone_blocks = is_long and 2 < 2 * stage.count <= len(overlapped)
        is_beside = not overlapped and (stage.count >= PLAIN_RUN or count_layers(stage.typical.kind) > 1)
        if joins_lone_blocks or is_beside:
            stages = [other for other in stages if other not in overlapped] + [stage]
    return stages if can_be_ordered(flow, flow.nodes, stages) else known


def _stages_among(flow: Flow, nodes: list[Node], level: int) -> list[Stage]:
    """The stages along the main path through the nodes, and in the branches that those leave out."""
    path = MainPath(flow, nodes)
    chains, forking = _stages_along(path, level)
    taken = {node for stage in chains + forking for node in stage.nodes}
    for branch in path.branches.values():
        left = [node for node in branch if node not in taken]
        if level < _DEEPEST_SEARCH and flow.count_layers(left) >= _SEARCHED_LAYERS:
            chains += _stages_among(flow, left, level + 1)
    if forking and can_be_ordered(flow, flow.nodes, chains + forking):
        return chains + forking
    return chains


def _stages_along(path: MainPath, level: int) -> tuple[list[Stage], list[Stage]]:
    """The stages whose blocks have one result, and those whose blocks have several."""
    found, forking = [], []
    free = set(path.among)
    for _, group in groupby(_extended(path, find_spans(path)), lambda span: (span.kind, span.last.shape)):
        row = list(group)
        whole = list(filter(None, [_block(path, span, level) for span in row]))
        found += whole
        carved_blocks = _with_several_results(path, row, free) if level == 0 and len(whole) < len(row) else []
        if carved_blocks:
            forking.append(of_one_kind(carved_blocks))
            free.difference_update(forking[-1].nodes)
    found = [block for block in found if free.issuperset(path.among.intersection(block.nodes))]
    # Beside larger blocks, a few single layers in a row are a stem or a head.
    fewest_layers = PLAIN_RUN if forking or any(count_layers(block.kind) > 1 for block in found) else 2
    fewest_blocks = 1 if level == 0 else 2
    chains = []
    for run in stage_runs(path.flow, found):
        is_single_layer = count_layers(run[0].kind) < 2
        if len(run) >= (fewest_layers if is_single_layer else fewest_blocks):
            chains.append(Stage(run))
    return chains, forking


def _with_several_results(path: MainPath, row: list[Span], free: set[Node]) -> list[Block]:
    """The blocks of equal spans that follow each other, and hand on more than one tensor."""
    flow = path.flow
    are_in_a_row = all(before.stop == span.start for before, span in pairwise(row))
    if len(row) < 2 or not are_in_a_row or count_layers(row[0].kind) < 2:
        return []
    claims = [leading_only_to(flow, path.nodes[span.start : span.stop], [path.nodes[span.start - 1]]) for span in row]
    return carved(flow, claims, free)


def _extended(path: MainPath, spans: list[Span]) -> list[Span]:
    """Gives a block the dropout, scaling or reshaping between it and the next, and a stage's last block the same."""
    nodes = path.nodes
    extended = []
    tail: list[Node] = []  # what the latest block with a successor was given
    for span, following in zip(spans, [*spans[1:], None]):
        stop = span.stop
        limit = following.start if following else len(nodes) - 1
        between = "".join(path.letters[stop:limit])
        # A lone depthwise convolution encodes positions after a stage's first block, and must not split the stage.
        encodes_positions = between == DEPTHWISE and count_layers(span.kind) > 3
        if following and (not between or encodes_positions) and span.last.shape == following.last.shape:
            tail = [] if encodes_positions else nodes[stop:limit]
            stop = limit
        else:
            for expected in tail:
                if stop >= limit or nodes[stop].op is not expected.op or nodes[stop].shape != expected.shape:
                    break
                stop += 1
        extended.append(span._replace(stop=stop))
    return extended


def _block(path: MainPath, span: Span, level: int) -> Block | None:
    """None if more than one result would leave the span."""
    flow, spine = path.flow, path.nodes[span.start : span.stop]
    entry, last = path.nodes[span.start - 1], spine[-1]
    nodes = _private_nodes(path, span)
    if not set(nodes).issuperset(spine) or not has_batch(entry.shape) or last.op is ops.OUTPUT:
        return None
    stages = []
    if span.nests and level < _DEEPEST_SEARCH:
        stages = _stages_among(flow, [node for node in nodes if node in flow.live], level + 1)
    return Block(span.kind, span.last, entry, last, nodes, in_running_order(flow, nodes, stages, [last]))


def _private_nodes(path: MainPath, span: Span) -> list[Node]:
    """The span's last node, and those of its nodes and parameters that lead nowhere else, in running order."""
    flow = path.flow
    in_span = set(path.nodes[span.start : span.stop])
    for index in range(span.start, span.stop):
        in_span.update(path.branches.get(index, ()))
    nodes = [path.nodes[span.stop - 1]]
    users_left: dict[Node, int] = {}
    for node in nodes:  # the list grows as it is read
        for operand in flow.operands[node]:
            users_left[operand] = users_left.get(operand, len(flow.users[operand])) - 1
            belongs = operand in in_span or operand not in flow.live
            if belongs and not users_left[operand] and operand.op is not ops.INPUT:
                nodes.append(operand)
    return nodes[::-1]


def _name_blocks(tree: Tree) -> None:
    """A block has the name of its class, or else one for its kind. A name that is taken gets a number."""
    kinds: dict[str, list[Block]] = {}
    times: Counter[str] = Counter()
    for stage in every_stage(tree):
        for block in stage.blocks:
            if block.call and block.has_authors_name:
                block.name = class_name(block.call)
                times[block.name] = 1
            else:
                kinds.setdefault(block.kind, []).append(block)
    for members in kinds.values():
        name = block_name(tree.flow, members[:_NAMING_SAMPLE])
        times[name] += 1
        for block in members:
            block.name = numbered_name(name, times[name])
