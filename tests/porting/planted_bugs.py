"""Small networks written out line by line, in seeded spellings, with one line that can be made wrong."""

import itertools
import math
import random
from collections import Counter
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

import arctext
from tests.porting.decoders import trained


class Line(NamedTuple):
    """Each spelling is one or more lines. A bug replaces a piece of whichever spelling has that piece."""

    spellings: list[str]
    bugs: dict[str, list[tuple[str, str]]] = {}  # noqa: RUF012


DECODER = [
    Line(["B, T = x.shape"]),
    Line(
        ["x = self.tokens(x) * 4.0", "x = 4.0 * self.tokens.weight[x]"],
        {"embedding scale": [("4.0", "16.0")]},
    ),
    Line(
        ["x = x + self.places(torch.arange(T))", "x = x + self.places.weight[:T]"],
        {"positions off by one": [("arange(T)", "arange(1, T + 1)"), ("[:T]", "[1 : T + 1]")]},
    ),
    Line(
        [
            "h = self.norm1(x)",
            "m = x.mean(-1, keepdim=True)\ns = x.var(-1, keepdim=True, unbiased=False)\n"
            "h = (x - m) / torch.sqrt(s + 1e-5) * self.norm1.weight + self.norm1.bias",
        ],
        {
            "unbiased variance": [("unbiased=False", "unbiased=True")],
            "norm's axis": [("x.mean(-1", "x.mean(1")],
            "norm's eps": [("1e-5", "1e-2")],
            "norm without its root": [("torch.sqrt(s + 1e-5)", "(s + 1e-5)")],
        },
    ),
    Line(["q, k, v = self.q(h), self.k(h), self.v(h)"], {"values from before the norm": [("self.v(h)", "self.v(x)")]}),
    Line(
        [
            "q = q.view(B, T, 4, 4).transpose(1, 2)\nk = k.view(B, T, 4, 4).transpose(1, 2)\n"
            "v = v.view(B, T, 4, 4).transpose(1, 2)",
            "q = q.unflatten(2, (4, 4)).permute(0, 2, 1, 3)\nk = k.unflatten(2, (4, 4)).permute(0, 2, 1, 3)\n"
            "v = v.unflatten(2, (4, 4)).permute(0, 2, 1, 3)",
        ],
        {
            "heads without a transpose": [
                ("v.view(B, T, 4, 4).transpose(1, 2)", "v.reshape(B, 4, T, 4)"),
                ("k.unflatten(2, (4, 4)).permute(0, 2, 1, 3)", "k.reshape(B, 4, T, 4)"),
            ]
        },
    ),
    Line(
        [
            "rates = 1 / 100 ** (torch.arange(0, 4, 2) / 4)\nangles = torch.outer(torch.arange(T).float(), rates)",
            "angles = torch.arange(T)[:, None] * torch.exp(-math.log(100) * torch.arange(2) / 2)",
        ],
        {"rotary base": [("100", "1000")]},
    ),
    Line(
        [
            "c, s = torch.cat([angles, angles], -1).cos(), torch.cat([angles, angles], -1).sin()\n"
            "q = q * c + torch.cat([-q[..., 2:], q[..., :2]], -1) * s\n"
            "k = k * c + torch.cat([-k[..., 2:], k[..., :2]], -1) * s",
            "turns = torch.polar(torch.ones_like(angles), angles)\n"
            "q = torch.view_as_real(torch.view_as_complex(q.reshape(B, 4, T, 2, 2)) * turns).flatten(3)\n"
            "k = torch.view_as_real(torch.view_as_complex(k.reshape(B, 4, T, 2, 2)) * turns).flatten(3)",
        ],
        {
            "rotary sign": [
                ("[-k[..., 2:]", "[k[..., 2:]"),
                ("k.reshape(B, 4, T, 2, 2)) * turns", "k.reshape(B, 4, T, 2, 2)) * turns.conj()"),
            ],
        },
    ),
    Line(
        [
            "y = F.scaled_dot_product_attention(q, k, v, is_causal=True)",
            "a = q @ k.transpose(-2, -1)\na = a / math.sqrt(4)\nseen = torch.ones(T, T).tril(0)\n"
            "a = a.masked_fill(seen == 0, -math.inf)\na = a.softmax(-1)\ny = a @ v",
            "a = torch.einsum('bhid,bhjd->bhij', q * 0.5, k)\nhidden = torch.full((T, T), -math.inf).triu(1)\n"
            "a = a + hidden\na = F.softmax(a, dim=3)\ny = torch.einsum('bhij,bhjd->bhid', a, v)",
        ],
        {
            "no causal mask": [("is_causal=True", "is_causal=False")],
            "attention's scale": [
                ("math.sqrt(4)", "math.sqrt(16)"),
                ("q * 0.5", "q * 0.25"),
                ("is_causal=True", "is_causal=True, scale=1"),
            ],
            "mask off by one": [("tril(0)", "tril(1)"), ("triu(1)", "triu(2)")],
            "mask that fills with zero": [("seen == 0, -math.inf", "seen == 0, 0.0")],
            "softmax axis": [("a.softmax(-1)", "a.softmax(-2)"), ("dim=3", "dim=1")],
            "weights transposed": [("y = a @ v", "y = a.mT @ v"), ("'bhij,bhjd", "'bhji,bhjd")],
        },
    ),
    Line(
        ["y = y.transpose(1, 2).reshape(B, T, 16)", "y = y.permute(0, 2, 1, 3).flatten(2)"],
        {"missing transpose": [(".transpose(1, 2)", ""), ("y.permute(0, 2, 1, 3).flatten(2)", "y.reshape(B, T, 16)")]},
    ),
    Line(
        ["x = x + self.out(y)", "x = torch.add(self.out(y), x)"],
        {
            "missing residual": [("x + self.out(y)", "self.out(y)"), ("torch.add(self.out(y), x)", "self.out(y)")],
            "residual after the norm": [("x + self.out", "h + self.out"), ("(y), x)", "(y), h)")],
        },
    ),
    Line(
        [
            "h = self.up(self.norm2(x))",
            "h = F.linear(F.layer_norm(x, (16,), self.norm2.weight, self.norm2.bias), self.up.weight, self.up.bias)",
        ],
        {"norm order": [("self.up(self.norm2(x))", "self.norm2(self.up(x).unflatten(2, (2, 16))).flatten(2)")]},
    ),
    Line(
        ["h = F.gelu(h)", "h = 0.5 * h * (1 + torch.erf(h / math.sqrt(2)))"],
        {
            "another activation": [("F.gelu(h)", "F.silu(h)"), ("torch.erf(", "torch.tanh(")],
            "approximate GELU": [("F.gelu(h)", "F.gelu(h, approximate='tanh')")],
            "missing activation": [("F.gelu(h)", "h * 1.5")],
        },
    ),
    Line(
        ["x = x + self.down(h)", "x = self.down(h) + x"],
        {"a branch subtracted": [("x + self.down(h)", "x - self.down(h)")]},
    ),
    Line(
        ["x = x.mean(1)", "x = x.sum(1) / T"],
        {"pooling": [("x.mean(1)", "x.amax(1)"), ("/ T", "/ (T + 1)")]},
    ),
    Line(["return self.head(x)"]),
]

CONVOLUTIONS = [
    Line(
        ["x = (x - 0.45) / 0.25", "x = x * 4 - 1.8"],
        {"input's normalisation": [("0.45", "0.5"), ("1.8", "2.0")]},
    ),
    Line(
        ["x = self.stem(F.pad(x, (1, 1, 1, 1)))", "x = F.conv2d(x, self.stem.weight, self.stem.bias, padding=1)"],
        {"padding": [("(1, 1, 1, 1)", "(0, 2, 0, 2)"), ("(1, 1, 1, 1))", "(1, 1, 1, 1), mode='reflect')")]},
    ),
    Line(
        ["x = self.norm(x).relu()", "x = self.norm(x).clamp(min=0)"],
        {
            "activation before the norm": [
                ("self.norm(x).relu()", "self.norm(x.relu())"),
                ("self.norm(x).clamp(min=0)", "self.norm(x.clamp(min=0))"),
            ]
        },
    ),
    Line(
        ["x = F.avg_pool2d(x, 2)", "x = x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).mean((3, 5))"],
        {"another pooling": [("avg_pool2d", "max_pool2d"), (".mean((3, 5))", ".sum((3, 5))")]},
    ),
    Line(["g = x.mean((2, 3))", "g = F.adaptive_avg_pool2d(x, 1).flatten(1)"]),
    Line(
        ["g = self.gate(g).sigmoid()", "g = 1 / (1 + torch.exp(-self.gate(g)))"],
        {"another gate": [(".sigmoid()", ".tanh()"), ("exp(-self", "exp(2 * self")]},
    ),
    Line(
        ["x = x * g[:, :, None, None]", "x = torch.einsum('bchw,bc->bchw', x, g)"],
        {"a sum for a product": [("x * g", "x + g")]},
    ),
    Line(
        ["x = F.interpolate(x, scale_factor=2)", "x = x.repeat_interleave(2, 2).repeat_interleave(2, 3)"],
        {
            "upsampling": [
                ("scale_factor=2", "scale_factor=2, mode='bilinear'"),
                ("repeat_interleave(2, 3)", "repeat(1, 1, 1, 2)"),
            ]
        },
    ),
    Line(["return self.last(x)"]),
]


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(30, 16), nn.Embedding(24, 16)
        self.norm1, self.norm2 = nn.LayerNorm(16), nn.LayerNorm(16)
        self.q, self.k, self.v, self.out = (nn.Linear(16, 16) for _ in range(4))
        self.up, self.down, self.head = nn.Linear(16, 32), nn.Linear(32, 16), nn.Linear(16, 5)


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6)
        self.gate, self.last = nn.Linear(6, 6), nn.Conv2d(6, 2, 3)


FAMILIES = [
    (Decoder, DECODER, lambda: torch.randint(30, (2, 7))),
    (Convolutions, CONVOLUTIONS, lambda: torch.randn(2, 3, 6, 8)),
]
KINDS = [(family, line, kind) for family in FAMILIES for line in family[1] for kind in line.bugs]


def written(base, pieces, filename):
    lines = "\n".join(pieces).splitlines()
    source = "def forward(self, x):\n" + "".join(f"    {line}\n" for line in lines)
    exec(compile(source, filename, "exec"), scope := {"torch": torch, "F": F, "math": math})
    return trained(type(base.__name__, (base,), {"forward": scope["forward"]})()), lines


def planted(seed):
    """A model, another spelling of it, that spelling with a bug, an input, the bug's line and its kind."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    (base, lines, example), faulty, kind = KINDS[seed % len(KINDS)]
    ours, theirs = ([draw.choice(line.spellings) for line in lines] for _ in "ab")
    options = [
        (text, old, new) for text, (old, new) in itertools.product(faulty.spellings, faulty.bugs[kind]) if old in text
    ]
    text, old, new = draw.choice(options)
    place = lines.index(faulty)
    theirs[place] = text
    right, right_lines = written(base, theirs, "target.py")
    theirs[place] = text.replace(old, new, 1)
    wrong, wrong_lines = written(base, theirs, "target.py")
    number = 2 + next(at for at, (a, b) in enumerate(zip(right_lines, wrong_lines)) if a != b)
    return written(base, ours, "source.py")[0], right, wrong, example(), number, kind


def judge(seed):
    source, right, wrong, example, number, kind = planted(seed)
    found = arctext.compare(source, wrong, example)
    return kind, {
        "the right one is equal": not arctext.compare(source, right, example),
        "the wrong one differs": bool(found),
        "its line is named": bool(found)
        and (found.parting.target.file, found.parting.target.line) == ("target.py", number),
    }


def judge_all(seeds):
    """How often each thing held, and for which kinds of bug it did not."""
    held, missed = Counter(), Counter()
    for seed in seeds:
        kind, results = judge(seed)
        held.update(name for name, holds in results.items() if holds)
        missed.update((name, kind) for name, holds in results.items() if not holds)
    return held, missed
