"""Losses, spelt in the operations that a text has."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from arctext import ops
from arctext.graph.shapes import require
from arctext.pytorch.bindings.registry import bind
from arctext.pytorch.recording.tracer import Tracer


def _reduction(size_average: Any, reduce: Any, reduction: str) -> str:
    """torch's two old flags take precedence, if either is given."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is False:
        return "none"
    return "sum" if size_average is False else "mean"


def _loss(target: Any) -> Any:
    """Binds a function that gives each element's loss, or those and the weights by whose sum their mean is taken."""

    def register(each: Any) -> Any:
        def record(
            t: Tracer, *args: Any, size_average: Any = None, reduce: Any = None, reduction: str = "mean", **options: Any
        ) -> Tensor:
            reduction = _reduction(size_average, reduce, reduction)
            with t:
                found = each(*args, **options)
                losses, weights = found if isinstance(found, tuple) else (found, None)
                if reduction == "batchmean":
                    return losses.reshape(len(losses), -1).sum(1).mean() if losses.dim() else losses
                if reduction == "mean":
                    return losses.mean() if weights is None else losses.sum() / weights.sum()
                return {"none": losses, "sum": losses.sum()}[reduction]

        bind(record, target)
        return each

    return register


def _weighted(losses: Tensor, weight: Tensor | None) -> Any:
    return losses if weight is None else (losses * weight, weight)


@_loss(F.mse_loss)
def _squared_error(x: Tensor, target: Tensor, weight: Any = None) -> Any:
    return _weighted((x - target) ** 2, weight)


@_loss(F.l1_loss)
def _absolute_error(x: Tensor, target: Tensor, weight: Any = None) -> Any:
    return _weighted((x - target).abs(), weight)


@_loss(F.huber_loss)
def _huber(x: Tensor, target: Tensor, delta: float = 1.0, weight: Any = None) -> Tensor:
    distance = (x - target).abs()
    near = distance.clamp(max=delta)
    losses = near * (distance - near * 0.5)
    return losses if weight is None else losses * weight


@_loss(F.smooth_l1_loss)
def _smooth_absolute_error(x: Tensor, target: Tensor, beta: float = 1.0) -> Tensor:
    return _huber(x, target, beta) / beta if beta else (x - target).abs()


def _binary_term(x: Tensor, target: Tensor) -> Tensor:
    """Reaches the tracer as a torch function would."""
    return torch.overrides.handle_torch_function(_binary_term, (x, target), x, target)


bind(lambda t, x, target: t.apply(ops.BINARY_CROSS_ENTROPY, x, target), _binary_term)


@_loss(F.binary_cross_entropy)
def _binary(x: Tensor, target: Tensor, weight: Any = None) -> Tensor:
    return _binary_term(x, target) if weight is None else _binary_term(x, target) * weight


@_loss(F.binary_cross_entropy_with_logits)
def _binary_with_logits(x: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None) -> Tensor:
    positive = F.logsigmoid(x) if pos_weight is None else F.logsigmoid(x) * ((pos_weight - 1) * target + 1)
    losses = (1 - target) * x - positive
    return losses if weight is None else losses * weight


def _along_classes(weight: Tensor | None, x: Tensor) -> Any:
    return 1 if weight is None else weight.view(-1, *(1,) * max(0, x.dim() - 2))


@_loss(F.nll_loss)
def _negative_likelihood(
    x: Tensor, target: Tensor, weight: Any = None, ignore_index: int = -100
) -> tuple[Tensor, Tensor]:
    axis, is_ignored = int(x.dim() > 1), target == ignore_index
    classes = target.masked_fill(is_ignored, 0)
    weights = (~is_ignored).to(x.dtype) * (1 if weight is None else weight[classes])
    picked = x.gather(axis, classes.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :])).squeeze(axis)
    return -(picked * weights).masked_fill(is_ignored, 0), weights


@_loss(F.cross_entropy)
def _cross_entropy(
    x: Tensor, target: Tensor, weight: Any = None, ignore_index: int = -100, label_smoothing: float = 0.0
) -> Any:
    axis = int(x.dim() > 1)
    logs, spread = x.log_softmax(axis), label_smoothing / x.shape[axis]
    if target.is_floating_point():
        return -(logs * (target * (1 - label_smoothing) + spread) * _along_classes(weight, x)).sum(axis)
    losses, weights = _negative_likelihood(logs, target, weight, ignore_index)
    if label_smoothing:
        others = (logs * _along_classes(weight, x)).sum(axis).masked_fill(target == ignore_index, 0)
        losses = losses * (1 - label_smoothing) - others * spread
    return losses, weights


@_loss(F.kl_div)
def _divergence(x: Tensor, target: Tensor, log_target: bool = False) -> Tensor:
    return target.exp() * (target - x) if log_target else torch.xlogy(target, target) - target * x


@_loss(F.soft_margin_loss)
def _soft_margin(x: Tensor, target: Tensor) -> Tensor:
    return -F.logsigmoid(x * target)


@_loss(F.multilabel_soft_margin_loss)
def _multilabel_soft_margin(x: Tensor, target: Tensor, weight: Any = None) -> Tensor:
    return _binary_with_logits(x, target, weight).mean(-1)


@_loss(F.margin_ranking_loss)
def _ranking(input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0) -> Tensor:
    return (margin - target * (input1 - input2)).relu()


@_loss(F.hinge_embedding_loss)
def _hinge(x: Tensor, target: Tensor, margin: float = 1.0) -> Tensor:
    return (margin - x).relu().masked_fill(target == 1, 0) + x.masked_fill(target == -1, 0)


@_loss(F.cosine_embedding_loss)
def _cosine(input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0) -> Tensor:
    lengths = [(x**2).sum(-1) + 1e-12 for x in (input1, input2)]
    cosine = (input1 * input2).sum(-1) / (lengths[0] * lengths[1]).sqrt()
    return (1 - cosine).where(target == 1, 0) + (cosine - margin).relu().where(target == -1, 0)


@_loss(F.triplet_margin_loss)
def _triplet(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
) -> Tensor:
    far = F.pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = torch.minimum(far, F.pairwise_distance(positive, negative, p, eps))
    return (margin + F.pairwise_distance(anchor, positive, p, eps) - far).relu()


@_loss(F.poisson_nll_loss)
def _poisson(x: Tensor, target: Tensor, log_input: bool = True, full: bool = False, eps: float = 1e-8) -> Tensor:
    require(not full, "its Stirling term is not described")
    return x.exp() - target * x if log_input else x - target * (x + eps).log()
