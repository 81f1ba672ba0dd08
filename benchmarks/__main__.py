"""Every speed benchmark, one after another: python -m benchmarks"""

import subprocess
import sys

SPEED_BENCHMARKS = (
    "surface",
    "describe",
    "text",
    "rebuilt",
    "analysis speed",
    "blocks speed",
    "cells",
    "mining add rank scale",
    "search ask",
    "supernet",
)

if __name__ == "__main__":
    for name in SPEED_BENCHMARKS:
        print(f"## {name}\n", flush=True)
        subprocess.run([sys.executable, "-m", *f"benchmarks.{name}".split()], check=True)
