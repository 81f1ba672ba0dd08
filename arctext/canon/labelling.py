"""Exact canonical labelling of a coloured graph: the tie-break of the ordering.

1. Refine the colours until they are equitable.
2. Between each two colour classes, forget the commonest kind of link, counting "no edge" as a kind.
3. If the graph then falls apart, label each component alone and sort the components by certificate.
4. Otherwise try each vertex of the smallest class as the first, one for each orbit, and keep the least certificate.

Every choice here shows in stored hashes, so none may change.
"""

from collections import Counter, defaultdict

from arctext import limits
from arctext.errors import LimitError

Colours = dict[int, int]  # vertex -> colour
Edges = dict[int, dict[int, int]]  # vertex -> neighbour -> kind of edge; symmetric, none within a colour
Certificate = tuple[list[int], list[tuple[int, int, int]]]

NO_EDGE = -1


def label(colours: Colours, edges: Edges) -> list[int]:
    """The vertices in an order that depends on the graph alone, up to its symmetries."""
    return _Search().label(colours, edges, depth=0, guessing=False)


def refine(colours: Colours, edges: Edges) -> Colours:
    """Splits colours until vertices of one colour have the same edges to every colour (Hopcroft's method)."""
    rank = {colour: index for index, colour in enumerate(sorted(set(colours.values())))}
    colours = {vertex: rank[colour] for vertex, colour in colours.items()}
    classes: list[set[int]] = [set() for _ in rank]
    for vertex, colour in colours.items():
        classes[colour].add(vertex)
    pending = dict.fromkeys(range(len(classes)))
    while pending and len(classes) < len(colours):
        seen: dict[int, list[int]] = defaultdict(list)
        for vertex in classes[pending.popitem()[0]]:
            for neighbour, kind in edges[vertex].items():
                seen[neighbour].append(kind)
        touched: dict[int, dict[tuple[int, ...], list[int]]] = defaultdict(lambda: defaultdict(list))
        for vertex, kinds in seen.items():
            touched[colours[vertex]][tuple(sorted(kinds))].append(vertex)
        for colour in sorted(touched):
            parts = [part for _, part in sorted(touched[colour].items())]
            if sum(map(len, parts)) == len(classes[colour]):
                parts.pop(0)
            pieces = [colour]
            for part in parts:
                classes[colour].difference_update(part)
                colours.update(dict.fromkeys(part, len(classes)))
                pieces.append(len(classes))
                classes.append(set(part))
            if colour not in pending:
                pieces.remove(max(pieces, key=lambda piece: len(classes[piece])))
            pending.update(dict.fromkeys(pieces))
    return colours


def _classes(colours: Colours) -> dict[int, list[int]]:
    classes = defaultdict(list)
    for vertex, colour in colours.items():
        classes[colour].append(vertex)
    return classes


def _without_commonest_links(colours: Colours, edges: Edges) -> Edges:
    """The equitable colouring implies the commonest link between two classes, so it can trade places with none."""
    classes = _classes(colours)
    reduced: Edges = {vertex: {} for vertex in colours}
    for members in classes.values():
        if len(members) == 1:
            continue
        tallies: dict[int, Counter[int]] = defaultdict(Counter)
        for neighbour, kind in edges[members[0]].items():
            tallies[colours[neighbour]][kind] += 1
        commonest = {}
        for colour, tally in tallies.items():
            tally[NO_EDGE] = len(classes[colour]) - tally.total()
            kind = min(tally, key=lambda kind: (-tally[kind], kind))
            if kind != NO_EDGE:
                commonest[colour] = kind
        for vertex in members:
            own = edges[vertex]
            kept = {other: kind for other, kind in own.items() if commonest.get(colours[other]) != kind}
            for colour, kind in commonest.items():
                kept.update({other: kind for other in classes[colour] if other not in own})
            reduced[vertex] = kept
    return reduced


def _components(edges: Edges) -> list[list[int]]:
    components, seen = [], set()
    for start in edges:
        if start not in seen:
            seen.add(start)
            component = [start]
            for vertex in component:
                fresh = edges[vertex].keys() - seen
                seen |= fresh
                component += fresh
            components.append(component)
    return components


def _certificate(order: list[int], colours: Colours, edges: Edges) -> Certificate:
    position = {vertex: index for index, vertex in enumerate(order)}
    links = [
        (index, position[other], kind)
        for index, vertex in enumerate(order)
        for other, kind in edges[vertex].items()
        if position[other] > index
    ]
    return [colours[vertex] for vertex in order], sorted(links)


class _Search:
    def __init__(self) -> None:
        self.steps = 0

    def label(self, colours: Colours, edges: Edges, depth: int, guessing: bool) -> list[int]:
        if guessing:
            self.steps += len(edges) + sum(map(len, edges.values())) // 2
        if self.steps > limits.LABELLING_STEPS or depth > limits.LABELLING_DEPTH:
            raise LimitError(
                f"the graph is too symmetric to order within the limit of {limits.LABELLING_STEPS:,} steps"
            )
        colours = refine(colours, edges)
        if len(set(colours.values())) == len(colours):
            return sorted(colours, key=colours.__getitem__)
        edges = _without_commonest_links(colours, edges)
        components = _components(edges)
        if len(components) == 1:
            return self._individualise(colours, edges, depth)
        labelled = []
        for order in components:
            if len({colours[vertex] for vertex in order}) == len(order):
                order.sort(key=colours.__getitem__)
            else:
                order = self.label({v: colours[v] for v in order}, {v: edges[v] for v in order}, depth + 1, guessing)
            labelled.append((_certificate(order, colours, edges), order))
        labelled.sort(key=lambda entry: entry[0])
        return [vertex for _, order in labelled for vertex in order]

    def _individualise(self, colours: Colours, edges: Edges, depth: int) -> list[int]:
        classes = _classes(colours)
        candidates = classes[min(classes, key=lambda colour: (len(classes[colour]), colour))]
        orbit = {vertex: {vertex} for vertex in candidates}
        tried: set[int] = set()
        results: list[tuple[Certificate, list[int]]] = []
        for candidate in candidates:
            if not tried.isdisjoint(orbit[candidate]):
                continue
            tried.add(candidate)
            order = self.label(colours | {candidate: -1}, edges, depth + 1, guessing=True)
            certificate = _certificate(order, colours, edges)
            twin = next((earlier for known, earlier in results if known == certificate), None)
            if twin is None:
                results.append((certificate, order))
                continue
            for vertex, image in zip(twin, order):  # equal certificates reveal a symmetry
                if vertex in orbit and orbit[vertex] is not orbit[image]:
                    small, large = sorted((orbit[vertex], orbit[image]), key=len)
                    large |= small
                    orbit.update(dict.fromkeys(small, large))
        return min(results, key=lambda entry: entry[0])[1]
