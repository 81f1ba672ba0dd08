"""Spreading numpy's work over threads of our own, which on small matrices does better than BLAS's threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from arctext.extras import needs_extra

with needs_extra("mining"):
    from threadpoolctl import threadpool_info

MOST_THREADS = 4  # more would mostly wait for the interpreter's lock

Item = TypeVar("Item")
Result = TypeVar("Result")


def allowed_threads() -> int:
    """As many as BLAS may use, so that OMP_NUM_THREADS and joblib's workers limit ours too."""
    counts = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return min([MOST_THREADS, *counts])


def in_threads(function: Callable[[Item], Result], items: Iterable[Item], count: int) -> Iterator[Result]:
    """`map` on `count` threads. The items are read by the caller's thread, and only a few ahead."""
    if count == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(count) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > count:
                yield running.popleft().result()
        yield from (future.result() for future in running)
