"""Finds and runs the `python` and `sh` examples of a page."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASE = "ff114dd"  # the commit of 0.1.0
# A program that writes two classes of small images into `images/`.
IMAGES = """
from pathlib import Path
from PIL import Image
for n in range(40):
    Path(f"images/{n % 2}").mkdir(parents=True, exist_ok=True)
    Image.effect_noise((32, 32), 10 + n % 2 * 50).save(f"images/{n % 2}/{n}.png")
"""


def pages(root=ROOT):
    return [root / "README.md", *sorted((root / "docs").glob("*.md"))]


def examples(page):
    """Neighbouring Python blocks share one program, so that a later one can use an earlier one's names."""
    programs = []
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL):
        if programs and programs[-1][0] == language == "python":
            programs[-1][1] += code
        else:
            programs.append([language, code])
    return programs


def run_example(language, code, folder, python=sys.executable):
    """Runs it in the folder, with the programs that are installed beside that Python."""
    environment = os.environ | {
        "PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}",
        "OMP_NUM_THREADS": "1",
    }
    command = [python, "-c"] if language == "python" else ["bash", "-eo", "pipefail", "-c"]
    return subprocess.run([*command, code], cwd=folder, env=environment, capture_output=True, text=True)
