"""Runs whole model zoos: python -m benchmarks.zoo [RESULTS.jsonl] [--only GROUP ...] [--retry]

Each result is appended as it arrives, so the same command continues after an interruption.
"""

import argparse
import contextlib
import json
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path

import timm
import torch
from tqdm import tqdm

import arctext
from arctext.loading.zoos import model_names, zoo_model
from arctext.pytorch.trials import relative_error
from tests.roundtrip import round_trip

GROUPS = ("torchvision", "timm", "timm families", "transformers", "published weights")
FIXED_SIZE = ("vit_", "maxvit", "mvit", "inception", "s3d")


def torchvision_round_trip(name):
    model, size = zoo_model("torchvision", name)
    if not name.startswith(FIXED_SIZE):
        size = (3, 8, 64, 96) if len(size) == 4 else (3, 96, 128)
    return {"error": round_trip(model, input_size=size).error}


def timm_text(name):
    model, size = zoo_model("timm", name, initialised=False)
    arch = arctext.describe(model, input_size=size)
    assert arctext.parse(arch.text) == arch, "the text parses to another text"
    return {"parameters": arch.parameters, "bytes": len(arch.text)}


def timm_round_trip(name):
    model, size = zoo_model("timm", name)
    if arctext.describe(model, input_size=size).macs > 1e10:  # slow on a CPU, so halve the sides if it can
        with contextlib.suppress(arctext.ArcTextError):
            arctext.describe(model, input_size=(half := (size[0], size[1] // 2, size[2] // 2)))
            size = half
    return {"error": round_trip(model, input_size=size).error}


def transformers_round_trip(name):
    import transformers

    model = getattr(transformers, f"{name}ForImageClassification")(getattr(transformers, f"{name}Config")())
    return {"error": round_trip(model, input_size=(3, 224, 224)).error}


def published_logits(name):
    import transformers

    if name.startswith("timm/"):
        model = timm.create_model(name.removeprefix("timm/"), pretrained=True).eval()
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    x = torch.randn(2, 3, 224, 224)
    rebuilt = arctext.build(arctext.parse(arctext.describe(model, x).text), arctext.weights(model, x)).eval()
    with torch.no_grad():
        error = relative_error(model(x), rebuilt(x))
    assert error <= 1e-4, f"the logits differ by {error:.1e}"
    return {"error": error}


CHECKS = dict(
    zip(GROUPS, (torchvision_round_trip, timm_text, timm_round_trip, transformers_round_trip, published_logits))
)


def check(group, name):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    start = time.process_time()
    try:
        result = {"outcome": "passed", **CHECKS[group](name)}
    except Exception as error:
        outcome = {arctext.UnsupportedError: "refused", arctext.LimitError: "refused", AssertionError: "wrong"}
        kind = next((word for cls, word in outcome.items() if isinstance(error, cls)), "crashed")
        result = {"outcome": "too large" if "allocate memory" in str(error) else kind, "message": repr(error)[:600]}
    return result | {"seconds": round(time.process_time() - start, 2)}


def smallest_of_each_family(results):
    families = [timm.list_models(module=family) for family in timm.list_modules()]
    return [
        min(names, key=lambda name: results.get(("timm", name), {}).get("parameters", 1e18))
        for names in families
        if names
    ]


def names_in(group, results):
    if group == "timm families":
        return smallest_of_each_family(results)
    listed = {
        "transformers": ["ResNet", "ConvNext", "ViT"],
        "published weights": ["timm/resnet18.a1_in1k", "microsoft/resnet-50"],
    }
    return listed.get(group) or model_names(group)


def report(results):
    outcomes = ("passed", "refused", "too large", "wrong", "crashed")
    print(f"| group | models | {' | '.join(outcomes)} | largest error |\n{'|---' * 8}|")
    for group in GROUPS:
        rows = [results[group, name] for name in names_in(group, results) if (group, name) in results]
        counts, errors = Counter(row["outcome"] for row in rows), [row["error"] for row in rows if "error" in row]
        worst = f"{max(errors):.1e}" if errors else ""
        print(f"| {group} | {len(rows)} | {' | '.join(str(counts[outcome]) for outcome in outcomes)} | {worst} |")
    for (group, name), row in results.items():
        if row["outcome"] != "passed":
            print(f"{group}: {name}: {row['outcome']}: {row.get('message', '')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=Path("runs/zoo.jsonl"))
    parser.add_argument("--only", nargs="*", choices=GROUPS, default=GROUPS)
    parser.add_argument("--retry", action="store_true", help="run again what did not pass")
    options = parser.parse_args()
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    rows = map(json.loads, options.results.read_text().split("\n")[:-1])
    results = {(row["group"], row["name"]): row for row in rows}
    worker = None
    for group in options.only:
        done = {
            name
            for (at, name), row in results.items()
            if at == group and (row["outcome"] == "passed" or not options.retry)
        }
        for name in tqdm([name for name in names_in(group, results) if name not in done], desc=group):
            worker = worker or ProcessPoolExecutor(1, get_context("spawn"))  # so that running out of memory is survived
            try:
                result = worker.submit(check, group, name).result()
            except BrokenProcessPool:
                worker, result = None, {"outcome": "too large"}
            results[group, name] = {"group": group, "name": name, **result}
            with options.results.open("a") as log:
                print(json.dumps(results[group, name]), file=log)
    report(results)


if __name__ == "__main__":
    main()
