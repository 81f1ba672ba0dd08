"""Writes the expression that makes a stage's blocks: one comprehension, however many there are."""

from collections import Counter
from itertools import groupby
from typing import Any, NamedTuple

from arctext.graph.fields import round_number
from arctext.pytorch.codegen.signature import Argument

_LONGEST_PERIOD = 6


class Instance(NamedTuple):
    """A block, as one of its class's."""

    name: str
    arguments: list[Argument]
    place: int  # its place in the arguments' columns


def constructor(instances: list[Instance]) -> str:
    if len(instances) == 1:
        return _call(instances)
    runs = [list(run) for _, run in groupby(instances, lambda instance: instance.name)]
    if len(runs) == 1 and " if i == 0 else " in _call(instances) and _call(instances[1:]) == _call(instances[1:2]):
        runs = [instances[:1], instances[1:]]  # the first block changes the size, and the others are all alike
    if len(runs) == 1:
        return f"nn.ModuleList({_generator(instances)})"
    even, odd = instances[::2], instances[1::2]
    if len(runs) == len(instances) > 3 and all(len({x.name for x in half}) == 1 for half in (even, odd)):
        either = f"{_call(odd, 'i // 2')} if i % 2 else {_call(even, 'i // 2')}"
        return f"nn.ModuleList({either} for i in range({len(instances)}))"
    return f"nn.ModuleList([{', '.join(_call(run) if len(run) == 1 else f'*({_generator(run)})' for run in runs)}])"


def _generator(instances: list[Instance]) -> str:
    call = _call(instances)
    return f"{call} for {'_' if call == _call(instances[:1]) else 'i'} in range({len(instances)})"


def _call(instances: list[Instance], index: str = "i") -> str:
    """The call that makes the instance at an index."""
    words = []
    for argument in sorted(instances[0].arguments, key=lambda argument: not argument.required):
        values = [argument.column[instance.place] for instance in instances]
        usual = Counter(value for value in values if value is not None).most_common(1)
        source = _by_index([usual[0][0] if x is None else x for x in values], index, argument.name) if usual else ""
        if argument.required:
            words.append(f"heads={source}" if argument.hint == "heads" else source)
        elif source and source != repr(argument.default):
            words.append(f"{argument.name}={source}")
    return f"{instances[0].name}({', '.join(words)})"


def _by_index(values: list[Any], i: str, name: str) -> str:
    texts, last = list(map(repr, values)), len(values) - 1
    if len(set(texts)) == 1:
        return texts[0]
    if progression := _progression(values, i if i.isidentifier() else f"({i})", name.startswith("rate")):
        return progression
    tests = {f"{i} == 0": [0], f"{i} == {last}": [last], f"{i} % 2 == 1": list(range(1, last + 1, 2))}
    for test, places in tests.items():
        chosen, others = {texts[index] for index in places}, {texts[x] for x in set(range(last + 1)) - set(places)}
        if len(chosen) == len(others) == 1:
            yes, no = chosen.pop(), others.pop()
            return test if yes == "True" else test.replace("==", "!=") if no == "True" else f"{yes} if {test} else {no}"
    for period in range(3, min(_LONGEST_PERIOD, len(texts) // 2) + 1):
        if texts[period:] == texts[:-period]:
            return f"({', '.join(texts[:period])})[{i} % {period}]"
    return f"({', '.join(texts)})[{i}]"


def _progression(values: list[Any], i: str, is_rate: bool) -> str:
    """Widths that grow by equal steps, or rates that do so to the six digits that a text has of them."""
    first, step = values[0], 0
    if all(type(value) is int for value in values) and len(values) > 2:
        step = values[1] - first
        if values == [first + step * index for index in range(len(values))]:
            return f"{first} {'+-'[step < 0]} {abs(step)} * {i}"
    elif is_rate and values[-1] > first >= 0:
        offset = round(first * (len(values) - 1) / (values[-1] - first))
        for digits in range(7):
            divisor = round((offset + len(values) - 1) / values[-1], digits or None)
            if divisor and values == [round_number((offset + index) / divisor) for index in range(len(values))]:
                return f"({i} + {offset}) / {divisor}" if offset else f"{i} / {divisor}"
    return ""
