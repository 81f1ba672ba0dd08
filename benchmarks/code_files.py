"""The size of code by blocks, and whether it has its text: python -m benchmarks.code_files [--only NAME ..]

Language models are small configurations at a named length. The diffusion models need diffusers.
"""

import argparse
import runpy
import tempfile
import warnings
from pathlib import Path

import torch
import transformers

import arctext
from benchmarks.diffusion_models import diffusion_models
from benchmarks.small_configs import small_model
from benchmarks.timing import table

LANGUAGE_MODELS = """
llama mistral mixtral qwen2 qwen3 qwen3_moe gemma gemma2 gemma3_text phi phi3 gpt2 gpt_neox gptj gpt_bigcode opt bloom
falcon mpt stablelm starcoder2 olmo olmo2 olmoe cohere granite glm4 smollm3 deepseek_v3 gpt_oss
""".split()
MOST_BYTES, MOST_LLAMA_LINES = 60_000, 90
SMOL_LM = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}


def tokens(model=None):
    return {"input_ids": torch.randint(5, 30, (1, 12)), "attention_mask": torch.ones(1, 12, dtype=torch.int64)}


def from_configuration(config, folder):
    """As `arctext code hf:FOLDER` opens it."""
    config.save_pretrained(folder)
    return arctext.describe(f"hf:{folder}")


def networks(folder, only):
    """Each one's name and architecture."""
    if not only or "llama-30" in only:
        config = transformers.LlamaConfig(**SMOL_LM, num_hidden_layers=30, tie_word_embeddings=True)
        config.architectures = ["LlamaForCausalLM"]
        yield "llama-30, simplified", arctext.simplify(from_configuration(config, folder / "llama-30"))
    for kind in LANGUAGE_MODELS:
        if not only or kind in only:
            model, _ = small_model(kind, "AutoModelForCausalLM", tokens)
            model.config.architectures = [type(model).__name__]
            yield kind, from_configuration(model.config, folder / kind)
    if not only or "diffusers" in only:
        for name, model, arguments in diffusion_models():
            yield name, arctext.describe(model, kwargs=arguments)


def described_again(arch, path):
    from arctext.pytorch.capture.arguments import arguments_for
    from arctext.pytorch.uninitialised import without_weights

    with without_weights():
        network = runpy.run_path(str(path))["Network"]()
    arguments = arguments_for(arch)
    return arctext.describe(network, arguments.args, kwargs=arguments.kwargs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", help="model types, llama-30 or diffusers")
    parser.add_argument("--keep", type=Path, help="a folder for the files")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, arch in networks(Path(scratch), options.only):
            path = (options.keep or Path(scratch)) / f"{name.partition(',')[0]}.py"
            lines = arctext.code(arch, blocks=True, path=path).count("\n")
            beside = sum(file.stat().st_size for file in path.parent.glob(f"{path.stem}.tables-*.json"))
            rows.append((name, lines, path.stat().st_size, beside, described_again(arch, path) == arch))
    table(("network", "lines", "bytes", "bytes of tables beside it", "same text"), *rows)
    print(f"targets: {MOST_LLAMA_LINES} lines for the simplified Llama, and {MOST_BYTES:,} bytes for each file")


if __name__ == "__main__":
    main()
