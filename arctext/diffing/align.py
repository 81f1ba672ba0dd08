"""Pairs the operations of two graphs, growing outwards from the inputs and the output.

Each step uses the surest rule that still finds something:

1. Downstream, pair equal operations whose operands are all paired with each other.
2. Once, pair the layers that are the only ones of their kind and size in each graph.
3. Upstream, pair equal operations whose users are all paired with each other.
4. Do as in 1 and 3 for operations that differ in size alone, and then for those of one family.
5. Pair the two most alike near a pair, stepping over operations that only one graph has.

After a single edit, rules 1 and 3 reach everything but the edit. Where a rule leaves a choice, the surroundings decide.
"""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import count
from operator import attrgetter, itemgetter

from arctext.ops import INPUT, Node
from arctext.ops.queries import is_depthwise, reading_input

Pair = tuple[Node, Node]
Way = Callable[[Node], list[Node]]
Keys = dict[Node, int]

DOWN: Way = attrgetter("users")
UP: Way = attrgetter("inputs")

_SIZES = {"size", "counts", "channels", "features", "start", "stop", "values"}
# Rule 5 looks at so many operations, and compares the surroundings of so many pairs. It looks further only if
# no pair is convincing.
_SEARCHES = ((4, 2), (24, 6))
_CONVINCING = 1.05
_WIDE, _NARROW = 64, 8  # operations in the surroundings, for a choice and for rule 5
_MOST_COMPARISONS = 1_024  # for one choice; beyond it, operations pair in order


def alignments(first: list[Node], second: list[Node]) -> Iterator[dict[Node, Node]]:
    """Each paired node's partner, in both directions; then the same with up and down exchanged in the rules.

    The lists are `Architecture.nodes`.
    """
    for ways in (DOWN, UP), (UP, DOWN):
        partner = _Aligner(first, second).run(ways)
        _follow_names(first, partner)
        _follow_names(second, partner)
        yield partner


def _follow_names(nodes: list[Node], partner: dict[Node, Node]) -> None:
    """Of two equal operations in a row, either may be the new one. The modules' names tell which."""
    for node in nodes:
        if len(node.users) == 1 and (node in partner) != ((user := node.users[0]) in partner):
            paired, spare = (node, user) if node in partner else (user, node)
            other = partner[paired]
            is_misnamed = paired.origin.module != other.origin.module == spare.origin.module
            if len(user.inputs) == 1 and is_misnamed and _exact(node) == _exact(user):
                del partner[paired]
                partner[spare], partner[other] = other, spare


def _family(node: Node) -> str:
    """Operations of one family can stand in each other's place."""
    name = node.op.name
    return "activation" if node.op.activation else name[-4:] if name[1:].endswith(("Norm", "Pool")) else name


def _form(node: Node) -> Hashable:
    attrs = node.attrs | {"groups": 0} if is_depthwise(node) else node.attrs
    return node.op, *[value for name, value in attrs.items() if name not in _SIZES]


def _exact(node: Node) -> Hashable:
    return node.op, node.shape, *node.attrs.values(), node.inputs[0].shape if len(node.inputs) == 1 else None


def _numbered(nodes: Iterable[Node], key: Callable[[Node], Hashable]) -> Keys:
    numbers: dict[Hashable, int] = {}
    return {node: numbers.setdefault(key(node), len(numbers)) for node in nodes}


def _position(operand: Node, user: Node) -> int:
    return -1 if user.unordered or len(user.inputs) > 8 else user.inputs.index(operand)


class _Aligner:
    def __init__(self, first: list[Node], second: list[Node]) -> None:
        self.first, self.second = first, second
        self.nodes = nodes = first + second
        self.exact, self.form, self.family = (_numbered(nodes, key) for key in (_exact, _form, _family))
        self.partner: dict[Node, Node] = {}
        self.number: Keys = {}  # the same for both nodes of a pair
        self.pairs: list[Pair] = []
        # Parameters and constants are reached from their users, so nothing waits for them.
        self.live = reading_input(nodes)
        self.unpaired_behind = {
            DOWN: {node: len(self._behind(node, DOWN)) for node in nodes},
            UP: {node: len(node.users) for node in nodes},
        }
        self.digests: dict[Way, Keys] = {}
        self.guesses: list[tuple[float, int, Node, Node, tuple[Node, ...]]] = []
        self.ticket = count()

    def run(self, ways: tuple[Way, Way]) -> dict[Node, Node]:
        places = {node.attrs["at"]: node for node in self.second if node.op is INPUT}
        for node in self.first:
            if node.op is INPUT and node.attrs["at"] in places:
                self._pair(node, places[node.attrs["at"]])
        self._pair(self.first[-1], self.second[-1])

        rules = [(way, keys) for keys in (self.exact, self.form, self.family) for way in ways]
        seen = [0] * (len(rules) + 1)  # how many pairs each rule has tried
        anchored = False
        while True:
            rule = next((index for index, done in enumerate(seen) if done < len(self.pairs)), None)
            if rule and not anchored:
                anchored = True
                self._pair_unique_layers()
            elif rule is not None:
                pair = self.pairs[seen[rule]]
                seen[rule] += 1
                self._grow(pair, *rules[rule]) if rule < len(rules) else self._guess_near(pair)
            elif not self._pair_best_guess():
                return self.partner

    def _pair(self, a: Node, b: Node) -> None:
        self.partner[a], self.partner[b] = b, a
        self.number[a] = self.number[b] = len(self.pairs)
        self.pairs.append((a, b))
        operands_left, users_left = self.unpaired_behind[DOWN], self.unpaired_behind[UP]
        for node in a, b:
            for user in node.users:
                operands_left[user] -= node in self.live or user not in self.live
            for operand in node.inputs:
                users_left[operand] -= 1

    def _behind(self, node: Node, way: Way) -> list[Node]:
        """The neighbours that must be paired before growing this way reaches the node."""
        if way is UP:
            return node.users
        return [x for x in node.inputs if x in self.live] if node in self.live else node.inputs

    # Rules 1, 3 and 4

    def _grow(self, pair: Pair, way: Way, keys: Keys) -> None:
        waiting, partner = self.unpaired_behind[way], self.partner
        if not (ours := [x for x in way(pair[0]) if x not in partner and not waiting[x]]):
            return
        theirs = [x for x in way(pair[1]) if x not in partner and not waiting[x]]

        def signature(node: Node) -> Hashable:
            links = [(self.number[x], way is UP and _position(node, x)) for x in self._behind(node, way)]
            # A family alone is weak evidence: the next operations must agree too.
            ahead = sorted([keys[x] for x in way(node)]) if keys is self.family else ()
            return keys[node], *sorted(links), *ahead

        for left, right in _grouped(ours, theirs, signature):
            self._choose(left, right, way)

    def _choose(self, ours: list[Node], theirs: list[Node], way: Way) -> None:
        if len(ours) == len(theirs) == 1:
            return self._pair(ours[0], theirs[0])
        for left, right in _grouped(ours, theirs, self._digests(way).__getitem__):
            self._pair_most_alike(left, right)
        self._pair_most_alike(*([x for x in side if x not in self.partner] for side in (ours, theirs)))

    def _pair_most_alike(self, ours: list[Node], theirs: list[Node]) -> None:
        options: Iterable[Pair] = zip(ours, theirs)
        if 1 < len(ours) * len(theirs) <= _MOST_COMPARISONS:
            around = {node: self._surroundings(node, _WIDE) for node in ours + theirs}
            options = sorted(
                [(a, b) for a in ours for b in theirs],
                key=lambda pair: (
                    -_likeness(around[pair[0]], around[pair[1]]),
                    pair[0].origin.module != pair[1].origin.module,
                ),
            )
        for a, b in options:
            if a not in self.partner and b not in self.partner:
                self._pair(a, b)

    def _digests(self, way: Way) -> Keys:
        """Equal for two nodes when all that lies this way of them is."""
        if way not in self.digests:
            digests = self.digests[way] = {}
            for node in reversed(self.nodes) if way is DOWN else self.nodes:
                ahead = [(digests[x], _position(node, x) if way is DOWN else _position(x, node)) for x in way(node)]
                digests[node] = hash((self.exact[node], *sorted(ahead)))
        return self.digests[way]

    def _surroundings(self, start: Node, most: int) -> dict[Hashable, float]:
        """What lies around a node, as far as the paired nodes. Nearer things weigh more."""
        features: dict[Hashable, float] = defaultdict(float)
        queue, seen = deque([(start, 1.0)]), {start}
        while queue and len(seen) < most:
            node, weight = queue.popleft()
            for way in DOWN, UP:
                for x in way(node)[:most]:
                    link = way is UP, _position(node, x) if way is DOWN else _position(x, node)
                    if x in self.number:
                        features[link, "pair", self.number[x]] += 2 * weight
                    elif x not in seen:
                        seen.add(x)
                        queue.append((x, 0.8 * weight))
                        features[link, "form", self.form[x], self.form[node]] += weight
                        features[link, "exact", self.exact[x]] += weight
        return features

    # Rule 2

    def _pair_unique_layers(self) -> None:
        if Counter(map(self.form.get, self.first)) == Counter(map(self.form.get, self.second)):
            return  # only sizes or connections differ, and then equal sizes can mislead
        ours, theirs = ([x for x in side if x.op.macs and x not in self.partner] for side in (self.first, self.second))
        groups = _grouped(ours, theirs, self.exact.__getitem__)
        unique = [(left[0], right[0]) for left, right in groups if len(left) == len(right) == 1]
        depth: Keys = {}
        for node in self.nodes:
            depth[node] = 1 + max([depth[x] for x in node.inputs], default=0)
        unique.sort(key=lambda pair: (depth[pair[0]], depth[pair[1]]))
        for index in _longest_ascent([(depth[b], index) for index, (_, b) in enumerate(unique)]):
            self._pair(*unique[index])

    # Rule 5

    def _guess_near(self, pair: Pair) -> None:
        for way in DOWN, UP:
            if not all(any(x not in self.partner for x in way(node)) for node in pair):
                continue
            for reach, most in _SEARCHES:
                ours, theirs = (self._nearby(node, way, reach) for node in pair)
                options = [
                    (self._closeness(a, b) - 0.3 * (len(ours[a]) + len(theirs[b])), a, b)
                    for left, right in _grouped(list(ours), list(theirs), self.family.__getitem__)
                    for a in left
                    for b in right
                ]
                finalists = sorted(options, key=itemgetter(0), reverse=True)[:most]
                if finalists and finalists[0][0] > _CONVINCING:
                    break
            around = {x: self._surroundings(x, _NARROW) for x in {x for _, *nodes in finalists for x in nodes}}
            for score, a, b in finalists:
                if (score := score + 3 * _likeness(around[a], around[b])) > 0:
                    heapq.heappush(self.guesses, (-score, next(self.ticket), a, b, ours[a] + theirs[b]))

    def _closeness(self, a: Node, b: Node) -> float:
        return (1 + (a.op is b.op) + (self.form[a] == self.form[b]) + (self.exact[a] == self.exact[b])) / 2

    def _nearby(self, start: Node, way: Way, reach: int) -> dict[Node, tuple[Node, ...]]:
        """Unpaired nodes this way, each with the unpaired ones between it and the start."""
        found: dict[Node, tuple[Node, ...]] = {}
        queue = deque([start])
        while queue and len(found) < reach:
            node = queue.popleft()
            for x in way(node):
                if x not in self.partner and x not in found and len(found) < 2 * reach:
                    found[x] = () if node is start else (*found[node], node)
                    queue.append(x)
        return found

    def _pair_best_guess(self) -> bool:
        while self.guesses:
            _, _, a, b, passed = heapq.heappop(self.guesses)
            if self.partner.keys().isdisjoint((a, b, *passed)):
                self._pair(a, b)
                return True
        return False


def _grouped(
    ours: list[Node], theirs: list[Node], key: Callable[[Node], Hashable]
) -> list[tuple[list[Node], list[Node]]]:
    """The nodes of each key that both sides have."""
    groups: dict[Hashable, tuple[list[Node], list[Node]]] = {}
    for node in dict.fromkeys(ours):
        groups.setdefault(key(node), ([], []))[0].append(node)
    for node in dict.fromkeys(theirs):
        if group := groups.get(key(node)):
            group[1].append(node)
    return [group for group in groups.values() if group[1]]


def _likeness(ours: dict[Hashable, float], theirs: dict[Hashable, float]) -> float:
    shared = sum([min(weight, theirs[feature]) for feature, weight in ours.items() if feature in theirs])
    return round(shared / (sum(ours.values()) + sum(theirs.values()) - shared or 1), 9)


def _longest_ascent(values: list[tuple[int, int]]) -> list[int]:
    """The positions of a longest increasing subsequence."""
    ends: list[tuple[int, int]] = []
    lengths = []
    for value in values:
        lengths.append(length := bisect_left(ends, value))
        ends[length : length + 1] = [value]
    chosen: list[int] = []
    for index in reversed(range(len(values))):
        if lengths[index] == len(ends) - 1 - len(chosen):
            chosen.append(index)
    return chosen[::-1]
