"""Adding many networks: workers make them through joblib, and this process stores them, a wave at a time."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, field

from arctext.architecture import Architecture
from arctext.errors import ArcTextError
from arctext.extras import needs_extra
from arctext.files import StrPath
from arctext.mining.corpus import Addition, Corpus, Packed, checked_metrics, pack
from arctext.mining.items import Fault, Finder, Item, Settings

with needs_extra("mining"):
    from joblib import Parallel, delayed, effective_n_jobs

TASKS_PER_WORKER = 6  # in a wave; a kill loses at most one wave's work
MOST_ITEMS_IN_A_WAVE = 10_000

Maker = Callable[[], Architecture]


@dataclass
class Report:
    """What is safely in the corpus so far."""

    added: int = 0
    new: int = 0  # networks that the corpus did not have
    failed: int = 0
    faults: list[str] = field(default_factory=list)  # the first hundred


def add_sources(
    corpus: Corpus,
    sources: Iterable[StrPath] | StrPath,
    *,
    settings: Settings | None = None,
    metrics: Mapping[str, float] | None = None,
    jobs: int | None = None,
    progress: Callable[[Report, list[Fault]], None] = lambda report, faults: None,
) -> Report:
    """Adds many networks, as `arctext corpus add` does. The report counts what was added and names what failed.

    Args:
        corpus: Where they go.
        sources: Networks' names, folders, runs, whole zoos and tables. Naming a Python file or module runs its code.
        settings: How models and tables are read: an `arctext.mining.items.Settings`.
        metrics: Numbers by name, which go to every entry.
        jobs: joblib's n_jobs. `joblib.parallel_config` chooses the backend.
        progress: Is called with the report and the new faults after each commit.
    """
    finder = Finder(corpus, settings or Settings())
    report = Report()
    shared_metrics = checked_metrics(metrics or {})
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    names = dict.fromkeys(os.fspath(name) for name in sources)
    found = (item for name in names for item in finder.items(name))
    for wave in _waves(corpus, found, TASKS_PER_WORKER * effective_n_jobs(jobs)):
        items = [item for item in wave if isinstance(item, Item)]
        made = _made([item for item in items if callable(item.make)], jobs)
        additions, faults = [], []
        for item in wave:
            if isinstance(item, Fault):
                faults.append(item)
                continue
            result = next(made) if callable(item.make) else item.make
            if isinstance(result, Fault):
                faults.append(result._replace(place=item.place))
            else:
                item.entry.metrics |= shared_metrics
                additions.append(Addition(result, item.entry, item.recipe))
        report.new += corpus.store(additions)
        report.added += len(additions)
        report.failed += len(faults)
        report.faults += map(str, faults[: 100 - len(report.faults)])
        progress(report, faults)
    return report


def _waves(corpus: Corpus, found: Iterable[Item | Fault], most_work: int) -> Iterator[list[Item | Fault]]:
    wave: list[Item | Fault] = []
    work = 0.0
    try:
        for item in found:
            if isinstance(item, Item):
                made_before = item.recipe and corpus.made_by(item.recipe)
                if made_before:
                    item = item._replace(make=made_before, recipe=None)
                if callable(item.make):
                    work += item.work
            wave.append(item)
            if work >= most_work or len(wave) >= MOST_ITEMS_IN_A_WAVE:
                yield wave
                wave, work = [], 0.0
    except sqlite3.Error as error:
        raise ArcTextError(f"cannot use a temporary file: {error}") from None
    if wave:
        yield wave


def _made(items: list[Item], jobs: int | None) -> Iterator[Packed | Fault]:
    tasks: list[list[Maker]] = []
    work = 1.0
    for item in items:
        if work >= 1:
            tasks.append([])
            work = 0
        assert callable(item.make)
        tasks[-1].append(item.make)
        work += item.work
    is_worth_a_worker = len(tasks) > 1 or (tasks and work >= 1)
    results = _run(tasks, jobs) if is_worth_a_worker else map(_make, tasks)
    return (result for task in results for result in task)


def _run(tasks: list[list[Maker]], jobs: int | None) -> list[list[Packed | Fault]]:
    """If a worker dies, the items are tried one by one to find which killed it."""
    try:
        return Parallel(jobs, batch_size=1)(map(delayed(_make), tasks))
    except BrokenExecutor:
        if sum(map(len, tasks)) == 1:
            return [[Fault("", "its worker process died, perhaps for lack of memory")]]
        return [_run([[make]], jobs)[0] for task in tasks for make in task]


def _make(makers: list[Maker]) -> list[Packed | Fault]:
    made: list[Architecture | Fault] = []
    for make in makers:
        try:
            made.append(Architecture.from_canonical(make().text))  # lets the graph go
        except ArcTextError as error:
            made.append(Fault("", str(error)))
        except Exception as error:  # one item must not stop the rest
            made.append(Fault("", f"{type(error).__name__}: {error}"))
    packed = iter(pack([network for network in made if isinstance(network, Architecture)]))
    return [next(packed) if isinstance(network, Architecture) else network for network in made]
