"""What the rows of a summary and the boxes of a picture hold."""

import torch
from torch import nn

import arctext
from tests.analysis.models import zoo


class Embeddings(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(50, 8), nn.Embedding(20, 8)

    def forward(self, ids):
        return self.words(ids) + self.positions(torch.arange(ids.shape[1]))


def test_a_layer_that_reads_no_input_has_its_own_box():
    picture = arctext.draw(arctext.describe(Embeddings(), torch.zeros(2, 5, dtype=torch.long)))
    steps = {step.module: step for step in picture.boxes if step.parameters}
    assert {name: step.parameters for name, step in steps.items()} == {"words": 400, "positions": 160}
    (total,) = [arrow.target for arrow in picture.arrows if arrow.source is steps["positions"]]
    assert picture.boxes[total].label == "+"


def test_a_stages_size_is_not_that_of_the_reshape_after_it():
    stages = arctext.blocks(zoo("timm:swin_tiny_patch4_window7_224")).stages
    assert [stage.output for stage in stages] == ["56x56x96", "28x28x192", "14x14x384", "7x7x768"]
