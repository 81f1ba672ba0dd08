"""`hf:` and the parts of detectors: python -m benchmarks.hub_and_parts [large] [detectors]"""

import json
import resource
import shlex
import sys
import tempfile
import time
from pathlib import Path

import transformers

import arctext
from arctext.loading.zoos import detector_names, zoo_model
from benchmarks.timing import table
from tests.sizes.commands import run

LLAMA_70B = {
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "num_hidden_layers": 80,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}


def large():
    """It must come first, since the memory is the whole process's peak."""
    import arctext.loading.open_model  # noqa: F401

    with tempfile.TemporaryDirectory() as folder:
        architectures = [transformers.LlamaForCausalLM.__name__]  # which imports the model's code
        transformers.LlamaConfig(**LLAMA_70B, architectures=architectures).save_pretrained(Path(folder))
        start = time.process_time()
        parameters = json.loads(run("summary", f"hf:{folder}", "--json").stdout)["parameters"]
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    table(("parameters", "beyond imports", "peak memory"), (f"{parameters:,}", f"{seconds:.1f} s", f"{peak:.0f} MB"))


def detectors():
    """The part is verified on small images, to which the model is told to resize, unless its size is fixed."""
    rows = []
    for name in detector_names():
        _, *words = shlex.split(run("describe", f"torchvision:{name}").stderr.splitlines()[-1])
        suggested = arctext.parse(run(*words).stdout)
        model, size = zoo_model("torchvision", name if "ssd" in name else f"{name}(min_size=96, max_size=128)")
        result = arctext.verify(arctext.part(model, words[-1], input_size=size if "ssd" in name else (3, 96, 128)))
        assert result.architecture.parameters == suggested.parameters
        rows.append((name, words[-1], f"{suggested.parameters:,}", bool(result), f"{result.error:.1e}"))
        print(rows[-1], file=sys.stderr, flush=True)
    table(("detector", "--part", "parameters", "round trip", "error"), *rows)


if __name__ == "__main__":
    for job in large, detectors:
        if job.__name__ in sys.argv:
            job()
