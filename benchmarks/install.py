"""Installs as a user would, outside the checkout: python -m benchmarks.install [wheel] [git]

The last commit is installed bare, and then with each extra alone. Every page's examples run on the bare install. A page
that asks for an extra there must run with that extra alone. It needs a few GB of disk.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.examples import IMAGES, RELEASE, ROOT, examples, pages, run_example

CELL = "|nor_conv_3x3~0|+|none~0|nor_conv_1x1~1|+|skip_connect~0|none~1|nor_conv_3x3~2|"
BARE = [
    "describe examples/model.py -o net.arc", "hash net.arc", "verify net.arc", "summary net.arc", "code net.arc",
    "draw net.arc -o net.html", "diff net.arc net.arc", f"cell hash {CELL}", "produce --list", "--help",
]  # fmt: skip
EXTRAS = {
    "mining": ["corpus add net.arc examples/paper.arc examples/fgatr-net.arc", "corpus map -o map.png"],
    "onnx": ["export net.arc -o net.onnx", "verify net.onnx"],
    "keras": ["code net.keras --weights net.safetensors --force"],
    "hub": ["summary hf:gpt2-folder"],
    "zoo": ["hash timm:resnet18 torchvision:resnet18"],
    "fgatr": ["fgatr search images -o run --preset smoke"],
}
KERAS_FILE = """
import os
os.environ["KERAS_BACKEND"] = "torch"
import keras
keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Conv2D(4, 3), keras.layers.Flatten()]).save("net.keras")
"""
GPT2 = {"model_type": "gpt2", "n_layer": 2, "n_embd": 16, "n_head": 2}


def run(*command, cwd, check=True):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert "Traceback" not in result.stderr and not (check and result.returncode), result.stderr
    return result


class Environment:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        run(sys.executable, "-m", "venv", "venv", cwd=folder)

    def pip(self, *words):
        return run(self.bin / "pip", *words, cwd=self.folder).stdout

    def packages(self):
        return {line.partition("==")[0] for line in self.pip("list", "--format=freeze").split()}

    def arctext(self, lines, place, check=True):
        return [run(self.bin / "arctext", *line.split(), cwd=place, check=check) for line in lines][-1]

    def fault_of(self, page):
        """What the first example that fails has said, if one does."""
        place = Path(tempfile.mkdtemp(dir=self.folder))
        shutil.copytree(self.folder / "clone" / "examples", place / "examples")
        results = (run_example(*example, place, self.bin / "python") for example in examples(page))
        return next((result.stderr for result in results if result.returncode), None)


def extra_for(fault):
    """The extra that an error names, or the one that has the package which an example itself imports."""
    if named := re.search(r"comes with the (\w+) extra", fault):
        return named[1]
    assert re.search(r"<string>.*\n+ModuleNotFoundError: No module named '(timm|torchvision)'", fault), fault
    return "zoo"


def check_source(environment, name, requirement, inputs):
    """`requirement` has a place for an extra in brackets."""
    place = shutil.copytree(inputs, environment.folder / name)
    environment.pip("uninstall", "-y", "arctext")
    environment.pip("install", "--no-compile", requirement.format(""))
    bare = environment.packages()
    environment.arctext(BARE, place)
    faults = {page: environment.fault_of(page) for page in pages(environment.folder / "clone") if examples(page)}
    needs = {page: fault and extra_for(fault) for page, fault in faults.items()}
    for extra, lines in EXTRAS.items():
        refusal = environment.arctext(lines[:1], place, check=False)
        assert refusal.returncode == 2 and f"[{extra}]" in refusal.stderr, refusal.stderr
    listed = [page.name for page in needs if not needs[page]]
    print(f"{name}, bare ({len(bare)} packages): {len(BARE)} commands and", *listed, flush=True)
    assert set(needs.values()) <= {None, *EXTRAS}
    for extra, lines in EXTRAS.items():
        environment.pip("install", "--no-compile", requirement.format(f"[{extra}]"))
        environment.arctext(lines, place)
        waiting = [page for page in needs if needs[page] == extra]
        for page in waiting:
            assert not (fault := environment.fault_of(page)), f"{page.name}: {fault}"
        print(f"{name}, with {extra} alone: its commands", *(page.name for page in waiting), flush=True)
        environment.pip("uninstall", "-y", *(environment.packages() - bare))


def dependencies(commit):
    return set(
        tomllib.loads(run("git", "show", f"{commit}:pyproject.toml", cwd=ROOT).stdout)["project"]["dependencies"]
    )


def main():
    assert dependencies("HEAD") <= dependencies(RELEASE), "the bare install has grown"
    with tempfile.TemporaryDirectory() as scratch:
        folder, inputs = Path(scratch), Path(scratch) / "inputs"
        run("git", "clone", ROOT, clone := folder / "clone", cwd=folder)
        shutil.copytree(clone / "examples", inputs / "examples")
        (inputs / "gpt2-folder").mkdir()
        (inputs / "gpt2-folder" / "config.json").write_text(json.dumps(GPT2))
        run(sys.executable, "-c", IMAGES + KERAS_FILE, cwd=inputs)
        os.environ.pop("PYTHONPATH", None)
        environment = Environment(folder)
        environment.pip("wheel", "--no-deps", "-w", "dist", clone)
        (wheel,) = (folder / "dist").glob("*.whl")
        sources = {"wheel": f"{wheel}{{}}", "git": f"arctext{{}} @ git+file://localhost{clone}"}
        for name in sys.argv[1:] or sources:
            check_source(environment, name, sources[name], inputs)


if __name__ == "__main__":
    main()
