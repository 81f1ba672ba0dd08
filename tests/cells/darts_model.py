"""A DARTS CIFAR network as an ordinary torch model, sharing no code with `arctext.cells`."""

import torch
from torch import nn
from torch.nn import functional as F


def separable(width, kernel, stride, dilation=1):
    depthwise = nn.Conv2d(width, width, kernel, stride, dilation * (kernel // 2), dilation, groups=width, bias=False)
    return nn.Sequential(nn.ReLU(), depthwise, nn.Conv2d(width, width, 1, bias=False), nn.BatchNorm2d(width))


def projection(inputs, width):
    return nn.Sequential(nn.ReLU(), nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width))


class Reduction(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.even, self.odd = (nn.Conv2d(inputs, width // 2, 1, 2, bias=False) for _ in range(2))
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x):
        x = F.relu(x)
        shifted = F.pad(x[:, :, 1:, 1:], (0, x.shape[3] % 2, 0, x.shape[2] % 2))
        return self.norm(torch.cat([self.even(x), self.odd(shifted)], 1))


def operation(name, width, stride):
    if name.startswith("sep_conv"):
        return nn.Sequential(separable(width, int(name[-1]), stride), separable(width, int(name[-1]), 1))
    if name.startswith("dil_conv"):
        return separable(width, int(name[-1]), stride, 2)
    if name == "conv_7x1_1x7":
        across = nn.Conv2d(width, width, (1, 7), (1, stride), (0, 3), bias=False)
        down = nn.Conv2d(width, width, (7, 1), (stride, 1), (3, 0), bias=False)
        return nn.Sequential(nn.ReLU(), across, down, nn.BatchNorm2d(width))
    if name == "skip_connect":
        return Reduction(width, width) if stride == 2 else nn.Identity()
    return {"max": nn.MaxPool2d(3, stride, 1), "avg": nn.AvgPool2d(3, stride, 1, count_include_pad=False)}[name[:3]]


class Cell(nn.Module):
    def __init__(self, block, inputs, width, reduces, after_reduction):
        super().__init__()
        self.sources, self.concat = [edge.source for edge in block.edges], block.concat
        self.older = (Reduction if after_reduction else projection)(inputs[0], width)
        self.newer = projection(inputs[1], width)
        self.edges = nn.ModuleList(
            operation(edge.operation, width, 2 if reduces and edge.source < 2 else 1) for edge in block.edges
        )

    def forward(self, older, newer):
        states = [self.older(older), self.newer(newer)]
        for first in range(0, len(self.edges), 2):
            left, right = (self.edges[edge](states[self.sources[edge]]) for edge in (first, first + 1))
            states.append(left + right)
        return torch.cat([states[node] for node in self.concat], 1)


class Darts(nn.Module):
    def __init__(self, genotype, width=36, depth=20):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 3 * width, 3, padding=1, bias=False), nn.BatchNorm2d(3 * width))
        self.cells, inputs, after_reduction = nn.ModuleList(), (3 * width, 3 * width), False
        for index in range(depth):
            reduces = index in (depth // 3, 2 * depth // 3)
            block, width = (genotype.reduce, 2 * width) if reduces else (genotype.normal, width)
            self.cells.append(Cell(block, inputs, width, reduces, after_reduction))
            inputs, after_reduction = (inputs[1], len(block.concat) * width), reduces
        self.classifier = nn.Linear(inputs[1], 10)

    def forward(self, x):
        older = newer = self.stem(x)
        for cell in self.cells:
            older, newer = newer, cell(older, newer)
        return self.classifier(F.adaptive_avg_pool2d(newer, 1).flatten(1))
