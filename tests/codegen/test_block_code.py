import os
import runpy

import pytest
import safetensors.torch
import torch
from torch import nn

import arctext
from arctext.pytorch.capture.arguments import arguments_for
from arctext.pytorch.verify import random_arguments, relative_error
from tests.analysis.models import SIZE, Function, conv, described, randomised, run, zoo
from tests.codegen.test_code import AWKWARD
from tests.core.cases import CASES
from tests.core.programs import SIZE as PROGRAM_SIZE
from tests.stages import stacks
from tests.stages.test_authors import WITH_CLASSES
from tests.stages.test_blocks import BUILT


def network_of(arch):
    exec(arctext.code(arch, blocks=True), scope := {})
    return scope["Network"]().eval()


def check(model, size, is_stable=True):
    """The code from the bare text has that text, and computes what the model does."""
    arch = arctext.parse(described(model := randomised(model), size=size).text)
    network = network_of(arch)
    network.load_state_dict(arctext.block_weights(arch, arctext.weights(model, input_size=size)))
    assert described(network, size=size) == arch
    sizes = size if isinstance(size, list) else [size]
    inputs = [torch.randn(3, *each, dtype=torch.float64) for each in sizes]
    if not is_stable:  # deep products magnify the rounding of a text's numbers, so the flat code is the reference
        model = arctext.build(arch, arctext.weights(model, input_size=size)).eval()
    with torch.no_grad():
        assert relative_error(model.double()(*inputs), network.double()(*inputs)) < 1e-5


@pytest.mark.parametrize("case", BUILT)
def test_known_stages(case):
    make, size, _ = BUILT[case]
    check(make(), size)


@pytest.mark.parametrize("case", [*BUILT, *WITH_CLASSES])
@pytest.mark.parametrize("simplify", [False, True])
def test_the_authors_blocks_describe_back(case, simplify):
    make, size, _ = (BUILT | WITH_CLASSES)[case]
    arch = described(make(), size=size)
    if simplify:
        arch = arctext.simplify(arch)
    assert described(network_of(arch), size=size) == arch


@pytest.mark.parametrize("name", ["Network", "F", "nn", "TABLE1", "None", "C3", "_9", "é", "A(): pass\n<b>"])
def test_any_class_name_is_harmless(name):
    kind = type(name, (stacks.Residual,), {})
    arch = described(nn.Sequential(*[kind(3, 3) for _ in range(3)]))
    (stage,) = arctext.blocks(arch).stages
    assert stage.name.isidentifier() and stage.name.isascii()
    assert described(network_of(arch)) == arch


def test_two_streams_compute_alike_at_named_lengths():
    model, sizes = stacks.TwoStreams(3).eval(), [("N", 16), ("M", 16), (16,)]
    arch = described(model, size=sizes)
    network = network_of(arch)
    network.load_state_dict(arctext.block_weights(arch, arctext.weights(model, input_size=sizes)))
    inputs = torch.randn(2, 9, 16), torch.randn(2, 5, 16), torch.randn(2, 16)
    torch.testing.assert_close(network(*inputs), model(*inputs))


def test_cells_hand_on_two_tensors_in_a_loop():
    check(stacks.relay(5, returns_both=True), SIZE)
    lines = [arctext.code(described(stacks.relay(depth)), blocks=True).count("\n") for depth in (6, 12)]
    assert lines[0] == lines[1]


def test_random_stacks():
    """Set ARCTEXT_STACKS to try more."""
    with_switches = 0
    for seed in range(int(os.environ.get("ARCTEXT_STACKS", 40))):
        check(stacks.random_stack(seed), PROGRAM_SIZE, is_stable=False)
        with_switches += "if self." in arctext.code(
            described(stacks.random_stack(seed), size=PROGRAM_SIZE), blocks=True
        )
    assert with_switches >= 3


@torch.no_grad()
def test_every_operation_is_written_as_the_flat_code_writes_it():
    for name, (make, size) in CASES.items():
        arch = described(make(), size=size)
        flat, network = arctext.build(arch).eval(), network_of(arch)
        network.load_state_dict(arctext.block_weights(arch, flat.state_dict()))
        args, kwargs = random_arguments(arguments_for(arch), torch.float32)
        results = []
        for module in flat, network:
            torch.manual_seed(0)
            results.append(module(*args, **kwargs))
        assert relative_error(*results) < 1e-5, name


@pytest.mark.parametrize(("name", "most"), [("torchvision:densenet121", 120), ("torchvision:swin_t", 180)])
def test_published_networks_are_short(name, most):
    source = arctext.code(arch := zoo(name), blocks=True)
    assert len(source.splitlines()) <= most
    assert max(len(line) for line in source.splitlines() if not line.startswith("TABLE")) <= 120
    assert arctext.describe(network_of(arch), input_size=(3, 224, 224)) == arch


def test_depth_costs_no_line_and_sizes_are_derived():
    short, long = (arctext.code(described(stacks.transformer(n), size=stacks.TOKENS), blocks=True) for n in (3, 24))
    assert len(short.splitlines()) == len(long.splitlines())
    assert "self.qkv = nn.Linear(dim, 3 * dim)" in long
    assert "TransformerEncoderLayer(16, 24, heads=2) for _ in range(24)" in long


def test_keys_stay_text():
    arch = described(Function(lambda x, body: {key: (body(x), key) for key in AWKWARD[:2]}, stacks.rising_rates(3)))
    result = network_of(arctext.parse(arch.text))(torch.ones(1, *SIZE))
    assert [(key, value[1]) for key, value in result.items()] == list(zip(AWKWARD[:2], AWKWARD))


SCRIPT = """
import torch
from tests.analysis import models
from tests.stages import stacks

torch.manual_seed(0)
model = models.randomised(stacks.resnet(2, 3))
"""


@pytest.mark.parametrize("style", [["--blocks"], []])
def test_the_command_writes_a_checkpoint_that_the_code_loads(tmp_path, style):
    (script := tmp_path / "mine.py").write_text(SCRIPT)
    source, checkpoint = tmp_path / "net.py", tmp_path / "net.safetensors"
    command = "code", f"{script}:model", "--input", "3x12x16", "-o", source, "--weights", checkpoint, *style
    result = run(*command)
    assert (result.exit_code, "--blocks" in result.stderr) == (0, not style)
    network = runpy.run_path(str(source))["Network"]().eval()
    network.load_state_dict(safetensors.torch.load_file(checkpoint))
    torch.testing.assert_close(network(x := torch.randn(2, *SIZE)), runpy.run_path(str(script))["model"](x))
    checkpoint.write_text("trained")
    assert (run(*command).exit_code, checkpoint.read_text()) == (2, "trained")


def test_what_has_no_weights_or_other_weights_is_refused(tmp_path):
    (arch := described(conv())).save(net := tmp_path / "net.arc")
    result = run("code", net, "--weights", tmp_path / "net.pt", "-o", tmp_path / "net.py")
    assert (result.exit_code, "a text holds no weights" in result.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["net.arc"]
    assert "--blocks" not in run("code", net).stderr
    with pytest.raises(arctext.ArcTextError, match=r"linear9\.weight"):
        arctext.block_weights(arch, {"linear9.weight": torch.ones(1)})


def test_half_precision_and_first_values_are_as_in_the_flat_code():
    def block():
        layers = nn.utils.parametrizations.weight_norm(nn.Linear(16, 16)), nn.Linear(16, 16)
        return Function(lambda x, a, b: x + b(a(x * x.pow(2).mean(-1, keepdim=True).rsqrt()).relu()), *layers)

    arch = described(*[block() for _ in range(3)], size=stacks.TOKENS)
    network, x = network_of(arch), 1000 * torch.randn(2, *stacks.TOKENS)  # whose squares overflow in float16
    matrices = [value for value in network.blocks[2].parameters(recurse=False) if value.dim() == 2]
    length, direction = sorted(matrices, key=torch.numel)
    torch.testing.assert_close(length.flatten(), direction.norm(dim=1))
    flat = arctext.build(arch).eval()
    network.load_state_dict(arctext.block_weights(arch, flat.state_dict()))
    assert torch.equal(network.half()(x.half()), flat.half()(x.half()))
