"""Groups of models that the sameness rules call one architecture, and groups that they keep apart."""

import torch
from torch import nn
from torch.nn import functional as F

from tests.core.models import Model, conv

SIZE = (4, 6, 10)


def layers(f):
    """`f(m, x)` with the same set of layers, whichever it uses."""
    return Model(
        f,
        a=conv(),
        b=conv(kernel=1),
        c=conv(kernel=5),
        twin=conv(),
        narrow=conv(4, 2),
        bare=conv(padding=0),
        mix=conv(8, 4),
        mix3=conv(12, 4),
        mix6=conv(6, 4),
        grouped=conv(8, 4, groups=2),
        norm=nn.BatchNorm2d(8),
        slopes=nn.PReLU(8),
        fc=nn.Linear(4, 3),
        flat=nn.Linear(6 * 15, 3),
        mean=torch.arange(8.0).view(8, 1, 1),
        gamma=nn.Parameter(torch.ones(4)),
        gamma3=nn.Parameter(torch.ones(4, 1, 1)),
        gamma4=nn.Parameter(torch.ones(1, 4, 1, 1)),
    )


def cat(*parts):
    return torch.cat(parts, 1)


def both_orders(rest):
    return [lambda m, x: rest(m, cat(m.a(x), m.b(x))), lambda m, x: rest(m, cat(m.b(x), m.a(x)))]


SAME = {
    "in_place_or_not": [lambda m, x: m.a(x).relu(), lambda m, x: m.twin(x).relu_(), lambda m, x: nn.ReLU(True)(m.a(x))],
    "terms_of_a_sum": [
        lambda m, x: m.a(x) + m.b(x) + x + 1,
        lambda m, x: 0.25 + x + (m.b(x) + 0.75 + m.a(x)),
        lambda m, x: sum([m.b(x), x, m.a(x)], 1),
    ],
    "repeated_terms": [lambda m, x: (y := m.a(x)) + x + y + x, lambda m, x: (y := m.a(x) + x) + y],
    "factors": [lambda m, x: m.a(x) * m.b(x) / 3 * x, lambda m, x: x / 6 * (2 * m.b(x) * m.a(x))],
    "doing_nothing": [
        lambda m, x: m.a(x),
        lambda m, x: F.dropout(nn.Identity()(m.a(x.contiguous().clone())), 0).view(-1, 4, 6, 10)[:, :] * 1 + 0,
        lambda m, x: (m.b(x), m.a(x.mT.mT.flip(2).flip(2)))[1],
        lambda m, x: F.interpolate(F.adaptive_avg_pool2d(F.pad(m.a(x), (0, 0)), (6, 10)), scale_factor=1),
        lambda m, x: (
            m.a(x) + F.max_pool2d(m.b(x) * 0, 3, 1, 1).relu() + F.avg_pool2d(torch.zeros_like(x), 2)[..., :1, :1]
        ),
    ],
    "idle_ceil_mode": [lambda m, x: F.avg_pool2d(x, 2), lambda m, x: F.avg_pool2d(x, 2, 2, 0, True, False)],
    "idle_stride": [lambda m, x: F.max_pool2d(x, (5, 9), 2), lambda m, x: F.max_pool2d(x, (5, 9), 7)],
    "idle_padding": [
        lambda m, x: F.conv2d(x, m.a.weight, None, 2, 1),
        lambda m, x: F.conv2d(F.pad(x, (1, 0, 1, 0)), m.a.weight, None, 2),
    ],
    "idle_dilation": [lambda m, x: m.b(x), lambda m, x: F.conv2d(x, m.b.weight, m.b.bias, dilation=3)],
    "padding": [
        lambda m, x: m.a(x),
        lambda m, x: F.conv2d(x, m.a.weight, m.a.bias, padding="same"),
        lambda m, x: m.bare(nn.ZeroPad2d(1)(x)),
        lambda m, x: m.bare(F.pad(F.pad(x, (1, 1)), (0, 0, 1, 1))),
    ],
    "padded_average": [lambda m, x: F.avg_pool2d(x, 3, 1, 1), lambda m, x: F.avg_pool2d(nn.ZeroPad2d(1)(x), 3, 1)],
    "padded_global_average": [
        lambda m, x: F.avg_pool2d(x, (8, 12), 1, 1),
        lambda m, x: F.pad(x, (1, 1, 1, 1)).mean((2, 3), keepdim=True),
    ],
    "global_pooling": [
        lambda m, x: m.fc(x.mean((2, 3))),
        lambda m, x: m.fc(F.adaptive_avg_pool2d(x, 1).flatten(1)),
        lambda m, x: m.fc(F.avg_pool2d(x, (6, 10)).view(len(x), -1)),
        lambda m, x: m.fc(F.avg_pool2d(x, x.shape[2:], 1).squeeze()),
        lambda m, x: m.fc(x.mean(3).mean(-1)),
        lambda m, x: m.fc(x.reshape(-1, 4, 60).mean(2)),
    ],
    "adaptive_pooling": [lambda m, x: F.adaptive_max_pool2d(x, (3, 2)), lambda m, x: F.max_pool2d(x, (2, 5))],
    "nested_concatenation": [lambda m, x: cat(cat(x, m.a(x)), m.b(x)), lambda m, x: cat(x, m.a(x), m.b(x))],
    "silu": [
        lambda m, x: F.silu(x) * m.a(x),
        lambda m, x: x.sigmoid() * m.a(x) * x,
        lambda m, x: x * F.sigmoid(x) * m.a(x),
    ],
    "hardswish": [lambda m, x: F.hardswish(x), lambda m, x: x * F.relu6(x + 3) / 6, lambda m, x: x * F.hardsigmoid(x)],
    "mish": [lambda m, x: F.mish(x), lambda m, x: x * F.softplus(x).tanh()],
    "relu6": [lambda m, x: F.relu6(x), lambda m, x: nn.ReLU6()(x), lambda m, x: x.clamp(0, 6)],
    "parameter_shapes": [
        lambda m, x: x * m.gamma3,
        lambda m, x: m.gamma4 * x,
        lambda m, x: x * m.gamma.view(1, -1, 1, 1).expand_as(x),
        lambda m, x: x * m.gamma[:, None, None],
    ],
    "offset_parameter": [lambda m, x: x * (1 + m.gamma3), lambda m, x: x * (m.gamma4 + 1)],
    "shuffle": [
        lambda m, x: nn.ChannelShuffle(2)(x),
        lambda m, x: x.view(-1, 2, 2, 6, 10).transpose(1, 2).contiguous().view(len(x), -1, 6, 10),
    ],
    "once_or_twice": [
        lambda m, x: m.a(y := F.max_pool2d(x.relu(), 2)) + m.b(y),
        lambda m, x: m.a(F.max_pool2d(x.relu(), 2)) + m.b(F.max_pool2d(x.relu(), 2)),
    ],
    "six_digits": [lambda m, x: F.dropout(x, 0.1 * 3), lambda m, x: F.dropout(x, 0.30000001192)],
    "order_into_a_convolution": both_orders(
        lambda m, y: m.mix(F.pad(m.slopes(m.norm(y))[:, :, 1:], (2, 0), "constant", 1))
    ),
    "order_into_a_linear_layer": [
        lambda m, x: m.flat(F.dropout(F.max_pool2d(cat(m.narrow(x), x), 2).flatten(1), 0.1, m.training)),
        lambda m, x: m.flat(F.dropout(F.max_pool2d(cat(x, m.narrow(x)), 2), 0.1, m.training).flatten(1)),
    ],
    "order_within_order": [
        lambda m, x: m.mix3(cat(m.norm(cat(m.a(x), m.b(x))), x)),
        lambda m, x: m.mix3(cat(x, m.norm(cat(m.b(x), m.a(x))))),
    ],
    "order_of_two_alike": [
        lambda m, x: m.mix(cat(y := m.a(x), x)) + m.grouped(cat(y, x)),
        lambda m, x: m.mix(cat(x, y := m.a(x))) + m.grouped(cat(y, x)),
    ],
    "order_with_repeats": [lambda m, x: m.mix3(cat(x, m.a(x), x)), lambda m, x: m.mix3(cat(m.a(x), x, x))],
}

DIFFERENT = {
    "operand_order": [
        lambda m, x: m.a(x) - m.b(x),
        lambda m, x: m.b(x) - m.a(x),
        lambda m, x: m.a(x) / m.b(x),
        lambda m, x: m.b(x) / m.a(x),
        lambda m, x: m.a(x) @ m.b(x).mT,
        lambda m, x: m.b(x) @ m.a(x).mT,
    ],
    "sharing": [
        lambda m, x: m.a(x) + m.twin(x),
        lambda m, x: m.a(x) + m.a(x),
        lambda m, x: m.a(x),
        lambda m, x: m.a(m.a(x)),
        lambda m, x: m.a(m.twin(x)),
    ],
    "order_into_groups": both_orders(lambda m, y: m.grouped(y)),
    "order_into_a_shuffle": both_orders(lambda m, y: m.mix(nn.ChannelShuffle(2)(y))),
    "order_into_a_slice": both_orders(lambda m, y: m.mix6(y[:, :6])),
    "order_into_a_sum": both_orders(lambda m, y: m.mix(y + m.norm(y))),
    "order_into_the_output": both_orders(lambda m, y: (m.mix(y), y.relu())),
    "order_past_fixed_values": both_orders(lambda m, y: m.mix(y * m.mean)),
    "order_into_shared_weights": both_orders(lambda m, y: m.mix(y) + m.mix(y.relu())),
    "padding_of_a_max_pool": [
        lambda m, x: F.max_pool2d(x, 3, 1, 1),
        lambda m, x: F.max_pool2d(nn.ZeroPad2d(1)(x), 3, 1),
    ],
    "padding_of_an_average": [
        lambda m, x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda m, x: F.avg_pool2d(x, 3, 2, 1),
        lambda m, x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda m, x: F.avg_pool2d(nn.ZeroPad2d(1)(x), 3, 2, ceil_mode=True),
    ],
    "a_layer_fed_by_zeros": [lambda m, x: x + m.a(x * 0), lambda m, x: x],
    "dropout": [
        lambda m, x: x,
        lambda m, x: F.dropout(x, 0.1),
        lambda m, x: F.dropout(x, 0.1, m.training),
        lambda m, x: F.dropout2d(x, 0.1, m.training),
        lambda m, x: F.dropout(x, 0.2, m.training),
    ],
    "dropout_twice": [lambda m, x: (y := F.dropout(x)) - y, lambda m, x: F.dropout(x) - F.dropout(x)],
    "axes": [
        lambda m, x: F.max_pool2d(x[..., :6], (3, 1), 1, (1, 0)),
        lambda m, x: F.max_pool2d(x[..., :6], (1, 3), 1, (0, 1)),
    ],
}
