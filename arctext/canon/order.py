"""The ordering engine: the paper's Algorithm 2, without listing paths and without its random pick."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha224
from typing import Any

from arctext.canon.labelling import Edges, label

# For a vertex: the label of the edge from each predecessor. Labels must be comparable with each other.
EdgeLabels = Callable[[int], Mapping[int, Any]]
Reach = tuple[int, bytes]  # a path's length and its chained SHA-224

_NO_PATH: Reach = (0, bytes(28))


def order(
    labels: Sequence[str], predecessors: Sequence[Sequence[int]], edge_labels: EdgeLabels | None = None
) -> list[int]:
    """The vertices of a labelled DAG in canonical order.

    Vertices are 0..n-1, each after its predecessors. Without `edge_labels`, an edge's label is how often it is listed.
    """
    vertices = range(len(labels))
    names = [name.encode() for name in labels]
    successors: list[list[int]] = [[] for _ in vertices]
    for vertex in vertices:
        for source in predecessors[vertex]:
            successors[source].append(vertex)
    # A vertex's key is the length and the digests of the best path through it.
    prefix = _best_paths(vertices, names, predecessors)
    suffix = _best_paths(reversed(vertices), names, successors)
    keys = [(up[0] + down[0], up[1], down[1]) for up, down in zip(prefix, suffix)]
    rank: Sequence[Any] = keys
    if len(set(keys)) < len(keys):
        rank = _break_ties(keys, edge_labels or (lambda vertex: Counter(predecessors[vertex])))

    numbered: list[int] = []
    sinks: list[int] = []
    done = [False] * len(labels)
    for start in sorted(vertices, key=rank.__getitem__, reverse=True):
        if done[start]:
            continue
        # The best path through the start: upwards, then downwards, each as far as the first numbered vertex.
        done[start] = True
        path = [start]
        for neighbours, reach in (predecessors, prefix), (successors, suffix):
            path.reverse()
            choices = neighbours[start]
            while choices:
                step = choices[0]
                for other in choices:
                    if other != step and (reach[other], rank[other]) > (reach[step], rank[step]):
                        step = other
                if done[step]:
                    break
                done[step] = True
                path.append(step)
                choices = neighbours[step]
        if not successors[path[-1]]:  # sinks are numbered last
            sinks.append(path.pop())
        numbered += path
    return numbered + sinks


def _best_paths(sweep: Iterable[int], names: list[bytes], earlier: Sequence[Sequence[int]]) -> list[Reach]:
    """For each vertex, the longest path that arrives at it; of several, the one with the largest digest."""
    reach = [_NO_PATH] * len(names)
    for vertex in sweep:
        best = _NO_PATH
        for other in earlier[vertex]:
            if reach[other] > best:
                best = reach[other]
        reach[vertex] = best[0] + 1, sha224(best[1] + names[vertex]).digest()
    return reach


def _break_ties(keys: Sequence[Any], edge_labels: EdgeLabels) -> list[tuple[Any, int]]:
    """Extends the keys to distinct ones, by labelling the graph on the vertices that share a key."""
    counts = Counter(keys)
    anchors: dict[int, list[Any]] = {vertex: [] for vertex, key in enumerate(keys) if counts[key] > 1}
    inner = []
    for vertex in range(len(keys)):
        for source, kind in edge_labels(vertex).items():
            if vertex in anchors and source in anchors:
                inner.append((source, vertex, kind))
            elif vertex in anchors:
                anchors[vertex].append((keys[source], kind))
            elif source in anchors:
                anchors[source].append((keys[vertex], kind))
    signatures = {vertex: (keys[vertex], *sorted(links)) for vertex, links in anchors.items()}
    if inner:
        colours = _ranks(signatures.values())
        kinds = _ranks(kind for _, _, kind in inner)
        edges: Edges = {vertex: {} for vertex in anchors}
        for source, vertex, kind in inner:  # the keys imply each edge's direction
            edges[source][vertex] = edges[vertex][source] = kinds[kind]
        tied = label({vertex: colours[signature] for vertex, signature in signatures.items()}, edges)
    else:
        tied = sorted(signatures, key=signatures.__getitem__)
    position = {vertex: index for index, vertex in enumerate(tied)}
    return [(key, position.get(vertex, 0)) for vertex, key in enumerate(keys)]


def _ranks(values: Iterable[Any]) -> dict[Any, int]:
    return {value: rank for rank, value in enumerate(sorted(set(values)))}
