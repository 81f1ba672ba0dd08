"""Round trips of transformers' model types: python -m benchmarks.hub_types [RESULTS.jsonl] [--retry] [--only ..]

Each result is appended as it arrives, so the same command continues after an interruption.
"""

import argparse
import json
import time
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers

import arctext
from benchmarks.small_configs import TASKS, small_model
from benchmarks.timing import table

OTHERS = {"whisper": "AutoModelForSpeechSeq2Seq", "clip": "AutoModel", "detr": "AutoModelForObjectDetection"}
OUTCOMES = ("passed", "refused", "wrong", "crashed", "no small model")


def usual_inputs(task, model):
    config, tokens = model.config, torch.randint(5, 30, (1, 12))
    if task in ("causal", "masked") or config.model_type == "imagegpt":
        return {"inputs" if config.model_type == "perceiver" else "input_ids": tokens}
    if config.model_type == "whisper":
        return {"input_features": torch.randn(1, 80, 2 * config.max_source_positions), "decoder_input_ids": tokens}
    side = getattr(getattr(config, "vision_config", config), "image_size", None) or 224
    sides = (side, side) if isinstance(side, int) else side
    pixels = {"pixel_values": torch.randn(1, getattr(config, "num_channels", 3), *sides[-2:])}
    return pixels | ({"input_ids": tokens} if config.model_type == "clip" else {})


def check(task, kind):
    torch.manual_seed(0)
    try:
        found = small_model(kind, OTHERS[kind] if task == "other" else TASKS[task][1], lambda m: usual_inputs(task, m))
    except Exception:  # the type has no default configuration
        found = None
    if not found:
        return {"outcome": "no small model"}
    try:
        result = arctext.verify(found[0], kwargs=found[1])
    except Exception as error:
        refused = isinstance(error, arctext.UnsupportedError | arctext.LimitError)
        return {"outcome": "refused" if refused else "crashed", "message": str(error)[:700]}
    return {"outcome": "passed" if result else "wrong", "message": f"{result.error:.1e} {result.same_text}"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=Path("runs/hub_types.jsonl"))
    parser.add_argument("--only", nargs="*", help="model types")
    parser.add_argument("--retry", action="store_true", help="run again what did not pass")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    results = {(row["task"], row["type"]): row for row in map(json.loads, options.results.read_text().splitlines())}
    groups = {"other": OTHERS} | {task: kinds for task, (kinds, _) in TASKS.items()}
    for task, kind in [(task, kind) for task, kinds in groups.items() for kind in kinds]:
        outcome = results.get((task, kind), {}).get("outcome")
        if kind in options.only if options.only else not outcome or (options.retry and outcome != "passed"):
            start = time.process_time()
            row = {"task": task, "type": kind, **check(task, kind), "seconds": round(time.process_time() - start, 1)}
            results[task, kind] = row
            with options.results.open("a") as log:
                print(json.dumps(row), file=log)
    counts = Counter((task, row["outcome"]) for (task, _), row in results.items())
    table(("task", "types", *OUTCOMES), *[(x, len(groups[x]), *[counts[x, y] for y in OUTCOMES]) for x in groups])
    for (task, kind), row in results.items():
        if row["outcome"] != "passed":
            print(f"{task} {kind}: {row['outcome']}: {row.get('message', '')}")


if __name__ == "__main__":
    main()
