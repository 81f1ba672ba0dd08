"""Figures for blocks: python -m benchmarks.blocks [PART ...]"""

import random
import re
import runpy
import statistics
import subprocess
import sys
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import timm
import torch
from torch import nn

import arctext
from arctext.loading.zoos import zoo_model
from arctext.pytorch.verify import relative_error
from benchmarks.analysis import as_if_trained, run_parts
from benchmarks.stage_depths import authors_depths, described_with_modules, found_depths
from benchmarks.timing import seconds, table
from tests.stages import stacks

TORCHVISION = "resnet50", "resnet152", "vit_b_16", "convnext_tiny", "mobilenet_v2", "densenet121", "swin_t"
HUGE = re.compile(r"test_|large|huge|giant|enormous|so400m|\db_|\db$")


def named_networks(factor=1):
    """Each model with an example. `factor` multiplies the depths."""
    import torchvision.models as vision
    import transformers

    image, ids = torch.zeros(1, 3, 224, 224), torch.zeros(1, 128, dtype=torch.int64)
    if factor == 1:
        yield from ((name, zoo_model("torchvision", name, initialised=False)[0], image) for name in TORCHVISION)
    else:

        def times(*depths):
            return [factor * depth for depth in depths]

        widths, block = (96, 192, 384, 768, None), vision.convnext.CNBlockConfig
        rows = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
        for name, model in {
            "resnet50": vision.ResNet(vision.resnet.Bottleneck, times(3, 4, 6, 3)),
            "resnet152": vision.ResNet(vision.resnet.Bottleneck, times(3, 8, 36, 3)),
            "vit_b_16": vision.VisionTransformer(224, 16, factor * 12, 12, 768, 3072),
            "convnext_tiny": vision.ConvNeXt(list(map(block, widths, widths[1:], times(3, 3, 9, 3))), 0.1),
            "mobilenet_v2": vision.MobileNetV2(
                inverted_residual_setting=[[t, c, n * factor if n > 1 else n, s] for t, c, n, s in rows]
            ),
            "densenet121": vision.DenseNet(32, times(6, 12, 24, 16)),
            "swin_t": vision.SwinTransformer([4, 4], 96, times(2, 2, 6, 2), [3, 6, 12, 24], [7, 7], 4.0, 0, 0, 0.2),
        }.items():
            yield name, model, image
    small = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    llama = transformers.LlamaConfig(num_hidden_layers=15 * factor, vocab_size=8000, use_cache=False, **small)
    yield "GPT-2", transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=12 * factor, use_cache=False)), ids
    yield "Llama", transformers.LlamaForCausalLM(llama), ids


def bare(model, example):
    return arctext.parse(arctext.describe(model.eval(), example).text)


def sizes(folder):
    def lines(arch):
        return arctext.summary(arch).text().count("\n"), arctext.code(arch, blocks=True).count("\n")

    doubled = {name: lines(bare(model, example)) for name, model, example in named_networks(2)}
    rows = [("network", "summary lines", "picture's pixels", "code lines", "flat", "more at twice the depth")]
    for name, model, example in named_networks():
        arch = bare(model, example)
        height = round(int(re.search(r'height="(\d+)pt', arctext.draw(arch).svg())[1]) * 4 / 3)
        summary, code = lines(arch)
        more = f"{doubled[name][0] - summary}, {doubled[name][1] - code}"
        rows.append((name, summary, height, code, arctext.code(arch).count("\n"), more))
    table(*rows)


@cache
def families():
    """The name of one model of each family: the first by name of those that timm does not call huge."""
    listed = [timm.list_models(module=family) for family in timm.list_modules()]
    return [min(names, key=lambda name: (bool(HUGE.search(name)), name)) for names in listed if names]


def code(folder):
    ratios, wrong = [], []
    for name in families():
        model, size = zoo_model("timm", name, initialised=False)
        arch = bare(model, torch.zeros(1, *size))
        (path := folder / f"{name}.py").write_text(source := arctext.code(arch, blocks=True))
        ratios.append(source.count("\n") / arctext.code(arch).count("\n"))
        network = runpy.run_path(str(path))["Network"]().eval()
        model, x = as_if_trained(zoo_model("timm", name)[0], size), torch.randn(2, *size)
        network.load_state_dict(arctext.block_weights(arch, arctext.weights(model, input_size=size)))
        with torch.no_grad():
            if (error := relative_error(model(x), network(x))) > 1e-4:  # depth can magnify float32's rounding
                print(f"{name}: error {error:.1e} in float32", file=sys.stderr)
                error = relative_error(model.double()(x.double()), network.double()(x.double()))
        print(f"{name}: {ratios[-1]:.2f} of the lines, error {error:.1e}", file=sys.stderr)
        if arctext.describe(network.float(), input_size=size) != arch or not error <= 1e-4:
            wrong.append(name)
    table(
        ("families", "median share of the flat lines", "another text or output"),
        (len(ratios), f"{statistics.median(ratios):.2f}", " ".join(wrong) or "none"),
    )
    for settings in ("--isolated",), ("--config", Path(__file__).parents[1] / "pyproject.toml"):
        subprocess.run([sys.executable, "-m", "ruff", "check", *settings, folder], check=True)


def other_members(seed=11):
    """Another model of each family that has one, drawn at random. The rules were not developed on this draw."""
    rng, listed = random.Random(seed), (timm.list_models(module=family) for family in timm.list_modules())
    choices = ([name for name in names if name not in families() and not HUGE.search(name)] for names in listed)
    return [rng.choice(names) for names in choices if names]


def timm_cases(names):
    for name in names:
        yield name, *described_with_modules(*zoo_model("timm", name, initialised=False))


def transformers_cases():
    """Each type that has a small model that can be described, with five layers where its depth is one number."""
    from benchmarks.hub_types import usual_inputs
    from benchmarks.small_configs import TASKS, small_model

    tasks = {kind: task for task, (kinds, _) in reversed(TASKS.items()) for kind in kinds}
    for kind, task in sorted(tasks.items()):
        with suppress(Exception):  # hub_types says which types these are, and why
            model, inputs = small_model(kind, TASKS[task][1], partial(usual_inputs, task), fewest_layers=5)
            yield kind, *described_with_modules(model, kwargs=inputs)


def depths(folder):
    for cases in timm_cases(families()), timm_cases(other_members()), transformers_cases():
        compare_depths(cases)


def compare_depths(cases):
    total, given, bare, rows = 0, 0, 0, [("model", "the authors' depths", "from the model", "from the text")]
    for name, arch, modules in cases:
        if theirs := authors_depths(arch, modules):
            ours = [found_depths(arctext.blocks(each)) for each in (arch, arctext.parse(arch.text))]
            total, given, bare = total + 1, given + (ours[0] == theirs), bare + (ours[1] == theirs)
            if ours != [theirs, theirs]:
                rows.append((name, *[str(depths)[:40] for depths in (theirs, *ours)]))
    table(*rows)
    table(("networks with repeats", "equal from the model", "equal from the text"), (total, given, bare))


def streams(folder):
    """It needs diffusers and ultralytics."""
    from benchmarks import block_networks

    for name in block_networks.NETWORKS:
        model, inputs = block_networks.built(name)
        arch = arctext.describe(model, kwargs=inputs)
        print(name, arctext.blocks(arch), "from the text:", arctext.blocks(arctext.parse(arch.text)), sep="\n")


def timed_networks():
    yield from ((name, *zoo_model("torchvision", name, initialised=False)) for name in TORCHVISION)
    for count in 333, 3333, 33333:
        yield f"{count:,} residual blocks", stacks.resnet(count), (3, 8, 8)
    kinds = partial(nn.Conv2d, 2, 2, 1), partial(nn.Conv2d, 2, 2, 3, padding=1), partial(nn.MaxPool2d, 3, 1, 1)
    for count in 1_000, 10_000, 100_000:
        layers = [kind() for kind in random.Random(0).choices(kinds, k=count)]
        yield f"{count:,} layers in random order", nn.Sequential(*layers), (2, 4, 4)


def speed(folder):
    rows = [("network", "units", "describe", "blocks", "blocks a unit", "summary", "code by blocks")]
    for name, model, size in timed_networks():
        arch = arctext.describe(model, input_size=size)
        units = len(arch.structure.units)
        times = seconds(
            lambda model=model, size=size: arctext.describe(model, input_size=size),
            lambda arch=arch: arctext.blocks(arch),
            lambda arch=arch: arctext.summary(arch).text(),
            lambda arch=arch: arctext.code(arch, blocks=True),
            repeats=3 if units < 5_000 else 1,
        )
        shown = [f"{1e3 * time:,.1f} ms" for time in times]
        rows.append((name, units, *shown[:2], f"{1e6 * times[1] / units:.0f} us", *shown[2:]))
        print(*rows[-1], file=sys.stderr)
    table(*rows)


if __name__ == "__main__":
    run_parts(__doc__, sizes, code, depths, streams, speed)
