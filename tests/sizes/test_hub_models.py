"""transformers' models as they come, and `hf:FOLDER`. Nothing here needs the network."""

import json
import re

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import arctext
from tests.sizes.commands import run

SMALL = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
LLAMA = SMALL | {"num_attention_heads": 2, "num_key_value_heads": 1}
IDS = torch.arange(3, 15).view(2, 6)


def llama(**settings):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA, **settings)).eval()


def test_the_cache_is_left_out_and_one_text_takes_any_length():
    model, example = llama(), arctext.with_named_axes(IDS, {1: "L"})
    arch = arctext.describe(model, example)
    assert "form:{'logits'=*}" in arch.text and arch.conditions == ("L>=2",)
    rebuilt, ids = arctext.build(arch, arctext.weights(model, example)).eval(), torch.randint(40, (3, 17))
    torch.testing.assert_close(rebuilt(ids)["logits"], model(ids).logits)


@pytest.mark.parametrize("implementation", [None, "eager"])
def test_a_mixture_of_experts_is_exact_and_costs_its_active_experts(implementation):
    config = transformers.MixtralConfig(**LLAMA, num_local_experts=4, experts_implementation=implementation)
    model = transformers.MixtralForCausalLM(config).eval()
    result = arctext.verify(model, IDS)
    assert result
    products = [node for node in result.architecture.nodes if node.op.name == "GroupedMatMul"]
    if implementation == "eager":
        with FlopCounterMode(display=False) as counter:
            model.model.layers[0].mlp.experts(torch.randn(6, 16), torch.tensor([[0, 3]] * 6), torch.ones(6, 2))
        assert 2 * sum(map(arctext.architecture.mac_count, products)) == counter.get_total_flops()


def test_a_model_on_the_meta_device_is_described_or_its_buffer_is_named():
    with torch.device("meta"):
        model, plain = llama(), torch.nn.Linear(4, 4)
    assert arctext.describe(plain, input_size=(4,)).parameters == 20
    with pytest.raises(arctext.UnsupportedError, match=r"the buffer model\.rotary_emb\.inv_freq"):
        arctext.describe(model, IDS)


@pytest.fixture
def folder(tmp_path):
    (model := llama()).save_pretrained(tmp_path / "llama")
    return model, tmp_path / "llama"


def test_a_folder_needs_no_flag_and_no_weights(folder):
    model, path = folder
    (path / "model.safetensors").unlink()
    result = json.loads(run("summary", f"hf:{path}", "--json").stdout)
    assert (result["parameters"], result["sizes"]) == (model.num_parameters(), {"L": 128})
    assert run("describe", f"hf:{path}", "--input", "6").stdout == arctext.describe(model, IDS).text
    assert run("verify", f"hf:{path}").exit_code == 0
    assert "cannot fetch the weights" in run("port", f"hf:{path}", f"hf:{path}", "-o", path / "new.pt").stderr


def test_python_takes_a_hub_models_name(folder):
    (saved, folder), target = folder, llama()
    arctext.port(f"hf:{folder}", target)
    torch.testing.assert_close(target(IDS).logits, saved(IDS).logits)
    arch, weights = arctext.describe(f"hf:{folder}", IDS), arctext.weights(f"hf:{folder}", IDS)
    torch.testing.assert_close(arctext.build(arch, weights)(IDS)["logits"], saved(IDS).logits)


def test_a_large_model_is_not_allocated(tmp_path):
    sizes = {"hidden_size": 2**16, "intermediate_size": 2**20, "num_attention_heads": 512, "vocab_size": 2**20}
    transformers.LlamaConfig(**LLAMA | sizes, architectures=["LlamaForCausalLM"]).save_pretrained(tmp_path)
    assert json.loads(run("summary", f"hf:{tmp_path}", "--json").stdout)["parameters"] > 3e11
    assert "parameters to allocate" in run("verify", f"hf:{tmp_path}").stderr


def test_port_reads_a_folders_weights_and_never_replaces_them(folder, tmp_path):
    model, path = folder
    arch = arctext.describe(model, arctext.with_named_axes(IDS, {1: "L"}))
    arch.save(text := tmp_path / "llama.arc")
    output = tmp_path / "out.safetensors"
    assert run("port", f"hf:{path}", text, "-o", output).exit_code == 0
    torch.testing.assert_close(arctext.build(arch, output).eval()(IDS)["logits"], model(IDS).logits)
    assert "would be lost" in run("port", f"hf:{path}", text, "-o", path / "model.safetensors").stderr


def test_a_repositorys_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    assert "which arctext never runs" in run("hash", f"hf:{tmp_path}").stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [None, "", "[]", '{"model_type": "llama", "hidden_size": "x"}', "\0"])
def test_a_faulty_folder_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "config.json").write_text(content)
    result = run("hash", f"hf:{tmp_path}")
    assert result.exit_code == 2 and "config" in result.stderr


def test_a_configuration_as_people_save_it(tmp_path):
    settings = json.dumps({"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 9}, indent=2)
    path = tmp_path / "config.json"
    path.write_text(settings)
    clean = run("hash", f"hf:{tmp_path}").stdout
    path.write_text(settings, "utf-8-sig", newline="\r\n")
    assert clean and run("hash", f"hf:{tmp_path}").stdout == clean
    path.write_text(settings.replace("9", "9,"))
    assert re.search("line [67]", run("hash", f"hf:{tmp_path}").stderr)  # Python 3.13 moved it to the comma's line
    path.write_text(settings.replace("9", '"9"'))
    assert "expected int" in run("hash", f"hf:{tmp_path}").stderr
