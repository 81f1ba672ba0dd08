"""Flips and quarter turns, under which an overhead image keeps its class."""

import torch
from torch import Tensor

from arctext.fgatr.images import normalise


def draw_turns(batches: Tensor, steps: int, seed: int) -> Tensor:
    """Three coins for each index in `batches`, as (step, coin, image). Only the first `steps` rows turn anything."""
    coins = torch.rand(len(batches), 3, batches.shape[1], generator=torch.Generator().manual_seed(seed)) < 0.5
    coins[max(steps, 0) :] = False
    return coins


def turned(pixels: Tensor, coins: Tensor) -> Tensor:
    """Each image, normalised, under one of the eight flips and turns, or of the four flips if it is not square."""
    vertical, horizontal, diagonal = coins[:, :, None, None, None]
    pixels = torch.where(vertical, pixels.flip(2), pixels)
    pixels = torch.where(horizontal, pixels.flip(3), pixels)
    if pixels.shape[2] == pixels.shape[3]:
        pixels = torch.where(diagonal, pixels.mT, pixels)
    return normalise(pixels)
