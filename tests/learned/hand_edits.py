"""Seeded hand edits of texts. The truth is the same edit, made to the model that holds the weights."""

import random
import re
from collections import Counter

import torch
from torch import nn

import arctext
from tests.analysis.models import randomised

SIZE = (4, 6, 6)
ACTIVATIONS = ("ReLU", "GELU", "SiLU", "Tanh", "Sigmoid", "ELU")


def _step(draw):
    kind = draw.choice(["conv", "conv", "conv", "pool", "dropout"])
    if kind == "pool":
        return nn.Sequential(nn.MaxPool2d(3, 1, 1))
    if kind == "dropout":
        return nn.Sequential(nn.Dropout(0.25))
    norm = [nn.BatchNorm2d(4)] * (draw.random() < 0.3)
    return nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), *norm, getattr(nn, draw.choice(ACTIVATIONS[:4]))())


class Branches(nn.Module):
    """Like branches, whose weights have the same shapes and so fit in each other's places."""

    def __init__(self, draw):
        super().__init__()
        count = draw.choice([2, 2, 3])
        lengths = [draw.choice([0, 1, 1]) for _ in range(count)]
        starts = [[nn.Conv2d(4, 4, 1), getattr(nn, draw.choice(ACTIVATIONS))()] for _ in range(count)]
        self.branches = nn.ModuleList(
            nn.Sequential(*start, *[_step(draw) for _ in range(length)]) for start, length in zip(starts, lengths)
        )
        self.join = draw.choice(["sum", "product", "concatenation"])
        self.mix = nn.Conv2d(4 * count if self.join == "concatenation" else 4, 4, 1)

    def forward(self, x):
        parts = [branch(x) for branch in self.branches]
        if self.join == "concatenation":
            return self.mix(torch.cat(parts, 1))
        return self.mix(sum(parts[1:], parts[0]) if self.join == "sum" else parts[0] * sum(parts[2:], parts[1]))


def _edit_line(draw, line, module):
    """The edited line, or None to remove it, and the module that does the same."""
    if isinstance(module, nn.MaxPool2d):
        if draw.random() < 0.5:
            return None, nn.Identity()
        return line.replace("kernel:3-3", "kernel:5-5").replace("padding:1-1-1-1", "padding:2-2-2-2"), nn.MaxPool2d(
            5, 1, 2
        )
    if isinstance(module, nn.Dropout):
        return (
            (None, nn.Identity()) if draw.random() < 0.5 else (line.replace("rate:0.25", "rate:0.5"), nn.Dropout(0.5))
        )
    old = type(module).__name__
    new = draw.choice([name for name in ACTIVATIONS if name != old])
    return re.sub(rf"(act_fun|name):{old};", rf"\1:{new};", line), getattr(nn, new)()


def _without_line(lines, unit):
    """What read the removed unit now reads its source. None if that takes more than changing the arrows."""
    removed = lines.pop(unit)
    if not removed.endswith("input_mode:Direct") or "act_fun:" in removed.replace("act_fun:Null", ""):
        return None
    targets = re.search(r"connect_to:([\d-]+)", removed)[1].split("-")
    for number, line in lines.items():
        arrows = re.search(r"connect_to:([^;]+)", line)[1].split("-")
        if str(unit) in arrows:
            arrows = [x for x in arrows if x != str(unit)] + targets
            lines[number] = re.sub(r"connect_to:[^;]+", "connect_to:" + "-".join(arrows), line)
    return lines


def edited_case(seed):
    """The old weights, the edited text, the model with those edits, and their number. None if the seed gives none."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    model = randomised(nn.Sequential(*[Branches(draw) for _ in range(draw.randint(1, 3))]))
    arch, weights = arctext.describe(model, input_size=SIZE), arctext.weights(model, input_size=SIZE)
    lines = dict(enumerate(arch.text.splitlines(), 1))
    editable = [node for node in arch.nodes if node.op.name in (*ACTIVATIONS, "MaxPool", "Dropout")]
    edited = draw.sample(editable, min(len(editable), draw.choice([1, 1, 1, 2, 3])))
    for node in edited:
        if node.unit not in lines:
            return None
        line, module = _edit_line(draw, lines[node.unit], model.get_submodule(node.origin.module))
        model.set_submodule(node.origin.module, module.eval())
        lines = _without_line(lines, node.unit) if line is None else lines | {node.unit: line}
        if lines is None:
            return None
    text = "\n".join(lines.values())
    try:
        is_the_same_edit = arch != arctext.parse(text) == arctext.describe(model, input_size=SIZE)
    except arctext.ParseError:
        return None
    return (weights, text, model, len(edited)) if is_the_same_edit else None


def outcome(arch, weights, model):
    try:
        rebuilt = arctext.build(arch, weights).eval()
    except arctext.ArcTextError:
        return "refused"
    x = torch.randn(2, *SIZE, dtype=torch.float64)
    return "right" if torch.allclose(rebuilt.double()(x), model.double()(x), 1e-6, 1e-9) else "misplaced"


def outcomes(count, folder, first_seed=0):
    """How often each way of loading was right, refused or misplaced."""
    counts, seed = Counter(), first_seed
    while count:
        case, seed = edited_case(seed), seed + 1
        if case is None:
            continue
        count -= 1
        weights, text, model, edits = case
        arch = arctext.parse(text)
        arctext.save_weights(weights, folder / "old.safetensors")
        counts["mapping", outcome(arch, weights, model)] += 1
        counts["file", outcome(arch, folder / "old.safetensors", model)] += 1
        if edits == 1:  # once they are renumbered, two edits can give the very text that one other edit gives
            counts["after fmt", outcome(arctext.parse(arch.text), weights, model)] += 1
        counts["by key", outcome(arch, dict(weights), model)] += 1
    return counts
