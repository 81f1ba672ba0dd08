"""Questions to a corpus: filtered lists, duplicates, statistics and nearest neighbours."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.mining.corpus import SIZES, Corpus, storable
from arctext.mining.fingerprint import SKETCH_LENGTH, SKETCH_TYPE, distances, sketches
from arctext.mining.inputs import checked
from arctext.mining.layers import layer_graph
from arctext.rules.simplifying.pipeline import simplify

SHORTLIST = 150  # beyond those asked for, the most near sketches that get their exact distance
_SKETCH_ERROR = 1.7  # at worst, as a factor between two squared distances

_CONDITION = re.compile(r"(.+?)\s*(<=|>=|==|!=|=|<|>)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([kmg]?)", re.I)
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


class Summary(NamedTuple):
    hash: str
    units: int
    parameters: int
    macs: int
    names: list[str]
    metrics: dict[str, float]  # means over the entries

    def value(self, metric: str) -> float | None:
        """Metrics' names ignore the case of ASCII letters, as in the corpus."""
        if metric in self.metrics:
            return self.metrics[metric]
        wanted = metric.encode().lower()
        return next((value for name, value in self.metrics.items() if name.encode().lower() == wanted), None)


class Neighbour(NamedTuple):
    hash: str
    distance: float


def select(
    corpus: Corpus,
    where: Sequence[str] = (),
    *,
    name: str | None = None,
    without: str | None = None,
    sort: str | None = None,
    descending: bool = False,
    limit: int | None = None,
) -> list[str]:
    """The hashes of the networks that meet every condition.

    Args:
        corpus: Where to look.
        where: Conditions such as "accuracy > 90" or "parameters <= 5M".
        name: A pattern with * and ?, which one of its names or sources must match.
        without: A metric that it must lack.
        sort: The metric or size to sort by.
        descending: Puts the largest first.
        limit: The most hashes to give.
    """
    conditions: list[str] = []
    values: list[Any] = []
    for condition in [where] if isinstance(where, str) else where:
        match = _CONDITION.fullmatch(condition.strip())
        if not match:
            raise ArcTextError(f"a condition compares a metric with a number, as in 'parameters<5M', not {condition!r}")
        expression, bound = corpus.quantity(match[1])
        conditions.append(f"{expression} {match[2]} ?")
        values += [*bound, float(match[3]) * _MULTIPLES[match[4].lower()]]
    if name is not None:
        matches = "lower(name) GLOB lower(?) OR lower(source) GLOB lower(?)"
        conditions.append(f"EXISTS (SELECT 1 FROM entries WHERE network = n.id AND ({matches}))")
        values += [storable(name).replace("[", "[[]")] * 2
    if without is not None:
        expression, bound = corpus.quantity(without)
        conditions.append(f"{expression} IS NULL")
        values += bound
    key, bound = corpus.quantity(sort) if sort else ("id", [])
    statement = f"""SELECT hash FROM networks n WHERE {" AND ".join(conditions) or 1}
        ORDER BY {key} {"DESC" if descending else "ASC"} NULLS LAST, hash LIMIT ?"""
    return [digest for (digest,) in corpus.database.read(statement, [*values, *bound, -1 if limit is None else limit])]


def summary(corpus: Corpus, digest: str) -> Summary:
    read = corpus.database.read
    ((number, units, parameters, macs),) = read(
        "SELECT id, units, parameters, macs FROM networks WHERE hash = ?", [digest]
    )
    names = [
        name for (name,) in read("SELECT name FROM entries WHERE network = ? AND name != '' ORDER BY id", [number])
    ]
    metrics = dict(read("SELECT name, avg(value) FROM metrics WHERE network = ? GROUP BY name", [number]))
    return Summary(digest, units, parameters, macs, list(dict.fromkeys(names)), metrics)


def duplicates(corpus: Corpus) -> list[tuple[str, int]]:
    """The hash and the number of entries of each network that has several, most first."""
    return corpus.database.read(
        """SELECT hash, count(*) AS found FROM entries, networks n WHERE network = n.id
        GROUP BY network HAVING found > 1 ORDER BY found DESC, hash"""
    )


def simplified_duplicates(corpus: Corpus, inference: bool) -> list[tuple[str, list[str]]]:
    """Each simplified hash that several entries have, with the hashes of their networks, most entries first."""
    statement = "SELECT hash, count(*) FROM entries, networks n WHERE network = n.id GROUP BY network ORDER BY hash"
    counts, groups = dict(corpus.database.read(statement)), defaultdict(list)
    for digest in counts:
        groups[simplify(corpus[digest], inference).hash].append(digest)
    sizes = {key: sum(counts[digest] for digest in digests) for key, digests in groups.items()}
    return sorted([group for group in groups.items() if sizes[group[0]] > 1], key=lambda group: -sizes[group[0]])


def totals(corpus: Corpus) -> dict[str, int]:
    ((entries, sources),) = corpus.database.read("SELECT count(*), count(DISTINCT source) FROM entries")
    return {"networks": len(corpus), "entries": entries, "sources": sources, "duplicated": len(duplicates(corpus))}


def statistics(corpus: Corpus) -> Iterator[dict[str, Any]]:
    """The spread of each size and metric over the networks that have it."""
    for name in [*SIZES, *corpus.metric_names()]:
        if values := list(corpus.scores(name).values()):
            spread = dict(zip(("least", "median", "most"), np.percentile(values, [0, 50, 100]).tolist()))
            yield {"metric": name, "networks": len(values), **spread, "mean": float(np.mean(values))}


def stored_sketches(corpus: Corpus) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The networks' row numbers and their sketches, some thousands at a time."""
    rows = corpus.pages("SELECT network, vector FROM sketches WHERE network > ? ORDER BY network")
    while page := list(islice(rows, 5_000)):
        numbers, vectors = zip(*page)
        try:
            matrix = np.frombuffer(b"".join(vectors), SKETCH_TYPE).reshape(len(page), SKETCH_LENGTH)
        except (TypeError, ValueError):
            raise ArcTextError(f"{corpus.path} is damaged: a sketch has the wrong length") from None
        yield np.array(numbers), matrix.astype(np.float32)


def hash_at(corpus: Corpus, number: int) -> str:
    return corpus.database.value("SELECT hash FROM networks WHERE id = ?", [int(number)])


def similar(corpus: Corpus, architecture: Architecture, count: int = 10) -> list[Neighbour]:
    """The `count` networks of the `corpus` that are nearest to an `architecture`, nearest first and without itself."""
    graph = layer_graph(next(checked([architecture])).text)
    own = sketches([graph]).astype(np.float32)
    pages = [(numbers, ((page - own) ** 2).sum(1)) for numbers, page in stored_sketches(corpus)]
    if not pages:
        return []
    numbers, rough = map(np.concatenate, zip(*pages))
    order = np.argsort(rough, kind="stable")[: count + SHORTLIST]
    order = order[rough[order] <= _SKETCH_ERROR * rough[order[: count + 1]].max() + 1e-4]
    near = [hash_at(corpus, number) for number in numbers[order]]
    near = [digest for digest in near if digest != architecture.hash]
    exact = distances(graph, [layer_graph(corpus[digest].text) for digest in near])
    return [Neighbour(digest, distance) for distance, digest in sorted(zip(exact.tolist(), near))[:count]]
