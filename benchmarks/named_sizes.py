"""Named sizes on whole zoos: python -m benchmarks.named_sizes [speed] [language] [zoo [RESULTS.jsonl]]

A model gets one text, and its rebuilt module runs at ten random sizes for which that text holds. Their sides are
unequal, and odd wherever the text allows. A zoo's results are appended as they arrive, so the command can continue.
"""

import contextlib
import json
import random
import sys
import warnings
from collections import Counter
from pathlib import Path

import timm
import torch

import arctext
from arctext.learned.slots import held_weights, learned_tensors
from arctext.loading.zoos import zoo_model
from arctext.pytorch.capture.arguments import Arguments
from arctext.pytorch.capture.describe import capture
from arctext.pytorch.perturbing import perturbed
from arctext.pytorch.trials import TOLERANCE, least_error, relative_error, run
from benchmarks.small_configs import small_model
from benchmarks.timing import seconds, table

SIZES = 10
LANGUAGE = {
    "gpt2": ("AutoModelForCausalLM", {"input_ids": "L"}),
    "bert": ("AutoModelForMaskedLM", {"input_ids": "L", "attention_mask": "L"}),
    "llama": ("AutoModelForCausalLM", {"input_ids": "L", "attention_mask": "L"}),
    "t5": ("AutoModelForSeq2SeqLM", {"input_ids": "L", "attention_mask": "L", "decoder_input_ids": "T"}),
    "wav2vec2": ("AutoModelForCTC", {"input_values": "L"}),
}


def random_sizes(arch, rng, spread):
    """Up to ten sizes that the text covers, from its least ones upwards."""
    least = arch.sizes_near(dict.fromkeys(arch.sizes, 1))
    drawn = [
        arch.sizes_near({name: max(size, 33) + rng.randrange(spread) | 1 for name, size in least.items()})
        for _ in range(20 * SIZES)
    ]
    distinct = {tuple(sizes.values()): sizes for sizes in drawn}
    best = sorted(distinct, key=lambda sides: (len(set(sides)) < len(sides), not all(n % 2 for n in sides)))
    return [distinct[sides] for sides in best[:SIZES]]


def largest_error(model, captured, inputs_at, sizes):
    """On perturbed and calibrated weights. `inputs_at(sizes, dtype)` gives the arguments."""

    def error(dtype):
        with perturbed(model, learned_tensors(captured), inputs_at(sizes[0], dtype), dtype, False):
            rebuilt = arctext.build(arctext.parse(captured.architecture.text), held_weights(captured)).to(dtype)
            trials = (inputs_at(size, dtype) for size in sizes)
            return max(relative_error(run(model, inputs), run(rebuilt, inputs)) for inputs in trials)

    return least_error(error)


def takes(model, size):
    with contextlib.suppress(arctext.ArcTextError):
        return bool(arctext.describe(model, input_size=size))
    return False


def check_image_model(zoo, name):
    model, (channels, side, _) = zoo_model(zoo, name, initialised=False)
    others = [(side + 37, side + 71), (side + 64, side + 128), (2 * side, 3 * side), (2 * side, 2 * side)]
    if not any(takes(model, (channels, *sides)) for sides in others):
        return {"outcome": "takes one size"}
    torch.manual_seed(0)
    for weight in model.parameters():  # cheaper than the zoo's own initial values; they are calibrated afterwards
        weight.data.uniform_(-1, 1).div_(weight[0].numel() ** 0.5) if weight.dim() > 1 else weight.data.fill_(0.5)
    try:
        captured = capture(model, input_size=(channels, "H", "W"))
    except arctext.UnsupportedError as error:
        return {"outcome": "refused", "message": str(error)[:400]}
    sizes = random_sizes(captured.architecture, random.Random(0), 64)
    if len(sizes) < SIZES:
        sizes = random_sizes(captured.architecture, random.Random(0), 320)

    def images(size, dtype):
        return Arguments((torch.randn(1 + (size is sizes[0]), channels, *size.values(), dtype=dtype),), {})

    error = largest_error(model, captured, images, sizes)
    outcome = "wrong" if error > TOLERANCE else "passed" if len(sizes) == SIZES else "too few sizes"
    odd = all(side % 2 for size in sizes for side in size.values())
    return {"outcome": outcome, "error": error, "odd": odd, "holds": captured.architecture.conditions}


def zoo(path=Path("runs/named_sizes.jsonl")):
    from torchvision import models

    def size_of(name):
        with torch.device("meta"), contextlib.suppress(Exception):
            return sum(x.numel() for x in timm.create_model(name).parameters())
        return 1e18

    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    results = {(row["zoo"], row["name"]): row for row in map(json.loads, path.read_text().splitlines())}
    families = {family: timm.list_models(module=family) for family in timm.list_modules()}
    names = [("timm", family) for family, members in families.items() if members]
    names += [("torchvision", name) for group in (models.segmentation, models) for name in models.list_models(group)]
    for source, name in [key for key in names if key not in results]:
        members = families[name] if source == "timm" else [name]
        small = [x for x in members if any(word in x for word in ("tiny", "nano", "atto", "small", "test", "xs", "0"))]
        chosen = min((small or members)[:6], key=size_of) if source == "timm" else name
        try:
            row = check_image_model(source, chosen)
        except Exception as error:
            row = {"outcome": "crashed", "message": repr(error)[:400]}
        results[source, name] = row = {"zoo": source, "name": name, "model": chosen} | row
        with path.open("a") as log:
            print(json.dumps(row), file=log)
    print(Counter((row["zoo"], row["outcome"], row.get("odd")) for row in results.values()))
    print(*(row for row in results.values() if row["outcome"] not in ("passed", "takes one size")), sep="\n")


def sequences(names, sizes, dtype=torch.float32):
    def sequence(key, length):
        if key == "attention_mask":
            return (torch.arange(length) < torch.tensor([[length], [length // 2 + 1]])).long()
        return torch.randn(2, length, dtype=dtype) if key == "input_values" else torch.randint(5, 300, (2, length))

    return {key: sequence(key, sizes[name]) for key, name in names.items()}


def language_model(kind):
    auto_class, names = LANGUAGE[kind]
    model, _ = small_model(kind, auto_class, lambda model: sequences(names, {"L": 512, "T": 9}))
    examples = sequences(names, {"L": 1, "T": 1})
    return model, names, {key: arctext.with_named_axes(examples[key], {1: name}) for key, name in names.items()}


def language():
    rows = []
    for kind in LANGUAGE:
        model, names, examples = language_model(kind)
        arch = (captured := capture(model, kwargs=examples)).architecture
        sizes = random_sizes(arch, random.Random(0), 16000 if kind == "wav2vec2" else 400)
        error = largest_error(
            model, captured, lambda size, dtype, names=names: Arguments((), sequences(names, size, dtype)), sizes
        )
        rows.append((kind, ", ".join(arch.conditions), len(sizes), f"{error:.1e}", len(arch.text)))
    table(("model", "holds for", "lengths", "largest error", "bytes"), *rows)


def speed():
    free, rows = torch.export.Dim.AUTO, []
    for name in "resnet18", "mobilenet_v3_small", "convnext_tiny":
        model, x = zoo_model("torchvision", name)[0].eval(), torch.randn(2, 3, 224, 256)
        rows.append(
            (name, model, {"x": arctext.with_named_axes(x, {2: "H", 3: "W"})}, {"x": x}, {0: free, 2: free, 3: free})
        )
    for kind in "gpt2", "bert", "llama":
        model, names, examples = language_model(kind)
        model.config.use_cache = False  # which torch.export needs
        rows.append((kind, model, examples, sequences(names, {"L": 17}), {0: free, 1: free}))
    timed = []
    for name, model, named, plain, axes in rows:
        ours, theirs = seconds(
            lambda model=model, named=named: arctext.describe(model, kwargs=named),
            lambda model=model, plain=plain, axes=axes: torch.export.export(
                model, (), plain, dynamic_shapes=dict.fromkeys(plain, axes)
            ),
            repeats=2,
        )
        timed.append((name, f"{ours * 1e3:.0f} ms", f"{theirs * 1e3:.0f} ms", f"{theirs / ours:.0f}x"))
    table(("model", "describe", "torch.export", "ratio"), *timed)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in speed, language:
        if job.__name__ in sys.argv:
            job()
    if "zoo" in sys.argv:
        zoo(*map(Path, sys.argv[sys.argv.index("zoo") + 1 :]))
