"""Writes the statements of one block, or of what lies outside all blocks, with the per-operation writers."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, count, groupby, pairwise
from typing import NamedTuple

from arctext import ops
from arctext.ops import Node
from arctext.pytorch.codegen.layer_names import Roles
from arctext.pytorch.codegen.precision import Precision
from arctext.pytorch.codegen.templates import OWN, Code, Template, template
from arctext.stages.flow import Flow
from arctext.stages.tree import Block, Stage

_NAME = re.compile(r'(?<=self\.)\w+|(?<=\(")\w+')  # of an attribute or a buffer
_REUSED = 16  # among more variables, the search for a free one does not start from the first


class Statement(NamedTuple):
    stem: str  # the name of its layer, before numbering
    template: Template
    part: Node | Stage | None

    @property
    def form(self) -> tuple[str, str, str]:
        return self.stem, self.template.setup, self.template.forward


class Context:
    """What the drafts of one file share."""

    def __init__(self, flow: Flow, sizes: list[str]) -> None:
        self.sizes = sizes  # with named sizes, the variables that each block is given: the batch's and theirs
        self.flow, self.precision = flow, Precision(flow.nodes)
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
        if isinstance(part, Node):
            return self.flow.operands[part]
        relayed = self.relayed(part)
        extras = (x for block in part.blocks for x in self.extras(block) if x is not relayed.get(block))
        return [part.blocks[0].entry, *extras]

    def relayed(self, stage: Stage) -> dict[Block, Node]:
        """In a stage that relays, what the loop keeps for each block: the input of the block before."""
        return (
            {block: before.entry for before, block in pairwise(stage.blocks)} if stage.has_two_inputs(self.flow) else {}
        )


class Draft:
    """One statement a node. Variables go by role, not by count, so that a block with a step more differs only there.

    `x` is a block's input and then its residual stream, `y` the branch, and `w` whatever does not depend on the input.
    """

    def __init__(self, context: Context, parts: list[Node | Stage], names: dict[Node, str], kept: list[Node]) -> None:
        """`names` has the variables of the inputs. The values of `kept` stay in their variables to the end."""
        self.context, self.flow, self.names = context, context.flow, dict(names)
        self.is_block = not any(node.op is ops.INPUT for node in parts if isinstance(node, Node))
        parts = list(self._with_constants(parts))
        self.roles = Roles(self.flow, [part for part in parts if isinstance(part, Node)], self.is_block)
        self.uses = Counter([*kept, *(x for part in parts for x in context.reads(part))])
        self.busy = set(names.values())
        self.statements: list[Statement] = []
        for part in parts:
            if isinstance(part, Stage):
                self._stage(part)
            else:
                self._node(part)

    def add(self, forward: str, stem: str = "", setup: str = "", part: Node | Stage | None = None) -> None:
        self.statements.append(Statement(stem, self.context.template(setup, forward), part))

    def _with_constants(self, parts: list[Node | Stage]) -> Iterator[Node | Stage]:
        written: set[Node] = set()
        for part in parts:
            if isinstance(part, Stage):
                yield part
            elif part.op not in (ops.CONSTANT, ops.INPUT):
                for x in self.flow.operands[part]:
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
        numbers = chain(range(1, _REUSED), count(max(_REUSED, len(self.busy))))
        return next(name for number in numbers if (name := stem + str(number) * (number > 1)) not in self.busy)

    def _variable(self, node: Node, dead: list[str]) -> str:
        if node not in self.flow.live:
            return next((name for name in dead if name[0] == "w"), None) or self._free("w")
        if (role := self.roles.variables.get(node)) and role not in self.busy:
            return role
        carries_on = node.op is ops.ADD and self.uses[node] > 1
        if "x" in dead and (carries_on or node in self.roles.shortcut or not self.is_block):
            return "x"
        return next((name for name in dead if name[0] == "y"), None) or self._free("y")

    def _node(self, node: Node) -> None:
        operands, setup = self.flow.operands[node], list[str]()
        expression = self.context.precision.expression(node, [self.names[x] for x in operands], setup, operands)
        name = self.names[node] = self._variable(node, self._release(operands))
        self.busy.add(name)
        sources = [_NAME.sub(lambda name: OWN if name[0] == node.name else name[0], x) for x in (*setup, expression)]
        self.add(f"{name} = {sources[-1]}", self.roles.stem(node), "\n".join(sources[:-1]), node)

    def _stage(self, stage: Stage) -> None:
        read, relayed = self.context.reads(stage), self.context.relayed(stage)
        entry = self.names[read[0]]
        self.uses[read[0]] -= 1
        name = entry if not self.uses[read[0]] and entry[0] in "xy" and entry.isidentifier() else self._free("y")
        if name != entry and not self.uses[read[0]]:
            self.busy.discard(entry)
        dead = self._release(read[1:])
        self.busy.add(name)
        earlier = self._relay_variable(stage, dead) if relayed else ""
        extras = []
        for block in stage.blocks:
            given = [earlier if x is relayed.get(block) else self.names[x] for x in self.context.extras(block)]
            extras.append("".join(f", {x}" for x in (*given, *self.context.sizes)))
        self.names[stage.blocks[-1].exit] = name
        if stage.count == 1:
            lines = [f"{name} = self.{OWN}({entry}{extras[0]})"]
        else:
            lines = [f"{name} = {entry}"] * (name != entry)
            lines += _loops(f"{earlier}, {name} = {name}, " if relayed else f"{name} = ", name, extras)
        self.add("\n".join(lines), "stage", f"self.{OWN} = {self.context.constructors[stage]}", stage)

    def _relay_variable(self, stage: Stage, dead: list[str]) -> str:
        """The variable for the earlier of a relay's two tensors. It ends up holding the last block's input."""
        later_reads = {self.names.get(x) for block in stage.blocks[1:] for x in self.context.extras(block)}
        reusable = [name for name in dead if name.startswith("previous") and name not in later_reads]
        self.busy.update(dead)  # the blocks still read them
        name = reusable[0] if reusable else self._free("previous")
        self.busy.difference_update(dead)
        self.names[stage.blocks[-1].entry] = name
        if self.uses[stage.blocks[-1].entry]:
            self.busy.add(name)
        return name


def _loops(assignment: str, argument: str, extras: list[str]) -> Iterator[str]:
    """Calls a stage's blocks, with one loop for each run of those that take the same further arguments."""
    first = 0
    for extra, run in groupby(extras):
        stop = first + len(list(run))
        if stop - first > 1:
            some = f"[{first}:{stop}]" * (stop - first < len(extras))
            yield f"for block in self.{OWN}{some}:\n    {assignment}block({argument}{extra})"
        else:
            yield f"{assignment}self.{OWN}[{first}]({argument}{extra})"
        first = stop
