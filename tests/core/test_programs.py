"""The promise, on random programs. Set ARCTEXT_PROGRAMS to try more."""

import os
import random
from collections import defaultdict

import torch

import arctext
from tests.core.programs import SIZE, Program, mutated, random_steps
from tests.core.tricky_programs import judge_all
from tests.roundtrip import round_trip

COUNT = int(os.environ.get("ARCTEXT_PROGRAMS", 150))


def text(program):
    return arctext.describe(program, input_size=SIZE).text


def assert_same_function(source, target):
    """Once the source's weights are carried over. The comparison uses nothing but the two programs."""
    for tensor in source.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.1)
    x = torch.randn(3, *SIZE, dtype=torch.float64)
    arctext.port(source.double().eval(), target.double().eval(), x)
    torch.testing.assert_close(target(x), source(x))


def test_another_spelling_keeps_the_text():
    for seed in range(COUNT):
        steps = random_steps(random.Random(seed))
        arch = round_trip(Program(steps, 0), input_size=SIZE, count=False).architecture
        for style in 1, 2:
            assert text(Program(steps, seed + style)) == arch.text, f"seed {seed}"


def test_programs_with_one_text_compute_one_function():
    by_text, rng = defaultdict(list), random.Random(0)
    for style in range(3 * COUNT):
        program = Program(random_steps(rng, most=3), style)
        by_text[text(program)].append(program)
    pairs = [
        (first, other) for first, *others in by_text.values() for other in others[:3] if other.steps != first.steps
    ]
    assert len(pairs) > 30
    for first, other in pairs:
        assert_same_function(first, other)


def test_a_mutation_changes_the_text_unless_it_leaves_the_function_alone():
    changed = 0
    for seed in range(COUNT):
        rng = random.Random(seed)
        original = Program(steps := random_steps(rng, most=7), seed)
        mutant = Program(mutated(steps, rng), seed)
        if text(mutant) == text(original):
            assert_same_function(original, mutant)
        else:
            changed += 1
    assert COUNT / 5 < changed < COUNT


def test_views_delicate_numbers_and_gradients():
    outcomes = judge_all(range(2 * COUNT))
    assert outcomes["exact"] > COUNT


def test_writes_that_reach_saved_or_repeated_values_are_refused():
    assert judge_all([3058, 4451, 6350, 9111, 9171, 9415, 9961, 12203, 12286, 15623]) == {"refused": 10}
