"""Quantization of repaired values in images with few distinct values: masks, 1-bit scans and label maps."""

import numpy as np

from bp_torch.noise.inference.tiling import split_into_tiles

MAX_QUANTIZED_LEVEL_COUNT = 16  # a channel with at most this many distinct values is treated as quantized


def quantize_repaired_values(
    channel: np.ndarray, known_mask: np.ndarray, denoised: np.ndarray, noise_mask: np.ndarray
) -> None:
    """If `channel` is quantized, round each repaired value of `denoised` to the nearest known level, in place."""
    levels = _find_quantization_levels(channel, known_mask)
    if levels is not None:
        midpoints = (levels[:-1].astype(float) + levels[1:]) / 2
        denoised[noise_mask] = levels[np.searchsorted(midpoints, denoised[noise_mask])]


def _find_quantization_levels(channel: np.ndarray, known_mask: np.ndarray) -> np.ndarray | None:
    """Return the sorted distinct known values, or `None` if the channel is not quantized."""
    levels = np.empty(0, channel.dtype)
    for tile in split_into_tiles(channel.shape, margin=0):
        levels = np.union1d(levels, channel[tile.region][known_mask[tile.region]])
        if len(levels) > MAX_QUANTIZED_LEVEL_COUNT:
            return None
    if known_mask.sum() < MAX_QUANTIZED_LEVEL_COUNT**2:  # so small a sample has few distinct values in any image
        return None
    return levels
