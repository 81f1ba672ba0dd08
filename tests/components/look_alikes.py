"""Seeded components, each in a right spelling and with one fault. torch says which of them is the real thing."""

import math
import random

import torch
from torch import nn
from torch.nn import functional as F

import arctext
from arctext.components.finding import components

WIDTH, LENGTH = 8, 6


class Around(nn.Module):
    """A function between two layers."""

    def __init__(self, function):
        super().__init__()
        self.before, self.after, self.function = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2), function

    def forward(self, x):
        return self.after(self.function(self.before(x)))


def _numbers(rng, is_right, **right):
    """The right numbers, or else with one of them a little or much off."""
    if not is_right:
        name = rng.choice(sorted(right))
        right[name] = right[name] * rng.choice([0.5, 0.9, 0.99, 1.01, 1.1, 2, -1]) or rng.choice([1e-3, 1])
    return right


def rms_norm(rng, is_right):
    eps = rng.choice([1e-6, 1e-5, 1e-3])
    n = _numbers(rng, is_right, root=-0.5, factor=1, outside=0, offset=0)

    def function(x):
        square = ((x + n["offset"]) ** 2).mean(-1, keepdim=True)
        if n["outside"]:
            return x / (square.sqrt() + eps)
        return n["factor"] * x * (square + eps) ** n["root"]

    return (
        function,
        "RMSNorm",
        lambda x, settings: F.rms_norm(x, (WIDTH,), eps=settings["eps"]) * settings.get("times", 1),
    )


def layer_norm(rng, is_right):
    n = _numbers(rng, is_right, mean=1, correction=0, factor=1)

    def function(x):
        variance = x.var(-1, keepdim=True, correction=math.ceil(n["correction"]))
        return n["factor"] * (x - n["mean"] * x.mean(-1, keepdim=True)) / torch.sqrt(variance + 1e-5)

    return function, "LayerNorm", lambda x, settings: F.layer_norm(x, (WIDTH,), eps=settings["eps"])


def gelu_by_tanh(rng, is_right):
    n = _numbers(rng, is_right, half=0.5, inner=math.sqrt(2 / math.pi), cubic=0.044715, cap=0)

    def function(x):
        y = n["half"] * x * (1 + torch.tanh(n["inner"] * (x + n["cubic"] * x**3)))
        return y.clamp(max=1e4) * 1.5 / 1.5 if n["cap"] else y

    return function, "GELU (tanh)", lambda x, _: F.gelu(x, approximate="tanh")


def gelu(rng, is_right):
    n = _numbers(rng, is_right, half=0.5, root=math.sqrt(2), one=1)
    return lambda x: x * n["half"] * (n["one"] + torch.erf(x / n["root"])), "GELU", lambda x, _: F.gelu(x)


def soft_cap(rng, is_right):
    cap = rng.choice([5, 30, 50])
    n = _numbers(rng, is_right, inner=cap, outer=cap)

    def reference(x, settings):
        return settings["cap"] * (x / settings["cap"]).tanh()

    return lambda x: n["outer"] * torch.tanh(x / n["inner"]), "Soft cap", reference


FORMULAS = [rms_norm, layer_norm, gelu_by_tanh, gelu, soft_cap]


def judge_formula(seed):
    """Whether it is spelt rightly, whether it is named, and whether what is named runs like torch's own."""
    rng = random.Random(seed)
    is_right = rng.random() < 0.25
    function, kind, reference = rng.choice(FORMULAS)(rng, is_right)
    arch = arctext.describe(Around(function), input_size=(LENGTH, WIDTH))
    last = next(node for node in reversed(arch.nodes) if node.owns_weights).inputs[0]
    named = [x for x in components(arch) if x.kind == kind and x.output is last and x.inputs[0].owns_weights]
    if not named:
        return is_right, False, True
    samples = [torch.randn(50, WIDTH, dtype=torch.float64) * size for size in (1e-3, 1, 1e5)]
    return is_right, True, all(_close(function(x), reference(x, named[0].settings)) for x in samples)


def _close(found, wanted):
    return torch.allclose(found, wanted, rtol=1e-4, atol=1e-5 * float(wanted.abs().max()))


class Attention(nn.Module):
    """Rotary attention in a window. `fault` makes it only look so."""

    def __init__(self, base=1000, window=4, pairs="halves", fused=True, fault=None, key_heads=2):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(WIDTH, WIDTH * heads) for heads in (2, key_heads, key_heads))
        self.base, self.window, self.pairs, self.fused, self.fault = base, window, pairs, fused, fault

    def rotated(self, x):
        steps = torch.arange(0, WIDTH, 2) / (WIDTH - (self.fault == "exponent"))
        positions = torch.arange(x.shape[2])[:, None]
        angles = positions * self.base**-steps * (1.5 if self.fault == "speed" else 1)
        cos, sin = angles.cos(), angles.sin() * (-1 if self.fault == "direction" else 1)
        a, b = x.chunk(2, -1) if self.pairs == "halves" else (x[..., ::2], x[..., 1::2])
        first = a * cos + b * sin if self.fault == "sign" else a * cos - b * sin
        second = a * sin + (a if self.fault == "operand" else b) * cos
        return torch.cat([first, second], -1) if self.pairs == "halves" else torch.stack([first, second], -1).flatten(3)

    def forward(self, x):
        q, k, v = (layer(x).unflatten(-1, (-1, WIDTH)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        q, k = self.rotated(q), self.rotated(k)
        k, v = (y[:, :, None].expand(-1, -1, 2 // y.shape[1], -1, -1).flatten(1, 2) for y in (k, v))
        positions = torch.arange(x.shape[1])
        distance = positions[:, None] - positions
        seen = (distance >= -(self.fault == "future")) & (distance < self.window)
        if self.fault == "sink":
            seen = seen | (positions == 0)
        if self.fault == "hole":
            seen = seen & (distance != 1)
        if self.fused:
            return F.scaled_dot_product_attention(q, k, v, seen)
        return (q @ k.mT / math.sqrt(WIDTH)).masked_fill(~seen, -math.inf).softmax(-1) @ v


ROTARY_FAULTS = ["exponent", "speed", "direction", "sign", "operand"]
MASK_FAULTS = ["future", "sink", "hole"]


def judge_attention(seed):
    rng = random.Random(seed)
    fault = rng.choice([None, None, *ROTARY_FAULTS, *MASK_FAULTS])
    base, window = rng.choice([100, 10_000, 500_000]), rng.choice([3, 4])
    model = Attention(base, window, rng.choice(["halves", "neighbours"]), rng.random() < 0.5, fault)
    arch = arctext.describe(model, input_size=(rng.choice([LENGTH, "L"]), WIDTH))
    (settings,) = [x.settings for x in components(arch) if x.kind == "Attention"]
    has_base, has_window = settings.get("rotary base") == base, settings.get("window") == window
    is_true = not (fault in ROTARY_FAULTS and has_base) and not (fault in MASK_FAULTS and "causal" in settings)
    if fault in ("sign", "operand"):
        is_true = not any(name.startswith("rotary") for name in settings)
    return fault is None, has_base and has_window, is_true


def judge(seed):
    torch.manual_seed(seed)
    return judge_attention(seed) if seed % 3 == 0 else judge_formula(seed)
