"""Accounts for the settings of a transformers configuration, which keeps any key that it is given.

A setting is used if its class declares it or the model's code reads it, and harmless if it is switched off or listed
here. Any other is a refusal if transformers has it for some network. Otherwise it is another program's, and is named.
"""

import ast
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from arctext.errors import ArcTextError
from arctext.loading.hub_names import Place

# The entries of an `auto_map` whose code is not the network's.
_PREPROCESSORS = ("AutoTokenizer", "AutoProcessor", "AutoImageProcessor", "AutoVideoProcessor", "AutoFeatureExtractor")

_HARMLESS = frozenset(
    (
        # Records of where it came from, and of how to prepare its input
        "model_type name_or_path auto_map custom_pipelines finetuning_task task_specific_params tokenizer_class prefix "
        "pretrained_cfg transformers_weights transformers.js_config directionality "
        # Tokens, which matter to a network that reads them
        "bos_token_id eos_token_id pad_token_id sep_token_id cls_token_id unk_token_id mask_token_id image_token_id "
        "video_token_id vision_token_id vision_start_token_id vision_end_token_id decoder_start_token_id ignore_index "
        "forced_decoder_ids suppress_tokens begin_suppress_tokens "
        # How it is started, trained, stored and run
        "initializer_range initializer_factor init_std gradient_checkpointing use_cache output_past "
        "cache_implementation torchscript use_bfloat16 pretraining_tp quantization_config use_flash_attn "
        "attention_softmax_in_fp32 layerdrop num_logits_to_keep "
        # Sizes, which the weights have too, and limits on the input
        "vocab_size hidden_size num_hidden_layers intermediate_size projection_dim num_features num_channels in_chans "
        "in_channels n_ctx n_positions max_position_embeddings max_sequence_length seq_length image_size "
        # What transformers reads for any model
        "is_causal tie_word_embeddings ignore_keys_at_rope_validation attn_implementation "
        # Heads of the first releases, which no class of today has
        "pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head pooler_type "
        "summary_activation summary_first_dropout summary_last_dropout summary_proj_to_labels summary_type "
        "summary_use_proj"
    ).split()
)

# What these models' publishers save beside the setting that counts, or as a record of what the class always does.
_HARMLESS_BY_TYPE = {
    "bart": "normalize_embedding",
    "codegen": "scale_attn_weights",
    "ctrl": "attn_pdrop",
    "decision_transformer": "n_embd",
    "distilbert": "tie_weights_",
    "esm": "hidden_act",
    "funnel": "type_vocab_size",
    "gemma": "hidden_activation",
    "gemma2": "hidden_act sliding_window_size",
    "gptj": "rotary scale_attn_weights",
    "groupvit_vision_model": "qkv_bias",
    "hubert": "hidden_dropout_prob",
    "lxmert": "layer_norm_eps",
    "marian": "static_position_embeddings",
    "mbart": "normalize_before normalize_embedding add_final_layer_norm",
    "modernbert": "layer_norm_eps",
    "pegasus": "normalize_before add_final_layer_norm static_position_embeddings",
    "pp_doclayout_v2": "layer_types",
    "pp_doclayout_v3": "layer_types",
    "switch_transformers": "feed_forward_proj",
    "wav2vec2": "hidden_dropout_prob",
}

# Earlier releases of transformers obeyed these, with the value that all models have now.
_RETIRED = {"position_embedding_type": "absolute", "pruned_heads": None, "tie_encoder_decoder": None}


def check_has_no_code(settings: dict[str, Any], place: Place) -> None:
    """The repository's class may differ in any way from the one that transformers has for its `model_type`."""
    if any(entry not in _PREPROCESSORS for entry in settings.get("auto_map") or ()):
        raise ArcTextError(
            f"cannot read the configuration of {place}: its auto_map says that its model is code in the repository, "
            "which arctext never runs. Name a .py file that makes it. If transformers' own class is the same, "
            "name a folder whose config.json has no auto_map"
        )
    for inner in settings.values():
        if isinstance(inner, dict):
            check_has_no_code(inner, place)


def check_settings(model: Any, place: Place, report: Callable[[str], None]) -> None:
    configs = list(_configurations(model.config))
    foreign = {}
    for config in configs:
        for key, value in _undeclared(config).items():
            if _is_restated(key, value, configs) or _is_read(key, model, configs):
                continue
            if key in _RETIRED or key in _settings_of_any_model():
                raise ArcTextError(
                    f"{place} sets {key}={value!r:.60}, which transformers' {type(model).__name__} passes over, so "
                    "it may be another network. If it is not, name a folder whose config.json lacks that setting"
                )
            foreign[key] = value
    if foreign:
        report(f"{place} has settings that no model of transformers has, which are left out: {list(foreign)!r:.200}")


def _configurations(config: Any) -> Iterator[Any]:
    yield config
    for key in config.sub_configs:
        inner = getattr(config, key, None)
        if dataclasses.is_dataclass(inner):
            yield from _configurations(inner)


def _declared(config: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(config)}


def _undeclared(config: Any) -> dict[str, Any]:
    """Apart from the harmless ones."""
    known = {*_declared(config), *_HARMLESS, *_HARMLESS_BY_TYPE.get(config.model_type, "").split()}
    switched_on = {key: value for key, value in vars(config).items() if value and value != _RETIRED.get(key)}
    return {key: value for key, value in switched_on.items() if key not in known and not key.startswith("_")}


def _is_restated(key: str, value: Any, configs: list[Any]) -> bool:
    """A model of several parts often repeats one part's settings at the top."""
    return any(key in _declared(config) and getattr(config, key) == value for config in configs)


def _is_read(key: str, model: Any, configs: list[Any]) -> bool:
    from transformers import PreTrainedModel

    users = {type(x) for x in model.modules() if isinstance(x, PreTrainedModel)}
    return any(key in _names_in(inspect.getfile(kind)) for kind in (*users, *map(type, configs)))


@functools.cache
def _names_in(path: str) -> set[str]:
    """What a file of transformers asks a configuration for: as an attribute, or by a string, as `getattr` does."""
    holders = ("config", "self") if Path(path).name.startswith("configuration_") else ("config",)
    names = set()
    for node in ast.walk(ast.parse(Path(path).read_bytes())):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith(holders):
            names.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
    return names


@functools.cache
def _settings_of_any_model() -> set[str]:
    """The fields of all configuration classes. Importing them would take seconds."""
    import transformers

    files = Path(transformers.__file__).parent.glob("models/*/configuration_*.py")
    return {name for file in files for name in re.findall(r"^    (\w+): ", file.read_text("utf-8"), re.MULTILINE)}
