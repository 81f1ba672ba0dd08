"""`describe` beside its peers: python -m tests.benchmarks.describe"""

import tracemalloc
import warnings
from statistics import geometric_mean

import torch
import torchinfo
import torchview
from torch.fx.passes.shape_prop import ShapeProp

import arctext
from arctext.loading.zoos import zoo_model
from tests.benchmarks.timing import seconds, table

GROUPS = {
    "convolutional": ["resnet50", "densenet201", "inception_v3", "efficientnet_b0", "convnext_tiny"],
    "attention and segmentation": ["vit_b_16", "swin_t", "deeplabv3_resnet50"],
}


@torch.no_grad()
def compare(name):
    model, size = zoo_model("torchvision", name)
    x = torch.randn(1, *((3, 224, 224) if name.startswith("deeplab") else size))
    model.eval()
    runs = [
        lambda: arctext.describe(model, x).text,
        lambda: torchinfo.summary(model, input_data=x, verbose=0),
        lambda: torchview.draw_graph(model, input_data=x, depth=100, device="cpu"),
        lambda: ShapeProp(torch.fx.symbolic_trace(model)).propagate(x),
    ]
    return *seconds(*runs, repeats=4), *seconds(lambda: torch.export.export(model, (x,)), repeats=2)


def by_image_size():
    model = zoo_model("torchvision", "resnet50", initialised=False)[0]
    for side in 64, 224, 2240, 22400:

        def describe(side=side):
            return arctext.describe(model, input_size=(3, side, side))

        tracemalloc.start()
        describe()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield side, f"{seconds(describe)[0] * 1e3:.1f}", f"{peak / 1e6:.2f}"


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    rows = []
    for group, names in GROUPS.items():
        ratios = []
        for name in names:
            ours, *peers, export = times = compare(name)
            ratios.append((min(peers) / ours, export / ours))
            rows.append([name, *(f"{time * 1e3:.0f}" for time in times), *(f"{ratio:.1f}x" for ratio in ratios[-1])])
        rows.append([f"**{group}**", *[""] * 5, *(f"**{geometric_mean(column):.1f}x**" for column in zip(*ratios))])
    table(["ms", "arctext", "torchinfo", "torchview", "fx", "export", "best of three", "export"], *rows)
    table(["ResNet-50's image side", "ms", "Python's peak MB"], *by_image_size())


if __name__ == "__main__":
    main()
