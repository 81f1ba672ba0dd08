"""The network of the ArcText paper's Section IV. Its text is paper.arc."""

import torch
from torch import nn

input_size = (3, 32, 32)


def unit(order: str, inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    """A convolution (C), BatchNorm (B) and activation (A), in the given order."""
    layers = {
        "C": nn.Conv2d(inputs, outputs, kernel, stride, bias=False),
        "B": nn.BatchNorm2d(inputs if order.index("B") < order.index("C") else outputs),
        "A": nn.ReLU(),
    }
    return nn.Sequential(*(layers[letter] for letter in order))


class PaperNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.s = unit("CAB", 3, 3, 1, 1)
        self.a = unit("CAB", 3, 10, 2, 2)
        self.b, self.c = unit("CAB", 3, 10, 1, 1), unit("ABC", 10, 10, 2, 2)
        self.d, self.f = unit("CAB", 3, 3, 2, 2), unit("CAB", 3, 10, 1, 1)
        self.g, self.h = unit("CBA", 3, 10, 2, 1), nn.MaxPool2d(2, 2, padding=1)
        self.e = nn.Sequential(nn.Flatten(), nn.Linear(2560, 512), nn.ReLU(), nn.Dropout(0.5))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.s(x)
        return self.e(self.a(x) + self.c(self.b(x)) + self.f(self.d(x)) + self.h(self.g(x)))
