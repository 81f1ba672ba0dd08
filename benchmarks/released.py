"""Checks today's package against a release that is read from git.

    python -m benchmarks.released [files] [pages] [--commit COMMIT]

`files`: the release stores a text, weights and outputs for each of its operation cases, and begins three runs. Today's
package must give those outputs from those files, and finish the runs.
`pages`: the examples in the release's docs must run.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

import arctext
from arctext import producers
from tests.examples import IMAGES, RELEASE, ROOT, examples, pages, run_example

STORE_CASES = """
import sys, torch, arctext
from torch.utils._pytree import tree_leaves
from arctext.pytorch.verify import random_arguments
try:
    from arctext.pytorch.capture.arguments import arguments_for
except ImportError:  # 0.1.0
    from arctext.pytorch.arguments import arguments_for
from tests.core.cases import CASES

for name, (make, size) in CASES.items():
    torch.manual_seed(0)
    model, stem = make(), f"{sys.argv[1]}/{name}"
    arch, weights = arctext.describe(model, input_size=size), arctext.weights(model, input_size=size)
    arch.save(f"{stem}.arc")
    arctext.save_weights(weights, f"{stem}.safetensors")
    args, kwargs = random_arguments(arguments_for(arch), torch.float32)
    module = arctext.build(arch, weights).eval()
    torch.manual_seed(1)
    torch.save((arch.hash, arch.to_json(), args, kwargs, tree_leaves(module(*args, **kwargs))), f"{stem}.pt")
"""
# Each run, and the file at whose first sight the release is killed.
RUNS = {
    "produce cells nasbench201 --depth 1 --sample 200 -o sample": "sample/records.jsonl",
    "fgatr search images --preset smoke -o search": "search/records.jsonl",
    "fgatr train search images --preset smoke -o model": "model/checkpoint.pt",
}
ARCTEXT = [sys.executable, "-c", "from arctext.cli import main; main()"]


def check_cases(folder, as_released):
    subprocess.run([sys.executable, "-c", STORE_CASES, folder], cwd=folder, env=as_released, check=True)
    failures, texts = 0, sorted(folder.glob("*.arc"))
    for path in texts:
        digest, json, args, kwargs, expected = torch.load(path.with_suffix(".pt"), weights_only=False)
        try:
            arch = arctext.load(path)
            assert arch.hash == digest and arctext.Architecture.from_json(json) == arch
            module = arctext.build(arch, path.with_suffix(".safetensors")).eval()
            torch.manual_seed(1)
            torch.testing.assert_close(tree_leaves(module(*args, **kwargs)), expected, equal_nan=True)
        except (AssertionError, arctext.ArcTextError) as error:
            failures += 1
            print(f"{path.stem} FAILED: {error}")
    print(f"{len(texts) - failures} of {len(texts)} stored networks keep their hash and their outputs", flush=True)
    return failures


def check_runs(folder, as_released):
    subprocess.run([sys.executable, "-c", IMAGES], cwd=folder, check=True)
    for line, first_file in RUNS.items():
        command, watched = [*ARCTEXT, *line.split()], folder / first_file
        with subprocess.Popen(command, cwd=folder, env=as_released, stderr=subprocess.DEVNULL) as begun:
            while not (watched.exists() and watched.stat().st_size) and begun.poll() is None:
                time.sleep(0.01)
            assert begun.poll() is None, f"the release ended before it could be interrupted: {line}"
            begun.kill()
        has_records = watched.suffix == ".jsonl"
        stored = list(producers.read_run(watched.parent)) if has_records else []
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        if has_records:
            records = list(producers.read_run(watched.parent))
            assert records[: len(stored)] == stored and len(records) > len(stored)
        print(f"resumed: arctext {line}", flush=True)


def check_files(release, scratch):
    (release / "grammar").rename(release / "arctext" / "grammar")  # where an install puts it
    as_released = os.environ | {"PYTHONPATH": str(release)}
    failures = check_cases(Path(tempfile.mkdtemp(dir=scratch)), as_released)
    check_runs(Path(tempfile.mkdtemp(dir=scratch)), as_released)
    return failures


def check_pages(release, scratch):
    results = []
    for page in pages(release):
        shutil.copytree(release / "examples", scratch / page.stem / "examples")
        for language, code in examples(page):
            results.append(result := run_example(language, code, scratch / page.stem))
            if result.returncode:
                print(f"{page.name} FAILED:\n{code}\n{result.stderr}", flush=True)
    failures = sum(bool(result.returncode) for result in results)
    print(f"{len(results) - failures} of {len(results)} programs in the release's pages run", flush=True)
    return failures


def main():
    checks = {"files": check_files, "pages": check_pages}
    parser = argparse.ArgumentParser()
    parser.add_argument("checks", nargs="*", default=list(checks))
    parser.add_argument("--commit", default=RELEASE, help="by default, that of 0.1.0")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        subprocess.run(["git", "archive", "-o", scratch / "release.zip", asked.commit], cwd=ROOT, check=True)
        shutil.unpack_archive(scratch / "release.zip", scratch / "release")
        sys.exit(bool(sum(checks[name](scratch / "release", scratch) for name in asked.checks)))


if __name__ == "__main__":
    main()
