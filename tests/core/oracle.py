"""torch's own samples of operations and modules as an oracle: outputs, gradients, and writes through views."""

import copy
import itertools
import warnings
from collections import Counter

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import arctext
from arctext.learned.evaluation import evaluate
from arctext.learned.slots import held_weights, slot_weights
from arctext.pytorch.capture.describe import capture
from arctext.pytorch.steady import Steady

SAMPLES = 40
WAYS = ("parameters", "inputs", "result written", "operand written")
UNINITIALISED = ("empty", "new_empty", "resize_", "resize_as_")  # what they return is leftover memory


class Call(nn.Module):
    """One call as a network. Its first input only carries the batch; the others have none."""

    def __init__(self, function, arguments, way):
        super().__init__()
        self.function, self.way = function, way
        self.leaves, self.tree = tree_flatten(arguments)
        self.learned, self.inputs = nn.ParameterDict(), {}
        for at, leaf in enumerate(self.leaves):
            if isinstance(leaf, torch.Tensor) and way != "parameters":
                self.inputs[at] = leaf.detach().clone()
            elif isinstance(leaf, torch.Tensor) and leaf.is_floating_point():
                self.learned[str(at)] = nn.Parameter(leaf.detach().clone())

    def forward(self, batch, *inputs):
        given = {int(at): x for at, x in self.learned.items()} | {at: x.clone() for at, x in zip(self.inputs, inputs)}
        args, kwargs = tree_unflatten([given.get(at, leaf) for at, leaf in enumerate(self.leaves)], self.tree)
        results = [x for x in tree_leaves(self.function(*args, **kwargs)) if isinstance(x, torch.Tensor)]
        if self.way.endswith("written"):
            written = results if self.way == "result written" else list(given.values())
            for tensor in written[:1]:
                tensor.mul_(3) if tensor.is_floating_point() else tensor.zero_()
            results += given.values()
        return batch, *results


def same(expected, actual):
    if expected.shape != actual.shape or expected.is_floating_point() != actual.is_floating_point():
        return False
    expected, actual = expected.detach().double(), actual.detach().double()
    largest = max(
        [1.0, *expected[expected.isfinite()].abs().topk(min(1, int(expected.isfinite().sum()))).values.tolist()]
    )
    return torch.allclose(expected, actual, rtol=1e-4, atol=1e-4 * min(largest, 1e3), equal_nan=True)


def run(model, inputs, differentiate):
    """The outputs, and the gradient of a fixed random sum of them for each input and parameter, if torch has one."""
    inputs = [x.clone().requires_grad_(differentiate and x.is_floating_point()) for x in inputs]
    with Steady():
        outputs = model(*inputs)
    if not differentiate:
        return outputs, None
    generator, wanted = torch.Generator().manual_seed(0), [x for x in (*inputs, *model.parameters()) if x.requires_grad]
    total = sum((x * torch.rand(x.shape, generator=generator)).sum() for x in outputs)
    found = dict(zip(wanted, (x.to_dense() for x in torch.autograd.grad(total, wanted, materialize_grads=True))))
    return outputs, found | dict(enumerate(found[x] for x in inputs if x.requires_grad))


def compare(model):
    """ "exact", "refused", "other outputs" or "other gradients"; None if torch itself rejects the call."""
    inputs = [torch.ones(2), *model.inputs.values()]
    for differentiate in not model.way.endswith("written"), False:
        try:
            expected, gradients = run(model, inputs, differentiate)
            break
        except Exception:
            expected = None
    if expected is None or len(expected) == 1:
        return None
    try:
        captured = capture(model, (inputs[0], *(arctext.with_batch_axis(x, None) for x in inputs[1:])))
    except arctext.ArcTextError:
        return "refused"
    rebuilt = arctext.build(arctext.parse(captured.architecture.text), held_weights(captured)).eval()
    actual, found = run(rebuilt, inputs, gradients is not None)
    if len(actual) != len(expected) or not all(map(same, expected, actual)):
        return "other outputs"
    if gradients is None:
        return "exact"
    pairs = [(gradients[key], found[key]) for key in gradients if type(key) is int]
    for key, parameter in rebuilt.named_parameters():
        pairs.append((evaluate(slot_weights(captured)[key], gradients.get), found[parameter]))
    # Where torch's own gradient is not a number, any answer is as good.
    return (
        "exact" if all(same(a.nan_to_num(0, 0, 0), b.where(a.isfinite(), 0)) for a, b in pairs) else "other gradients"
    )


def outcome(function, arguments, way):
    try:
        verdict = compare(Call(function, arguments, way).eval())
        if verdict == "other gradients":  # at a tie or a kink there are several true ones, so step off it
            nudged = tree_map_only(
                torch.Tensor, lambda x: x + 1e-2 * torch.rand_like(x) if x.is_floating_point() else x, arguments
            )
            verdict = "exact" if compare(Call(function, nudged, way).eval()) == "exact" else verdict
    except Exception as error:
        return f"crash: {error!r:.150}"
    return verdict


def operation_samples(info):
    for sample in itertools.islice(info.sample_inputs("cpu", torch.float32), SAMPLES):
        for way in WAYS:
            yield info.op, ((sample.input, *sample.args), sample.kwargs), way


def module_samples(info):
    samples = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=False, training=False)
    for sample in samples[:SAMPLES]:
        if sample.forward_input:
            module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
            for way in WAYS[:2]:
                yield copy.deepcopy(module), (sample.forward_input.args, sample.forward_input.kwargs), way


def entries():
    """Each name with the function that lists its samples."""
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    for info in op_db:
        if torch.float32 in info.supported_dtypes("cpu") and not info.name.startswith(UNINITIALISED):
            yield info.full_name, lambda info=info: operation_samples(info)
    for info in module_db:
        yield info.name, lambda info=info: module_samples(info)


def judge(chosen=lambda index, name: True):
    """How often each outcome came in each way, and the faults."""
    counts, faults = Counter(), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for index, (name, samples) in enumerate(entries()):
            torch.manual_seed(0)
            for function, arguments, way in samples() if chosen(index, name) else ():
                if verdict := outcome(function, arguments, way):
                    counts[way, verdict.partition(":")[0]] += 1
                    if verdict not in ("exact", "refused"):
                        shown = tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}"[6:], arguments)
                        faults.append(f"{name}, {way}: {verdict}: {shown}")
    return counts, faults
