"""Finds which runs of a main path's pieces are blocks, by comparing their letters."""

import heapq
import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from arctext.ops import ADD, CONCAT, Node, Op, Shape
from arctext.stages.cells import two_input_cells
from arctext.stages.flow import (
    ACTIVATION,
    DEPTHWISE,
    LAYER_LETTERS,
    LINEAR,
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
_HAS_PERCEPTRON = re.compile(f"{PRODUCT}[^{PRODUCT}]*{LINEAR}{ACTIVATION}{LINEAR}[^{PRODUCT}]*$")  # after its attention


class Span(NamedTuple):
    """A block: the main path's nodes from start to stop - 1."""

    start: int
    stop: int
    kind: str  # the letters of the blocks that it is one of
    last: Node  # its last layer or join, before any reshaping
    nests: bool = False  # it has a repeat inside


class _Candidate(NamedTuple):
    """What is known of the blocks that some letters may stand for."""

    forks: bool
    nests: bool  # it has a repeat inside


class _Found(NamedTuple):
    """A block, which is filed under its first piece."""

    after: int  # the piece after its last
    kind: str


Run = tuple[int, int]  # a first piece, and the piece after the last
_Rank = tuple[float, bool, int, str]


@lru_cache(maxsize=4096)
def likeness(first: str, second: str) -> float:
    """The share of their letters that two blocks have in common, in order."""
    if max(len(first), len(second)) > _COMPARED_LETTERS:
        return float(first == second)
    return SequenceMatcher(None, first, second, autojunk=False).ratio()


def _is_periodic(word: str) -> bool:
    """Whether it is a shorter word several times over."""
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
    """The pieces that have letters. An attention, a cross-attention and the perceptron after them become one."""
    kept: list[Piece] = []
    attention = None  # its index among the kept, while at most a norm follows it
    for piece in pieces:
        if not piece.letters:
            continue
        is_residual = piece.forks and path.nodes[piece.stop - 1].op is ADD
        is_attention = is_residual and PRODUCT in piece.letters
        is_perceptron = is_residual and not is_attention and count_layers(piece.letters) > 1
        kept.append(piece)
        if attention is not None and is_perceptron and piece.letters.count(SPATIAL) < 2:
            letters = "".join([part.letters for part in kept[attention:]])
            kept[attention:] = [kept[attention]._replace(stop=piece.stop, letters=letters)]
        if is_attention and not _HAS_PERCEPTRON.search(piece.letters):
            if attention is None or not _reads_another_sequence(path, piece):
                attention = len(kept) - 1
        elif piece.letters != NORM:
            attention = None
    return kept


def _reads_another_sequence(path: MainPath, piece: Piece) -> bool:
    """Whether one of its branches has a layer that reads from neither the piece nor its entry."""
    flow = path.flow
    reached = set(path.nodes[piece.start - 1 : piece.stop])
    branches = [node for index in range(piece.start, piece.stop) for node in path.branches.get(index, ())]
    for node in branches:
        if not reached.isdisjoint(flow.operands[node]):
            reached.add(node)
    return any(flow.path_letter(node) in LAYER_LETTERS for node in branches if node not in reached)


class _Matcher:
    """Works on the string of all the pieces' letters.

    A block starts and ends where a piece does, but two blocks may be cut differently: a shortcut makes one piece of
    what is otherwise several. A run of pieces is given by its `first` piece and the one `after` its last.
    """

    def __init__(self, path: MainPath, pieces: list[Piece]) -> None:
        self.path = path
        self.pieces = pieces = _with_letters(path, pieces)
        self.text = "".join([piece.letters for piece in pieces])
        self.offsets = [0, *accumulate(len(piece.letters) for piece in pieces)]
        self.piece_at = {offset: index for index, offset in enumerate(self.offsets)}
        self.forks_before = [0, *accumulate(piece.forks for piece in pieces)]
        self.taken = [False] * len(pieces)
        self.found: dict[int, _Found] = {}

    def spans(self, nesting_letters: set[str]) -> list[Span]:
        """`nesting_letters` are those of the pieces that hold a repeat."""
        candidates = self.candidates()
        self.take_repeats(candidates)
        self.add_neighbours()
        self.add_lone_blocks()
        self.add_neighbours()
        nesting = {word for word, candidate in candidates.items() if candidate.nests}
        for kind in {block.kind for block in self.found.values()}:
            if any(letters in kind for letters in nesting_letters):
                nesting.add(kind)
        return [
            Span(self.pieces[first].start, self.pieces[after - 1].stop, kind, self.last(after), kind in nesting)
            for first, (after, kind) in sorted(self.found.items())
        ]

    def letters(self, first: int, after: int) -> str:
        return self.text[self.offsets[first] : self.offsets[after]]

    def count_forks(self, first: int, after: int) -> int:
        return self.forks_before[after] - self.forks_before[first]

    def last(self, after: int) -> Node:
        return self.path.nodes[self.pieces[after - 1].stop - 1]

    def shape(self, after: int) -> Shape:
        return self.last(after).shape

    def is_free(self, index: int) -> bool:
        return 0 <= index < len(self.pieces) and not self.taken[index]

    def take(self, first: int, after: int, kind: str) -> None:
        self.taken[first:after] = [True] * (after - first)
        self.found[first] = _Found(after, kind)

    # What comes twice in a row

    def doubled(self, first: int) -> list[tuple[int, int]]:
        """Where the runs from this piece end that come again at once, and where their second coming ends."""
        text, offsets, start = self.text, self.offsets, self.offsets[first]
        found: list[tuple[int, int]] = []
        for after in range(first + 1, min(first + LONGEST_BLOCK + 1, len(self.pieces))):
            middle = offsets[after]
            if text[middle] != text[start]:
                continue
            again = self.piece_at.get(2 * middle - start)
            word = text[start:middle]
            if not again or not text.startswith(word, middle):
                continue
            shorter_words = [self.letters(first, end) for end, _ in found]
            if not any(word == shorter * (len(word) // len(shorter)) for shorter in shorter_words):
                found.append((after, again))
        return found

    def has_repeat(self, first: int = 0, stop: int | None = None) -> bool:
        """Whether a block that forks comes twice in a row among these pieces, or one that does not more often."""
        if stop is None:
            stop = len(self.pieces)
        for start in range(first, stop - 1):
            for after, again in self.doubled(start):
                word = self.letters(start, after)
                layers = count_layers(word)
                both_fork = self.count_forks(start, after) and self.count_forks(after, again)
                if again <= stop and layers >= 2 and both_fork:
                    return True
                times = _MIXED_RUN if len(set(word) & LAYER_LETTERS) > 1 else 2 * PLAIN_RUN
                if layers and self.text.startswith(word * times, self.offsets[start], self.offsets[stop]):
                    return True
        return False

    def every_doubled(self) -> Iterator[tuple[int, int, int]]:
        """`doubled` from each piece, with that piece first. Equal surroundings give equal answers, which are reused."""
        numbers: dict[tuple[str, bool], int] = {}
        codes = [numbers.setdefault((piece.letters, piece.forks), len(numbers)) for piece in self.pieces]
        lengths: dict[tuple[int, ...], list[tuple[int, int]]] = {}
        for first in range(len(codes) - 1):
            window = tuple(codes[first : first + 2 * LONGEST_BLOCK])
            if window not in lengths:
                lengths[window] = [(after - first, again - first) for after, again in self.doubled(first)]
            for once, twice in lengths[window]:
                yield first, first + once, min(first + twice, len(codes))

    def candidates(self) -> dict[str, _Candidate]:
        """The commonest letters that come twice in a row."""
        coverage: Counter[str] = Counter()
        nests: dict[str, bool] = {}
        forking: set[str] = set()
        for first, after, again in self.every_doubled():
            word = self.letters(first, after)
            if word not in nests:
                nests[word] = after - first > 1 and self.has_repeat(first, after)
            if self.count_forks(first, again):
                forking.add(word)
            # A downsampling and two blocks, twice, are two stages and not a repeat of repeats.
            is_short = not nests[word] and self.count_forks(first, after) <= 2
            if is_short:
                is_block = not self.is_two_alike(first, after)
            else:
                is_block = self.shape(after) == self.shape(again) and not _is_periodic(word)
            if is_block and not self.has_convolution_block_and_attention(first, after):
                coverage[word] += len(word)
        commonest = [word for word, _ in coverage.most_common(_CANDIDATES) if count_layers(word)]
        return {word: _Candidate(word in forking, nests[word]) for word in commonest}

    def is_two_alike(self, first: int, after: int) -> bool:
        """Whether the pieces are two blocks that differ a little. A mixer and a perceptron are the halves of one."""
        forking = [piece.letters for piece in self.pieces[first:after] if piece.forks]
        words = [word for word in forking if count_layers(word) > 1 and set(word) & {SPATIAL, DEPTHWISE, PRODUCT}]
        return len(words) == 2 and words[0] != words[1] and likeness(*words) >= _NEARLY_EQUAL

    def has_convolution_block_and_attention(self, first: int, after: int) -> bool:
        """Whether a whole residual block takes turns with an attention, as in a diffusion model's U-Net."""
        forking = [piece.letters for piece in self.pieces[first:after] if piece.forks]
        has_block = any(word.count(SPATIAL) > 1 and PRODUCT not in word for word in forking)
        return has_block and any(PRODUCT in word for word in forking)

    # Choosing among the candidates

    def take_repeats(self, candidates: dict[str, _Candidate]) -> None:
        """Takes the best candidate's blocks, then the best among what is left, and so on.

        Taking blocks can only worsen another candidate's rank. So each starts with a rank that is too good, and goes
        back into the queue if its true one is not the best.
        """
        too_good = -len(self.text) - 1
        queue: list[_Rank] = [(too_good, False, 0, word) for word in sorted(candidates)]
        while queue:
            word = heapq.heappop(queue)[-1]
            runs = self.occurrences(word, candidates[word].forks)
            if len(runs) < 2:
                continue
            rank = self.rank(word, runs)
            if queue and rank > queue[0]:
                heapq.heappush(queue, rank)
                continue
            for first, after in runs:
                self.take(first, after, word)

    def rank(self, word: str, runs: list[Run]) -> _Rank:
        """The lowest is best, which is the kind that covers most.

        Of two ways to cut the same repeat, the one wins that starts with a layer, and then the later one: a norm or an
        activation belongs to what precedes it. A depthwise convolution belongs to the layer that mixes its channels.
        """
        # A run with some but not all of the others' skip connections counts for less: it may straddle two blocks.
        forks = [self.count_forks(first, after) for first, after in runs]
        most = max(forks)
        covered = len(word) * sum(0.5 if 0 < count < most else 1 for count in forks)
        if word.rstrip(NORM + ACTIVATION).endswith(DEPTHWISE):
            covered /= 1.5
        latest = runs[-1][0]
        piece = self.pieces[latest]
        starts_without_layer = not piece.forks and piece.letters in (NORM, ACTIVATION, POOLING)
        return -covered, starts_without_layer, -latest, word

    def occurrences(self, word: str, forks: bool) -> list[Run]:
        """The free runs that have these letters, without overlaps."""
        # Two layers of a stem are not a residual block of two layers that lacks its shortcut.
        needs_fork = forks and _is_periodic(word)
        runs = []
        offset = self.text.find(word)
        while offset >= 0:
            first, after = self.piece_at.get(offset), self.piece_at.get(offset + len(word))
            offset += 1
            if first is not None and after is not None:
                is_free = not any(self.taken[first:after])
                if is_free and (not needs_fork or self.count_forks(first, after)):
                    runs.append((first, after))
                    offset = self.offsets[after]
            offset = self.text.find(word, offset)
        if count_layers(word) > 1:
            return runs
        return self.in_long_rows(runs)

    def in_long_rows(self, runs: list[Run]) -> list[Run]:
        """A single layer is a block only among enough of its like in a row, or where the row forks."""
        rows: list[list[Run]] = []
        previous_end = None
        for first, after in runs:
            if first != previous_end:
                rows.append([])
            rows[-1].append((first, after))
            previous_end = after
        has_larger_blocks = any(count_layers(block.kind) > 1 for block in self.found.values())
        is_small = count_layers(self.text) < _SMALL_NETWORK
        shortest = PLAIN_RUN if has_larger_blocks or is_small else 2
        kept = []
        for row in rows:
            (first, _), (_, after) = row[0], row[-1]
            if len(row) >= shortest or self.count_forks(first, after):
                kept += row
        return kept

    # Blocks that do not repeat exactly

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

    def may_join(self, neighbour: Run, block: Run) -> bool:
        """A neighbour ends its forks as the block does. Without any, it has the block's layers, unlike a stem."""
        our_joins, their_joins = self.joins(*neighbour), self.joins(*block)
        if our_joins and their_joins:
            return bool(our_joins & their_joins)
        ours, theirs = self.layers(*neighbour), self.layers(*block)
        return len(set(ours)) > 1 and set(ours) == set(theirs) and ours[0] == theirs[0] and ours[-1] == theirs[-1]

    def joins(self, first: int, after: int) -> set[Op]:
        endings = {self.path.nodes[piece.stop - 1].op for piece in self.pieces[first:after] if piece.forks}
        return endings & {ADD, CONCAT}

    def layers(self, first: int, after: int) -> list[str]:
        return [letter for letter in self.letters(first, after) if letter in LAYER_LETTERS]

    def free_from(self, index: int, step: int) -> list[int]:
        free: list[int] = []
        while self.is_free(index) and len(free) < LONGEST_BLOCK:
            free.append(index)
            index += step
        return free

    def add_lone_blocks(self) -> None:
        """A large piece is a block even if it never comes twice in a row. In a small network it stays open."""
        kinds = list(dict.fromkeys(block.kind for block in self.found.values() if count_layers(block.kind) > 1))
        if not kinds and count_layers(self.text) < 4 * _OPENED_LAYERS:
            return
        for index, piece in enumerate(self.pieces):
            if self.taken[index] or not piece.forks or count_layers(piece.letters) < 2:
                continue
            after = index + 1
            while self.is_free(after) and self.pieces[after].letters == ACTIVATION:
                after += 1
            word = self.letters(index, after)
            kind = max(kinds, key=lambda kind: likeness(word, kind), default=word)
            if kinds and likeness(word, kind) >= _ALIKE:
                self.take(index, after, kind)
            elif count_layers(word) >= _OPENED_LAYERS:
                self.take(index, after, word)
