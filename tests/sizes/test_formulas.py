"""Formulas and conditions, against Python's own integers."""

import itertools
import operator
import random

import pytest

from arctext.sizes.conditions import Conditions, read_condition
from arctext.sizes.formulas import RELATIONS, Condition, terms_of
from arctext.sizes.terms import evaluate, named, read_terms, terms_text


def expression(rng, names, depth):
    if not depth:
        return rng.choice([*names, *names, str(rng.randint(1, 9))])
    left, operation = expression(rng, names, depth - 1), rng.choice(["+", "-", "*", "//", "//", "%"])
    is_plain = operation in ("//", "%") or (operation == "*" and rng.random() < 0.7)
    return f"({left}{operation}{rng.choice([2, 2, 3, 4, 7, -2]) if is_plain else expression(rng, names, depth - 1)})"


def test_the_normal_form_has_the_expressions_values_and_reads_back():
    rng = random.Random(0)
    for _ in range(600):
        source = expression(rng, "HW", rng.randint(1, 4))
        terms = read_terms(source)
        assert read_terms(terms_text(terms)) == terms, source
        for _ in range(8):
            values = {"H": rng.randint(1, 300), "W": rng.randint(1, 300)}
            assert evaluate(terms, values) == eval(source, {}, values) == eval(terms_text(terms), {}, values), source


@pytest.mark.parametrize(
    ("source", "normal"),
    [
        ("((H+2*3-7)//2+1+2-3)//2+1", "(H+3)//4"),
        ("-(-H//2)", "(H+1)//2"),
        ("(H+H%2)//2", "(H+1)//2"),
        ("H+(7-H%7)%7", "7*((H+6)//7)"),
        ("(B*H*W*8)//(2*W)", "4*B*H"),
    ],
)
def test_usual_spellings_agree(source, normal):
    assert terms_text(read_terms(source)) == normal


@pytest.mark.parametrize("names", ["H", "HW"])
def test_the_conditions_hold_exactly_where_every_decision_falls_the_same_way(names):
    """With several names, an equality may be recorded as a stronger condition on each."""
    rng = random.Random(1)
    points = [
        dict(zip(names, sizes))
        for sizes in itertools.product(range(1, 121 if len(names) == 1 else 25), repeat=len(names))
    ]
    for _ in range(150 if len(names) == 1 else 60):
        domain, decisions = Conditions(start := rng.choice(points)), []
        for _ in range(rng.randint(1, 4)):
            terms = read_terms(f"{expression(rng, names, 3)}-{expression(rng, names, 1)}")
            value = evaluate(terms, start)
            relation = rng.choice([name for name, holds in RELATIONS.items() if holds(value, 0)])
            decisions.append(Condition(terms, relation))
            domain.rely_on(decisions[-1])
        stated = [read_condition(text) for text in domain.texts()]
        for values in points:
            is_stated, is_same = (all(RELATIONS[r](evaluate(t, values), 0) for t, r in x) for x in (stated, decisions))
            assert is_same if is_stated else not (is_same and len(names) == 1), (domain.texts(), decisions, values)


def test_a_comparison_is_recorded_as_it_fell():
    domain = Conditions({"H": 50})
    height = domain.formula(named("H"))
    assert [compare(height, 30.5) for compare in (operator.gt, operator.le)] == [True, False]
    assert height // 8 < 9 and terms_of(height - height) == ()
    assert domain.texts() == ["H>=31", "H<=71"]
