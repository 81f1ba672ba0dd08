"""Bringing an image to eight opaque bits a channel without losing its picture, which Pillow's `convert` can."""

import re

import numpy as np
from PIL import Image, ImageOps, ImageStat

SENSOR_BITS = (8, 10, 11, 12, 14, 16, 24, 31)
DARK = 64  # of 255
FEWEST_LEVELS = 64
DEEP_LAYOUT = re.compile(";16[BLN]")  # Pillow's names for 16 bits a channel


def visible(image: Image.Image) -> Image.Image:
    """A newly opened image, upright, opaque and in eight bits. A ValueError says why it cannot be."""
    deep_colour = any(DEEP_LAYOUT.search(str(tile[3])) for tile in getattr(image, "tile", ()))
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no known range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        return _eight_bits(np.asarray(image))
    # Pillow keeps only the upper byte of 16-bit colour, so a sensor's 11 bits are lost before they can be scaled.
    if deep_colour:
        _check_levels(image)
    return _on_background(image.convert("RGBA")) if image.has_transparency_data else image


def _check_levels(image: Image.Image) -> None:
    brightest = int(np.asarray(image.convert("RGB")).max())
    if brightest < FEWEST_LEVELS:
        raise ValueError(
            f"its 16-bit colour uses so little of the range that only {brightest.bit_length()} bits would be left; "
            "stretch it to the full range, or save it with 8 bits"
        )


def _eight_bits(values: np.ndarray) -> Image.Image:
    """11-bit data in a 16-bit file is scaled from 11 bits: the fewest usual ones that hold the brightest pixel."""
    if values.min() < 0:
        raise ValueError(f"it has negative pixels, down to {values.min()}, so its range is unknown; save it unsigned")
    bits = next(bits for bits in SENSOR_BITS if int(values.max()) < 2**bits)
    return Image.fromarray((values >> (bits - 8)).astype(np.uint8))


def _on_background(image: Image.Image) -> Image.Image:
    """A dark shape goes on white, and any other picture on black."""
    opacity = image.getchannel("A")
    if opacity.getbbox() is None:  # some programs write a fourth channel of zeros and mean nothing by it
        return image
    dark = ImageStat.Stat(image.convert("L"), opacity).mean[0] < DARK
    return Image.alpha_composite(Image.new("RGBA", image.size, "white" if dark else "black"), image)
