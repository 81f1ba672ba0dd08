"""A short way to write a small model."""

from torch import nn


class Model(nn.Module):
    """`Model(lambda m, x: m.conv(x) + m.bias, conv=..., bias=...)`. A plain tensor becomes a buffer."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if type(member).__name__ == "Tensor":
                self.register_buffer(name, member)
            else:
                setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def function(f):
    return Model(lambda m, *args, **kwargs: f(*args, **kwargs))


def conv(inputs=4, outputs=4, kernel=3, **options):
    return nn.Conv2d(inputs, outputs, kernel, **{"padding": kernel // 2} | options)
