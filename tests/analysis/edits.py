"""Seeded single edits to a network, each with the place that a diff should name."""

import random
from collections import Counter
from contextlib import contextmanager

from torch import nn

import arctext
from arctext import ops
from arctext.graph.node import Origin

ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.SiLU, nn.GELU, nn.Hardswish, nn.Sigmoid)


def _edited_module(module, rng):
    """A kind of edit and what takes the module's place."""
    options = [("insert", lambda: nn.Sequential(module, rng.choice([nn.Tanh(), nn.ReLU(), nn.Dropout(0.3)])))]
    if isinstance(module, nn.Conv2d):
        width = module.out_channels
        options += [
            ("insert", lambda: nn.Sequential(module, nn.Conv2d(width, width, 3, padding=1, bias=False))),
            ("insert", lambda: nn.Sequential(module, nn.BatchNorm2d(width))),
            ("change", lambda: _conv(module, grown=1)),
            ("change", lambda: _conv(module, flip_bias=True)),
        ]
    if isinstance(module, nn.Linear):
        options.append(("change", lambda: nn.Linear(module.in_features, module.out_features, module.bias is None)))
    if type(module) is nn.BatchNorm2d:
        options.append(("change", lambda: nn.BatchNorm2d(module.num_features, eps=0.01)))
    if type(module) is nn.LayerNorm:
        options.append(("change", lambda: nn.LayerNorm(module.normalized_shape, eps=0.01)))
    if isinstance(module, ACTIVATIONS):
        options.append(("replace", nn.ELU))
    if isinstance(module, (*ACTIVATIONS, nn.BatchNorm2d, nn.LayerNorm, nn.Conv2d, nn.Dropout)):
        options += [("remove", nn.Identity)] * 2
    kind, make = rng.choice(options)
    return kind, make()


def _conv(conv, grown=0, flip_bias=False):
    kernel = tuple(size + 2 * grown for size in conv.kernel_size)
    padding = tuple(size + grown for size in conv.padding)
    bias = (conv.bias is None) == flip_bias
    return nn.Conv2d(conv.in_channels, conv.out_channels, kernel, conv.stride, padding, groups=conv.groups, bias=bias)


@contextmanager
def _replaced(model, name, module):
    original = model.get_submodule(name)
    model.set_submodule(name, module)
    try:
        yield
    finally:
        model.set_submodule(name, original)


def module_edit(model, arch, size, rng):
    """Edits one of the model's modules, and describes it again."""
    name = rng.choice([node.origin.module for node in arch.nodes if node.origin.module and node.inputs])
    module = model.get_submodule(name)
    if next(module.children(), None) is not None:
        return None
    kind, edited = _edited_module(module, rng)
    with _replaced(model, name, edited):
        return kind, arch, arctext.describe(model, input_size=size), name


def _remade(arch, edit):
    """A copy whose operations are named by position. `edit` may give a node other operands or attributes."""
    made = {}
    for index, node in enumerate(arch.nodes):
        inputs, attrs = edit(node) or (node.inputs, {})
        made[node] = ops.make(node.op, *[made[x] for x in inputs], **node.attrs | attrs)
        made[node].origin = Origin(f"n{index}")
    return arctext.Architecture.from_graph([made[x] for x in arch.structure.inputs], made[arch.structure.output])


def graph_edit(model, arch, size, rng):
    """Edits what no module holds: a connection, or a width together with the layers that it feeds."""
    index, node = rng.choice([(i, x) for i, x in enumerate(arch.nodes) if x.op in (ops.CONV, ops.LINEAR, ops.ADD)])
    inputs, attrs = list(node.inputs), {}
    if node.op is not ops.ADD and rng.random() < 0.5:
        kind, attrs = "width", {name: node.attrs[name] + 8 for name in node.op.implied}
    else:
        at = rng.randrange(len(inputs))
        rivals = [x for x in arch.nodes[:index] if x.shape == inputs[at].shape and x not in inputs]
        if not rivals or len(inputs[at].users) == 1:  # or else a whole branch would die
            return None
        kind, inputs[at] = "rewire", rng.choice(rivals[-8:])
    edited = _remade(arch, lambda x: (inputs, attrs) if x is node else None)
    return kind, _remade(arch, lambda x: None), edited, f"n{index}"


def try_edits(model, size, count, seed=0):
    """Counts (kind of edit, outcome), where an outcome is `exact`, `empty` or `wider`. Also gives the wider diffs."""
    rng, arch = random.Random(seed), arctext.describe(model, input_size=size)
    outcomes, misses = Counter(), []
    while outcomes.total() < count:
        try:
            edit = rng.choice([module_edit, graph_edit])(model, arch, size, rng)
        except arctext.ArcTextError:  # the edit does not fit there
            continue
        if edit and edit[1] != edit[2]:
            kind, before, after, name = edit
            found = arctext.diff(before, after)
            places = [x for change in found.changes for seen in change.occurrences for x in seen.before + seen.after]
            exact = all(f"{place.module}.".startswith(f"{name}.") for place in places)
            outcomes[kind, "empty" if not found else "exact" if exact else "wider"] += 1
            misses += [] if exact else [f"{kind} at {name}:\n{found}"]
    return outcomes, misses
