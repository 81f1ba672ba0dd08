"""Networks with several streams or many kinds of block, from their configurations and without weights."""

import os

import torch
import transformers

from arctext.pytorch.uninitialised import SkipInitialising


def t5():
    tokens = torch.zeros(1, 12, dtype=torch.int64)
    config = transformers.T5Config(use_cache=False)
    inputs = {
        "input_ids": tokens,
        "attention_mask": torch.ones_like(tokens),
        "decoder_input_ids": tokens[:, :7].clone(),
    }
    return transformers.T5ForConditionalGeneration(config), inputs


def sd3():
    import diffusers

    model = diffusers.SD3Transformer2DModel(
        num_layers=24, num_attention_heads=24, caption_projection_dim=1536, pos_embed_max_size=32
    )
    return model, {
        "hidden_states": torch.zeros(1, 16, 32, 32),
        "encoder_hidden_states": torch.zeros(1, 77, 4096),
        "pooled_projections": torch.zeros(1, 2048),
        "timestep": torch.ones(1),
    }


def flux():
    import diffusers

    with torch.device("meta"):
        model = diffusers.FluxTransformer2DModel()
    return model, {
        "hidden_states": torch.zeros(1, 256, 64),
        "encoder_hidden_states": torch.zeros(1, 77, 4096),
        "pooled_projections": torch.zeros(1, 768),
        "timestep": torch.ones(1),
        "img_ids": torch.zeros(256, 3),
        "txt_ids": torch.zeros(77, 3),
    }


def dit():
    import diffusers

    labels = torch.zeros(1, dtype=torch.int64)
    inputs = {"hidden_states": torch.zeros(1, 4, 32, 32), "timestep": torch.ones(1), "class_labels": labels}
    return diffusers.DiTTransformer2DModel(out_channels=8), inputs


def unet():
    import diffusers

    context = torch.zeros(1, 77, 768)
    inputs = {"sample": torch.zeros(1, 4, 32, 32), "timestep": torch.ones(1), "encoder_hidden_states": context}
    return diffusers.UNet2DConditionModel(cross_attention_dim=768), inputs


def yolo():
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    from ultralytics.nn.tasks import DetectionModel

    return DetectionModel("yolov8n.yaml", verbose=False), {"x": torch.zeros(1, 3, 256, 256)}


NETWORKS = {"T5-small": t5, "SD3-medium": sd3, "Flux": flux, "DiT-XL": dit, "UNet": unet, "YOLOv8n": yolo}


def built(name):
    """The model, and its arguments by keyword."""
    with SkipInitialising():
        model, inputs = NETWORKS[name]()
    return model.eval(), inputs
