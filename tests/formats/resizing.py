"""Every way to resize, read and written, against onnxruntime. Each function yields the cases that differ."""

import itertools
import math
import random
from functools import partial

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch.nn import functional as F

import arctext
from tests.formats.runtimes import runtime_session

ROUNDINGS = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
COORDINATES = "half_pixel pytorch_half_pixel asymmetric align_corners tf_half_pixel_for_nn half_pixel_symmetric".split()
KERNELS = [
    *({"mode": "nearest", "nearest_mode": rounding} for rounding in ROUNDINGS),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]
ONNX_MODES = [kernel | {"coordinate_transformation_mode": name} for kernel in KERNELS for name in COORDINATES]
ONNX_MODES += [
    {"mode": mode, "antialias": 1, "exclude_outside": excludes, "cubic_coeff_a": -0.5 if excludes else -0.75}
    | {"coordinate_transformation_mode": name}
    for mode, excludes, name in itertools.product(("linear", "cubic"), (0, 1), COORDINATES[:4])
]
TORCH_MODES = [{"mode": "nearest"}, {"mode": "nearest-exact"}]
TORCH_MODES += [
    {"mode": mode} | option
    for mode in ("bilinear", "bicubic")
    for option in ({}, {"align_corners": True}, {"antialias": True})
]
SMALL_PAIRS = list(itertools.product(range(1, 65), repeat=2))


def larger_cases(count, seed=0):
    """A size, and either the size that it gets or a factor."""
    generator = random.Random(seed)
    pairs = [(generator.randint(65, 1200), generator.randint(65, 1200)) for _ in range(count)]
    for _ in range(count):
        size = generator.choice([generator.randint(10, 64), generator.randint(65, 1200), 20 * generator.randint(1, 50)])
        pairs.append((size, round(generator.uniform(0.15, 3), generator.choice([1, 2, 2, 6]))))
    return pairs


def image(*sizes):
    return torch.rand(1, 1, *sizes, generator=torch.Generator().manual_seed(0))


def differs(expected, found, size):
    """A point's place has float32's rounding, which grows with the size. Another pixel is off by 0.3 on average."""
    if expected.shape != tuple(found.shape):
        return True
    return not np.abs(expected - found.numpy()).max() <= 5e-5 + 6e-7 * size


def saved(path, nodes, shapes, outputs, stored=(), opset=19):
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    graph = helper.make_graph(nodes, "resizing", inputs, outputs, stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), path)
    return path


def _in_groups(cases):
    """One network takes many cases, since each network has a cost of its own."""
    return (cases[start : start + 64] for start in range(0, len(cases), 64))


def _differing(path, module, cases):
    inputs = [image(2, size) for size, _ in cases]
    session = runtime_session(path)
    expected = session.run(None, {x.name: value.numpy() for x, value in zip(session.get_inputs(), inputs)})
    found = module(*inputs)
    found = found if isinstance(found, tuple) else [found]
    return [case for case, a, b in zip(cases, expected, found, strict=True) if differs(a, b, case[0])]


def misread(path, attrs, cases):
    for group in _in_groups(cases):
        nodes, stored = [], []
        for at, (_, target) in enumerate(group):
            is_factor = isinstance(target, float)
            values = np.float32([1, 1, 1, target]) if is_factor else np.int64([1, 1, 2, target])
            stored.append(onnx.numpy_helper.from_array(values, f"t{at}"))
            operands = [f"x{at}", "", f"t{at}"] if is_factor else [f"x{at}", "", "", f"t{at}"]
            nodes.append(helper.make_node("Resize", operands, [f"y{at}"], **attrs))
        shapes = {f"x{at}": [1, 1, 2, size] for at, (size, _) in enumerate(group)}
        saved(path, nodes, shapes, [node.output[0] for node in nodes], stored)
        yield from _differing(path, arctext.build(arctext.load(path)), group)


def _each_resized(options, cases, *inputs):
    targets = [{"scale_factor": (1, n)} if isinstance(n, float) else {"size": (2, n)} for _, n in cases]
    return tuple(F.interpolate(x, **target, **options) for x, target in zip(inputs, targets))


def miswritten(path, options, cases):
    for group in _in_groups(cases):
        model = partial(_each_resized, options, group)
        arctext.export(arctext.describe(model, tuple(image(2, size) for size, _ in group)), path)
        yield from _differing(path, model, group)


def needs_one_size(attrs):
    """onnxruntime finds these pixels in float64, which a text does not have."""
    return attrs["mode"] == "nearest" and attrs["coordinate_transformation_mode"] == "half_pixel_symmetric"


def _differing_at_free_sizes(path, module, cases):
    session = runtime_session(path)
    for case in cases:
        inputs = [image(*sizes) for sizes in case]
        (expected,) = session.run(None, {x.name: value.numpy() for x, value in zip(session.get_inputs(), inputs)})
        if differs(expected, module(*inputs), max(case[0])):
            yield case


def _like_another(pairs):
    """The heights run through the pairs one way, and the widths the other, while the images stay small."""
    pairs = [pair for pair in pairs if isinstance(pair[1], int)]
    cases = [((size, 3), (count, 2)) for size, count in pairs[::2]]
    return cases + [((1, size), (4, count)) for size, count in pairs[1::2]]


def _by_factor(factor, sizes, options):
    """torch's own antialiasing is at fault where the result is one pixel wide: it repeats the first row."""
    least = math.ceil(1 / factor)
    widths = [size for size in sizes if size * factor >= 1 + bool(options.get("antialias"))]
    return [((height, width),) for width in widths for height in (least, least + 1, least + 130)]


def misread_at_free_sizes(path, attrs, pairs):
    nodes = [
        helper.make_node("Shape", ["like"], ["sizes"]),
        helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], **attrs),
    ]
    saved(path, nodes, {"x": ["n", 1, "a", "b"], "like": ["n", 1, "c", "d"]}, ["y"])
    arch = arctext.load(path)
    yield from (condition for condition in arch.conditions if not condition.endswith(">=1"))
    yield from _differing_at_free_sizes(path, arctext.build(arch), _like_another(pairs))


def misread_by_factor(path, attrs, factor, sizes):
    stored = [onnx.numpy_helper.from_array(np.float32([1, 1, factor, factor]), "scales")]
    nodes = [helper.make_node("Resize", ["x", "", "scales"], ["y"], **attrs)]
    arch = arctext.load(saved(path, nodes, {"x": ["n", 1, "a", "b"]}, ["y"], stored))
    yield from (condition for condition in arch.conditions if condition[1:] != f">={math.ceil(1 / factor)}")
    yield from _differing_at_free_sizes(path, arctext.build(arch), _by_factor(factor, sizes, attrs))


def miswritten_at_free_sizes(path, options, pairs):
    def model(x, like):
        return F.interpolate(x, like.shape[2:], **options)

    arctext.export(arctext.describe(model, input_size=[(1, "H", "W"), (1, "M", "N")]), path)
    yield from _differing_at_free_sizes(path, model, _like_another(pairs))


def miswritten_by_factor(path, options, factor, sizes):
    model = partial(F.interpolate, scale_factor=factor, **options)
    arctext.export(arctext.describe(model, input_size=(1, "H", "W")), path)
    yield from _differing_at_free_sizes(path, model, _by_factor(factor, sizes, options))
