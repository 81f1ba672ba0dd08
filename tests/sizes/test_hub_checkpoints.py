"""Every tensor and setting of a hub model is used, harmless or refused. Nothing here needs the network."""

import json

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import arctext
from arctext.loading.hub import hub_model
from tests.sizes.commands import run

SMALL = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
IDS = torch.arange(3, 15).view(2, 6)
QUERY = "encoder.layer.0.attention.self.query"


def bert(path, kind=transformers.BertModel, **settings):
    model = kind(transformers.BertConfig(**SMALL | settings)).eval()
    model.save_pretrained(path)
    return model


def configure(path, **settings):
    (path / "config.json").write_text(json.dumps(json.loads((path / "config.json").read_text()) | settings))


def store(path, tensors):
    save_file(load_file(path / "model.safetensors") | tensors, path / "model.safetensors", {"format": "pt"})


def refusal(path):
    """The one line that `port` prints."""
    result = run("port", f"hf:{path}", f"hf:{path}", "--input", "6:int64", "-o", path.parent / "out.pt")
    assert result.exit_code == 2 and len(result.stderr.splitlines()) == 1
    return result.stderr


def test_an_auto_map_is_refused_unless_it_only_prepares_the_input(tmp_path):
    model = bert(tmp_path)
    configure(tmp_path, auto_map={"AutoTokenizer": ["own.Tokenizer", None]})
    assert arctext.describe(f"hf:{tmp_path}", IDS) == arctext.describe(model, IDS)
    configure(tmp_path, auto_map={"AutoModel": "own.Model"})
    assert "which arctext never runs" in run("hash", f"hf:{tmp_path}").stderr


@pytest.mark.parametrize(
    "setting", [{"position_embedding_type": "relative_key"}, {"pruned_heads": {"0": [1]}}, {"sliding_window": 4}]
)
def test_a_setting_that_the_class_passes_over_is_refused(setting, tmp_path):
    bert(tmp_path)
    configure(tmp_path, **setting)
    with pytest.raises(arctext.ArcTextError, match=f"sets {next(iter(setting))}="):
        arctext.describe(f"hf:{tmp_path}")


def test_settings_of_other_programs_are_named(tmp_path):
    bert(tmp_path)
    configure(tmp_path, position_embedding_type="absolute", gradient_checkpointing=True, trainer_release="2.1")
    hub_model(str(tmp_path), False, False, (notes := []).append)
    assert len(notes) == 1 and notes[0].endswith("['trainer_release']")


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"encoder.layer.1.output.dense.bias": torch.ones(16)}, "no place for encoder.layer.1"),
        ({"encoder.layer.0.attention.self.distance_embedding.weight": torch.ones(9, 8)}, "distance_embedding"),
        ({f"{QUERY}.lora_A.weight": torch.ones(2, 16)}, "lora_A"),
        ({f"{QUERY}.weight_scale": torch.ones(1)}, "weight_scale"),
        ({f"{QUERY}.weight": torch.ones(16, 16).to(torch.float8_e4m3fn)}, "quantised"),
        ({f"{QUERY}.weight": torch.ones(16, 16, dtype=torch.int8)}, "quantised"),
        ({f"{QUERY}.weight": torch.ones(16, 8)}, "of size [16, 8], and needs [16, 16]"),
    ],
)
def test_a_tensor_that_the_class_does_not_load_is_refused(tensors, words, tmp_path):
    bert(tmp_path)
    store(tmp_path, tensors)
    assert words in refusal(tmp_path)


def test_the_head_of_another_task_is_named(tmp_path):
    saved = bert(tmp_path, transformers.BertForPreTraining)
    configure(tmp_path, architectures=["BertForMaskedLM"])
    model = hub_model(str(tmp_path), True, True, (notes := []).append)
    torch.testing.assert_close(model(IDS).logits, saved(IDS).prediction_logits)
    assert len(notes) == 1 and "does not use 4 of the tensors" in notes[0] and "bert.pooler" in notes[0]


def test_a_frozen_norms_count_of_batches_is_harmless(tmp_path):
    saved = bert(tmp_path)
    store(tmp_path, {"embeddings.LayerNorm.num_batches_tracked": torch.tensor(3)})
    torch.testing.assert_close(hub_model(str(tmp_path), True, True)(IDS)[0], saved(IDS)[0])


def test_files_that_are_not_plain_weights_get_one_line(tmp_path):
    bert(tmp_path)
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert "Git LFS pointer" in refusal(tmp_path)
    configure(tmp_path, quantization_config={"quant_method": "gptq", "bits": 4})
    assert "quantised (gptq)" in refusal(tmp_path)
    assert run("hash", f"hf:{tmp_path}", "--input", "6:int64").exit_code == 0
    (tmp_path / "adapter_config.json").write_text("{}")
    assert "has an adapter" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["owner/model/text@v1", "owner/model@v1/text"])
def test_a_revision_and_a_subfolder(name, tmp_path, monkeypatch):
    """The hub's cache stands in for the hub."""
    repository = tmp_path / "models--owner--model"
    (repository / "refs").mkdir(parents=True)
    for revision, commit in ("main", "a" * 40), ("v1", "b" * 40):
        (repository / "refs" / revision).write_text(commit)
        bert(repository / "snapshots" / commit)
        saved = bert(repository / "snapshots" / commit / "text")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    torch.testing.assert_close(hub_model(name, True, True)(IDS)[0], saved(IDS)[0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_a_port_has_the_checkpoints_precision(dtype, tmp_path):
    bert(tmp_path)
    stored = {
        key: torch.randn(x.shape, dtype=dtype) / 4 for key, x in load_file(tmp_path / "model.safetensors").items()
    }
    stored["embeddings.LayerNorm.weight"] = torch.ones(16)
    store(tmp_path, stored)
    state = arctext.port(f"hf:{tmp_path}", f"hf:{tmp_path}", IDS).state
    torch.testing.assert_close(state, stored, rtol=0, atol=0)


def test_a_head_that_the_configuration_does_not_tie(tmp_path):
    model = transformers.T5ForConditionalGeneration(
        transformers.T5Config(vocab_size=40, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    )
    model.save_pretrained(tmp_path)
    configure(tmp_path, tie_word_embeddings=False)
    store(tmp_path, {"lm_head.weight": torch.randn(40, 8)})
    expected = transformers.T5ForConditionalGeneration.from_pretrained(tmp_path).num_parameters()
    assert arctext.describe(f"hf:{tmp_path}", IDS, kwargs={"decoder_input_ids": IDS + 1}).parameters == expected


def test_an_auto_map_of_one_part_is_refused(tmp_path):
    transformers.CLIPConfig(
        text_config=SMALL, vision_config={"auto_map": {"AutoConfig": "own.Config"}}
    ).save_pretrained(tmp_path)
    assert "which arctext never runs" in run("hash", f"hf:{tmp_path}").stderr


def test_a_llama_with_biases_that_its_configuration_denies(tmp_path):
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, attention_bias=True)).save_pretrained(tmp_path)
    configure(tmp_path, attention_bias=False)
    assert "no place for model.layers.0.self_attn.k_proj.bias" in refusal(tmp_path)
    configure(tmp_path, attention_bias=True, use_qk_norm=True)
    assert "sets use_qk_norm=True" in refusal(tmp_path)


def test_shards_of_experts_in_half_precision(tmp_path):
    config = transformers.MixtralConfig(**SMALL, num_key_value_heads=1, num_local_experts=2)
    (model := transformers.MixtralForCausalLM(config).half()).save_pretrained(tmp_path, max_shard_size="4KB")
    state = arctext.port(f"hf:{tmp_path}", f"hf:{tmp_path}", IDS).state
    torch.testing.assert_close(state, model.state_dict(), rtol=0, atol=0)
    shard = max(tmp_path.glob("model-*"))
    shard.write_bytes(shard.read_bytes()[:100])
    assert "cannot fetch the weights" in refusal(tmp_path)
    shard.unlink()
    assert f"lacks the shard {shard.name}" in refusal(tmp_path)


def test_a_classifier_read_without_its_head(tmp_path):
    saved = transformers.LlamaForSequenceClassification(transformers.LlamaConfig(**SMALL))
    saved.save_pretrained(tmp_path)
    configure(tmp_path, architectures=None)
    model = hub_model(str(tmp_path), True, True, (notes := []).append)
    torch.testing.assert_close(model(IDS)[0], saved.model(IDS)[0])
    assert len(notes) == 1 and notes[0].endswith("score.weight")


def test_the_command_keeps_bfloat16_and_names_an_unused_head(tmp_path):
    transformers.BertForPreTraining(transformers.BertConfig(**SMALL)).bfloat16().save_pretrained(tmp_path / "bert")
    configure(tmp_path / "bert", architectures=["BertModel"])
    name, output = f"hf:{tmp_path / 'bert'}", tmp_path / "out.safetensors"
    assert "cls.predictions" in run("port", name, name, "--input", "6:int64", "-o", output).stderr
    stored, written = load_file(tmp_path / "bert" / "model.safetensors"), load_file(output)
    expected = {key.removeprefix("bert."): x for key, x in stored.items() if key.startswith("bert.")}
    torch.testing.assert_close(written, expected, rtol=0, atol=0)
