"""Every speed benchmark, one after another: python -m benchmarks"""

import subprocess
import sys

for name in (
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
):
    print(f"## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", *f"benchmarks.{name}".split()], check=True)
