"""Detection of raw sensor data: Bayer mosaics and photon counts."""

import numpy as np

from bp_torch.noise.inference.quantization import MAX_QUANTIZED_LEVEL_COUNT
from bp_torch.noise.inference.value_range import ValueRange

MIN_IMAGE_SIDE = 16
SAMPLE_SIDE = 512
MIN_MOSAIC_RATIO = 1.3  # mean absolute difference at lag 1, divided by that at lag 2

MAX_PHOTON_COUNT = 24
MIN_COUNT_FRACTION = 0.97  # of the pixels; the remainder may be hot pixels
MIN_VARIANCE_TO_MEAN = 0.7  # the ratio is 1 for a Poisson distribution
MAX_VARIANCE_TO_MEAN = 1.5


def is_bayer_mosaic(channel: np.ndarray, value_range: ValueRange) -> bool:
    """Return whether `channel` is a raw 2×2 color mosaic, in which pixels are more similar at lag 2 than at lag 1."""
    if min(channel.shape) < MIN_IMAGE_SIDE:
        return False
    sample = value_range.normalize(_crop_center(channel))
    for rows in (sample, sample.T):
        lag_1_differences = np.abs(rows[:, 1:] - rows[:, :-1])
        lag_2_differences = np.abs(rows[:, 2:] - rows[:, :-2])
        limit = np.quantile(lag_1_differences[::4], 0.9)  # clipping gives impulses no more weight than edges
        if lag_1_differences.clip(max=limit).mean() <= MIN_MOSAIC_RATIO * lag_2_differences.clip(max=limit).mean():
            return False
    return len(np.unique(sample)) > MAX_QUANTIZED_LEVEL_COUNT  # otherwise it is an ordered dither


def find_photon_count_limit(channel: np.ndarray) -> float | None:
    """Return a pixel value that no photon count in `channel` exceeds, or `None` if it does not hold photon counts.

    Photon counts are small multiples of one step size, with Poisson statistics: the variance equals the mean.
    """
    sample = _crop_center(channel).astype(np.float64)
    finite_mask = np.isfinite(sample)
    levels = np.unique(sample[finite_mask])
    if len(levels) < 3 or min(sample.shape) < MIN_IMAGE_SIDE:
        return None

    step_size = levels[1] - levels[0]
    gap_indices = np.flatnonzero(np.abs(np.diff(levels) / step_size - 1) > 0.1)
    max_count = gap_indices[0] if len(gap_indices) else len(levels) - 1  # the last of the consecutive counts
    counts = (sample - levels[0]) / step_size
    count_mask = (counts >= 0) & (counts < max_count + 0.5)
    if not 2 <= max_count <= MAX_PHOTON_COUNT or count_mask.sum() < MIN_COUNT_FRACTION * finite_mask.sum():
        return None

    differences = np.diff(np.where(count_mask, counts, np.nan), axis=0)
    variance = np.nanmean(np.square(differences)) / 2
    if not MIN_VARIANCE_TO_MEAN < variance / counts[count_mask].mean() < MAX_VARIANCE_TO_MEAN:
        return None
    return levels[0] + 2 * max_count * step_size


def _crop_center(channel: np.ndarray) -> np.ndarray:
    top, left = (max(side - SAMPLE_SIDE, 0) // 2 for side in channel.shape)
    return channel[top : top + SAMPLE_SIDE, left : left + SAMPLE_SIDE]
