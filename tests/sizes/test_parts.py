"""Parts of a model, and the part that a refusal suggests."""

import shlex

import pytest
import torch
from torch import nn

import arctext
from tests.sizes.commands import run


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.act, self.refine = nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.Linear(1, 2)
        self.stages = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=1) for _ in range(2))
        self.head, self.unused = nn.Conv2d(4, 1, 1), nn.Linear(1, 1)

    def forward(self, images):
        x, scores = self.act(self.stem(torch.stack([image[:, 1:] for image in images]))), []
        for stage in self.stages:
            scores.append(self.head(x := stage(x)))
        return self.refine(scores[-1][scores[-1] > -1e9][:, None])


SIZE = (3, 12, 16)


def test_a_part_has_the_inputs_that_it_receives_and_keeps_what_passes_within():
    model, x = Detector().eval(), torch.randn(2, 3, 11, 16)
    piece = arctext.part(model, "stem,act,stages,head", input_size=SIZE)
    arch = arctext.describe(piece)
    assert [node.shape[1:] for node in arch.structure.inputs] == [(3, 11, 16)]
    result = arctext.build(arch, arctext.weights(piece))(x)
    torch.testing.assert_close(result["head"][1], model.head(model.stages[1](model.stages[0](model.stem(x).relu()))))
    assert arctext.verify(piece) and set(piece.state_dict()) < set(model.state_dict())


def test_what_other_code_computes_between_two_modules_is_an_input():
    assert len(arctext.describe(arctext.part(Detector(), ["stem", "stages.0"], input_size=SIZE)).structure.inputs) == 2
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True), nn.Linear(2, 2))
    assert len(arctext.describe(arctext.part(model, "0,2", input_size=(2,))).structure.inputs) == 2


def test_a_part_after_the_refusal_is_found_by_a_real_run():
    piece = arctext.part(Detector(), "refine", input_size=SIZE)
    assert arctext.describe(piece) == arctext.describe(nn.Linear(1, 2), input_size=(1,))


def test_a_part_keeps_named_sizes():
    assert arctext.describe(arctext.part(Detector(), "stem", input_size=(3, "H", "W"))).conditions == ("H>=3", "W>=3")


def test_a_refusal_suggests_the_largest_part():
    model = Detector()
    with pytest.raises(arctext.UnsupportedError) as refusal:
        arctext.describe(model, input_size=SIZE)
    suggested = str(refusal.value).splitlines()[-1].strip()
    assert eval(suggested).parameters == sum(x.numel() for x in model.parameters()) - 6


@pytest.mark.parametrize(("name", "cause"), [("haed", "did you mean head"), ("unused", "never calls"), ("", "has no")])
def test_a_wrong_name_is_refused(name, cause):
    with pytest.raises(arctext.ArcTextError, match=cause):
        arctext.part(Detector(), name, input_size=SIZE)


def test_the_command_that_a_detectors_refusal_suggests_works():
    refusal = run("summary", "torchvision:fasterrcnn_mobilenet_v3_large_320_fpn", "--input", "3xHxW")
    _, *words = shlex.split(refusal.stderr.splitlines()[-1])
    assert refusal.exit_code == 2 and words[-2:] == ["--part", "backbone,rpn.head"]
    assert "rpn.head.cls_logits" in run(*words, "--units", "--at", "H=96,W=128").stdout
