"""Installs as a user would, outside the checkout: python -m tests.benchmarks.install

A wheel, then a local git URL, first bare and then with each extra. It needs a few GB of disk.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.examples import IMAGES, ROOT

CELL = "|nor_conv_3x3~0|+|none~0|nor_conv_1x1~1|+|skip_connect~0|none~1|nor_conv_3x3~2|"
BARE = [
    "describe examples/model.py -o net.arc", "hash net.arc", "verify net.arc", "summary net.arc", "code net.arc",
    "draw net.arc -o net.html", "diff net.arc net.arc", f"cell hash {CELL}", "produce --list", "--help",
]  # fmt: skip
EXTRAS = {
    "mining": "corpus add net.arc examples/paper.arc examples/fgatr-net.arc && corpus map -o map.png",
    "zoo": "hash timm:resnet18 torchvision:resnet18",
    "fgatr": "fgatr search images -o run --preset smoke",
}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def run(*command, check=True):
            result = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
            assert "Traceback" not in result.stderr and not (check and result.returncode), result.stderr
            return result

        def arctext(lines, check=True):
            return [run("venv/bin/arctext", *line.split(), check=check) for line in lines.split(" && ")][-1]

        shutil.copytree(ROOT / "examples", folder / "examples")
        run(sys.executable, "-c", IMAGES)
        run(sys.executable, "-m", "venv", "venv")
        run("git", "clone", ROOT, "clone")
        run("venv/bin/pip", "wheel", "--no-deps", "-w", "dist", "./clone")
        shutil.rmtree(folder / "clone")
        (wheel,) = (folder / "dist").glob("*.whl")
        for source in wheel, f"git+{ROOT.as_uri()}":
            run("venv/bin/pip", "uninstall", "-y", "arctext")
            run("venv/bin/pip", "install", "--no-compile", source)
            arctext(" && ".join(BARE))
            print(f"{source}: {len(BARE)} commands work", flush=True)
        for extra, lines in EXTRAS.items():
            result = arctext(lines, check=False)
            assert result.returncode == 2 and f"[{extra}]" in result.stderr, result.stderr
            print(f"without {extra}: {result.stderr.strip()}", flush=True)
        for extra, lines in EXTRAS.items():
            before = set(run("venv/bin/pip", "list", "--format=freeze").stdout.split())
            run("venv/bin/pip", "install", "--no-compile", f"{wheel}[{extra}]")
            arctext(lines)
            print(f"with {extra}: works", flush=True)
            added = set(run("venv/bin/pip", "list", "--format=freeze").stdout.split()) - before
            run("venv/bin/pip", "uninstall", "-y", *added)


if __name__ == "__main__":
    main()
