"""Fuzzers for the text and input-size parsers. Every outcome must be a valid result or an ArcTextError."""

import contextlib
import math
import re
from collections import Counter

import torch

import arctext
from arctext import ops
from arctext.graph.fields import REQUIRED
from arctext.graph.shapes import at_batch
from arctext.pytorch.capture.arguments import arguments_for
from arctext.pytorch.capture.results import result_form
from arctext.sizes.input_specs import parse_input
from tests.core.golden import golden_texts

PIECES = [
    *"0 1 2 3 4 5 8 -1 0.5 1e-3 1e999 inf -inf nan 99999999999 12345701".split(),
    *"B 2B [B] [] [3] [2-B] 1-1 2-2 1-2-3 0*4 1..4".split(),
    *"Null Yes No Direct Addition Concatenation Operands Int Bool Max Avg ReLU CBA PAB".split(),
    *"(*,*) {'a'=*} <'_'=*> 'a'".split(),
    *";:#-,*()[]'\" \t\n\r\x00\x85\u2028\u0663\u00b2\u0130\ud800x", "",
]  # fmt: skip
WORDS = "Channels Batches Linear Cubic Nearest Reflect Circular Replicate Normal Cell ab,bc>ac aa>a abc>ca".split()
SMALL = 200_000
# What torch rejects because of the values that reach an operation, which no text can know.
VALUE_FAULTS = re.compile("out of (range|bounds)|ZeroDivision|negative integer powers")


def check_builds_and_runs(arch):
    assert arctext.parse(arch.text) == arch, "the text is not canonical"
    assert arctext.Architecture(arch.units) == arch
    sizes = [at_batch(math.prod(shape), 2) for node in arch.nodes for shape in (node.shape, *node.slots().values())]
    if max(sizes) > SMALL or re.search(r"\d{6}", re.sub(r"(values|scalar|value|min|max):[^;]*", "", arch.text)):
        return "parsed"
    args, kwargs = arguments_for(arch)
    outputs = []
    try:
        result_form(arctext.build(arch).eval()(*args, **kwargs), outputs)
    except (IndexError, RuntimeError) as error:
        if "between 0 and 1" in str(error) and "BinaryCrossEntropy" in arch.text:
            return "parsed"
        if VALUE_FAULTS.search(str(error)) and any(node.dtype == "Int" for node in arch.nodes):
            return "parsed"
        raise
    for output, node in zip(outputs, arch.structure.output.inputs, strict=True):
        assert output.shape == tuple(at_batch(size, 2) for size in node.shape), "the shape rule disagrees with torch"
        assert output.dtype == {"Float": torch.float32, "Int": torch.int64, "Bool": torch.bool}[node.dtype]
    return "ran"


def mutated(text, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        parts = re.split(rng.choice(["([;:\n-])", "([;:\n])", "([;\n])", "(\n)", "()"]), text)
        at = rng.randrange(len(parts))
        parts[at] = rng.choice(
            [rng.choice(PIECES), rng.choice(PIECES), rng.choice(parts), parts[at] * 2, rng.choice([*ops.OPS])]
        )
        text = "".join(parts)
    return text


def fuzz_texts(seeds, count, rng):
    """Damaged copies of valid texts."""
    return outcomes_of((mutated(rng.choice(seeds), rng) for _ in range(count)), check_builds_and_runs)


def outcomes_of(texts, check):
    """Counts the refusals, and what `check` says of each new architecture."""
    outcomes, seen = Counter(), set()
    for text in texts:
        try:
            arch = arctext.parse(text)
            outcomes["parsed" if arch in seen else check(arch)] += 1
            seen.add(arch)
        except arctext.ArcTextError as error:
            assert str(error)
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(text)
            raise
    return outcomes


def _random_attributes(op, shape, rng):
    attrs = {name: read(shape) for name, read in op.implied.items()}
    for name, kind in op.fields.items():
        for _ in range(30 if kind.default is REQUIRED or rng.random() < 0.4 else 0):
            numbers = "-".join(str(rng.choice([0, 1, 1, 2, 3])) for _ in range(rng.choice([1, 1, 2, 2, 3, 4])))
            with contextlib.suppress(ValueError):
                attrs[name] = kind.read(rng.choice([numbers, numbers, rng.choice(PIECES), rng.choice(WORDS)]))
                break
        if attrs.get(name, kind.default) is REQUIRED:
            raise arctext.ArcTextError("no value was found")
    return attrs


def fuzz_graphs(count, rng):
    """Random operations with random attributes, kept when the shape rules accept them: valid texts of every kind."""
    outcomes = Counter()
    left_out = (ops.INPUT, ops.OUTPUT, ops.SIZE)  # these graphs have no named size for a Size to hold
    choices = [op for op in ops.OPS.values() if op not in left_out for _ in range(1 + 3 * bool(op.fields))]

    def random_shape():
        sizes = [rng.choice([1, 1, 2, 3, 4, 6]) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 3, 4]))]
        return (ops.BATCH, *sizes) if rng.random() < 0.8 else tuple(sizes)

    for _ in range(count):
        size = random_shape()
        dtype = rng.choice(["Float"] * 6 + ["Int", "Bool"])
        nodes = [ops.make(ops.INPUT, size=size if ops.BATCH in size else (*size, ops.BATCH), dtype=dtype)]
        for _ in range(rng.randint(1, 12)):
            op, like = rng.choice(choices), nodes[-1].shape
            operands = [
                rng.choice([nodes[-1], *nodes]) for _ in range(rng.randint(op.operands[0], min(op.operands[1], 4)))
            ]
            shape = rng.choice(
                [random_shape(), like, tuple(rng.sample(like, len(like))), like[:2] + random_shape()[2:]]
            )
            with contextlib.suppress(arctext.ArcTextError):
                nodes.append(ops.make(op, *operands, **_random_attributes(op, shape, rng)))
        try:
            arch = arctext.Architecture.from_graph(nodes[:1], nodes[-1])
        except arctext.ArcTextError:
            outcomes["refused"] += 1
            continue
        try:
            outcomes[check_builds_and_runs(arch)] += 1
        except Exception as error:
            error.add_note(arch.text)
            raise
    return outcomes


def fuzz_sizes(count, rng):
    outcomes = Counter()
    for _ in range(count):
        try:
            spec = parse_input(mutated(rng.choice(["3x32x32", "128:int64", "(3, 224, 224)", "1*8:half"]), rng))
        except arctext.ArcTextError:
            outcomes["refused"] += 1
        else:
            assert all(isinstance(n, str) or n > 0 for n in spec.size) and parse_input(str(spec)) == spec
            outcomes["parsed"] += 1
    return outcomes


def seed_texts():
    return [text for text in golden_texts().values() if len(text) < 1500]
