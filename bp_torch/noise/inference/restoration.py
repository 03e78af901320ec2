"""Tiled inference of the restorers on a (C, H, W) image.

The *unknown mask* selects the values that a restorer ignores as inputs and estimates. The *noise mask* selects the
values that may change in the final result.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.noise.inference.arrays import ImageBuffers, to_batch
from bp_torch.noise.inference.networks import Networks
from bp_torch.noise.inference.tiling import split_into_tiles
from bp_torch.noise.inference.value_range import ValueRange
from bp_torch.noise.models.decisions import blend_estimates
from bp_torch.noise.models.initial_estimate import PROBABILITY_SCALE
from bp_torch.noise.models.interpolation import interpolate_unknown
from bp_torch.noise.models.restorer import Restorer

# Whole-pixel noise has few values in partly flagged pixels, relative to the fraction for independent channels.
# The ratio is above 0 because the detector misses a channel whose clean value is close to the impulse's.
MAX_PARTIAL_PIXEL_RATIO = 0.2


class TileEstimate(NamedTuple):
    """One tile of an image, with its unknown values estimated."""

    slices: tuple[slice, slice, slice]  # channels, rows and columns
    values: np.ndarray  # in [0, 1]


def restore_unknown_values(
    buffers: ImageBuffers,
    unknown_mask: np.ndarray,
    probabilities: np.ndarray | None,
    value_range: ValueRange,
    networks: Networks,
) -> None:
    """Write estimates of the unknown values to `buffers.denoised`. `probabilities=None` replaces them fully."""
    # Updating in place is safe: only unknown values are written, and the restorers ignore those.
    for slices, values in _restore_tiles(buffers.denoised, unknown_mask, value_range, networks):
        if probabilities is not None:
            noisy = value_range.normalize(buffers.pixels[slices])
            values = blend_estimates(noisy, values, probabilities[slices] / np.float32(PROBABILITY_SCALE))
        restored = value_range.denormalize(values, buffers.denoised.dtype)
        np.copyto(buffers.denoised[slices], restored, where=unknown_mask[slices])


def interpolate_tiles(image: np.ndarray, unknown_mask: np.ndarray, value_range: ValueRange) -> Iterator[TileEstimate]:
    """Yield each tile that has unknown values, with these interpolated. No network runs."""
    margin, device = Restorer.receptive_radius, torch.device("cpu")
    return _estimate_tiles(interpolate_unknown, margin, image, unknown_mask, value_range, device)


def _restore_tiles(
    image: np.ndarray, unknown_mask: np.ndarray, value_range: ValueRange, networks: Networks
) -> Iterator[TileEstimate]:
    """Yield each tile that has unknown values, restored in color if a pixel's other channels are informative."""
    device = networks.device
    if len(image) == 3 and not _is_whole_pixel_noise(unknown_mask):
        restorer = networks.get_network("color-restorer")
        yield from _estimate_tiles(restorer, restorer.receptive_radius, image, unknown_mask, value_range, device)
        return

    restorer = networks.get_network("restorer")
    for channel_index in range(len(image)):
        channel_slice = slice(channel_index, channel_index + 1)
        estimates = _estimate_tiles(
            restorer, restorer.receptive_radius, image[channel_slice], unknown_mask[channel_slice], value_range, device
        )
        for (_, rows, columns), values in estimates:
            yield TileEstimate((channel_slice, rows, columns), values)


def _is_whole_pixel_noise(noise_mask: np.ndarray) -> bool:
    """Return whether a (3, H, W) mask flags whole pixels far more often than its density alone explains."""
    flagged_count = max(int(noise_mask.sum()), 1)
    partial_fraction = 1 - 3 * int(noise_mask.all(0).sum()) / flagged_count
    expected_partial_fraction = 1 - (flagged_count / noise_mask.size) ** 2
    return partial_fraction < MAX_PARTIAL_PIXEL_RATIO * expected_partial_fraction


@torch.inference_mode()
def _estimate_tiles(
    estimator: Callable[[Tensor, Tensor, float], Tensor],
    margin: int,
    image: np.ndarray,
    unknown_mask: np.ndarray,
    value_range: ValueRange,
    device: torch.device,
) -> Iterator[TileEstimate]:
    """Yield the output of `estimator(images, unknown_mask, fallback)` for each tile that has unknown values."""
    if unknown_mask.all():  # no known value to estimate from
        return
    known_mean = image.mean(dtype=np.float64, where=~unknown_mask)
    fallback = value_range.normalize(np.array([known_mean])).item()
    for tile in split_into_tiles(image.shape[1:], margin):
        if not unknown_mask[:, *tile.region].any():
            continue
        inputs = to_batch(value_range.normalize(image[:, *tile.padded_region]), device)
        tile_mask = to_batch(unknown_mask[:, *tile.padded_region], device)
        values = estimator(inputs, tile_mask, fallback)[0]
        yield TileEstimate((slice(None), *tile.region), values[:, *tile.without_margin].cpu().numpy())
