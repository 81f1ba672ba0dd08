"""Finds frequent motifs, or those that go with a score.

Motifs grow an edge at a time from their last layer, in a beam, on a sample of the networks. The best are then counted
exactly in all of them.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.mining.batch import Batch
from arctext.mining.inputs import checked, checked_scores
from arctext.mining.layers import ADD, CONCAT, layer_graph
from arctext.mining.motif import ANY, Matcher, Motif, occurrences

MOST_SIZE = 12
SAMPLE = 500
BEAM = 120
_MATCHES_PER_NETWORK = 120
_NOVELTY = 0.85  # a motif whose presence correlates more than this with a better one's says nothing new


class Finding(NamedTuple):
    motif: Motif
    support: int  # how many networks have it
    correlation: float | None = None  # Spearman's, between having it and the score
    median_with: float | None = None
    median_without: float | None = None


class _Grown(NamedTuple):
    motif: Motif
    matches: np.ndarray
    present: np.ndarray


def find_motifs(
    architectures: Iterable[Architecture],
    scores: Iterable[float] | None = None,
    *,
    top: int = 12,
    size: int = 6,
    min_support: float = 0.03,
) -> list[Finding]:
    """The patterns of layers that go with a high or a low score, or else the most frequent ones.

    Args:
        architectures: The networks.
        scores: One for each network. Without them, frequent blocks come first, and then other motifs.
        top: How many findings to give.
        size: The most vertices in a motif.
        min_support: The least share of the networks that must have a motif.
    """
    networks = list(checked(architectures))
    if not networks:
        raise ArcTextError("there is no network to search")
    if not 2 <= size <= MOST_SIZE:
        raise ArcTextError(f"a motif's size must lie between 2 and {MOST_SIZE}, not {size}")
    values = None if scores is None else checked_scores(scores, len(networks))
    sample = np.sort(np.random.default_rng(0).permutation(len(networks))[:SAMPLE])
    ranks = None if values is None else _ranks(values[sample])
    matcher = Matcher(Batch([layer_graph(networks[index].text) for index in sample]))
    met = _search(matcher, ranks, size, _least(min_support, len(sample)))

    motifs = _best(list(met), np.array(list(met.values())).reshape(-1, len(sample)), ranks, 2 * top)
    present = occurrences(motifs, networks)
    frequent = np.flatnonzero(present.sum(1) >= _least(min_support, len(networks)))
    best = _best([motifs[i] for i in frequent], present[frequent], None if values is None else _ranks(values), top)
    return [finding(motif, present[motifs.index(motif)], values) for motif in best]


def finding(motif: Motif, present: np.ndarray, scores: np.ndarray | None) -> Finding:
    if scores is None or present.all() or not present.any():
        return Finding(motif, int(present.sum()))
    medians = (float(np.median(scores[group])) for group in (present, ~present))
    return Finding(motif, int(present.sum()), float(_standardised(present) @ _ranks(scores)), *medians)


def _least(share: float, count: int) -> float:
    return max(share * count, min(2, count))


def _standardised(values: np.ndarray) -> np.ndarray:
    """Centred and of length 1 along the last axis, so that a dot product is a correlation."""
    centred = values - values.mean(-1, keepdims=True)
    return centred / np.linalg.norm(centred, axis=-1, keepdims=True).clip(min=1e-12)


def _ranks(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores)
    return _standardised(np.searchsorted(ordered, scores) + np.searchsorted(ordered, scores, "right"))


def _search(matcher: Matcher, ranks: np.ndarray | None, size: int, least: float) -> dict[Motif, np.ndarray]:
    """Every frequent motif that the beam meets, with the networks in which it was seen."""
    beam = [_grown(matcher, Motif((kind,)), matcher.roots(kind)) for kind in matcher.kinds]
    met: dict[Motif, np.ndarray] = {}
    seen: set[str] = set()
    while beam:
        grown = []
        for parent in beam:
            for motif, matches in _children(matcher, parent, size, least):
                if motif.text in seen:
                    continue
                child = _grown(matcher, motif, matches)
                if child.present.sum() >= least:
                    seen.add(motif.text)
                    met[motif] = child.present
                    grown.append(child)
            if len(grown) > 8 * BEAM:
                grown = _promising(grown, ranks)
        beam = _promising(grown, ranks)
    return met


def _grown(matcher: Matcher, motif: Motif, matches: np.ndarray) -> _Grown:
    """Keeps an even spread of each network's matches, of which a dense network has millions."""
    network = matcher.network[matches[:, 0]]
    counts = np.bincount(network, minlength=matcher.count)
    position = np.arange(len(network)) - (np.cumsum(counts) - counts)[network]
    return _Grown(motif, matches[position % (1 + counts // _MATCHES_PER_NETWORK)[network] == 0], counts > 0)


def _children(matcher: Matcher, parent: _Grown, size: int, least: float) -> Iterator[tuple[Motif, np.ndarray]]:
    motif, matches, _ = parent
    new = len(motif.kinds)
    open_ends = [vertex for vertex, kind in enumerate(motif.kinds) if kind != ANY]
    for target in open_ends:
        # An edge between two of its vertices. A fork with nothing before it is ANY, never one kind.
        for source in range(1, new):
            forks = motif.sources[source] or motif.kinds[source] == ANY
            if forks and source not in motif.sources[target] and target not in motif.upstream(source):
                closed = matches[matcher.feeds(matches[:, source], matches[:, target])]
                if len(closed) >= least:
                    yield Motif(motif.kinds, (*motif.edges, (source, target))), closed
        if new == size:
            continue
        # An edge from a new vertex.
        wider = matcher.widened(matches, target)
        if not len(wider):
            continue
        edges, kinds = (*motif.edges, (new, target)), matcher.kind[wider[:, new]]
        for kind in np.flatnonzero(np.bincount(kinds) >= least):
            yield Motif((*motif.kinds, matcher.kinds[kind]), edges), wider[kinds == kind]
        for other in open_ends[: open_ends.index(target)]:
            forked = wider[matcher.feeds(wider[:, new], wider[:, other])]
            if len(forked) >= least:
                yield Motif((*motif.kinds, ANY), (*edges, (new, other))), forked


def _promising(grown: list[_Grown], ranks: np.ndarray | None) -> list[_Grown]:
    """The most frequent, chains apart from the rest since a chain is what a block closes; and the best associated."""
    if not grown:
        return []
    present = np.array([child.present for child in grown])
    by_support = np.argsort(-present.sum(1), kind="stable")
    is_chain = np.array([max(map(len, child.motif.sources)) == 1 for child in grown])[by_support]
    if ranks is None:
        chosen = [*by_support[is_chain][: 2 * BEAM], *by_support[~is_chain][:BEAM]]
    else:
        by_association = np.argsort(-abs(_standardised(present) @ ranks), kind="stable")
        chosen = [*by_support[: BEAM // 2], *by_association[: BEAM // 2]]
    return [grown[index] for index in sorted(set(chosen))]


def _best(motifs: Sequence[Motif], present: np.ndarray, ranks: np.ndarray | None, top: int) -> list[Motif]:
    """`present` has a row for each motif."""
    if ranks is None:
        return _most_frequent(motifs, present, top)
    return _best_associated(motifs, present, ranks, top)


def _best_associated(motifs: Sequence[Motif], present: np.ndarray, ranks: np.ndarray, top: int) -> list[Motif]:
    rows = _standardised(present)
    strength = abs(rows @ ranks).round(9)
    ranked = sorted(
        np.flatnonzero(strength).tolist(), key=lambda i: (-strength[i], len(motifs[i].edges), motifs[i].text)
    )
    chosen: list[int] = []
    for index in ranked:
        if len(chosen) < top and (abs(rows[chosen] @ rows[index]) <= _NOVELTY).all():
            chosen.append(index)
    return [motifs[index] for index in chosen]


def _most_frequent(motifs: Sequence[Motif], present: np.ndarray, top: int) -> list[Motif]:
    """Up to `top` blocks, and then as many other motifs."""
    support = present.sum(1)
    ranked = sorted(range(len(motifs)), key=lambda i: (-support[i], -len(motifs[i].edges), motifs[i].text))
    blocks = sorted((i for i in ranked if motifs[i].is_block), key=lambda i: (-support[i], len(motifs[i].edges)))
    # Of the others that the same networks have, the largest says most. A run of sums says little.
    others: dict[bytes, int] = {}
    for index in ranked:
        kinds = motifs[index].kinds
        if not motifs[index].is_block and 2 * (kinds.count(ADD) + kinds.count(CONCAT)) < len(kinds):
            others.setdefault(present[index].tobytes(), index)
    return [motifs[index] for index in [*blocks[:top], *list(others.values())[:top]]]
