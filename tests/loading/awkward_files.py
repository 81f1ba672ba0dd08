"""Model files that cannot be described with no flags, and a user who only pastes and fills in what is suggested."""

import re
import shlex
from textwrap import dedent, indent

from tests.loading.describing import HEAD
from tests.loading.forks import command


def module(parameters, layers, inputs="x", result="self.net(x)", before="", after=""):
    body = indent(dedent(layers).strip(), " " * 8)
    return (
        f"{HEAD}{dedent(before)}\nclass Net(nn.Module):\n    def __init__(self, {parameters}):\n"
        f"        super().__init__()\n{body}\n    def forward(self, {inputs}):\n        return {result}\n"
        f"{dedent(after)}\n"
    )


CONV = "self.net = nn.Sequential(nn.Conv2d(3, {0}, 3), nn.Flatten(), nn.Linear({0} * 900, {1}))"
MLP = "self.net = nn.Sequential(nn.Linear({0}, {1}), nn.ReLU(), nn.Linear({1}, 2))"
PARSER = """
import argparse, os, sys
parser = argparse.ArgumentParser()
parser.add_argument("--data"{0})
parser.add_argument("--width", type=int, default=8)
args = parser.parse_args()
"""
FILES = {
    # Required constructor arguments
    "classes": module("num_classes", CONV.format(4, "num_classes")),
    "two_numbers": module("in_dim: int, hidden: int", MLP.format("in_dim", "hidden")),
    "keyword_only": module("*, width, num_classes=10", CONV.format("width", "num_classes")),
    "vocabulary": module(
        "vocab_size, hidden",
        "self.embed, self.rnn = nn.Embedding(vocab_size, hidden), nn.LSTM(hidden, hidden, batch_first=True)",
        result="self.rnn(self.embed(x))[0]",
    ),
    "segmenter": module("in_channels, num_classes", "self.net = nn.Conv2d(in_channels, num_classes, 3)"),
    "factory": module("width", CONV.format("width", 2), after="def make(width):\n    return Net(width)"),
    "called_in_a_test": module("width", CONV.format("width", 2), after="def test():\n    Net(4)"),
    "audio": module("in_channels, width", "self.net = nn.Conv1d(in_channels, width, 5)"),
    # Configuration objects
    "dataclass": module(
        "config",
        MLP.format("config.inputs", "config.hidden"),
        before="import dataclasses\n@dataclasses.dataclass\nclass Config:\n    inputs: int = 6\n    hidden: int = 8",
    ),
    "dataclass_without_defaults": module(
        "config: Config",
        MLP.format("config.in_dim", "config.hidden"),
        before="import dataclasses\n@dataclasses.dataclass\nclass Config:\n    in_dim: int\n    hidden: int",
    ),
    "plain_class": module(
        "cfg",
        CONV.format("cfg.width", 2),
        before="class Settings:\n    def __init__(self):\n        self.width = 4",
    ),
    "namespace": module("args", CONV.format("args.width", "args.num_classes")),
    "kept_namespace": module("opt", "self.opt = opt\n" + MLP.format("self.opt.in_dim", "self.opt.hidden")),
    "dict": module("cfg", MLP.format("cfg['in_dim']", "cfg['hidden']")),
    "own_dict": module("cfg", CONV.format("cfg['width']", 2), before="DEFAULTS = {'width': 4}"),
    "handed_on": module(
        "config",
        "self.net = nn.Sequential(*[Block(config) for _ in range(config.depth)])",
        before="class Block(nn.Linear):\n    def __init__(self, c):\n        super().__init__(c.hidden, c.hidden)",
    ),
    "nested_config": module("cfg", CONV.format("cfg.model.width", "cfg.data.num_classes")),
    # Several inputs
    "label": module(
        "", "self.labels, self.net = nn.Embedding(10, 6), nn.Linear(16, 4)", "z, label",
        "self.net(torch.cat([z, self.labels(label)], 1))",
    ),
    "diffusion": module(
        "", "self.conv, self.time = nn.Conv2d(3, 8, 3), nn.Linear(1, 8)", "x, t",
        "self.conv(x) + self.time(t[:, None])[:, :, None, None]",
    ),
    "siamese": module("", CONV.format(4, 8), "left, right", "self.net(left) - self.net(right)"),
    "critic": module(
        "", "self.s, self.a = nn.Linear(11, 8), nn.Linear(3, 8)", "state, action", "self.s(state) + self.a(action)"
    ),
    "masked": module(
        "", "self.embed = nn.Embedding(50, 8)\nself.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)",
        "ids, mask", "self.layer(self.embed(ids), src_key_padding_mask=mask)",
    ),
    "translation": module(
        "", "self.embed, self.core = nn.Embedding(50, 8), nn.Transformer(8, 2, 1, 1, 16)", "source, target",
        "self.core(self.embed(source), self.embed(target))",
    ),
    "keyword_input": module("", MLP.format(6, 8), "x, *, shift", "self.net(x + shift)"),
    "called_under_main": module(
        "", "self.image, self.extra = nn.Conv2d(5, 4, 3), nn.Linear(7, 4)", "x, meta",
        "self.image(x).mean((2, 3)) + self.extra(meta)",
        after="if __name__ == '__main__':\n    Net()(torch.randn(2, 5, 20, 24), meta=torch.randn(2, 7))",
    ),
    # Files that check their arguments
    "raises": module(
        "width=4", CONV.format("width", 2), before=PARSER.format("") + "if not args.data:\n    raise OSError"
    ),
    "exits": module(
        "width=4", CONV.format("width", 2), before="import sys\nif len(sys.argv) < 2:\n    sys.exit('usage: FILE')"
    ),
    "required_path": module(
        "args", "self.args = args\n" + CONV.format("args.width", 2), before=PARSER.format(", required=True"),
        after="folder = os.path.join(args.data, 'train')\nmodel = Net(args)",
    ),
    "parser_error": module(
        "width", CONV.format("width", 2), after="model = Net(args.width)",
        before=PARSER.format("") + "if args.data is None:\n    parser.error('no data')",
    ),
    "reads_argv": module("width=4", CONV.format("width", 2), before="import sys\npath = sys.argv[1]"),
}  # fmt: skip
# What a user knows of their own model.
VALUES = {"num_classes": 10, "in_dim": 6, "hidden": 8, "width": 4, "vocab_size": 50, "in_channels": 3, "depth": 2}


def steps_to_describe(name, most=4):
    """How many suggestions are followed until `NAME.py` is described, or None if they lead nowhere."""
    words = ["describe", f"{name}.py"]
    for step in range(most):
        status, _, errors = command(*words)
        if status == 0:
            return step
        if not (suggested := re.search(r"^    arctext (.*)", errors, re.MULTILINE)):
            return None
        filled = re.sub(r"(\w+)=\.\.\.", lambda blank: f"{blank[1]}={VALUES.get(blank[1], '...')}", suggested[1])
        words = shlex.split(filled)
    return None
