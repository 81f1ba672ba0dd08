"""One small language model in several spellings. `Spelling` chooses each part, and can change what it computes."""

import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

VOCABULARY, WIDTH, HEADS, SHARED_HEADS, LONGEST = 50, 32, 4, 2, 1500
HEAD = WIDTH // HEADS


@dataclass(frozen=True)
class Spelling:
    rotary: str = "halves"  # chunks, pairs, complex
    norm: str = "by hand"  # torch, offset, length
    attention: str = "fused"  # by hand, added
    packed: bool = False
    tied: bool = False
    last_token: bool = False
    normed_heads: bool = False
    base: float = 10_000.0
    window: int | None = None


class Norm(nn.Module):
    def __init__(self, width, style):
        super().__init__()
        self.style, self.weight = style, nn.Parameter(torch.zeros(width) if style == "offset" else torch.ones(width))

    def forward(self, x):
        if self.style == "torch":
            return F.rms_norm(x, x.shape[-1:], self.weight, 1e-5)
        if self.style == "length":
            return x / (x.norm(dim=-1, keepdim=True).square() / x.shape[-1] + 1e-5).sqrt() * self.weight
        normed = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)
        return normed * (1 + self.weight) if self.style == "offset" else self.weight * normed


class Rotary(nn.Module):
    def __init__(self, spelling):
        super().__init__()
        self.style = spelling.rotary
        self.register_buffer("rates", spelling.base ** -(torch.arange(0, HEAD, 2) / HEAD), persistent=False)
        angles = torch.outer(torch.arange(LONGEST), self.rates)
        self.turns = torch.polar(torch.ones_like(angles), angles)

    def forward(self, x):
        if self.style == "complex":
            pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
            return torch.view_as_real(pairs * self.turns[: x.shape[2]]).flatten(3)
        angles = torch.arange(x.shape[2])[:, None] * self.rates
        if self.style == "halves":
            angles = torch.cat([angles, angles], -1)
            return x * angles.cos() + torch.cat([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1) * angles.sin()
        a, b = x.chunk(2, -1) if self.style == "chunks" else (x[..., 0::2], x[..., 1::2])
        turned = [a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()]
        return torch.cat(turned, -1) if self.style == "chunks" else torch.stack(turned, -1).flatten(3)


class Block(nn.Module):
    def __init__(self, spelling):
        super().__init__()
        self.spelling, self.rotary = spelling, Rotary(spelling)
        self.first, self.second = Norm(WIDTH, spelling.norm), Norm(WIDTH, spelling.norm)
        widths = [WIDTH, SHARED_HEADS * HEAD, SHARED_HEADS * HEAD]
        self.qkv = nn.ModuleList(nn.Linear(WIDTH, n, False) for n in ([sum(widths)] if spelling.packed else widths))
        self.head_norms = nn.ModuleList(Norm(HEAD, "torch") if spelling.normed_heads else nn.Identity() for _ in "qk")
        self.out, self.down = nn.Linear(WIDTH, WIDTH, False), nn.Linear(48, WIDTH, False)
        self.up, self.gate = nn.Linear(WIDTH, 48, False), nn.Linear(WIDTH, 48, False)

    def attend(self, q, k, v):
        steps, style, window = q.shape[2], self.spelling.attention, self.spelling.window
        behind = torch.arange(steps)[:, None] - torch.arange(steps)
        seen = (behind >= 0) & (behind < window) if window else behind >= 0
        if style == "fused":
            return F.scaled_dot_product_attention(
                q, k, v, seen if window else None, is_causal=not window, enable_gqa=True
            )
        k, v = (x.repeat_interleave(HEADS // SHARED_HEADS, 1) for x in (k, v))
        scores = q @ k.mT / math.sqrt(HEAD)
        if style == "added":
            return (scores + (1 - seen.to(q.dtype)) * torch.finfo(q.dtype).min).softmax(-1) @ v
        return scores.masked_fill(~seen, -math.inf).softmax(-1) @ v

    def forward(self, x):
        y = self.first(x)
        parts = [layer(y) for layer in self.qkv]
        parts = parts[0].split([WIDTH, SHARED_HEADS * HEAD, SHARED_HEADS * HEAD], -1) if self.spelling.packed else parts
        q, k, v = (part.unflatten(2, (-1, HEAD)).transpose(1, 2) for part in parts)
        q, k = (self.rotary(norm(part)) for norm, part in zip(self.head_norms, (q, k)))
        x = x + self.out(self.attend(q, k, v).transpose(1, 2).flatten(2))
        y = self.second(x)
        return x + self.down(
            self.up(y) * F.silu(self.gate(y)) if self.spelling.packed else F.silu(self.gate(y)) * self.up(y)
        )


class Decoder(nn.Module):
    def __init__(self, depth=2, **choices):
        super().__init__()
        self.spelling = Spelling(**choices)
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(*[Block(self.spelling) for _ in range(depth)])
        self.norm, self.head = Norm(WIDTH, self.spelling.norm), nn.Linear(WIDTH, VOCABULARY, False)
        if self.spelling.tied:
            self.head.weight = self.tokens.weight

    def forward(self, tokens):
        x = self.norm(self.blocks(self.tokens(tokens)))
        return self.head(x[:, -1:] if self.spelling.last_token else x)


def trained(model):
    """With weights that all differ, as after training."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.2)
    return model.eval()
