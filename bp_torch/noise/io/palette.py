"""Pixel transforms for images that may be indexed, and helpers that all file formats share."""

from collections.abc import Callable

import numpy as np
from scipy.cluster.vq import vq

# Maps a page's (C, H, W) color channels and its EXIF orientation to new channels.
PixelTransform = Callable[[np.ndarray, int], np.ndarray]

ALPHA_WEIGHT = 1e6  # makes any alpha difference outweigh every color difference


def transform_channels(
    channels: np.ndarray, palette: np.ndarray | None, transform: PixelTransform, orientation: int
) -> np.ndarray:
    """Apply `transform` to an image's colors.

    With an (entry_count, 4) RGBA `palette`, `channels` holds indices, and each changed pixel becomes the nearest entry
    of equal alpha. With `None`, it holds the colors themselves.
    """
    if palette is None:
        return transform(channels, orientation)
    colors = palette[:, :3]
    alphas = palette[:, 3]
    red = colors[:, :1]
    if (colors == red).all():  # a grayscale palette needs only one channel
        colors = red

    indices = channels[0].clip(max=len(palette) - 1)
    original = colors.T[:, indices]  # (C, H, W)
    transformed = transform(original, orientation)
    changed_mask = (transformed != original).any(axis=0)

    new_indices = channels.copy()
    if changed_mask.any():  # vector quantization, with the palette as the codebook
        targets = np.column_stack([transformed[:, changed_mask].T, ALPHA_WEIGHT * alphas[indices[changed_mask]]])
        codebook = np.column_stack([colors, ALPHA_WEIGHT * alphas])
        nearest_indices, _ = vq(targets, codebook)
        new_indices[0, changed_mask] = nearest_indices
    return new_indices


def count_changed_pixels(original: np.ndarray, transformed: np.ndarray) -> int:
    """Count the pixels that differ in any channel between two (C, H, W) arrays."""
    changed_mask = (original < transformed) | (original > transformed)  # `!=` would count an unchanged NaN
    return int(changed_mask.any(axis=0).sum())
