"""`export`, against onnxruntime."""

import onnx
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import arctext
from arctext.cli import main
from arctext.formats.onnx import exporting
from arctext.formats.onnx.comparing import runtime_error
from tests.core.golden import FOLDER, golden_texts
from tests.formats.exports import trained_looking
from tests.formats.runtimes import error_between, rebuilt, runtime_outputs


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout2d(0.2), nn.Upsample(scale_factor=2)
    return trained_looking(nn.Sequential(*layers, nn.Flatten(2)))


def test_golden_texts_keep_their_hashes_and_their_outputs(tmp_path):
    path, exported = tmp_path / "model.onnx", 0
    for name, text in golden_texts().items():
        if name.startswith(("same.", "different.")):
            continue
        torch.manual_seed(0)
        module = trained_looking(arctext.build(arch := arctext.parse(text)))
        try:
            arctext.export(arch, path, module.state_dict())
        except arctext.UnsupportedError as error:
            assert "ONNX" in str(error), name
            continue
        assert arctext.load(path) == arch, name
        assert (runtime_error(path, arch, module) or 0) < 1e-4, name
        exported += 1
    assert exported > 200


def test_named_sizes_stay_free(tmp_path):
    model, size, path = network(), (3, "H", "W"), tmp_path / "model.onnx"
    arch = arctext.describe(model, input_size=size)
    arctext.export(arch, path, arctext.weights(model, input_size=size))
    onnx.checker.check_model(path, full_check=True)
    for x in torch.randn(1, 3, 9, 14), torch.randn(5, 3, 20, 7):
        assert error_between(runtime_outputs(path, [x]), model(x)) < 1e-5
    assert arctext.load(path) == arch
    assert arctext.load(path, input_size=(3, 9, 14)) == arctext.describe(model, input_size=(3, 9, 14))


def test_an_edited_file_is_read_from_its_nodes(tmp_path):
    x, path = torch.randn(2, 3, 8, 6), tmp_path / "model.onnx"
    arctext.export(arctext.describe(network(), x), path)
    edited = onnx.load(path)
    next(node for node in edited.graph.node if node.op_type == "Relu").op_type = "Tanh"
    onnx.save(edited, path)
    assert "Tanh" in arctext.load(path).text
    assert error_between(runtime_outputs(path, [x]), rebuilt(path)(x)) < 1e-5


def test_weights_past_the_formats_limit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_LARGEST_INLINE", 100)
    model, x, path = nn.Linear(40, 30), torch.randn(2, 40), tmp_path / "model.onnx"
    arctext.export(arctext.describe(model, x), path, arctext.weights(model, x))
    assert (tmp_path / "model.onnx.data").stat().st_size == 4 * 40 * 30
    assert error_between(runtime_outputs(path, [x]), model(x)) < 1e-5
    assert error_between([model(x).detach()], rebuilt(path)(x)) < 1e-5


def test_the_command_writes_the_given_weights(tmp_path):
    path, sample = tmp_path / "net.onnx", arctext.load_weights(FOLDER / "sample.safetensors")
    words = ["export", FOLDER / "net.arc", "-o", path, "--weights", FOLDER / "net.safetensors"]
    assert CliRunner().invoke(main, list(map(str, words))).exit_code == 0
    assert error_between(runtime_outputs(path, [sample["input"]]), sample["output"]) < 1e-4


def test_a_refusal_names_the_operation_and_leaves_the_old_file(tmp_path):
    (path := tmp_path / "old.onnx").write_text("old")
    with pytest.raises(arctext.UnsupportedError, match="cannot export Erfinv"):
        arctext.export(arctext.describe(torch.erfinv, input_size=(3,)), path)
    assert path.read_text() == "old"
