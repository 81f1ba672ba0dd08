"""Finds which runs of a main path's pieces are blocks, by comparing their letters."""

import heapq
from collections import Counter
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from arctext.ops import ADD, CONCAT, Node, Shape
from arctext.stages.cells import two_input_cells
from arctext.stages.flow import (
    ACTIVATION,
    DEPTHWISE,
    LAYER_LETTERS,
    NORM,
    POOLING,
    PRODUCT,
    SPATIAL,
    Bypass,
    MainPath,
    Piece,
    count_layers,
)

LONGEST_BLOCK = 40  # pieces
_CANDIDATES = 64
_ALIKE = 0.72
_NEARLY_EQUAL = 0.8
_COMPARED_LETTERS = 120
_OPENED_LAYERS = 4  # a piece with fewer cannot hold a repeat of blocks, and is too small to be a block alone
_LONE_LAYERS = 16  # a piece with more is opened even without a repeat, as a U-Net is
_MIXED_RUN = 3  # so many blocks of unlike layers in a row are a repeat, even without skip connections
_SMALL_NETWORK = 10  # layers
PLAIN_RUN = 4  # beside larger blocks, so many single layers in a row are a repeat, and fewer are a stem or a head


class Span(NamedTuple):
    """A block: the main path's nodes from start to stop - 1."""

    start: int
    stop: int
    kind: str  # the letters of the blocks that it is one of
    last: Node  # its last layer or join, before any reshaping
    nests: bool = False  # it has a repeat inside


@lru_cache(maxsize=4096)
def likeness(first: str, second: str) -> float:
    """The share of their letters that two blocks have in common, in order."""
    if max(len(first), len(second)) > _COMPARED_LETTERS:
        return float(first == second)
    return SequenceMatcher(None, first, second, autojunk=False).ratio()


def _is_periodic(word: str) -> bool:
    return word in (word + word)[1:-1]


def find_spans(path: MainPath) -> list[Span]:
    """The blocks along a path, in order."""
    closed: dict[str, bool] = {}
    pieces = _opened(path, 1, len(path.nodes), path.bypasses, closed)
    return _Matcher(path, pieces).spans({letters for letters, nests in closed.items() if nests})


def _opened(path: MainPath, start: int, stop: int, bypasses: list[Bypass], closed: dict[str, bool]) -> list[Piece]:
    """The pieces from `start` to `stop`.

    A piece whose long skip connections pass over a repeat gives way to the pieces under them, unless it comes again at
    the same size. `closed` gets the letters of each large piece that stays whole, and whether that holds a repeat.
    """
    whole = path.cut(start, stop, bypasses)
    times = Counter((piece.letters, path.nodes[piece.stop - 1].shape) for piece, _ in whole if piece.forks)
    repeated = {letters for (letters, _), count in times.items() if count > 1}
    pieces = []
    for piece, inside in whole:
        if not inside or piece.letters in closed or count_layers(piece.letters) < _OPENED_LAYERS:
            pieces.append(piece)
            continue
        comes_once = piece.letters not in repeated
        is_huge = count_layers(piece.letters) > _LONE_LAYERS
        if comes_once and is_huge:
            cells = two_input_cells(path, piece, inside)
            if cells:
                pieces += cells
                continue
        longest = max(bypass.reach for bypass in inside)
        shorter = [bypass for bypass in inside if 2 * bypass.reach <= longest]
        smaller = _opened(path, piece.start, piece.stop, shorter, closed)
        holds_repeat = _Matcher(path, smaller).has_repeat()
        if comes_once and (holds_repeat or is_huge):
            pieces += smaller
        else:
            closed[piece.letters] = holds_repeat
            pieces.append(piece)
    return pieces


def _with_letters(path: MainPath, pieces: list[Piece]) -> list[Piece]:
    """Attention and the perceptron after it become one piece, so that no block ends between them."""
    kept: list[Piece] = []
    attention = None  # its place among the kept, while at most a norm follows it
    for piece in pieces:
        if not piece.letters:
            continue
        is_residual = piece.forks and path.nodes[piece.stop - 1].op is ADD
        kept.append(piece)
        if attention is not None and is_residual and PRODUCT not in piece.letters and count_layers(piece.letters) > 1:
            letters = "".join([x.letters for x in kept[attention:]])
            kept[attention:] = [kept[attention]._replace(stop=piece.stop, letters=letters)]
        if piece.letters != NORM:
            attention = len(kept) - 1 if is_residual and PRODUCT in piece.letters else None
    return kept


class _Matcher:
    """Works on the string of all the pieces' letters. A block starts and ends where a piece does, but two blocks may
    be cut differently: a shortcut makes one piece of what is otherwise several."""

    def __init__(self, path: MainPath, pieces: list[Piece]) -> None:
        self.path = path
        self.pieces = pieces = _with_letters(path, pieces)
        self.text = "".join([piece.letters for piece in pieces])
        self.offsets = [0, *accumulate(len(piece.letters) for piece in pieces)]
        self.piece_at = {offset: index for index, offset in enumerate(self.offsets)}
        self.forks = [0, *accumulate(piece.forks for piece in pieces)]
        self.taken = bytearray(len(pieces))
        self.found: dict[int, tuple[int, str]] = {}  # a block's first piece: the piece after its last, and its kind

    def letters(self, first: int, after: int) -> str:
        return self.text[self.offsets[first] : self.offsets[after]]

    def has_fork(self, first: int, after: int) -> bool:
        return self.forks[after] > self.forks[first]

    def last(self, after: int) -> Node:
        return self.path.nodes[self.pieces[after - 1].stop - 1]

    def shape(self, after: int) -> Shape:
        return self.last(after).shape

    def doubled(self, first: int) -> list[tuple[int, int]]:
        """Where the runs from this piece end that come again at once, and where their second coming ends."""
        text, offsets, start = self.text, self.offsets, self.offsets[first]
        found: list[tuple[int, int]] = []
        for after in range(first + 1, min(first + LONGEST_BLOCK + 1, len(self.pieces))):
            middle = offsets[after]
            if text[middle] == text[start] and (again := self.piece_at.get(2 * middle - start)):
                word = text[start:middle]
                if text.startswith(word, middle) and not any(
                    word == self.letters(first, end) * (len(word) // (offsets[end] - start)) for end, _ in found
                ):
                    found.append((after, again))
        return found

    def has_repeat(self, first: int = 0, last: int | None = None) -> bool:
        """Whether a block that forks comes twice in a row among these pieces, or one that does not more often."""
        last = len(self.pieces) if last is None else last
        for start in range(first, last - 1):
            for after, again in self.doubled(start):
                layers = count_layers(word := self.letters(start, after))
                if again <= last and layers >= 2 and self.has_fork(start, after) and self.has_fork(after, again):
                    return True
                times = _MIXED_RUN if len(set(word) & LAYER_LETTERS) > 1 else 2 * PLAIN_RUN
                if layers and self.text.startswith(word * times, self.offsets[start], self.offsets[last]):
                    return True
        return False

    def candidates(self) -> dict[str, tuple[bool, bool]]:
        """The commonest letters that come twice in a row: whether such a block forks, and whether it has a repeat."""
        numbers: dict[tuple[str, bool], int] = {}
        codes = [numbers.setdefault(piece[2:], len(numbers)) for piece in self.pieces]
        known: dict[tuple[int, ...], list[tuple[int, int]]] = {}  # equal surroundings give equal answers
        weights: Counter[str] = Counter()
        traits: dict[str, tuple[bool, bool]] = {}
        for first in range(len(codes) - 1):
            if (window := tuple(codes[first : first + 2 * LONGEST_BLOCK])) not in known:
                known[window] = [(after - first, again - first) for after, again in self.doubled(first)]
            for length, both in known[window]:
                after, again = first + length, min(first + both, len(codes))
                if (word := self.letters(first, after)) not in traits:
                    traits[word] = False, length > 1 and self.has_repeat(first, after)
                if self.has_fork(first, again):
                    traits[word] = True, traits[word][1]
                # A downsampling and two blocks, twice, are two stages and not a repeat of repeats.
                is_short = not traits[word][1] and self.forks[after] - self.forks[first] <= 2
                if is_short and self.is_two_alike(first, after):
                    continue
                if is_short or (self.shape(after) == self.shape(again) and not _is_periodic(word)):
                    weights[word] += len(word)
        return {word: traits[word] for word, _ in weights.most_common(_CANDIDATES) if count_layers(word)}

    def is_two_alike(self, first: int, after: int) -> bool:
        """Whether the pieces are two blocks that differ a little. A mixer and a perceptron are the halves of one."""
        forking = [piece.letters for piece in self.pieces[first:after] if piece.forks]
        words = [word for word in forking if count_layers(word) > 1 and set(word) & {SPATIAL, DEPTHWISE, PRODUCT}]
        return len(words) == 2 and words[0] != words[1] and likeness(*words) >= _NEARLY_EQUAL

    def occurrences(self, word: str, forks: bool) -> list[tuple[int, int]]:
        found, offset = [], self.text.find(word)
        periodic = _is_periodic(word)
        while offset >= 0:
            first, after = self.piece_at.get(offset), self.piece_at.get(offset + len(word))
            fits = first is not None and after is not None and 1 not in self.taken[first:after]
            # Two layers of a stem are not a residual block of two layers that lacks its shortcut.
            if first is not None and after and fits and (self.has_fork(first, after) or not (forks and periodic)):
                found.append((first, after))
                offset += len(word) - 1
            offset = self.text.find(word, offset + 1)
        if count_layers(word) > 1:
            return found
        runs: list[list[tuple[int, int]]] = []
        for first, after in found:
            if not runs or runs[-1][-1][1] != first:
                runs.append([])
            runs[-1].append((first, after))
        larger = any(count_layers(kind) > 1 for _, kind in self.found.values())
        shortest = PLAIN_RUN if larger or count_layers(self.text) < _SMALL_NETWORK else 2
        return [x for run in runs if len(run) >= shortest or self.has_fork(run[0][0], run[-1][1]) for x in run]

    def weighed_count(self, found: list[tuple[int, int]]) -> float:
        """One with some but not all of the others' skip connections counts for less: it may straddle two blocks."""
        forks = [self.forks[after] - self.forks[first] for first, after in found]
        most = max(forks)
        return sum(0.5 if 0 < count < most else 1 for count in forks)

    def take(self, first: int, after: int, kind: str) -> None:
        self.taken[first:after] = b"\1" * (after - first)
        self.found[first] = after, kind

    def spans(self, nesting: set[str]) -> list[Span]:
        """`nesting` has the letters of the pieces that hold a repeat."""
        traits = self.candidates()
        # The kind that covers most goes first. Of two ways to cut the same repeat, the one wins that starts with a
        # layer, and then the later one: a norm or an activation belongs to what precedes it. A depthwise
        # convolution belongs to the layer that then mixes its channels.
        queue: list[tuple[float, bool, int, str]] = [(-len(self.text) - 1, False, 0, word) for word in sorted(traits)]
        while queue:
            word = heapq.heappop(queue)[-1]
            if len(found := self.occurrences(word, traits[word][0])) < 2:
                continue
            piece = self.pieces[found[-1][0]]
            trails = not piece.forks and piece.letters in (NORM, ACTIVATION, POOLING)
            unmixed = word.rstrip(NORM + ACTIVATION).endswith(DEPTHWISE)
            covered = self.weighed_count(found) * len(word)
            rank = (-covered / (1 + unmixed / 2), trails, -found[-1][0], word)
            if queue and rank > queue[0]:
                heapq.heappush(queue, rank)
                continue
            for first, after in found:
                self.take(first, after, word)
        self.add_neighbours()
        self.add_lone_blocks()
        self.add_neighbours()
        kinds = {kind for _, kind in self.found.values()}
        nesting = {x for x in kinds if traits.get(x, (False, False))[1] or any(word in x for word in nesting)}
        return [
            Span(self.pieces[first].start, self.pieces[after - 1].stop, kind, self.last(after), kind in nesting)
            for first, (after, kind) in sorted(self.found.items())
        ]

    def add_neighbours(self) -> None:
        """A stage's first block often has a layer more or less than the others, and sometimes its last."""
        pending = sorted(self.found)
        while pending:
            first = pending.pop()
            after, kind = self.found[first]
            if count_layers(kind) < 2:
                continue
            before = [(start, first) for start in self.free_from(first - 1, -1)]
            behind = [(after, end + 1) for end in self.free_from(after, 1)]
            for options in before, behind:
                fitting = [run for run in options if self.shape(run[1]) == self.shape(after)]
                best = max(fitting, key=lambda run: likeness(self.letters(*run), kind), default=None)
                if best and likeness(self.letters(*best), kind) >= _ALIKE and self.may_join(best, (first, after)):
                    self.take(*best, kind)
                    pending.append(best[0])

    def may_join(self, run: tuple[int, int], block: tuple[int, int]) -> bool:
        """A neighbour ends its forks as the block does. Without any, it has the block's layers, unlike a stem."""
        joins = [
            {self.path.nodes[x.stop - 1].op for x in self.pieces[first:after] if x.forks} & {ADD, CONCAT}
            for first, after in (run, block)
        ]
        if all(joins):
            return bool(joins[0] & joins[1])
        ours, theirs = ([x for x in self.letters(*pieces) if count_layers(x)] for pieces in (run, block))
        return len(set(ours)) > 1 and set(ours) == set(theirs) and (ours[0], ours[-1]) == (theirs[0], theirs[-1])

    def free_from(self, index: int, step: int) -> list[int]:
        free: list[int] = []
        while 0 <= index < len(self.pieces) and not self.taken[index] and len(free) < LONGEST_BLOCK:
            free.append(index)
            index += step
        return free

    def add_lone_blocks(self) -> None:
        """A large piece is a block even if it never comes twice in a row. In a small network it stays open."""
        kinds = list(dict.fromkeys(kind for _, kind in self.found.values() if count_layers(kind) > 1))
        if not kinds and count_layers(self.text) < 4 * _OPENED_LAYERS:
            return
        for index, piece in enumerate(self.pieces):
            if self.taken[index] or not piece.forks or (layers := count_layers(piece.letters)) < 2:
                continue
            after = index + 1
            while self.free_from(after, 1)[:1] and self.pieces[after].letters == ACTIVATION:
                after += 1
            word = self.letters(index, after)
            kind = max(kinds, key=lambda kind: likeness(word, kind), default=word)
            if kinds and likeness(word, kind) >= _ALIKE:
                self.take(index, after, kind)
            elif layers >= _OPENED_LAYERS:
                self.take(index, after, word)
