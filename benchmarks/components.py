"""Summaries and diffs in the field's words: python -m benchmarks.components summaries|look_alikes|diffs [TYPE ..]"""

import sys
import tempfile
import warnings
from collections import Counter
from csv import DictReader

import torch
import transformers

import arctext
from arctext import ops
from benchmarks.diffusion_models import diffusion_models
from benchmarks.small_configs import TASKS, small_model
from tests.components.look_alikes import judge

LANGUAGE_MODELS = (
    "llama mistral qwen3 gemma2 mixtral gpt2 gpt_neox gptj phi3 phi opt bloom falcon olmo2 cohere stablelm starcoder2 "
    "gemma3_text qwen2_moe mpt granite glm4 smollm3 nemotron codegen gpt_bigcode olmoe persimmon xglm deepseek_v3"
).split()
ARITHMETIC = {op.name for op in ops.of_family("elementwise", "reduction", "movement")}
SIZES = {"vocab_size": 320, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4, "head_dim": 32}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}


def language_model(kind):
    """Described at a named length, with a mask."""
    model, arguments = small_model(kind, TASKS["causal"][1], lambda _: {"input_ids": torch.randint(5, 30, (1, 12))})
    tokens = arguments["input_ids"]
    tensors = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    return arctext.describe(model, kwargs={key: arctext.with_named_axes(x, {1: "L"}) for key, x in tensors.items()})


def bare_rows(summary):
    """Rows that list two or more operations of arithmetic or movement."""
    labels = [row["label"] for row in DictReader(summary.csv().splitlines())]
    return [x for x in labels if sum(bool(ARITHMETIC.intersection(word.split())) for word in x.split(", ")) > 1]


def summaries(*kinds):
    networks = {kind: language_model(kind) for kind in kinds or LANGUAGE_MODELS}
    if not kinds:
        networks |= {name: arctext.describe(model, kwargs=call) for name, model, call in diffusion_models()}
    good = 0
    for name, arch in networks.items():
        summary = arctext.summary(arch)
        lines, bare = summary.text().count("\n"), bare_rows(summary)
        good += lines <= 40 and not bare
        print(f"{name}: {lines} lines", *bare, sep="\n    ")
    print(f"{good} of {len(networks)} have at most 40 lines and no bare row")


def look_alikes(first=1_000, count=1_000):
    counts, seed = Counter(), int(first)
    while counts["look-alikes"] < int(count):
        is_right, is_named, is_true = judge(seed)
        counts["right ones" if is_right else "look-alikes"] += 1
        counts["right ones named"] += is_right and is_named
        counts["wrongly named"] += not is_true
        seed += 1
    print(dict(counts))


def diffs(*kinds):
    with tempfile.TemporaryDirectory() as folder:
        for kind in "llama", *(kinds or ("mistral", "qwen3", "gemma2", "mixtral")):
            configuration = transformers.AutoConfig.for_model(kind, **SIZES, **HEADS, pad_token_id=None)
            configuration.architectures = [TASKS["causal"][0][kind]]
            configuration.save_pretrained(f"{folder}/{kind}")
            if kind != "llama":
                print(f"{kind}:", arctext.diff(f"hf:{folder}/llama", f"hf:{folder}/{kind}"), sep="\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    part, *words = sys.argv[1:] or sys.exit(__doc__)
    {"summaries": summaries, "look_alikes": look_alikes, "diffs": diffs}[part](*words)
