"""Which outputs of two networks stand for each other, where both give them names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from arctext.architecture import Architecture
from arctext.graph.rewrite import Builder, RuleSet
from arctext.ops import OUTPUT, Node, forms

Path = tuple[forms.Key, ...]


def output_paths(arch: Architecture) -> list[Path]:
    """For each output, the keys and positions that lead to it in the result."""
    return list(_paths(forms.read_form(arch.structure.output.attrs["form"]), ()))


def _paths(form: Any, path: Path) -> Iterator[Path]:
    if form is forms.TENSOR:
        yield path
    elif isinstance(form, forms.Container):
        keys: Sequence[forms.Key] = [str(key) for key in form.keys] or range(len(form.items))
        for key, item in zip(keys, form.items):
            yield from _paths(item, (*path, key))


def output_name(path: Path) -> str:
    return ".".join(map(str, path)) or "0"


def namesakes(first: Architecture, second: Architecture) -> dict[int, int]:
    """For each output of the second network that the first has under the same key: its place in the first."""
    found: dict[int, int] = {}
    for name_of in _whole_name, _last_name:
        ours, theirs = ([name_of(path) for path in output_paths(arch)] for arch in (first, second))
        counts = Counter(ours) + Counter(theirs)
        for place, name in enumerate(theirs):
            if name and name in ours and counts[name] == 2 and ours.index(name) not in found.values():
                found.setdefault(place, ours.index(name))
    return found


def _whole_name(path: Path) -> Path:
    return path if any(isinstance(key, str) for key in path) else ()


def _last_name(path: Path) -> Path:
    """The innermost key, with the positions after it."""
    places = [place for place, key in enumerate(path) if isinstance(key, str)]
    return path[places[-1] :] if places else ()


def in_order_of(first: Architecture, second: Architecture) -> RuleSet:
    """A rule that gives the second network's outputs in the order in which the first has their keys."""
    known, output = namesakes(first, second), second.structure.output
    if all(place == other for place, other in known.items()):
        return RuleSet()
    others = (place for place in range(len(output_paths(first)) + len(output.inputs)) if place not in known.values())
    wanted = [known[place] if place in known else next(others) for place in range(len(output.inputs))]
    order = sorted(range(len(wanted)), key=wanted.__getitem__)

    def by_key(build: Builder, node: Node) -> Node | None:
        """{"b": y, "a": x} -> (x, y)"""
        if node.attrs != output.attrs:
            return None
        form = forms.form_text(forms.Container("(", (), (forms.TENSOR,) * len(order)))
        return build.make(OUTPUT, *[node.inputs[place] for place in order], form=form)

    return RuleSet({OUTPUT: [by_key]})
