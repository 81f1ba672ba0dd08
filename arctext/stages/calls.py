"""The tree of the calls that a model made to its modules, with the nodes that each call made."""

import builtins
import re
from collections import defaultdict

from arctext.graph.node import ModuleCall
from arctext.ops import Node
from arctext.stages.flow import Flow

_LONGEST_NAME = 60


def class_name(call: ModuleCall) -> str:
    """A capitalised name of ASCII letters, digits and underscores, which is harmless in code and pages. Or nothing."""
    name = re.sub(r"\W", "", call.class_name[:_LONGEST_NAME], flags=re.ASCII).lstrip("0123456789_")
    name = name[:1].upper() + name[1:]
    return name + "Block" if hasattr(builtins, name) else name


def is_numbered(call: ModuleCall) -> bool:
    """Whether the module is in a list."""
    return call.path.rpartition(".")[2].isdigit()


def holder(call: ModuleCall) -> str:
    """The path of the list or module that has it."""
    return call.path.rpartition(".")[0]


def series(call: ModuleCall) -> str:
    """What its name shares with its neighbours', as `block#` for block1, or `mixed_#` for mixed_5b. Or nothing."""
    name, numbers = re.subn(r"\d+[a-z]?(?![a-z])", "#", call.path.rpartition(".")[2])
    return name if numbers else ""


class CallTree:
    """It has only the calls with nodes that depend on an input. None stands for the caller of the model."""

    def __init__(self, flow: Flow) -> None:
        self.nodes: dict[ModuleCall, list[Node]] = defaultdict(list)  # with those of the calls inside, in running order
        for node in flow.nodes:
            call = node.origin.call if node in flow.live else None
            while call:
                self.nodes[call].append(node)
                call = call.caller
        self.layers = {call: list(filter(flow.is_layer, nodes)) for call, nodes in self.nodes.items()}
        self.children: dict[ModuleCall | None, list[ModuleCall]] = defaultdict(list)  # those with two layers or more
        large = [call for call, layers in self.layers.items() if len(layers) > 1]
        for call in sorted(large, key=lambda call: max(map(flow.depth.__getitem__, self.layers[call]))):
            self.children[call.caller].append(call)

    def unwrapped(self, call: ModuleCall) -> ModuleCall:
        """The module inside, for a Sequential that has just one."""
        while not call.class_name and self.children[call] and self.nodes[self.children[call][0]] == self.nodes[call]:
            call = self.children[call][0]
        return call
