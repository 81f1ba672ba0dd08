import pytest
import torch
from torch import nn
from torch.nn import functional as F

from arctext.cells.operations import DARTS_CANDIDATES
from arctext.fgatr.depthwise import by_subgrids, speed_up_depthwise
from arctext.fgatr.pointwise import by_one_matrix
from arctext.fgatr.pruning import SHAPE, mixture, prune
from arctext.fgatr.supernet import EDGES, Supernet


def norm(x, *affine):
    return F.batch_norm(x, None, None, *affine, training=True)


def halve(x, weight):
    even, odd = weight.chunk(2)
    shifted = F.pad(x[:, :, 1:, 1:], (0, 1, 0, 1))
    return norm(torch.cat([F.conv2d(x.relu(), even, stride=2), F.conv2d(shifted.relu(), odd, stride=2)], 1))


def candidate(name, x, stride, weights):
    if name == "none":
        return 0 * x[:, :, ::stride, ::stride]
    if name == "skip_connect":
        return halve(x, *weights) if stride == 2 else x
    if name == "max_pool_3x3":
        return norm(F.max_pool2d(x, 3, stride, 1))
    if name == "avg_pool_3x3":
        return norm(F.avg_pool2d(x, 3, stride, 1, count_include_pad=False))
    dilation = 2 if name.startswith("dil") else 1
    assert len(weights) == 4 // dilation
    for depthwise, pointwise in zip(weights[::2], weights[1::2]):
        x = F.conv2d(x.relu(), depthwise, None, stride, dilation * (int(name[-1]) // 2), dilation, x.shape[1])
        x, stride = norm(F.conv2d(x, pointwise)), 1
    return x


def plain_forward(net, images, shares, alive):
    """The supernet one candidate at a time, with nothing shared, on the fast one's weights."""
    x = images
    for index, layer in enumerate(net.stem):
        kernel, affine = layer.weights.values()
        x = norm(F.conv2d(x.relu() if index else x, kernel, None, 2, 1), *affine)
    older = newer = x
    for index, cell in enumerate(net.cells):
        reduces = int(index in (len(net.cells) // 3, 2 * len(net.cells) // 3))
        weights = {
            (edge, bundle.operation): [
                stacked.chunk(len(bundle.edges))[copy] for stacked in bundle.stack.weights.values()
            ]
            for bundle in cell.bundles
            for copy, edge in enumerate(bundle.edges)
        }
        states = []
        for x, layer in zip((older, newer), cell.prepare):
            (kernel,) = layer.weights.values()
            states.append(norm(F.conv2d(x.relu(), kernel)) if x.shape[2:] == newer.shape[2:] else halve(x, kernel))
        states += [0] * 4
        for edge, operation in alive[reduces].nonzero().tolist():
            source, target = EDGES[edge]
            stride = 2 if reduces and source < 2 else 1
            result = candidate(DARTS_CANDIDATES[operation], states[source], stride, weights.get((edge, operation)))
            states[target] = states[target] + shares[reduces, edge, operation] * result
        older, newer = newer, torch.cat(states[2:], 1)
    return net.head(newer.mean((2, 3)))


@pytest.mark.parametrize(("pruned", "size"), [(0, (36, 24)), (5, (28, 44))])
def test_outputs_and_gradients_are_the_plain_supernets(pruned, size):
    alpha = torch.randn(SHAPE, dtype=torch.float64, requires_grad=True)
    alive = prune(alpha, torch.ones(SHAPE, dtype=torch.bool), pruned)
    net = Supernet(alive, 3, 2, 5).double()
    images, labels = torch.randn(3, 3, *size, dtype=torch.float64), torch.tensor([0, 4, 2])
    results = []
    for scores in net(images, mixture(alpha, alive)), plain_forward(net, images, mixture(alpha, alive), alive):
        results.append((scores, *torch.autograd.grad(F.cross_entropy(scores, labels), [alpha, *net.parameters()])))
    torch.testing.assert_close(*results)
    assert (results[0][1] != 0).equal(alive)


@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(5, 1, 1), (5, 2, 1), (3, 1, 2), (5, 2, 2), (7, 3, 2)])
@pytest.mark.parametrize("size", [(9, 12), (2, 1)])
def test_fast_depthwise_layers_keep_their_function(kernel, stride, dilation, size):
    layer = nn.Conv2d(8, 8, kernel, stride, dilation * (kernel // 2), dilation, groups=8, bias=False)
    x, results = torch.randn(3, 8, *size, requires_grad=True), []
    for _ in range(2):
        results.append((y := layer(x), *torch.autograd.grad(y.sin().sum(), [x, layer.weight])))
        speed_up_depthwise(layer)
    assert type(layer) is not nn.Conv2d
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_gpus_layers_are_the_convolutions_that_they_stand_for():
    x, kernels, matrices = torch.randn(2, 6, 8, 4), torch.randn(6, 1, 5, 5), torch.randn(12, 2, 1, 1)
    torch.testing.assert_close(by_subgrids(x, kernels, 2), F.conv2d(x, kernels, None, 1, 4, 2, 6))
    torch.testing.assert_close(by_one_matrix(x, matrices, 3), F.conv2d(x, matrices, groups=3))


def test_a_pruned_supernet_inherits_what_its_survivors_computed():
    alpha, everything = torch.randn(SHAPE), torch.ones(SHAPE, dtype=torch.bool)
    alive, images = prune(alpha, everything, 3, epsilon=0.5), torch.randn(3, 3, 16, 16)
    whole, pruned = (Supernet(kept, 3, 2, 5).double() for kept in (everything, alive))
    pruned.inherit(whole.parts())
    torch.testing.assert_close(*(net(images.double(), mixture(alpha.double(), alive)) for net in (pruned, whole)))


def test_a_deeper_supernet_inherits_the_blocks_of_each_width():
    everything = torch.ones(SHAPE, dtype=torch.bool)
    shallow, deep = (Supernet(everything, blocks, 2, 5) for blocks in (3, 6))
    deep.inherit(shallow.parts())
    kernels = [[next(cell.bundles[0].parameters()) for cell in net.cells] for net in (shallow, deep)]
    assert [any(map(kernel.equal, kernels[0])) for kernel in kernels[1]] == [True, False] * 3
