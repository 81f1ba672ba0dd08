import pickle
from pathlib import Path

import pytest
import torch
from torch import nn

import arctext
import arctext.cells
from tests.analysis.models import SIZE, conv, described, zoo
from tests.stages import stacks
from tests.stages.stacks import TOKENS

BUILT = {
    "resnet": (lambda: stacks.resnet(2, 3, 1, 4), SIZE, [2, 3, 1, 4]),
    "post-norm": (lambda: stacks.transformer(5), TOKENS, [5]),
    "pre-norm": (lambda: stacks.transformer(4, norm_first=True), TOKENS, [4]),
    "dense": (lambda: stacks.densenet(5), SIZE, [5]),
    "under a skip": (lambda: stacks.under_a_skip(4), SIZE, [4]),
    "taps": (stacks.with_taps, SIZE, [2, 3]),
    "decoder": (lambda: stacks.decoder(6), [TOKENS, TOKENS], [6]),
    "encoder and decoder": (lambda: nn.Transformer(16, 2, 3, 4, 24, batch_first=True), [TOKENS, TOKENS], [3, 4]),
    "two streams": (lambda: stacks.TwoStreams(4), stacks.TwoStreams.SIZES, [4]),
    "exchanges": (lambda: stacks.exchanges(5), SIZE, [5]),
    "masked": (lambda: stacks.masked(3), [TOKENS, TOKENS], [3]),
    "shared": (lambda: stacks.shared(4), TOKENS, [4]),
    "groups": (lambda: stacks.groups(3, 4), SIZE, [3]),
    "relay": (lambda: stacks.relay(6), SIZE, [6]),
    "rates": (lambda: stacks.rising_rates(8), SIZE, [8]),
    "no repeat": (lambda: nn.Sequential(conv(), nn.ReLU(), conv(kernel=1)), SIZE, []),
}


def counts(holder):
    return [stage.count for stage in holder.stages]


@pytest.mark.parametrize("case", BUILT)
def test_the_stages_are_those_that_were_built(case):
    make, size, depths = BUILT[case]
    arch = described(make(), size=size)
    assert counts(arctext.blocks(arch)) == counts(arctext.blocks(arctext.parse(arch.text))) == depths


@pytest.mark.parametrize(
    ("name", "depths", "kind"),
    [
        ("torchvision:resnet50", [3, 4, 6, 3], "Bottleneck"),
        ("torchvision:mobilenet_v2", [2, 3, 4, 3, 3, 1], "InvertedResidual"),
        ("torchvision:densenet121", [6, 12, 24, 16], "DenseLayer"),
        ("timm:resnetblur18", [2, 2, 2, 2], "ResidualBlock"),
        ("torchvision:swin_t", [2, 2, 6, 2], "TransformerBlock"),
        ("torchvision:shufflenet_v2_x0_5", [4, 8, 4], "InvertedResidual"),
    ],
)
def test_published_depths_and_one_screen(name, depths, kind):
    arch = arctext.parse(zoo(name).text)
    tree = arctext.blocks(arch)
    assert counts(tree) == depths
    assert {block.name for stage in tree.stages for block in stage.blocks} == {kind}
    assert len(arctext.summary(arch).text().splitlines()) <= 40
    assert len(arctext.draw(arch).boxes) <= 20


@pytest.mark.parametrize(
    ("name", "depths"),
    [("levit_128s", [2, 1, 3, 1, 4]), ("inception_v4", [1, 4, 1, 7, 1, 3]), ("lowformer_b1", [1, 1, 1, 5, 1, 5])],
)
def test_a_reduction_between_stages_is_counted_apart(name, depths):
    assert counts(arctext.blocks(zoo(f"timm:{name}"))) == depths


def test_a_block_has_its_modules_parameters_and_name():
    model = stacks.resnet(2, 3)
    for arch in described(model), pickle.loads(pickle.dumps(described(model))):
        stages = arctext.blocks(arch).stages
        assert [[block.module for block in stage.blocks] for stage in stages] == [
            ["1.0", "1.1"],
            ["2.0", "2.1", "2.2"],
        ]
        for stage, modules in zip(stages, model[1:]):
            assert [x.parameters for x in stage.blocks] == [sum(x.numel() for x in m.parameters()) for m in modules]


def test_a_searched_network_has_the_cells_of_its_skeleton():
    arch = arctext.cells.parse((Path(__file__).parents[2] / "examples/fgatr-net.txt").read_text()).network()
    assert counts(arctext.blocks(arch)) == [6, 1, 6, 1, 6]


def test_repeats_of_repeats():
    (stage,) = arctext.blocks(described(stacks.groups(3, 4))).stages
    assert [counts(block) for block in stage.blocks] == [[4]] * 3


def test_a_cross_attention_stays_with_its_block():
    import transformers

    sizes = {"vocab_size": 32, "d_model": 16, "d_kv": 8, "d_ff": 24}
    config = transformers.T5Config(**sizes, num_layers=3, num_decoder_layers=4, num_heads=2, use_cache=False)
    tokens = {name: torch.zeros(1, 5, dtype=torch.int64) for name in ("input_ids", "decoder_input_ids")}
    arch = arctext.describe(transformers.T5Model(config), kwargs=tokens)
    assert counts(arctext.blocks(arctext.parse(arch.text))) == [3, 4]


def test_a_last_block_leaves_the_reshape_for_the_next_stage():
    tree = arctext.blocks(arctext.parse(zoo("timm:swin_tiny_patch4_window7_224").text))
    assert [len(stage.blocks[-1].exit.shape) <= 4 for stage in tree.stages] == [True] * 4


def test_a_model_is_refused():
    with pytest.raises(arctext.ArcTextError, match="blocks takes an Architecture"):
        arctext.blocks(conv())


def changed(*places):
    """A network, and the same with another activation in these blocks, by stage and place."""
    models = stacks.resnet(3, 4), stacks.resnet(3, 4)
    for stage, place in places:
        models[1][stage][place - 1].body[2] = nn.Tanh()
    return arctext.diff(*(arctext.parse(described(model).text) for model in models))


@pytest.mark.parametrize(
    ("places", "phrase"),
    [
        ([(2, 3)], "in block 3 of stage 2"),
        ([(1, 1), (2, 1)], "in block 1 of stages 1 and 2"),
        ([(2, 1), (2, 2), (2, 3), (2, 4)], "in all 4 blocks of stage 2"),
        ([(1, 2), (2, 1), (2, 4)], "in 3 of 7 blocks"),
        ([(stage, place + 1) for stage in (1, 2) for place in range(stage + 2)], "in all 7 blocks"),
    ],
)
def test_a_diff_names_its_blocks(places, phrase):
    assert changed(*places).text().splitlines()[0].endswith(f", {phrase}")


def test_a_diffs_picture_opens_only_the_changed_block():
    picture = arctext.draw(changed((2, 3)))
    closed = [box.label.split("\n")[:2] for box in picture.boxes.values() if box.inside]
    assert closed == [
        ["ResidualBlock x3", "stage 1"],
        ["ResidualBlock x2", "stage 2, blocks 1 to 2"],
        ["ResidualBlock", "stage 2, block 4"],
    ]
    assert [box.label.split("\n")[1] for box in picture.boxes.values() if "replaced" in box.details] == [
        "BatchNorm, Tanh"
    ]
    assert {arrow.target for arrow in picture.arrows} == picture.boxes.keys() - {0}


def test_a_picture_has_each_block_once_and_no_box_for_movement():
    picture = arctext.draw(described(stacks.transformer(5), size=TOKENS))
    assert [box.label.split("\n")[0] for box in picture.boxes.values() if box.inside] == ["TransformerEncoderLayer x5"]
    (inset,) = picture.insets
    labels = " ".join(box.label for box in inset.boxes.values())
    assert (labels.count("Linear"), labels.count("Attention"), labels.count("+")) == (4, 1, 2)
    assert not any(word in labels for word in ("Reshape", "Permute", "Slice"))
