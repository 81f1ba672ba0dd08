"""What the core's benchmarks share."""

import gc
import resource
import subprocess
import time

from arctext.cells import expansion
from arctext.graph import fields, shapes
from arctext.ops import fixed_values, windows
from arctext.pytorch import build
from arctext.rules import strided
from arctext.rules.simplifying import fixed_tensors
from arctext.sizes import terms
from arctext.text import read, write


def forget_caches():
    """So that a repeat costs what a first call on this input would."""
    for module in fields, shapes, terms, fixed_values, windows, read, write, build, strided, fixed_tensors, expansion:
        for function in vars(module).values():
            getattr(function, "cache_clear", lambda: None)()


def seconds(*functions, repeats=5, clock=time.process_time):
    """Each function's least CPU time, with the calls interleaved so that all meet the same conditions."""
    best = [float("inf")] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            forget_caches()
            gc.collect()
            start = clock()
            function()
            best[index] = min(best[index], clock() - start)
    return best


def command_seconds(*command, repeats=3, cwd=None):
    """A program's least CPU time, start-up included."""

    def once():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
        assert result.returncode in (0, 1) and "Traceback" not in result.stderr, result.stderr
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return min(once() for _ in range(repeats))


def table(*rows):
    print(
        *(f"| {' | '.join(map(str, row))} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])),
        sep="\n",
        end="\n\n",
    )
