"""The baseline for a search step: a DARTS supernet on FGATR-Net's skeleton, written in the usual way.

Every edge runs each of its candidates as a module of its own, and both updates take a whole backward pass.
"""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import nn

NODES, EDGES, WIDTH = 4, 14, 16


def normalised(channels, *layers):
    return nn.Sequential(*layers, nn.BatchNorm2d(channels, affine=False))


def pointwise(inputs, outputs):
    return normalised(outputs, nn.ReLU(), nn.Conv2d(inputs, outputs, 1, bias=False))


def depthwise_separable(channels, kernel, stride=1, dilation=1):
    padding = dilation * (kernel - 1) // 2
    spatial = nn.Conv2d(channels, channels, kernel, stride, padding, dilation, groups=channels, bias=False)
    return normalised(channels, nn.ReLU(), spatial, nn.Conv2d(channels, channels, 1, bias=False))


class FactorisedReduction(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.halves = nn.ModuleList(nn.Conv2d(inputs, outputs // 2, 1, stride=2, bias=False) for _ in range(2))
        self.norm = normalised(outputs)

    def forward(self, x):
        x = F.relu(x)
        shifted = F.pad(x[..., 1:, 1:], (0, 1, 0, 1))
        return self.norm(torch.cat([half(view) for half, view in zip(self.halves, (x, shifted))], dim=1))


class NoConnection(nn.Module):
    def __init__(self, stride):
        super().__init__()
        self.every = slice(None, None, stride)

    def forward(self, x):
        return 0 * x[..., self.every, self.every]


# Each takes the channels and the stride. A pruned supernet keeps the first few, so cheap and dear ones alternate.
CANDIDATES = {
    "sep_conv_3x3": lambda c, s: nn.Sequential(depthwise_separable(c, 3, s), depthwise_separable(c, 3)),
    "dil_conv_5x5": lambda c, s: depthwise_separable(c, 5, s, dilation=2),
    "max_pool_3x3": lambda c, s: normalised(c, nn.MaxPool2d(3, s, padding=1)),
    "skip_connect": lambda c, s: FactorisedReduction(c, c) if s == 2 else nn.Identity(),
    "sep_conv_5x5": lambda c, s: nn.Sequential(depthwise_separable(c, 5, s), depthwise_separable(c, 5)),
    "dil_conv_3x3": lambda c, s: depthwise_separable(c, 3, s, dilation=2),
    "avg_pool_3x3": lambda c, s: normalised(c, nn.AvgPool2d(3, s, padding=1, count_include_pad=False)),
    "none": lambda c, s: NoConnection(s),
}


class MixedEdge(nn.ModuleList):
    def forward(self, x, shares):
        return reduce(torch.add, (share * candidate(x) for share, candidate in zip(shares, self)))


class Block(nn.Module):
    def __init__(self, older, newer, channels, reduces, follows_reduction, candidates):
        super().__init__()
        self.reduces = reduces
        self.from_older = FactorisedReduction(older, channels) if follows_reduction else pointwise(older, channels)
        self.from_newer = pointwise(newer, channels)
        makers = list(CANDIDATES.values())[:candidates]
        self.edges = nn.ModuleList()
        for node in range(NODES):
            for source in range(node + 2):
                stride = 2 if reduces and source < 2 else 1
                self.edges.append(MixedEdge(make(channels, stride) for make in makers))

    def forward(self, older, newer, shares):
        states, first = [self.from_older(older), self.from_newer(newer)], 0
        for _ in range(NODES):
            node = sum(self.edges[edge](state, shares[edge]) for edge, state in enumerate(states, first))
            first += len(states)
            states.append(node)
        return torch.cat(states[-NODES:], dim=1)


class PlainSupernet(nn.Module):
    def __init__(self, blocks, candidates, classes):
        super().__init__()
        middle, older = 3 * WIDTH // 2, 3 * WIDTH
        self.stem = nn.Sequential(
            nn.Conv2d(3, middle, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(middle),
            nn.ReLU(),
            nn.Conv2d(middle, older, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(older),
        )
        reductions, newer, channels = {blocks // 3, 2 * blocks // 3}, older, WIDTH
        self.blocks = nn.ModuleList()
        for index in range(blocks):
            if index in reductions:
                channels *= 2
            self.blocks.append(Block(older, newer, channels, index in reductions, index - 1 in reductions, candidates))
            older, newer = newer, NODES * channels
        self.classifier = nn.Linear(newer, classes)

    def forward(self, images, architecture):
        normal, reducing = (shares.unbind() for shares in architecture.softmax(-1))
        older = newer = self.stem(images)
        for block in self.blocks:
            older, newer = newer, block(older, newer, reducing if block.reduces else normal)
        return self.classifier(newer.mean((2, 3)))


def plain_step(blocks, candidates, size, batch, device, classes=20):
    """A function that updates the architecture and then the weights, on one random batch."""
    supernet = PlainSupernet(blocks, candidates, classes).to(device)
    architecture = (1e-3 * torch.randn(2, EDGES, candidates, device=device)).requires_grad_()
    optimisers = (
        torch.optim.Adam([architecture], lr=6e-4, weight_decay=1e-3),
        torch.optim.SGD(supernet.parameters(), lr=0.025, momentum=0.9, weight_decay=1e-3),
    )
    images, labels = torch.randn(batch, 3, size, size, device=device), torch.randint(classes, (batch,), device=device)

    def step():
        for optimiser in optimisers:
            optimiser.zero_grad()
            F.cross_entropy(supernet(images, architecture), labels).backward()
            optimiser.step()

    return step
