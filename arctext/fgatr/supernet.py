"""The search's supernet: every surviving operation on every edge, mixed by the architecture weights.

It computes what a plain DARTS supernet does, with less work:

1. `none` is never computed.
2. A node's ReLU, its subsampling and its normalised pools are computed once for all the edges that leave it.
3. The edges that enter a node through one operation run as one grouped chain, side by side in the channels.
4. An edge's architecture weight is the scale of its last normalisation.

Normalisation always uses the batch's statistics, so a supernet has no state but its parameters.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from arctext.cells.operations import DARTS_CANDIDATES, NONE, Chain, Conv, Halve, Norm, Pool, Relu, darts_chain
from arctext.cells.skeleton import Slot, slots, stems
from arctext.fgatr.depthwise import depthwise
from arctext.fgatr.gradients import poolable
from arctext.fgatr.lanes import Lanes
from arctext.fgatr.pointwise import pointwise

NODES = 4
EDGES = tuple((source, target) for target in range(2, 2 + NODES) for source in range(target))
LAYOUT = torch.channels_last

Grid = Callable[[int], Tensor]  # `_subgrid` of one tensor


class Stack(nn.Module):
    """`copies` independent instances of a chain, each reading and writing its own run of channels."""

    def __init__(self, chain: Chain, inputs: int, width: int, stride: int, copies: int = 1, affine: bool = False):
        super().__init__()
        self.chain, self.stride, self.copies = chain, stride, copies
        self.weights = nn.ParameterDict()
        for index, step in enumerate(chain):
            if isinstance(step, Conv):
                shape = (inputs, 1) if step.depthwise else (width, inputs)
                self.weights[str(index)] = _kernel(copies * shape[0], shape[1], step.height, step.width)
                inputs = shape[0]
            elif isinstance(step, Halve):
                self.weights[str(index)] = _kernel(copies * width, inputs, 1, 1)
                inputs = width
            elif isinstance(step, Norm) and affine:
                self.weights[str(index)] = torch.stack([torch.ones(width), torch.zeros(width)])

    @property
    def shifts(self) -> range:
        """Of the subgrids that the first step reads instead of its input."""
        first = self.chain[0]
        if isinstance(first, Halve):
            return range(2)
        if isinstance(first, Conv) and first.dilation == self.stride == 2:
            return range(1)
        return range(0)

    def forward(self, x: Tensor, scale: Tensor | None = None, grids: Sequence[Tensor] = ()) -> Tensor:
        """`grids` are the subgrids of `x` at `shifts`, if the caller has them."""
        for index, step in enumerate(self.chain):
            weight = self.weights.get(str(index))
            grid: Grid = grids.__getitem__ if grids and not index else partial(_subgrid, x)
            match step:
                case Relu():
                    x = x.relu_() if index else x.relu()
                case Norm() if weight is not None:
                    x = _normalise(x, weight[0], weight[1])
                case Norm():
                    x = _normalise(x, scale if index == len(self.chain) - 1 else None)
                case Conv(depthwise=True, dilation=2) if self.stride == 2:  # every tap falls on the even pixels
                    x = depthwise(grid(0), weight, 1, 1)
                case Conv(depthwise=True):
                    x = depthwise(x, weight, step.strides(self.stride)[0], step.dilation)
                case Conv(height=1, width=1):
                    x = pointwise(x, weight, self.copies)
                case Conv():
                    x = F.conv2d(x, weight, None, step.strides(self.stride), step.padding, step.dilation, self.copies)
                case Halve():
                    x = self._halve(grid, weight)
                case Pool(maximum=True):
                    x = F.max_pool2d(x, 3, self.stride, 1)
                case Pool():
                    x = F.avg_pool2d(poolable(x), 3, self.stride, 1, count_include_pad=False)
                    x = x.contiguous(memory_format=LAYOUT)
        return x

    def _halve(self, grid: Grid, weight: Tensor) -> Tensor:
        kernels = weight.unflatten(0, (self.copies, 2, -1)).unbind(1)
        halves = [pointwise(grid(shift), kernels[shift].flatten(0, 1), self.copies) for shift in (0, 1)]
        by_copy = [half.permute(0, 2, 3, 1).unflatten(3, (self.copies, -1)) for half in halves]
        return torch.cat(by_copy, 4).flatten(3).permute(0, 3, 1, 2)


def _subgrid(x: Tensor, shift: int) -> Tensor:
    """Every second pixel, from the first or the second, padded to half the size rounded up."""
    spare = 0, shift * x.shape[3] % 2, 0, shift * x.shape[2] % 2
    return F.pad(x[:, :, shift::2, shift::2], spare).contiguous(memory_format=LAYOUT)


def _kernel(*shape: int) -> Tensor:
    return nn.init.kaiming_uniform_(torch.empty(shape), a=5**0.5)  # as nn.Conv2d does


def _normalise(x: Tensor, scale: Tensor | None, shift: Tensor | None = None) -> Tensor:
    return F.batch_norm(x, None, None, scale, shift, training=True)


class Bundle(nn.Module):
    """The edges that enter one node through one learned operation at one stride."""

    def __init__(self, operation: int, edges: Sequence[int], slot: Slot) -> None:
        super().__init__()
        self.operation, self.edges, self.target = operation, edges, EDGES[edges[0]][1]
        self.sources = tuple(EDGES[edge][0] for edge in edges)
        stride = slot.stride(self.sources[0])
        chain = darts_chain(DARTS_CANDIDATES[operation], stride)
        self.stack = Stack(chain[1:], slot.width, slot.width, stride, len(edges))  # the cell applies the first ReLU

    def forward(self, scale: Tensor, rectified: Tensor, *grids: Tensor) -> Tensor:
        return self.stack(rectified, scale, grids)


class MixedCell(nn.Module):
    bundled_places: Tensor
    fixed_places: Tensor

    def __init__(self, inputs: tuple[int, int], slot: Slot, alive: Tensor) -> None:
        super().__init__()
        self.slot = slot
        self.prepare = nn.ModuleList(Stack(chain, width, slot.width, 1) for chain, width in zip(slot.prepare, inputs))
        self.fixed: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by node: edge and operation
        self.pools: dict[tuple[int, int], Stack] = {}
        learned: dict[tuple[int, int, int], list[int]] = defaultdict(list)
        for edge, operation in alive.nonzero().tolist():
            source, target = EDGES[edge]
            name, stride = DARTS_CANDIDATES[operation], slot.stride(source)
            chain = darts_chain(name, stride)
            if chain[:1] == (Relu(),):
                learned[target, operation, stride].append(edge)
            elif name != NONE:
                self.fixed[target].append((edge, operation))
                # A pool is normalised to compete on equal terms with the convolutions.
                self.pools[source, operation] = Stack((*chain, Norm()) if chain else (), 0, 0, stride)
        self.bundles = nn.ModuleList(Bundle(operation, edges, slot) for (_, operation, _), edges in learned.items())
        # Where the flattened mixture holds the weight of each bundle's edges, and of each fixed operation.
        count = len(DARTS_CANDIDATES)
        bundled = [edge * count + operation for (_, operation, _), edges in learned.items() for edge in edges]
        fixed = [edge * count + operation for node in sorted(self.fixed) for edge, operation in self.fixed[node]]
        self.register_buffer("bundled_places", torch.tensor(bundled, dtype=torch.int64), persistent=False)
        self.register_buffer("fixed_places", torch.tensor(fixed, dtype=torch.int64), persistent=False)

    def forward(self, older: Tensor, newer: Tensor, mixture: Tensor) -> Tensor:
        states = [prepare(x) for prepare, x in zip(self.prepare, (older, newer))]
        bundles, width = cast(Sequence[Bundle], self.bundles), self.slot.width
        by_channel = mixture.flatten().index_select(0, self.bundled_places)[:, None].repeat(1, width).flatten()
        scales = by_channel.split([len(bundle.edges) * width for bundle in bundles])
        shares = iter(mixture.flatten().index_select(0, self.fixed_places).to(states[0].dtype))

        # Each of these is computed once, for all the edges that need it.
        @cache
        def relu(source: int) -> Tensor:
            return states[source].relu()

        @cache
        def rectified(sources: tuple[int, ...]) -> Tensor:
            if len(sources) == 1:
                return relu(sources[0])
            return torch.cat([relu(source) for source in sources], 1)

        @cache
        def grid(sources: tuple[int, ...], shift: int) -> Tensor:
            return _subgrid(rectified(sources), shift)

        @cache
        def pooled(source: int, operation: int) -> Tensor:
            return self.pools[source, operation](states[source])

        for node in range(2, 2 + NODES):
            lanes, terms = Lanes(mixture.device), []
            for bundle, scale in zip(bundles, scales):
                if bundle.target == node:
                    inputs = rectified(bundle.sources), *(grid(bundle.sources, shift) for shift in bundle.stack.shifts)
                    terms.append((len(bundle.sources), lanes.run(bundle, scale, *inputs)))
            stride = self.slot.stride(0)
            total = torch.zeros_like(states[1].detach()[:, :, ::stride, ::stride], memory_format=LAYOUT)
            for edge, operation in self.fixed[node]:
                total = total.addcmul_(pooled(EDGES[edge][0], operation), next(shares))
            lanes.join()
            _add_bundles(total, terms)
            states.append(total)
        return torch.cat(states[2:], 1)


def _add_bundles(total: Tensor, terms: Sequence[tuple[int, Tensor]]) -> None:
    """Adds in place. Each term is a number of edges, and their results side by side in the channels."""
    by_count: dict[int, Tensor] = {}  # bundles of as many edges are added up before their edges are
    for count, term in terms:
        if count in by_count:
            by_count[count].add_(term)
        else:
            by_count[count] = term
    for count, term in by_count.items():
        parts = term.chunk(count, 1) if count > 1 else [term]
        for part in parts:
            total.add_(part)


class Supernet(nn.Module):
    """`alive` says which candidates survive, as (normal or reduction, edge, candidate); `mixture` has that shape."""

    def __init__(self, alive: Tensor, blocks: int, channels: int, classes: int) -> None:
        super().__init__()
        stem = stems(channels)["fgatr"]
        widths = [3, *(layer.width for layer in stem.layers)]
        self.stem = nn.Sequential(
            *(
                Stack(chain, inputs, width, stride, affine=True)
                for inputs, (chain, width, stride) in zip(widths, stem.layers)
            )
        )
        inputs = widths[-1], widths[-1]
        self.cells = nn.ModuleList()
        for slot in slots(stem, channels, blocks):
            self.cells.append(MixedCell(inputs, slot, alive[int(slot.reduces)]))
            inputs = inputs[1], NODES * slot.width
        self.head = nn.Linear(inputs[1], classes)

    def forward(self, images: Tensor, mixture: Tensor) -> Tensor:
        older = newer = self.stem(images.contiguous(memory_format=LAYOUT))
        for cell in cast(Sequence[MixedCell], self.cells):
            older, newer = newer, cell(older, newer, mixture[int(cell.slot.reduces)])
        return self.head(newer.mean((2, 3)))

    def parts(self) -> dict[str, Tensor]:
        """Views of the weights, named by their role, so that a deeper or a pruned supernet finds its own among them.

        A block is known by its width and by its place among the blocks of that width.
        """
        parts = {name: weight.detach() for name, weight in self.named_parameters() if not name.startswith("cells.")}
        places: Counter[int] = Counter()
        for cell in cast(Sequence[MixedCell], self.cells):
            places[cell.slot.width] += 1
            block = f"width {cell.slot.width} block {places[cell.slot.width]}"
            parts |= {f"{block} input {name}": weight.detach() for name, weight in cell.prepare.named_parameters()}
            for bundle in cast(Sequence[Bundle], cell.bundles):
                for step, stacked in bundle.stack.weights.items():
                    for source, weight in zip(bundle.sources, stacked.detach().chunk(len(bundle.sources))):
                        parts[f"{block} edge {source}-{bundle.target} candidate {bundle.operation} {step}"] = weight
        return parts

    def inherit(self, earlier: Mapping[str, Tensor]) -> None:
        """Takes every weight that another supernet's `parts` has too. Those of new blocks stay fresh."""
        for name, weight in self.parts().items():
            if name in earlier and earlier[name].shape == weight.shape:
                weight.copy_(earlier[name])
