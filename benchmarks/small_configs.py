"""Small models of transformers' types. Only sizes are changed, and what a type cannot run without."""

import contextlib

import torch
import transformers
from transformers.models.auto import modeling_auto

TASKS = {
    "causal": (modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, "AutoModelForCausalLM"),
    "masked": (modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, "AutoModelForMaskedLM"),
    "image": (modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES, "AutoModelForImageClassification"),
}
MOST_PARAMETERS = 180e6
# A default configuration leaves these open, or gives a model that transformers itself cannot run.
_OPEN = {"vocab_size": 320, "num_experts_per_tok": 2, "n_routed_experts": 8, "n_shared_experts": 1}
_NEEDED = {
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "efficientnet": {"image_size": 64, "width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280},
    "mamba2": {"n_groups": 1},
    "nemotron": {"num_key_value_heads": 2},
    "xmod": {"default_language": "en_XX"},
    "esm": {"pad_token_id": 1},
    "bailing_hybrid": {"n_group": 2, "num_experts": 8, "num_local_experts": 8},
    **{kind: {"head_dim": 32} for kind in ("hunyuan_v1_dense", "hunyuan_v1_moe", "ministral")},
    **{kind: {"num_kv_shared_layers": 0} for kind in ("gemma3n_text", "gemma4_text", "gemma4_unified_text")},
}

_DEPTH = "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers depth"
_FEW = {
    **dict.fromkeys("vocab_size vocab_size_per_layer_input encoder_vocab_size decoder_vocab_size".split(), 320),
    **dict.fromkeys("num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num".split(), 8),
    **dict.fromkeys("num_experts_per_tok moe_topk moe_k top_k_experts n_group num_experts_per_token".split(), 2),
    **dict.fromkeys("topk_group first_k_dense_replace num_dense_layers".split(), 1),
    **dict.fromkeys("intermediate_size moe_intermediate_size shared_expert_intermediate_size ffn_dim".split(), 64),
    **dict.fromkeys("encoder_ffn_dim decoder_ffn_dim d_ff n_inner dff d_inner ffn_hidden_size".split(), 64),
    **dict.fromkeys("expert_ffn_hidden_size intermediate_size_mlp shared_intermediate_size dim_ff".split(), 64),
    **dict.fromkeys("dense_intermediate_size moe_shared_expert_intermediate_size mlp_dim".split(), 64),
    **dict.fromkeys("mamba_chunk_size chunk_size mamba_d_state state_size ssm_state_size".split(), 16),
    **dict.fromkeys("q_lora_rank o_lora_rank".split(), 32),
    **dict.fromkeys("entity_vocab_size encoder_hash_byte_group_vocab".split(), 320),
    **dict.fromkeys("num_self_attends_per_block num_blocks".split(), 2),
    **dict.fromkeys("linear_head_dim linear_key_head_dim linear_value_head_dim".split(), 16),
    "linear_num_heads": 2,
    "max_position_embeddings": 512,
}
_WIDTHS = "hidden_size d_model n_embd embed_dim emb_dim dim embedding_size embedding_dim word_embed_proj_dim"
_HEADS = "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads attention_heads"
_HEADS += " num_key_value_heads num_kv_heads mamba_n_heads mamba_num_heads linear_num_key_heads linear_num_value_heads"


def _shrunk(config, layers, narrow):
    """The arguments that make a configuration of this kind small."""
    values, changes = config.to_dict(), {}
    whole = {name: value for name, value in values.items() if type(value) is int}
    depth = next((whole[name] for name in _DEPTH.split() if name in whole), 0)
    heads = next((whole[name] for name in _HEADS.split() if name in whole), 0)
    width = next((whole[name] for name in _WIDTHS.split() if name in whole), 0)
    for name, value in values.items():
        if isinstance(part := vars(config).get(name), transformers.PreTrainedConfig):
            changes[name] = value | _shrunk(part, layers, narrow)
            changes[name].pop("per_layer_config", None)
        elif value is None and name in _OPEN:
            changes[name] = _OPEN[name]
        elif name in whole and name in _FEW:
            changes[name] = min(value, _FEW[name])
        elif name in whole and name.endswith(("token_id", "token_index")) and value >= _FEW["vocab_size"]:
            changes[name] = 300 + value % 19
        elif name in whole and name in _DEPTH.split() and layers:
            changes[name] = min(value, layers)
        elif isinstance(value, list) and len(value) == depth > layers > 0:
            changes[name] = value[: layers - 1] + value[-1:]
        elif name in whole and narrow and heads > 2 and name in _HEADS.split():
            changes[name] = max(1, value * 2 // heads)
        elif name in whole and narrow and heads > 2 and name in _WIDTHS.split() and value == width:
            changes[name] = width // heads * 2
    return changes | _NEEDED.get(config.model_type, {})


def small_model(kind, auto_class, inputs_of, fewest_layers=2):
    """The smallest model that runs, and its inputs. None if none does."""
    auto, usual = getattr(transformers, auto_class), transformers.AutoConfig.for_model(kind)
    for layers, narrow in (fewest_layers, True), (4, True), (fewest_layers, False), (0, True), (0, False), (None, None):
        with contextlib.suppress(Exception):
            config = usual if layers is None else type(usual)(**_shrunk(usual, layers, narrow))
            config.architectures = config.architectures or []
            with torch.device("meta"):
                if sum(x.numel() for x in auto.from_config(config).parameters()) > MOST_PARAMETERS:
                    continue
            model = auto.from_config(config).float().eval()
            inputs = inputs_of(model)
            with torch.no_grad():
                model(**inputs)
            return model, inputs
    return None
