"""A cell's labelled DAG on plain lists, and its canonical lines. Labels are held as JSON text."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from arctext import limits
from arctext.canon.order import order
from arctext.errors import ArcTextError

MAX_VERTICES = 1_000
NO_LABEL = "null"

_NUMBER = r"\s*(\d{1,9})\s*"
_LINE_START = re.compile(rf"id\s*:{_NUMBER};\s*label\s*:\s*", re.IGNORECASE)
_LINKS_START = re.compile(r"\s*;\s*connect_to\s*:\s*(null)?", re.IGNORECASE)
_LINK = re.compile(rf"[-,]?{_NUMBER}(=\s*)?")
_read_json = json.JSONDecoder().raw_decode


def label(value: Any) -> str:
    try:
        return json.dumps(value, sort_keys=True, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ArcTextError(f"a label must be a string, a number, or a list or dict of them: {error}") from None


class Graph(NamedTuple):
    """Each vertex comes after its `sources`. `edge_labels`, unless no edge has one, runs parallel to `sources`."""

    labels: list[str]
    sources: list[list[int]]
    edge_labels: list[list[str]] | None = None

    @classmethod
    def from_edges(cls, labels: Mapping[Any, str], edges: Iterable[tuple[Hashable, Hashable, str]]) -> "Graph":
        limits.check(len(labels), MAX_VERTICES, "vertices in a cell")
        entering: dict[Hashable, list[tuple[Hashable, str]]] = {vertex: [] for vertex in labels}
        for source, target, name in edges:
            for end in source, target:
                if end not in entering:
                    raise ArcTextError(f"an edge ends at {end!r}, which is not a node")
            entering[target].append((source, name))
        sorter = TopologicalSorter({vertex: [source for source, _ in links] for vertex, links in entering.items()})
        try:
            index = {vertex: position for position, vertex in enumerate(sorter.static_order())}
        except CycleError as error:
            raise ArcTextError(f"the cell has a cycle: {' -> '.join(map(str, error.args[1][:10]))}") from None
        edge_labels = [[name for _, name in entering[vertex]] for vertex in index]
        return cls(
            [labels[vertex] for vertex in index],
            [[index[source] for source, _ in entering[vertex]] for vertex in index],
            edge_labels if any(name != NO_LABEL for names in edge_labels for name in names) else None,
        )

    @classmethod
    def read(cls, lines: Iterable[str]) -> "Graph":
        labels: dict[int, str] = {}
        edges: list[tuple[int, int, str]] = []
        for line in lines:
            try:
                vertex, name, links = _read_line(line)
            except (ValueError, RecursionError):
                raise ArcTextError(f"expected id:N;label:NAME;connect_to:IDS, not {line[:80]!r}") from None
            if vertex in labels:
                raise ArcTextError(f"id {vertex} is used twice")
            labels[vertex] = name
            edges += [(vertex, *link) for link in links]
        return cls.from_edges(dict(sorted(labels.items())), sorted(edges))

    def entering(self, vertex: int) -> list[tuple[int, str]]:
        sources = self.sources[vertex]
        return list(zip(sources, self.edge_labels[vertex] if self.edge_labels else [NO_LABEL] * len(sources)))

    def text(self) -> str:
        numbered = order(self.labels, self.sources, self._kinds if self.edge_labels else None)
        links: list[list[str]] = [[] for _ in numbered]
        for number, vertex in enumerate(numbered, 1):
            if self.edge_labels:
                for source, name in sorted(self.entering(vertex)):
                    links[source].append(str(number) if name == NO_LABEL else f"{number}={name}")
            else:
                for source in self.sources[vertex]:
                    links[source].append(str(number))
        return "".join(
            [
                f"id:{number};label:{self.labels[vertex]};connect_to:{'-'.join(links[vertex]) or 'Null'}\n"
                for number, vertex in enumerate(numbered, 1)
            ]
        )

    def _kinds(self, vertex: int) -> dict[int, tuple[str, ...]]:
        kinds: dict[int, list[str]] = defaultdict(list)
        for source, name in sorted(self.entering(vertex)):
            kinds[source].append(name)
        return {source: tuple(names) for source, names in kinds.items()}


def _read_line(line: str) -> tuple[int, str, list[tuple[int, str]]]:
    line = line.strip().rstrip("; ")
    start = _LINE_START.match(line)
    if not start:
        raise ValueError
    name, at = _read_json(line, start.end())
    links_start = _LINKS_START.match(line, at)
    if not links_start:
        raise ValueError
    at = links_start.end()
    links: list[tuple[int, str]] = []
    is_null = bool(links_start[1])
    if not is_null:
        links, at = _read_links(line, at)
    if at < len(line):
        raise ValueError
    return int(start[1]), label(name), links


def _read_links(line: str, at: int) -> tuple[list[tuple[int, str]], int]:
    """One or more of `ID` and `ID=LABEL`, and where they end."""
    links = []
    while link := _LINK.match(line, at):
        edge_label, at = None, link.end()
        if link[2]:
            edge_label, at = _read_json(line, at)
        links.append((int(link[1]), label(edge_label)))
    if not links:
        raise ValueError
    return links, at
