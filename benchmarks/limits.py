"""Refusals under a 2 GiB cap, and a chain of 100,000 units through every command: python -m benchmarks.limits"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import table
from tests.core.texts import PAST_LIMITS, conv_line

CAP = 2 * 2**30
CHAIN = 100_000
REFUSE = """
import sys, time, arctext
if sys.argv[2] == "build":
    arctext.build
start = time.process_time()
try:
    arch = arctext.load(sys.argv[1])
    arctext.build(arch)
except arctext.ArcTextError as error:
    print(f"{time.process_time() - start:.2f}", str(error).splitlines()[0][-70:], sep="\\t")
"""
REBUILD = """
import sys, torch, arctext
arch = arctext.load(sys.argv[1])
module = arctext.build(arch).eval()
with torch.no_grad():
    assert module(torch.zeros(1, 1, 8, 8)).shape == (1, 1, 8, 8)
assert arctext.describe(module, input_size=(1, 8, 8)) == arch == arctext.Architecture.from_json(arch.to_json())
"""


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))


def outcome(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    verdict = "done" if result.returncode < 2 and "Traceback" not in result.stderr else result.stderr.splitlines()[-1]
    return f"{after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime:.0f}", verdict[:100]


def main():
    with tempfile.TemporaryDirectory() as folder:
        path, other, rows = Path(folder, "net.arc"), Path(folder, "other.arc"), []
        for name, make in PAST_LIMITS.items():
            path.write_text(make())
            command = [sys.executable, "-c", REFUSE, path, "build" if name in ("parameters", "one tensor") else "load"]
            result = subprocess.run(command, capture_output=True, text=True, preexec_fn=capped, check=True)
            rows.append([name, *result.stdout.strip().split("\t")])
        table(["past the limit on", "seconds", "message"], *rows)

        for file, units in (path, CHAIN), (other, CHAIN - 1):
            file.write_text("".join(conv_line(n, [n + 1] * (n < units), channels=(1, 1)) for n in range(1, units + 1)))
        commands = [["hash"], ["summary", "--json"], ["diff", other], ["code"], ["draw", "-o", Path(folder, "net.dot")]]
        rows = [[name, *outcome("-m", "arctext", name, path, *rest)] for name, *rest in commands]
        table(
            ["100,000 units", "seconds", "outcome"],
            *rows,
            ["build, run, describe, JSON", *outcome("-c", REBUILD, path)],
        )


if __name__ == "__main__":
    main()
