"""Dropout. Stochastic depth is recognised in `arctext.pytorch.recording.stochastic_depth`."""

from functools import partial

from torch import Tensor
from torch.nn import functional as F

from arctext import ops
from arctext.graph.op import Attrs
from arctext.pytorch.bindings.movement import reshape, unsqueeze
from arctext.pytorch.bindings.registry import always, bind
from arctext.pytorch.recording.tracer import Tracer


def _dropout(
    drops: str, alpha: bool, t: Tracer, x: Tensor, p: float = 0.5, training: bool = True, train: bool | None = None
) -> Tensor:
    active = bool(training if train is None else train)
    if p == 0 or (t.training and not active):
        return x
    attrs: Attrs = {"rate": p, "drops": drops, "alpha": alpha, "always": active and not t.training}
    # At inference torch hands back the operand itself, and in training a new tensor.
    return t.apply(ops.DROPOUT, x, **attrs) if active else t.view(x, ops.DROPOUT, "unknown", **attrs)


def _channel_dropout(rank: int, t: Tracer, x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    if x.dim() == rank:
        return _dropout("Channels", False, t, x, p, training)
    return reshape(t, _dropout("Channels", False, t, unsqueeze(t, x, 0), p, training), x.shape)


for _name, _drops, _alpha in (
    ("dropout", "Values", False),
    ("alpha_dropout", "Values", True),
    ("feature_dropout", "Channels", False),
    ("feature_alpha_dropout", "Channels", True),
):
    bind(partial(_dropout, _drops, _alpha), _name, records=always)
bind(partial(_dropout, "Channels", False), F.dropout2d, records=always)
bind(partial(_channel_dropout, 3), F.dropout1d, records=always)
bind(partial(_channel_dropout, 5), F.dropout3d, records=always)
