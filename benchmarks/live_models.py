"""Checks that library models are unchanged by our functions: python -m benchmarks.live_models"""

import copy
import warnings
from contextlib import suppress

import timm
import torch
import transformers
from torch import nn
from torch.utils._pytree import tree_leaves

import arctext

TEXT = """bert roberta distilbert electra albert xlm-roberta camembert mpnet ernie deberta-v2 gpt2 gpt_neox llama
mistral qwen2 qwen3 gemma phi olmo stablelm""".split()
VISION = "vit deit beit dinov2 swin convnext resnet segformer poolformer mobilenet_v2".split()
TIMM = """resnet18 resnext26ts seresnet18 densenet121 efficientnet_b0 mobilenetv3_small_050 regnetx_002 convnext_atto
vit_tiny_patch16_224 deit_tiny_distilled_patch16_224 swin_tiny_patch4_window7_224 levit_128s
efficientformer_l1
efficientvit_m0 tiny_vit_5m_224 poolformer_s12 pvt_v2_b0 mobilevit_xxs xcit_nano_12_p16_224 cait_xxs24_224 pit_ti_224
coat_lite_tiny convit_tiny edgenext_xx_small ghostnet_100 repvit_m0_9 fastvit_t8 resmlp_12_224 nf_regnet_b0
dla34""".split()
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


def models():
    for name in TEXT + VISION:
        sizes = SMALL | {"num_key_value_heads": 2} if name in TEXT + VISION[:4] else {}
        config = transformers.AutoConfig.for_model(name, output_hidden_states=True, use_cache=False, **sizes)
        config._attn_implementation = "eager"
        config.output_attentions = True
        example = torch.randint(5, 50, (2, 7)) if name in TEXT else torch.randn(1, 3, 224, 224)
        yield f"transformers {name}", transformers.AutoModel.from_config(config), example
    for name in TIMM:
        model = timm.create_model(name)
        yield f"timm {name}", model, torch.randn(1, *model.pretrained_cfg["input_size"])


def belongings(model):
    """Each module's attributes and hooks by identity, and the model's values."""
    attributes = [
        {name: {k: id(v) for k, v in x.items()} if isinstance(x, dict) else id(x) for name, x in vars(module).items()}
        for module in model.modules()
    ]
    return attributes, [x.double().sum().item() for x in (*model.parameters(), *model.buffers())]


def outputs(model, example):
    with torch.no_grad():
        return [x for x in tree_leaves(model(example)) if isinstance(x, torch.Tensor)]


def fault(model, twin, example):
    """The model has never been called, since some libraries install their hooks on the first call."""
    before = belongings(model)
    hashes = {arctext.describe(model, example).hash for _ in range(3)}
    arctext.weights(model, example)
    with suppress(arctext.ArcTextError):
        arctext.port(model, nn.Flatten(), example)
    verified = arctext.verify(model, example)
    if belongings(model) != before:
        return "its attributes changed"
    ours, theirs = outputs(model, example), outputs(twin, example)
    if len(ours) != len(theirs) or not all(map(torch.equal, ours, theirs)):
        return "its outputs changed"
    hashes.add(arctext.describe(model, example).hash)
    return "several hashes" if len(hashes) > 1 else None if verified else "unchanged, but verify fails"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    good = total = 0
    for name, model, example in models():
        try:
            found = fault(model.eval(), copy.deepcopy(model), example)
        except arctext.ArcTextError as error:
            found = f"refused: {error}"
        good, total = good + (not found), total + 1
        print(f"{name}: {found or 'unchanged'}", flush=True)
    print(f"{good} of {total} are unchanged, give one hash and pass verify")
