"""Tensors of a model that share memory, as after `decoder.weight = nn.Parameter(encoder.weight.t())`."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations

import torch
from torch import Tensor

from arctext.errors import UnsupportedError
from arctext.graph.node import Node
from arctext.graph.rewrite import Builder
from arctext.ops import PERMUTE
from arctext.rules.strided import View, coalesced, materialised


def storage_groups(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    """The tensors that lie in one storage with another. They need not overlap there."""
    strided = [tensor for tensor in tensors if tensor.layout is torch.strided]
    storages = list(map(torch._C._storage_id, strided))  # type: ignore[attr-defined]
    if len(set(storages)) == len(storages):
        return []
    groups: dict[int, dict[int, Tensor]] = defaultdict(dict)
    for storage, tensor in zip(storages, strided):
        groups[storage][id(tensor)] = tensor
    return [list(group.values()) for group in groups.values() if len(group) > 1]


def find_aliases(groups: list[list[Tensor]], names: dict[int, str]) -> dict[int, Tensor]:
    """By the id of each tensor that is a view of a learned one, the tensor that holds its values.

    `groups` are from `storage_groups`.
    Of two that hold the same values, the one in row-major order is taken as the holder, or else the first.
    """
    holders: dict[int, Tensor] = {}
    for group in groups:
        learned = [x for x in group if id(x) in names and x.numel()]
        learned.sort(key=lambda x: (-x.numel(), not x.is_contiguous()))
        roots: list[Tensor] = []
        for tensor in *learned, *(x for x in group if id(x) not in names and x.numel()):
            if (root := next((x for x in roots if _covers(x, tensor)), None)) is not None:
                holders[id(tensor)] = root
            elif id(tensor) in names:
                roots.append(tensor)
        for first, second in combinations(roots, 2):
            if _overlap(first, second):
                pair = f"{names[id(first)]} and {names[id(second)]}"
                raise UnsupportedError(f"cannot describe the model: {pair} share some of their memory, but not all")
    return holders


def view_of(root: Tensor, node: Node, alias: Tensor) -> Node:
    """The node of an alias, from that of its holder."""
    build, order = Builder({}), sorted(range(root.dim()), key=lambda axis: -root.stride()[axis])
    if not root.is_contiguous():
        node = build.make(PERMUTE, node, axes=tuple(order))
    pieces = coalesced(zip(alias.shape, alias.stride()))
    return materialised(build, View(node, tuple(alias.shape), pieces, _span(alias)[0] - _span(root)[0]))


def _span(tensor: Tensor) -> tuple[int, int]:
    first = int(tensor.storage_offset())
    return first, first + 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))


def _covers(root: Tensor, tensor: Tensor) -> bool:
    (start, stop), (first, last) = _span(root), _span(tensor)
    return root.dtype == tensor.dtype and stop - start == root.numel() and start <= first and last <= stop


def _overlap(first: Tensor, second: Tensor) -> bool:
    (start, stop), (begin, end) = _span(first), _span(second)
    if stop <= begin or end <= start:
        return False
    taken = torch.zeros(max(stop, end), dtype=torch.bool)
    taken.as_strided(first.shape, first.stride(), start).fill_(True)
    return bool(taken.as_strided(second.shape, second.stride(), begin).any())
