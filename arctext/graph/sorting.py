"""The one topological sort."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)
Sources = Callable[[Any], Sequence[Any]]


def topological(roots: Iterable[Vertex], sources: Sources = attrgetter("inputs")) -> list[Vertex]:
    """The roots and all that they are computed from, each after its sources. By default, the vertices are nodes.

    The walk is depth first, so a vertex stands close to its first user. On a graph that may have a cycle, ask
    `find_cycle` whether the order holds.
    """
    order: list[Vertex] = []
    finished: dict[Vertex, bool] = {}
    stack = list(roots)[::-1]
    while stack:
        vertex = stack.pop()
        if vertex not in finished:
            finished[vertex] = False
            stack.append(vertex)
            stack += sources(vertex)[::-1]
        elif not finished[vertex]:
            finished[vertex] = True
            order.append(vertex)
    return order


def find_cycle(order: list[Vertex], sources: Sources) -> list[Vertex]:
    """For what `topological` gave: a cycle along the edges, with its first vertex repeated last, or an empty list."""
    sound: set[Vertex] = set()
    for vertex in order:
        if sound.issuperset(sources(vertex)):
            sound.add(vertex)
    if len(sound) == len(order):
        return []
    walked: dict[Vertex, None] = {}
    vertex = next(vertex for vertex in order if vertex not in sound)
    while vertex not in walked:
        walked[vertex] = None
        vertex = next(source for source in sources(vertex) if source not in sound)
    path = list(walked)
    return [vertex, *reversed(path[path.index(vertex) :])]
