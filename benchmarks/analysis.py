"""Figures for diff, port, code, summary and draw: python -m benchmarks.analysis [PART ...]

The parts are speed, edits, port and code. `port` downloads microsoft/resnet-50.
"""

import argparse
import copy
import runpy
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch
from torch import nn

import arctext
from arctext.learned.slots import learned_tensors
from arctext.loading.zoos import zoo_model
from arctext.porting.pairing import MismatchError
from arctext.pytorch.capture.arguments import example_arguments
from arctext.pytorch.capture.describe import capture
from arctext.pytorch.perturbing import perturbed
from arctext.pytorch.trials import random_arguments, relative_error
from benchmarks.timing import command_seconds, seconds, table
from tests.analysis.edits import try_edits

ARCTEXT = Path(sys.executable).with_name("arctext")
EDITED = (
    "torchvision:resnet50 torchvision:densenet121 torchvision:inception_v3 torchvision:efficientnet_b0 "
    "torchvision:shufflenet_v2_x1_0 torchvision:vgg16_bn torchvision:swin_t timm:vit_tiny_patch16_224 "
    "timm:convnext_tiny timm:nasnetalarge"
).split()
TORCHVISION_FAMILIES = (
    "alexnet convnext_tiny densenet121 efficientnet_b0 googlenet inception_v3 maxvit_t mnasnet0_5 mobilenet_v2 "
    "mobilenet_v3_small regnet_y_400mf resnet18 shufflenet_v2_x0_5 squeezenet1_1 swin_t vgg11_bn vit_b_32 "
    "deeplabv3_mobilenet_v3_large fcn_resnet50 lraspp_mobilenet_v3_large r3d_18 s3d swin3d_t mvit_v2_s"
).split()
TIMM_FAMILIES = (
    "cait_xxs24_224 coat_lite_tiny convit_tiny convmixer_1024_20_ks9_p14 convnext_atto crossvit_tiny_240 cs3darknet_s "
    "deit_tiny_distilled_patch16_224 dla46_c dpn68 edgenext_xx_small efficientformer_l1 fastvit_t8 ghostnet_050 "
    "hardcorenas_a hrnet_w18_small levit_128s mixer_s32_224 mobilevit_xxs nf_regnet_b0 pit_ti_224 poolformer_s12 "
    "pvt_v2_b0 repvgg_a0 res2net50_26w_4s resnest14d rexnet_100 selecsls42 skresnet18 tf_efficientnet_b0 "
    "tiny_vit_5m_224 xcit_nano_12_p16_224"
).split()
FIXED_SIZE = ("inception", "maxvit", "vit_", "s3d", "mvit")


def named_model(name, initialised=True):
    return zoo_model(*name.split(":"), initialised)


def deep_resnet(edited):
    """1,000 units, small enough for torchinfo's real forward pass to be at its quickest."""
    from torchvision.models.resnet import BasicBlock

    blocks = [BasicBlock(16, 16) for _ in range(333)]
    for block in {"none": [], "one": blocks[150:151], "every": blocks}[edited]:
        block.bn1 = nn.Sequential(nn.BatchNorm2d(16, eps=1e-3), nn.Dropout(0.1))
    return nn.Sequential(nn.Conv2d(3, 16, 3), *blocks)


def torchinfo_text(model, size):
    import torchinfo

    return str(torchinfo.summary(model, (1, *size), verbose=0))


def speed(folder):
    size, model = (3, 32, 32), deep_resnet("none")
    rows = [("diff, 1,000 units", "of architectures", "from models", "torchinfo, one model", "ratios")]
    for edited in "one", "every":
        other = deep_resnet(edited)
        a, b = (arctext.describe(x, input_size=size) for x in (model, other))
        assert len(a.units) >= 1000
        alone, whole, peer = seconds(
            lambda a=a, b=b: arctext.diff(a, b).text(),
            lambda other=other: arctext.diff(*(arctext.describe(x, input_size=size) for x in (model, other))).text(),
            lambda: torchinfo_text(model, size),
            repeats=3,
        )
        rows.append(
            (
                f"{edited} block edited",
                *(f"{x * 1e3:.0f} ms" for x in (alone, whole, peer)),
                f"{peer / alone:.1f}x, {peer / whole:.1f}x",
            )
        )
    table(*rows)
    a.save(folder / "a.arc")
    b.save(folder / "b.arc")

    rows = [("summary, from the model", "arctext", "torchinfo", "ratio")]
    for name in "resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "densenet201", "vit_b_16", "swin_t":
        model, size = named_model(f"torchvision:{name}")
        ours, peer = seconds(
            lambda model=model, size=size: arctext.summary(arctext.describe(model, input_size=size)).text(),
            lambda model=model, size=size: torchinfo_text(model, size),
            repeats=3,
        )
        rows.append((name, f"{ours * 1e3:.0f} ms", f"{peer * 1e3:.0f} ms", f"{peer / ours:.1f}x"))
    table(*rows)

    model, size = named_model("torchvision:densenet201")
    dense = arctext.describe(model, input_size=size)
    dense.save(folder / "dense.arc")
    rows = [("draw DenseNet-201", "Python", "command, from the text")]
    for path in (folder / f"dense.{form}" for form in ("svg", "html", "png")):
        (ours,) = seconds(lambda path=path: arctext.draw(dense, path), repeats=2)
        command = command_seconds(ARCTEXT, "draw", folder / "dense.arc", "-o", path, repeats=2)
        rows.append((path.suffix, f"{ours:.2f} s", f"{command:.2f} s"))
    table(*rows)

    script = "import torchinfo, torchvision; torchinfo.summary(torchvision.models.densenet201(), (1, 3, 224, 224))"
    commands = {
        "a script that runs torchinfo on DenseNet-201": (sys.executable, "-c", script),
        "`arctext summary torchvision:densenet201`": (ARCTEXT, "summary", "torchvision:densenet201"),
        "`arctext summary densenet201.arc`": (ARCTEXT, "summary", folder / "dense.arc"),
        "`arctext diff a.arc b.arc`, every block edited": (ARCTEXT, "diff", folder / "a.arc", folder / "b.arc"),
    }
    times = {name: command_seconds(*command, repeats=2) for name, command in commands.items()}
    peer = next(iter(times.values()))
    table(("command", "time", "ratio"), *((name, f"{x:.2f} s", f"{peer / x:.1f}x") for name, x in times.items()))


def edits(folder):
    outcomes = Counter()
    for name in EDITED:
        outcomes += try_edits(*named_model(name, initialised=False), count=50, seed=1)[0]
    kinds, results = sorted({kind for kind, _ in outcomes}), ("exact", "wider", "empty")
    totals = [sum(outcomes[kind, result] for kind in kinds) for result in results]
    rows = [(kind, *(outcomes[kind, result] for result in results)) for kind in kinds]
    table(("edit", "only the edited place", "more", "empty"), *rows, ("all", *totals))
    assert totals[0] >= 0.95 * sum(totals) and not totals[2]


def as_if_trained(model, size):
    """A copy with perturbed weights and calibrated statistics, under which every branch shows in the output."""
    arguments = example_arguments(None, size, None, torch.float32)
    with perturbed(
        model, learned_tensors(capture(model, input_size=size)), random_arguments(arguments), torch.float32, False
    ):
        return copy.deepcopy(model).eval()


def port(folder):
    import transformers

    size, x = (3, 224, 224), torch.randn(2, 3, 224, 224)
    rows = [("source", "target", "tensors", "largest relative error")]
    for source, target in (
        ("timm:regnety_004", "torchvision:regnet_y_400mf"),
        ("torchvision:regnet_y_400mf", "timm:regnety_004"),
        ("timm:efficientnet_b0", "torchvision:efficientnet_b0"),
        ("torchvision:efficientnet_b0", "timm:efficientnet_b0"),
        ("microsoft/resnet-50", "torchvision:resnet50"),
        ("timm:tf_efficientnet_b0", "torchvision:efficientnet_b0"),
    ):
        if "/" in source:
            giver = transformers.AutoModelForImageClassification.from_pretrained(source).eval()
        else:
            giver = as_if_trained(named_model(source)[0], size)
        taker = named_model(target)[0].eval()
        try:
            report = arctext.port(giver, taker, x[:1])
        except MismatchError as error:
            rows.append((source, target, "refused", "; ".join(change.what for change in error.diff.changes)))
            continue
        with torch.no_grad():
            expected = giver(x)
            error = relative_error(getattr(expected, "logits", expected), taker(x))
        rows.append((source, target, report.tensors, f"{error:.1e}"))
    table(*rows)


def code_round_trip(zoo, name, folder):
    """Whether the generated file describes to the same text, and gives the model's outputs with its weights."""
    model, size = zoo_model(zoo, name)
    if zoo == "torchvision" and not name.startswith(FIXED_SIZE):
        size = (3, 8, 64, 96) if len(size) == 4 else (3, 96, 128)
    model, x = as_if_trained(model, size), torch.randn(2, *size)
    arch = arctext.parse(arctext.describe(model, input_size=size).text)
    (path := folder / f"{zoo}_{name}.py").write_text(arctext.code(arch))
    network = runpy.run_path(str(path))["Network"]().eval()
    network.load_state_dict(arctext.weights(model, input_size=size))
    with torch.no_grad():
        error = relative_error(model(x), network(x))
    same = arctext.describe(network, input_size=size) == arch
    print(f"{zoo}:{name}: {'the same' if same else 'another'} text, error {error:.1e}", file=sys.stderr)
    return same and error <= 1e-4


def code(folder):
    passed = Counter()
    for zoo, names in ("torchvision", TORCHVISION_FAMILIES), ("timm", TIMM_FAMILIES):
        for name in names:
            try:
                passed[zoo, code_round_trip(zoo, name, folder)] += 1
            except arctext.ArcTextError as error:
                print(f"{zoo}:{name}: {error}", file=sys.stderr)
                passed[zoo, False] += 1
    table(
        ("zoo", "round trips", "failures"),
        *((zoo, passed[zoo, True], passed[zoo, False]) for zoo in ("torchvision", "timm")),
    )
    for settings in ("--isolated",), ("--config", Path(__file__).parents[1] / "pyproject.toml"):
        subprocess.run([sys.executable, "-m", "ruff", "check", *settings, folder], check=True)


def run_parts(description, *functions):
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(parts))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name in parser.parse_args().parts:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    run_parts(__doc__, speed, edits, port, code)
