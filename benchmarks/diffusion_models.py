"""Ten of diffusers' models at small sizes, each with the keyword arguments of one call."""

import torch

HEADS = {"num_attention_heads": 2, "attention_head_dim": 16}
UNET = {"block_out_channels": (32, 64), "norm_num_groups": 8}


def _image(channels, side=16):
    return torch.randn(1, channels, side, side)


def _text(width=24):
    return torch.randn(1, 7, width)


def _calls():
    """For each class, its configuration and its arguments."""
    step = {"timestep": torch.tensor([5.0])}
    prompted = step | {"encoder_hidden_states": _text()}
    pooled = prompted | {"pooled_projections": torch.randn(1, 20)}
    return {
        "UNet2DModel": (
            UNET
            | {
                "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
                "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
            },
            step | {"sample": _image(3)},
        ),
        "UNet2DConditionModel": (
            UNET
            | {"down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"), "cross_attention_dim": 24}
            | {"up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D")},
            prompted | {"sample": _image(4)},
        ),
        "AutoencoderKL": (
            UNET | {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2},
            {"sample": _image(3)},
        ),
        "VQModel": ({"block_out_channels": (32,)}, {"sample": _image(3)}),
        "DiTTransformer2DModel": (
            HEADS | {"num_layers": 4, "sample_size": 16},
            step | {"hidden_states": _image(4), "class_labels": torch.tensor([3])},
        ),
        "PixArtTransformer2DModel": (
            HEADS | {"num_layers": 4, "sample_size": 16, "cross_attention_dim": 32, "caption_channels": 24},
            prompted | {"hidden_states": _image(4)},
        ),
        "SD3Transformer2DModel": (
            HEADS
            | {"num_layers": 4, "sample_size": 16, "joint_attention_dim": 24, "caption_projection_dim": 32}
            | {"pooled_projection_dim": 20},
            pooled | {"hidden_states": _image(16)},
        ),
        "FluxTransformer2DModel": (
            HEADS
            | {"num_layers": 3, "num_single_layers": 4, "joint_attention_dim": 24, "pooled_projection_dim": 20}
            | {"axes_dims_rope": (4, 6, 6)},
            pooled
            | {"hidden_states": torch.randn(1, 9, 64), "img_ids": torch.randn(9, 3), "txt_ids": torch.randn(7, 3)},
        ),
        "AuraFlowTransformer2DModel": (
            HEADS
            | {"num_mmdit_layers": 3, "num_single_dit_layers": 4, "joint_attention_dim": 24}
            | {"caption_projection_dim": 32, "sample_size": 16},
            prompted | {"hidden_states": _image(4)},
        ),
        "SanaTransformer2DModel": (
            HEADS
            | {"num_layers": 4, "num_cross_attention_heads": 2, "cross_attention_head_dim": 16}
            | {"cross_attention_dim": 32, "caption_channels": 24, "sample_size": 16},
            prompted | {"hidden_states": _image(32)},
        ),
    }


def diffusion_models():
    """Yields each one's name, the model and its arguments."""
    import diffusers

    for name, (configuration, arguments) in _calls().items():
        yield name, getattr(diffusers, name)(**configuration).eval(), arguments
