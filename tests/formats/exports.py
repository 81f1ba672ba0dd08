"""Twelve models, and the ONNX files that torch's two exporters make of them."""

import warnings

import onnx
import torch
import torchvision
from torch import nn

import arctext
from arctext.formats.onnx.comparing import runtime_error
from tests.formats.runtimes import rebuilt

CNNS = "resnet18 mobilenet_v2 mobilenet_v3_small efficientnet_b0 shufflenet_v2_x0_5 squeezenet1_1 convnext_tiny".split()
TWELVE = [*CNNS, "vit", "swin", "segmenter", "bert", "lstm"]


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 12)
        self.lstm = nn.LSTM(12, 10, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(20, 5)

    def forward(self, tokens):
        return self.head(self.lstm(self.words(tokens))[0])


class Picking(nn.Module):
    """Takes one tensor out of a model's result."""

    def __init__(self, model, key):
        super().__init__()
        self.model, self.key = model, key

    def forward(self, x, mask=None, types=None):
        return (self.model(x) if mask is None else self.model(x, mask, types))[self.key]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def trained_looking(model):
    """No two tensors are equal and no branch is silent, as after training."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 1.5)
            elif tensor.is_floating_point() and tensor.squeeze().dim() > 1:
                tensor.normal_(std=tensor[0].numel() ** -0.5)
            elif tensor.is_floating_point():
                tensor.add_(torch.randn_like(tensor), alpha=0.1)
    return model.eval()


def model_and_inputs(name, batch=1, fresh=False):
    torch.manual_seed(0)
    inputs = (torch.randn(batch, 3, 64, 96),)
    if name == "vit":
        model, inputs = torchvision.models.VisionTransformer(32, 8, 3, 4, 48, 96), (torch.randn(batch, 3, 32, 32),)
    elif name == "swin":
        model = torchvision.models.SwinTransformer([4, 4], 24, [2, 2], [2, 4], [7, 7])
    elif name == "segmenter":
        model = Picking(torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None), "out")
    elif name == "bert":
        from transformers import BertConfig, BertModel

        sizes = BertConfig(
            vocab_size=99, hidden_size=48, num_hidden_layers=3, num_attention_heads=4, intermediate_size=96
        )
        model = Picking(BertModel(sizes), "pooler_output")
        mask = (torch.arange(11) < 9 - torch.arange(batch)[:, None]).long()
        inputs = torch.randint(99, (batch, 11)), mask, torch.randint(2, (batch, 11))
    elif name == "lstm":
        model, inputs = Tagger(), (torch.randint(50, (batch, 7)),)
    else:
        options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        model = torchvision.models.get_model(name, **options)
        if name.startswith(("vit_", "maxvit", "inception", "alexnet", "vgg")):
            inputs = (torch.randn(batch, 3, 224, 224),)
    return model.eval() if fresh else trained_looking(model), inputs


def export(model, inputs, path, *, dynamo=False, dynamic=False, **options):
    names = [f"input{index}" for index in range(len(inputs))]
    if dynamic and dynamo:
        options["dynamic_shapes"] = tuple({0: "batch"} for _ in inputs)
    elif dynamic:
        options["dynamic_axes"] = {name: {0: "batch"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, inputs, path, input_names=names, dynamo=dynamo, verbose=False, **options)
    return path


def stripped_round_trip(arch, path):
    """What an export's bare nodes give, and the larger of both modules' errors. None if the export is refused."""
    torch.manual_seed(0)
    module = trained_looking(arctext.build(arch))
    try:
        arctext.export(arch, path, module.state_dict())
    except arctext.UnsupportedError:
        return None
    model = onnx.load(path)
    model.ClearField("metadata_props")
    model.ClearField("producer_name")
    onnx.save(model, path)
    again = rebuilt(path)
    errors = runtime_error(path, arch, module), runtime_error(path, again.architecture, again)
    return again.architecture, None if None in errors else max(errors)
