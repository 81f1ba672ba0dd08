"""What a model's authors say its stages are, from its module tree alone."""

from collections import Counter, defaultdict
from itertools import groupby

import torch

import arctext


def described_with_modules(model, size=None, kwargs=None):
    """The architecture, and the class, output shape and input of each module that ran, by its path in running order.

    With a `size`, the model is left on the meta device.
    """
    arch, modules, kept = arctext.describe(model, input_size=size, kwargs=kwargs), {}, []

    def note(path, module, inputs, output):
        first = output[0] if isinstance(output, tuple | list) and output else output
        kept.append(inputs)  # so that no id comes twice
        shape = tuple(first.shape) if torch.is_tensor(first) else ()
        modules.setdefault(
            path, (type(module).__name__, shape, id(inputs[0]) if inputs and torch.is_tensor(inputs[0]) else path)
        )

    hooks = [
        module.register_forward_hook(lambda module, inputs, output, path=path: note(path, module, inputs, output))
        for path, module in model.named_modules()
    ]
    with torch.no_grad():
        if size:
            model.eval().to("meta")(torch.empty(1, *size, device="meta"))
        else:
            model(**kwargs)
    for hook in hooks:
        hook.remove()
    return arch, modules


def authors_depths(arch, modules):
    """The lengths, from two up, of the runs of blocks in the model's lists.

    A run is the numbered neighbours in one container that share a class and have two layers or more each on average.
    Branches that read one tensor side by side are no run.
    A list that spans several resolutions is a run for each. Modules that hold lists of blocks themselves, of different
    lengths or at different resolutions, are stages, and only their blocks count.
    """
    layers, children = Counter(), defaultdict(dict)
    for parts in {tuple(node.origin.module.split(".")) for node in arch.nodes if node.op.slots and node.op.macs}:
        layers.update(".".join(parts[:end]) for end in range(1, len(parts) + 1))
    for parts in (path.split(".") for path in modules):
        for end in range(len(parts)):
            if (path := ".".join(parts[: end + 1])) and layers[path]:
                children[".".join(parts[:end])][path] = None

    def split(members):
        lengths, before = [], None
        for member in members:
            shape = modules[member][1]
            changed = before and sum(a != b for a, b in zip(shape, before))
            if before is None or changed > 1 or (len(shape) == 3 and shape[1] != before[1]):
                lengths.append(0)
            lengths[-1], before = lengths[-1] + 1, shape
        return [length for length in lengths if length > 1]

    def depths(path, listed_only=False):
        found = []
        for name, group in groupby(children[path], lambda child: modules.get(child, ("",))[0]):
            members = list(group)
            names = [member.rpartition(".")[2] for member in members]
            numbered = all(name.isdigit() if listed_only else name[-1].isdigit() for name in names)
            is_run = name and numbered and len(members) > 1 and sum(map(layers.get, members)) >= 2 * len(members)
            is_run = is_run and len({modules[member][2] for member in members}) == len(members)
            if is_run and (any(word in name for word in ("Stage", "Level")) or any(depths(x, True) for x in members)):
                is_run = len({(layers[x], modules[x][1]) for x in members}) == 1 and "Stage" not in name
            found += split(members) if is_run else [depth for x in members for depth in depths(x, listed_only)]
        return found

    return depths("")


def found_depths(holder):
    """The counts from two up. As among the authors' modules, a block that comes once is looked into."""
    depths = []
    for stage in holder.stages:
        depths += [stage.count] if stage.count > 1 else found_depths(stage.blocks[0])
    return depths
