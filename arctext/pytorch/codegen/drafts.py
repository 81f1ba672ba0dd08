"""Writes the statements of one block, or of what lies outside all blocks, with the per-operation writers."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, count, groupby, pairwise
from typing import NamedTuple

from arctext import ops
from arctext.ops import Node
from arctext.pytorch.codegen.axis_kinds import Axes
from arctext.pytorch.codegen.functions import Functions
from arctext.pytorch.codegen.layer_names import Roles
from arctext.pytorch.codegen.precision import Precision
from arctext.pytorch.codegen.regions import Region
from arctext.pytorch.codegen.templates import OWN, Code, Template, template
from arctext.stages.flow import Flow
from arctext.stages.names import numbered_name
from arctext.stages.tree import Block, Stage

_NAME = re.compile(r'(?<=self\.)\w+|(?<=\(")\w+')  # of an attribute or a buffer
_REUSED = 16  # among more variables, the search for a free one does not start from the first

Form = tuple[str, str, str]  # a statement without its numbers


class Statement(NamedTuple):
    stem: str  # the name of its layer, before numbering
    template: Template
    part: Node | Stage | None

    @property
    def form(self) -> Form:
        return self.stem, self.template.setup, self.template.forward


class Context:
    """What the drafts of one file share."""

    def __init__(self, flow: Flow, found: list[Region], sizes: list[str], keywords: list[str]) -> None:
        """Each region that was `found` becomes one call. `keywords` are the names of the network's inputs."""
        self.sizes = sizes  # with named sizes, the variables that each block is given: the batch's and theirs
        self.flow = flow
        self.precision = Precision(flow.nodes, {region.nodes[-1] for region in found if region.is_bounded})
        self.functions = Functions(flow, self.precision, sizes, keywords)
        self.calls = {region.nodes[-1]: self.functions.call(region) for region in found}
        self.within_calls = {node for region in found for node in region.nodes[:-1]}  # they get no statement
        self.axes = Axes(flow.nodes)
        self.tables: dict[str, Code] = {}  # the name of each long table, by its text
        self.constructors: dict[Stage, str] = {}
        self._templates: dict[tuple[str, str], Template] = {}

    def template(self, setup: str, forward: str) -> Template:
        if (setup, forward) not in self._templates:
            self._templates[setup, forward] = template(setup, forward, self.tables)
        return self._templates[setup, forward]

    def extras(self, block: Block) -> list[Node]:
        """What a block reads besides its main input. It has its own copy of any constant."""
        known = {block.entry, *block.nodes}
        read = (x for part in block.parts for x in self.reads(part) if x not in known and x.op is not ops.CONSTANT)
        return list(dict.fromkeys(read))

    def reads(self, part: Node | Stage) -> list[Node]:
        """A stage's main input comes first."""
        if isinstance(part, Node):
            if part in self.calls:
                return self.calls[part].operands
            return [] if part in self.within_calls else self.flow.operands[part]
        if not part.is_chain(self.flow):
            own = set(part.nodes)
            return [x for block in part.blocks for x in (block.entry, *self.extras(block)) if x not in own]
        second_inputs = self.second_inputs(part)
        read = [part.blocks[0].entry]
        for block in part.blocks:
            read += [extra for extra in self.extras(block) if extra is not second_inputs.get(block)]
        return read

    def second_inputs(self, stage: Stage) -> dict[Block, Node]:
        """In a stage of cells with two inputs, what the loop keeps for each: the input of the cell before."""
        if not stage.has_two_inputs(self.flow):
            return {}
        return {block: before.entry for before, block in pairwise(stage.blocks)}


class Draft:
    """One statement a node. Variables go by role, not by count, so that a block with a step more differs only there.

    `x` is a block's input and then its residual stream, `y` the branch, and `w` whatever does not depend on the input.
    """

    def __init__(self, context: Context, parts: list[Node | Stage], names: dict[Node, str], kept: list[Node]) -> None:
        """`names` has the variables of the inputs. The values of `kept` stay in their variables to the end."""
        self.context, self.flow, self.names = context, context.flow, dict(names)
        self.is_block = not any(node.op is ops.INPUT for node in parts if isinstance(node, Node))
        nodes = [part for part in parts if isinstance(part, Node) and part.op not in (ops.INPUT, ops.OUTPUT)]
        self.roles = Roles(self.flow, nodes, self.is_block)
        parts = list(self._with_constants(parts))
        self.uses = Counter([*kept, *(x for part in parts for x in context.reads(part))])
        self.busy = set(names.values())
        self.statements: list[Statement] = []
        for part in parts:
            if not isinstance(part, Stage):
                self._node(part)
            elif part.is_chain(self.flow):
                self._stage(part)
            else:
                self._streams(part)

    def add(self, forward: str, stem: str = "", setup: str = "", part: Node | Stage | None = None) -> None:
        self.statements.append(Statement(stem, self.context.template(setup, forward), part))

    def forms(self) -> tuple[Form, ...]:
        return tuple([statement.form for statement in self.statements])

    def _with_constants(self, parts: list[Node | Stage]) -> Iterator[Node | Stage]:
        """The parts that get a statement, with each constant just before its first use."""
        written: set[Node] = set()
        for part in parts:
            if isinstance(part, Stage):
                yield part
            elif part.op not in (ops.CONSTANT, ops.INPUT) and part not in self.context.within_calls:
                for x in self.context.reads(part):
                    if x.op is ops.CONSTANT and x not in written:
                        written.add(x)
                        yield x
                if part.op is not ops.OUTPUT:
                    yield part

    def _release(self, read: list[Node]) -> list[str]:
        """Frees the variables whose last use this is, and returns them."""
        self.uses.subtract(read)
        dead = [self.names[x] for x in dict.fromkeys(read) if not self.uses[x]]
        self.busy.difference_update(dead)
        return dead

    def _free(self, stem: str) -> str:
        """A variable of this stem that holds nothing."""
        numbers = chain(range(1, _REUSED), count(max(_REUSED, len(self.busy))))
        names = (numbered_name(stem, number) for number in numbers)
        return next(name for name in names if name not in self.busy)

    def _reused(self, stem: str, dead: list[str]) -> str:
        """The same, but preferably one that an operand has just given up."""
        return next((name for name in dead if name.startswith(stem)), None) or self._free(stem)

    def _variable(self, node: Node, dead: list[str]) -> str:
        if node not in self.flow.live:
            return self._reused("w", dead)
        role = self.roles.variables.get(node)
        if role and role not in self.busy:
            return role
        continues_stream = node.op is ops.ADD and self.uses[node] > 1
        if "x" in dead and (continues_stream or node in self.roles.shortcut or not self.is_block):
            return "x"
        return self._reused("y", dead)

    def _node(self, node: Node) -> None:
        operands = self.context.reads(node)
        sources = [self.names[x] for x in operands]
        setup: list[str] = []
        if node in self.context.calls:
            expression = self.context.functions.expression(node, self.context.calls[node], sources)
        else:
            expression = self.context.precision.expression(node, sources, setup, operands)
        name = self.names[node] = self._variable(node, self._release(operands))
        self.busy.add(name)
        forward = f"{name} = {_as_own(expression, node)}"
        self.add(forward, self.roles.stem(node), _as_own("\n".join(setup), node), node)

    def _stage(self, stage: Stage) -> None:
        main_input, *others = self.context.reads(stage)
        second_inputs = self.context.second_inputs(stage)
        entry = self.names[main_input]
        name = self._stream_variable(main_input)
        dead = self._release(others)
        self.busy.add(name)
        previous = self._previous_variable(stage, dead) if second_inputs else ""
        extras = []
        for block in stage.blocks:
            given = [previous if x is second_inputs.get(block) else self.names[x] for x in self.context.extras(block)]
            extras.append("".join(f", {argument}" for argument in (*given, *self.context.sizes)))
        self.names[stage.blocks[-1].exit] = name
        lines = []
        if stage.count == 1:
            lines.append(f"{name} = self.{OWN}({entry}{extras[0]})")
        else:
            if name != entry:
                lines.append(f"{name} = {entry}")
            assignment = f"{previous}, {name} = {name}, " if second_inputs else f"{name} = "
            lines += _loops([(assignment, name + extra) for extra in extras])
        self.add("\n".join(lines), "stage", f"self.{OWN} = {self.context.constructors[stage]}", stage)

    def _streams(self, stage: Stage) -> None:
        """A stage whose blocks have several results, or are read from elsewhere too."""
        inputs = {block: [block.entry, *self.context.extras(block)] for block in stage.blocks}
        own = set(stage.nodes)
        self.uses.update(x for read in inputs.values() for x in read if x in own)
        calls = []
        for block, read in inputs.items():
            arguments = ", ".join([*(self.names[x] for x in read), *self.context.sizes])
            self._release(read)
            ended = [x for x in read if not self.uses[x] and self.names[x].isidentifier()]
            for result in block.results:
                # It takes the variable of an input like it, so that the next call reads the same.
                ended.sort(key=lambda x: x.shape != result.shape)
                unused = (self.names[x] for x in ended if self.names[x] not in self.busy)
                self.names[result] = next(unused, None) or self._free("y")
                self.busy.add(self.names[result])
            calls.append((", ".join([self.names[x] for x in block.results]) + " = ", arguments))
        forward = "\n".join(_loops(calls))
        if stage.count == 1:
            forward = forward.replace(f"{OWN}[0]", OWN)  # a lone block is in no list
        self.add(forward, "stage", f"self.{OWN} = {self.context.constructors[stage]}", stage)

    def _stream_variable(self, main_input: Node) -> str:
        """The variable that passes from block to block. It is the input's own, if nothing else reads that."""
        entry = self.names[main_input]
        self.uses[main_input] -= 1
        is_last_use = not self.uses[main_input]
        if is_last_use and entry.startswith(("x", "y")) and entry.isidentifier():
            return entry
        name = self._free("y")
        if is_last_use:
            self.busy.discard(entry)
        return name

    def _previous_variable(self, stage: Stage, dead: list[str]) -> str:
        """The variable for the earlier of a cell's two inputs. It ends up holding the last cell's main input."""
        later_reads = {self.names.get(x) for block in stage.blocks[1:] for x in self.context.extras(block)}
        self.busy.update(dead)  # the blocks still read them
        name = self._reused("previous", [name for name in dead if name not in later_reads])
        self.busy.difference_update(dead)
        last_input = stage.blocks[-1].entry
        self.names[last_input] = name
        if self.uses[last_input]:
            self.busy.add(name)
        return name


def _as_own(source: str, node: Node) -> str:
    """With `OWN` in place of the node's name in the flat code."""
    return _NAME.sub(lambda name: OWN if name[0] == node.name else name[0], source)


def _loops(calls: list[tuple[str, str]]) -> Iterator[str]:
    """Calls a stage's blocks, each with its assignment and arguments. Equal calls in a row share a loop."""
    first = 0
    for (assignment, arguments), run in groupby(calls):
        length = len(list(run))
        if length > 1:
            blocks = f"self.{OWN}" if length == len(calls) else f"self.{OWN}[{first}:{first + length}]"
            yield f"for block in {blocks}:\n    {assignment}block({arguments})"
        else:
            yield f"{assignment}self.{OWN}[{first}]({arguments})"
        first += length
