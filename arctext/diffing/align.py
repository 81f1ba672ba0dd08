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
from itertools import count, product
from operator import attrgetter, itemgetter
from typing import NamedTuple

from arctext.diffing.likeness import Features, Keys, exact_key, family_key, form_key, numbered, overlap
from arctext.ops import INPUT, Node
from arctext.ops.queries import reading_input

Pair = tuple[Node, Node]
Direction = Callable[[Node], list[Node]]  # gives the neighbours that lie ahead of a node
Reached = dict[Node, tuple[Node, ...]]  # unpaired nodes near a pair, each with those that lie between

DOWN: Direction = attrgetter("users")
UP: Direction = attrgetter("inputs")

# Rule 5 looks at so many operations, and compares the surroundings of so many pairs. It looks further only if
# no pair is convincing.
_SEARCHES = ((4, 2), (24, 6))
_CONVINCING = 1.05
_WIDE, _NARROW = 64, 8  # operations in the surroundings, for a choice and for rule 5
_MOST_COMPARISONS = 1_024  # for one choice; beyond it, operations pair in order
_MOST_ORDERED_OPERANDS = 8  # among more, an operand's position is no evidence
_FADING = 0.8  # of a feature's weight, with each step away from the node
_SKIP_PENALTY, _SURROUNDINGS_WEIGHT = 0.3, 3  # in a guess's score


class _Guess(NamedTuple):
    """A pair that rule 5 proposes. The best sorts first, and of equal ones the oldest."""

    negated_score: float
    number: int
    ours: Node
    theirs: Node
    skipped: tuple[Node, ...]  # the operations that it steps over


def alignments(first: list[Node], second: list[Node]) -> Iterator[dict[Node, Node]]:
    """Each paired node's partner, in both directions; then the same with up and down exchanged in the rules.

    The lists are `Architecture.nodes`.
    """
    for directions in (DOWN, UP), (UP, DOWN):
        partner = _Aligner(first, second).run(directions)
        _follow_names(first, partner)
        _follow_names(second, partner)
        yield partner


def _follow_names(nodes: list[Node], partner: dict[Node, Node]) -> None:
    """Of two equal operations in a row, either may be the new one. The modules' names tell which."""
    for node in nodes:
        if len(node.users) != 1:
            continue
        user = node.users[0]
        if (node in partner) == (user in partner):
            continue
        paired, spare = (node, user) if node in partner else (user, node)
        other = partner[paired]
        is_misnamed = paired.origin.module != other.origin.module == spare.origin.module
        if is_misnamed and len(user.inputs) == 1 and exact_key(node) == exact_key(user):
            del partner[paired]
            partner[spare], partner[other] = other, spare


def _position(operand: Node, user: Node) -> int:
    """Which of the user's operands it is, or -1 where that does not count."""
    if user.unordered or len(user.inputs) > _MOST_ORDERED_OPERANDS:
        return -1
    return user.inputs.index(operand)


def _edge_position(node: Node, neighbour: Node, direction: Direction) -> int:
    """The position that the edge between a node and a neighbour ahead of it has among its user's operands."""
    if direction is DOWN:
        return _position(node, neighbour)
    return _position(neighbour, node)


class _Aligner:
    """One alignment. `ours` are nodes of the first graph, and `theirs` of the second."""

    def __init__(self, first: list[Node], second: list[Node]) -> None:
        self.first, self.second = first, second
        self.nodes = nodes = first + second
        self.exact = numbered(nodes, exact_key)
        self.form = numbered(nodes, form_key)
        self.family = numbered(nodes, family_key)
        self.partner: dict[Node, Node] = {}
        self.pair_number: Keys = {}  # the same for both nodes of a pair
        self.pairs: list[Pair] = []
        # Parameters and constants are reached from their users, so nothing waits for them.
        self.live = reading_input(nodes)
        self.unpaired_behind = {
            DOWN: {node: len(self._behind(node, DOWN)) for node in nodes},
            UP: {node: len(node.users) for node in nodes},
        }
        self.digests: dict[Direction, Keys] = {}
        self.guesses: list[_Guess] = []  # a heap
        self.guess_numbers = count()

    def run(self, directions: tuple[Direction, Direction]) -> dict[Node, Node]:
        self._pair_inputs_and_output()
        # Each step is applied to every pair, the surest step first. The last one, after these, is rule 5's search.
        growing = [(direction, keys) for keys in (self.exact, self.form, self.family) for direction in directions]
        tried = [0] * (len(growing) + 1)  # how many pairs each step has been applied to
        has_anchors = False
        while True:
            step = next((step for step, done in enumerate(tried) if done < len(self.pairs)), None)
            if step is None:
                if not self._pair_best_guess():
                    return self.partner
            elif step > 0 and not has_anchors:
                has_anchors = True
                self._pair_unique_layers()
            else:
                pair = self.pairs[tried[step]]
                tried[step] += 1
                if step < len(growing):
                    self._grow(pair, *growing[step])
                else:
                    self._guess_near(pair)

    def _pair_inputs_and_output(self) -> None:
        their_inputs = {node.attrs["at"]: node for node in self.second if node.op is INPUT}
        for node in self.first:
            if node.op is INPUT and node.attrs["at"] in their_inputs:
                self._pair(node, their_inputs[node.attrs["at"]])
        self._pair(self.first[-1], self.second[-1])

    def _pair(self, a: Node, b: Node) -> None:
        self.partner[a], self.partner[b] = b, a
        self.pair_number[a] = self.pair_number[b] = len(self.pairs)
        self.pairs.append((a, b))
        operands_left, users_left = self.unpaired_behind[DOWN], self.unpaired_behind[UP]
        for node in a, b:
            for user in node.users:
                is_awaited = node in self.live or user not in self.live
                if is_awaited:
                    operands_left[user] -= 1
            for operand in node.inputs:
                users_left[operand] -= 1

    def _unpaired(self, nodes: list[Node]) -> list[Node]:
        return [node for node in nodes if node not in self.partner]

    def _behind(self, node: Node, direction: Direction) -> list[Node]:
        """The neighbours that must be paired before growing in this direction reaches the node."""
        if direction is UP:
            return node.users
        if node in self.live:
            return [operand for operand in node.inputs if operand in self.live]
        return node.inputs

    # Rules 1, 3 and 4

    def _grow(self, pair: Pair, direction: Direction, keys: Keys) -> None:
        """Pairs those neighbours ahead of a pair that have equal keys, and only paired nodes behind them."""
        waiting, partner = self.unpaired_behind[direction], self.partner
        ours = [node for node in direction(pair[0]) if node not in partner and not waiting[node]]
        if not ours:
            return
        theirs = [node for node in direction(pair[1]) if node not in partner and not waiting[node]]
        for left, right in _grouped(ours, theirs, lambda node: self._signature(node, direction, keys)):
            self._choose(left, right, direction)

    def _signature(self, node: Node, direction: Direction, keys: Keys) -> Hashable:
        """Equal for nodes that have one key, and are attached alike to the pairs behind them."""
        attachments = []
        for neighbour in self._behind(node, direction):
            position = _position(node, neighbour) if direction is UP else 0
            attachments.append((self.pair_number[neighbour], position))
        ahead = []
        if keys is self.family:  # a family alone is weak evidence: the next operations must agree too
            ahead = sorted([keys[neighbour] for neighbour in direction(node)])
        return keys[node], *sorted(attachments), *ahead

    def _choose(self, ours: list[Node], theirs: list[Node], direction: Direction) -> None:
        """Pairs nodes that a rule cannot tell apart: first those with the same graph ahead, and then the rest."""
        if len(ours) == len(theirs) == 1:
            self._pair(ours[0], theirs[0])
            return
        for left, right in _grouped(ours, theirs, self._digests(direction).__getitem__):
            self._pair_most_alike(left, right)
        self._pair_most_alike(self._unpaired(ours), self._unpaired(theirs))

    def _pair_most_alike(self, ours: list[Node], theirs: list[Node]) -> None:
        options: Iterable[Pair] = zip(ours, theirs)
        if 1 < len(ours) * len(theirs) <= _MOST_COMPARISONS:
            options = self._most_alike_first(ours, theirs)
        for a, b in options:
            if a not in self.partner and b not in self.partner:
                self._pair(a, b)

    def _most_alike_first(self, ours: list[Node], theirs: list[Node]) -> list[Pair]:
        """Every possible pair, by its surroundings. The modules' names break ties."""
        around = {node: self._surroundings(node, _WIDE) for node in ours + theirs}

        def rank(pair: Pair) -> tuple[float, bool]:
            a, b = pair
            return -overlap(around[a], around[b]), a.origin.module != b.origin.module

        return sorted(product(ours, theirs), key=rank)

    def _digests(self, direction: Direction) -> Keys:
        """Equal for two nodes when all that lies ahead of them is."""
        if direction not in self.digests:
            digests = self.digests[direction] = {}
            farthest_first = reversed(self.nodes) if direction is DOWN else self.nodes
            for node in farthest_first:
                ahead = [(digests[x], _edge_position(node, x, direction)) for x in direction(node)]
                digests[node] = hash((self.exact[node], *sorted(ahead)))
        return self.digests[direction]

    def _surroundings(self, start: Node, most: int) -> Features:
        """What lies around a node, as far as the paired nodes. Nearer things weigh more."""
        features: Features = defaultdict(float)
        queue, seen = deque([(start, 1.0)]), {start}
        while queue and len(seen) < most:
            node, weight = queue.popleft()
            for direction in DOWN, UP:
                for neighbour in direction(node)[:most]:
                    edge = direction is UP, _edge_position(node, neighbour, direction)
                    if neighbour in self.pair_number:
                        features[edge, "pair", self.pair_number[neighbour]] += 2 * weight
                    elif neighbour not in seen:
                        seen.add(neighbour)
                        queue.append((neighbour, _FADING * weight))
                        features[edge, "form", self.form[neighbour], self.form[node]] += weight
                        features[edge, "exact", self.exact[neighbour]] += weight
        return features

    # Rule 2

    def _pair_unique_layers(self) -> None:
        """Of the layers that each graph has once, pairs as many as come in the same order in both."""
        if Counter(map(self.form.get, self.first)) == Counter(map(self.form.get, self.second)):
            return  # only sizes or connections differ, and then equal sizes can mislead
        ours = [node for node in self._unpaired(self.first) if node.op.macs]
        theirs = [node for node in self._unpaired(self.second) if node.op.macs]
        groups = _grouped(ours, theirs, self.exact.__getitem__)
        unique = [(left[0], right[0]) for left, right in groups if len(left) == len(right) == 1]
        depth: Keys = {}
        for node in self.nodes:
            depth[node] = 1 + max([depth[operand] for operand in node.inputs], default=0)
        unique.sort(key=lambda pair: (depth[pair[0]], depth[pair[1]]))
        their_order = [(depth[b], index) for index, (_, b) in enumerate(unique)]
        for index in _longest_increasing(their_order):
            self._pair(*unique[index])

    # Rule 5

    def _guess_near(self, pair: Pair) -> None:
        for direction in DOWN, UP:
            if self._unpaired(direction(pair[0])) and self._unpaired(direction(pair[1])):
                self._guess_ahead(pair, direction)

    def _guess_ahead(self, pair: Pair, direction: Direction) -> None:
        for reach, most in _SEARCHES:
            ours = self._nearby(pair[0], direction, reach)
            theirs = self._nearby(pair[1], direction, reach)
            finalists = self._closest_first(ours, theirs)[:most]
            if finalists and finalists[0][0] > _CONVINCING:
                break
        compared = {node for _, a, b in finalists for node in (a, b)}
        around = {node: self._surroundings(node, _NARROW) for node in compared}
        for closeness, a, b in finalists:
            score = closeness + _SURROUNDINGS_WEIGHT * overlap(around[a], around[b])
            if score > 0:
                heapq.heappush(self.guesses, _Guess(-score, next(self.guess_numbers), a, b, ours[a] + theirs[b]))

    def _closest_first(self, ours: Reached, theirs: Reached) -> list[tuple[float, Node, Node]]:
        """The possible pairs within each family, scored by what they share and by how many operations they skip."""
        options = []
        for left, right in _grouped(ours, theirs, self.family.__getitem__):
            for a, b in product(left, right):
                shared = 1 + (a.op is b.op) + (self.form[a] == self.form[b]) + (self.exact[a] == self.exact[b])
                skipped = len(ours[a]) + len(theirs[b])
                options.append((shared / 2 - _SKIP_PENALTY * skipped, a, b))
        return sorted(options, key=itemgetter(0), reverse=True)

    def _nearby(self, start: Node, direction: Direction, reach: int) -> Reached:
        found: Reached = {}
        queue: deque[tuple[Node, tuple[Node, ...]]] = deque([(start, ())])
        while queue and len(found) < reach:
            node, between = queue.popleft()
            for neighbour in direction(node):
                if neighbour not in self.partner and neighbour not in found and len(found) < 2 * reach:
                    found[neighbour] = between
                    queue.append((neighbour, (*between, neighbour)))
        return found

    def _pair_best_guess(self) -> bool:
        """Takes the best guess whose nodes are all still unpaired, if there is one."""
        while self.guesses:
            guess = heapq.heappop(self.guesses)
            if self.partner.keys().isdisjoint((guess.ours, guess.theirs, *guess.skipped)):
                self._pair(guess.ours, guess.theirs)
                return True
        return False


def _grouped(
    ours: Iterable[Node], theirs: Iterable[Node], key: Callable[[Node], Hashable]
) -> list[tuple[list[Node], list[Node]]]:
    """The nodes of each key that both sides have."""
    groups: dict[Hashable, tuple[list[Node], list[Node]]] = {}
    for node in dict.fromkeys(ours):
        left, _ = groups.setdefault(key(node), ([], []))
        left.append(node)
    for node in dict.fromkeys(theirs):
        group = groups.get(key(node))
        if group:
            group[1].append(node)
    return [(left, right) for left, right in groups.values() if right]


def _longest_increasing(values: list[tuple[int, int]]) -> list[int]:
    """The positions of a longest increasing subsequence, by patience sorting."""
    tops: list[tuple[int, int]] = []  # of the piles
    piles = []  # which one each value went on
    for value in values:
        pile = bisect_left(tops, value)
        tops[pile : pile + 1] = [value]
        piles.append(pile)
    chosen: list[int] = []
    wanted_pile = len(tops) - 1
    for index in reversed(range(len(values))):
        if piles[index] == wanted_pile:
            chosen.append(index)
            wanted_pile -= 1
    return chosen[::-1]
