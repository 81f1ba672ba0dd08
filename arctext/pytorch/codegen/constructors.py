"""Writes the expression that makes a stage's blocks: one comprehension, however many there are."""

from collections import Counter
from itertools import groupby
from typing import Any, NamedTuple

from arctext.graph.fields import round_number
from arctext.pytorch.codegen.derivations import signed
from arctext.pytorch.codegen.signature import Argument

_LONGEST_PERIOD = 6


class Instance(NamedTuple):
    """A block, as one of its class's."""

    name: str
    arguments: list[Argument]
    position: int  # in the arguments' columns


def constructor(instances: list[Instance]) -> str:
    if len(instances) == 1:
        return _call(instances)
    runs = [list(run) for _, run in groupby(instances, lambda instance: instance.name)]
    if len(runs) == 1:
        if not _only_first_differs(instances):
            return f"nn.ModuleList({_generator(instances)})"
        runs = [instances[:1], instances[1:]]
    even, odd = instances[::2], instances[1::2]
    takes_turns = len(runs) == len(instances) > 3 and _are_of_one_class(even) and _are_of_one_class(odd)
    if takes_turns:
        either = f"{_call(odd, 'i // 2')} if i % 2 else {_call(even, 'i // 2')}"
        return f"nn.ModuleList({either} for i in range({len(instances)}))"
    items = [_call(run) if len(run) == 1 else f"*({_generator(run)})" for run in runs]
    return f"nn.ModuleList([{', '.join(items)}])"


def _only_first_differs(instances: list[Instance]) -> bool:
    """Whether the first block changes the size, and the others are all alike."""
    return " if i == 0 else " in _call(instances) and _are_alike(instances[1:])


def _are_alike(instances: list[Instance]) -> bool:
    return _call(instances) == _call(instances[:1])


def _are_of_one_class(instances: list[Instance]) -> bool:
    return len({instance.name for instance in instances}) == 1


def _generator(instances: list[Instance]) -> str:
    call = _call(instances)
    index = "_" if call == _call(instances[:1]) else "i"
    return f"{call} for {index} in range({len(instances)})"


def _call(instances: list[Instance], index: str = "i") -> str:
    """The call that makes the instance at an index."""
    words = []
    for argument in sorted(instances[0].arguments, key=Argument.order):
        values = [argument.column[instance.position] for instance in instances]
        given = Counter(value for value in values if value is not None)
        if not given:
            continue
        usual = max(given, key=given.__getitem__)  # also for the blocks that do not read it
        source = _by_index([usual if value is None else value for value in values], index, argument.name)
        if argument.required:
            words.append(f"heads={source}" if argument.hint == "heads" else source)
        elif source != repr(argument.default):
            words.append(f"{argument.name}={source}")
    return f"{instances[0].name}({', '.join(words)})"


def _by_index(values: list[Any], index: str, name: str) -> str:
    """The simplest expression that gives the value at an index."""
    texts = list(map(repr, values))
    if len(set(texts)) == 1:
        return texts[0]
    factor = index if index.isidentifier() else f"({index})"
    source = ""
    if all(type(value) is int for value in values) and len(values) > 2:
        source = _equal_steps(values, factor)
    elif name.startswith("rate"):
        source = _rising_rates(values, factor)
    return source or _one_of_two(texts, index) or _lookup(texts, index)


def _equal_steps(values: list[int], index: str) -> str:
    first, step = values[0], values[1] - values[0]
    if values != [first + step * at for at in range(len(values))]:
        return ""
    return f"{first} {signed(step)} * {index}"


def _rising_rates(values: list[float], index: str) -> str:
    """Rates that grow by equal steps, to the six digits that a text has of them."""
    first, last, steps = values[0], values[-1], len(values) - 1
    if not last > first >= 0:
        return ""
    offset = round(first * steps / (last - first))
    for digits in range(7):
        divisor = round((offset + steps) / last, digits or None)
        if divisor and values == [round_number((offset + at) / divisor) for at in range(len(values))]:
            return f"({index} + {offset}) / {divisor}" if offset else f"{index} / {divisor}"
    return ""


def _one_of_two(texts: list[str], index: str) -> str:
    """For a value that only the first block has, or the last, or every second one."""
    tests = {
        f"{index} == 0": (texts[:1], texts[1:]),
        f"{index} == {len(texts) - 1}": (texts[-1:], texts[:-1]),
        f"{index} % 2 == 1": (texts[1::2], texts[::2]),
    }
    for test, (chosen, others) in tests.items():
        if len(set(chosen)) == len(set(others)) == 1:
            if chosen[0] == "True":
                return test
            if others[0] == "True":
                return test.replace("==", "!=")
            return f"{chosen[0]} if {test} else {others[0]}"
    return ""


def _lookup(texts: list[str], index: str) -> str:
    for period in range(3, min(_LONGEST_PERIOD, len(texts) // 2) + 1):
        if texts[period:] == texts[:-period]:
            return f"({', '.join(texts[:period])})[{index} % {period}]"
    return f"({', '.join(texts)})[{index}]"
