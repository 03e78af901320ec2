"""Statistical tests for detections that are image content rather than noise.

Impulse positions are independent of the content. The flagged pixels of a dither, small text or a plot are not.
"""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter, minimum_filter

from bp_torch.noise.inference.quantization import MAX_QUANTIZED_LEVEL_COUNT
from bp_torch.noise.inference.tiling import split_into_tiles
from bp_torch.noise.inference.value_range import ValueRange
from bp_torch.noise.models.interpolation import interpolate_unknown

MIN_FLAGGED_COUNT = 20  # fewer flagged pixels are too small a sample
MIN_SAMPLE_SIDE = 16
SAMPLE_SIDE = 512  # of the tile that is tested
MIN_FINITE_FRACTION = 0.99
MAX_PALETTE_SIZE = 256

# Tuned to separate synthetic dithers, pages and plots from photographs and pages with impulses.
Z_SCORE_THRESHOLD = 6  # in standard errors
MIN_DITHER_RATIO = 1.04  # mean squared difference at lag 1, divided by that at lags 2 and 3
MAX_PAGE_DENSITY = 0.05  # fraction of flagged pixels
MIN_STROKE_DENSITY = 0.15  # fraction of flagged pixels
MAX_STROKE_RATIO = 0.8  # mean squared difference between adjacent flagged pixels, divided by that at lag 5
FLAT_TOLERANCE = 12 / 255  # maximum deviation within a flat region
DETECTABLE_CONTRAST = 48 / 255  # an impulse with this contrast against a flat region is always flagged
FLAT_WINDOW_SHAPES = ((3, 3), (1, 15), (15, 1))  # the last two fit between lines of text
MIN_EXPECTED_COUNT = 7  # of flagged pixels in flat regions; fewer could be absent by chance
MIN_BLANK_FRACTION = 0.25
# The next two are fractions of the image's range.
MAX_PALETTE_DEVIATION = 0.42  # a quarter of salt-and-pepper impulses deviate by over 0.5 from any clean value
MAX_RINGING_DEVIATION = 0.25  # two in five random-valued impulses deviate by over 0.3 from any clean value
# Flagged pixels are counted in cells of these shapes. The periods and dots of a line of text share a row.
CELL_SHAPES = ((1, SAMPLE_SIDE), (SAMPLE_SIDE, 1), (1, 32), (32, 1), (8, 8), (16, 16), (32, 32), (64, 64))
BACKGROUND_TOLERANCE = 0.25  # a dot beside a stroke has a darker local background than the paper
MAX_CLUSTERING_RATIO = 1.4  # observed pairs in a cell, divided by the expected number


def get_false_positive_reason(image: np.ndarray, noise_mask: np.ndarray, value_range: ValueRange) -> str | None:
    """Return why the flagged values of a (C, H, W) image appear to be content, or `None` if they appear to be noise.

    Only the channel and the tile with the most flagged values are tested.
    """
    channel_index = noise_mask.sum((1, 2)).argmax()
    channel, channel_mask = image[channel_index], noise_mask[channel_index]
    regions = [tile.region for tile in split_into_tiles(channel.shape, margin=0, side=SAMPLE_SIDE)]
    region = max(regions, key=lambda region: channel_mask[region].sum())
    sample = value_range.normalize(channel[region])
    flagged_mask = np.ascontiguousarray(channel_mask[region])
    if flagged_mask.sum() < MIN_FLAGGED_COUNT or min(sample.shape) < MIN_SAMPLE_SIDE:
        return None
    if np.isfinite(channel[region]).mean() < MIN_FINITE_FRACTION:  # NaN normalizes to 0 and would form flat regions
        return None

    if _has_dither_pattern(sample):
        return "they are spaced out, as in a dither or a halftone"
    if _has_stroke_pattern(sample, flagged_mask) or _is_confined_to_detail(sample, flagged_mask):
        return "they are confined to the detail, as in small text or a dither"

    background = _estimate_background(sample, flagged_mask)
    deviations = (sample - background)[flagged_mask] / (np.ptp(sample) or 1)  # as fractions of the sample's range
    has_small_deviations = np.quantile(np.abs(deviations), 0.75) < MAX_PALETTE_DEVIATION
    if has_small_deviations and _has_palette(value_range.normalize(image[:, *region])):
        return "they are small steps within a palette, as in a dither"
    if _is_jpeg_ringing(sample, deviations):
        return "they have low contrast, like JPEG ringing around text"
    if _is_clustered_on_background(sample, flagged_mask, background):
        return "they are clustered, like text or the points of a plot"
    return None


def _estimate_background(sample: np.ndarray, flagged_mask: np.ndarray) -> np.ndarray:
    """Return `sample` with its flagged pixels interpolated."""
    images = torch.from_numpy(sample)[None, None]
    unknown_mask = torch.from_numpy(flagged_mask)[None, None]
    return interpolate_unknown(images, unknown_mask, fallback=float(sample.mean()))[0, 0].numpy()


def _has_dither_pattern(sample: np.ndarray) -> bool:
    """Return whether adjacent pixels differ more than distant ones, which neither photographs nor i.i.d. noise do."""

    def compute_squared_difference(lag: int) -> float:
        vertical = np.square(sample[lag:] - sample[:-lag]).mean()
        horizontal = np.square(sample[:, lag:] - sample[:, :-lag]).mean()
        return float(vertical + horizontal)

    threshold = MIN_DITHER_RATIO + Z_SCORE_THRESHOLD / np.sqrt(sample.size)
    distant_difference = (compute_squared_difference(2) + compute_squared_difference(3)) / 2
    return compute_squared_difference(1) > threshold * distant_difference


def _has_stroke_pattern(sample: np.ndarray, flagged_mask: np.ndarray) -> bool:
    """Return whether adjacent flagged pixels are correlated, as in text. Dense impulses are independent."""
    if flagged_mask.mean() < MIN_STROKE_DENSITY:
        return False

    def compute_squared_difference(values: np.ndarray, mask: np.ndarray, lag: int) -> float:
        pair_mask = mask[lag:] & mask[:-lag]
        return np.square(values[lag:] - values[:-lag])[pair_mask].sum() / max(pair_mask.sum(), 1)

    threshold = MAX_STROKE_RATIO - Z_SCORE_THRESHOLD / np.sqrt(flagged_mask.sum())
    for values, mask in ((sample, flagged_mask), (sample.T, flagged_mask.T)):
        adjacent_difference = compute_squared_difference(values, mask, lag=1)
        distant_difference = compute_squared_difference(values, mask, lag=5)
        is_mixed = distant_difference > sample[flagged_mask].var()  # False for a white region beside a black one
        if is_mixed and adjacent_difference < threshold * distant_difference:
            return True
    return False


def _is_confined_to_detail(sample: np.ndarray, flagged_mask: np.ndarray) -> bool:
    """Return whether the flagged pixels lie in textured regions, and avoid flat regions or cluster on a page."""
    if not _has_textured_surroundings(sample, flagged_mask):
        return False
    if _is_rare_in_flat_regions(sample, flagged_mask):
        return True
    is_sparse_page = flagged_mask.mean() < MAX_PAGE_DENSITY and _has_blank_background(sample)
    return is_sparse_page and _is_clustered(flagged_mask, np.ones_like(flagged_mask))


def _is_rare_in_flat_regions(sample: np.ndarray, flagged_mask: np.ndarray) -> bool:
    """Return whether flat regions have far fewer flagged pixels than uniformly distributed impulses would give."""
    flagged_values = np.sort(sample[flagged_mask])
    for height, width in FLAT_WINDOW_SHAPES:
        footprint = np.ones((height, width), bool)
        footprint[height // 2, width // 2] = False
        local_min = minimum_filter(sample, footprint=footprint, mode="constant", cval=-1)  # the border is never flat
        local_max = maximum_filter(sample, footprint=footprint)
        flat_mask = local_max - local_min <= 2 * FLAT_TOLERANCE
        # For each flat pixel, count the flagged values that would be detectable there.
        darker_counts = np.searchsorted(flagged_values, local_min[flat_mask] - DETECTABLE_CONTRAST)
        brighter_start = np.searchsorted(flagged_values, local_max[flat_mask] + DETECTABLE_CONTRAST)
        brighter_counts = len(flagged_values) - brighter_start
        expected_count = (darker_counts + brighter_counts).sum() / sample.size
        if expected_count >= MIN_EXPECTED_COUNT and flagged_mask[flat_mask].sum() < expected_count / 4:
            return True
    return False


def _has_textured_surroundings(sample: np.ndarray, flagged_mask: np.ndarray) -> bool:
    """Return whether the image varies 3 pixels from most flagged pixels, unlike near a wide impulse or a dead line."""
    windows = sliding_window_view(np.pad(sample, 3, mode="reflect"), (7, 7))[flagged_mask]
    border_mask = np.pad(np.zeros((5, 5), bool), 1, constant_values=True)
    low_quantile, high_quantile = np.quantile(windows[:, border_mask], [0.1, 0.9], axis=1)
    return (high_quantile - low_quantile > DETECTABLE_CONTRAST).mean() > 0.6


def _is_jpeg_ringing(sample: np.ndarray, deviations: np.ndarray) -> bool:
    """Return whether the deviations are small and of both signs, on a blank background.

    Smeared impulses also give small deviations of both signs, but they leave no blank background.
    """
    has_both_signs = 0.05 < (deviations > 0).mean() < 0.95
    if not has_both_signs or not _has_blank_background(sample):
        return False
    return bool(np.quantile(np.abs(deviations), 0.6) < MAX_RINGING_DEVIATION)


def _has_palette(image: np.ndarray) -> bool:
    """Return whether a normalized (C, H, W) image has few enough distinct colors to come from a palette."""
    intensities = (255 * image).round().astype(np.int64)
    packed_colors = np.tensordot(256 ** np.arange(len(intensities)), intensities, axes=1)
    is_grayscale = (intensities == intensities[0]).all()
    return len(np.unique(packed_colors)) <= (MAX_QUANTIZED_LEVEL_COUNT if is_grayscale else MAX_PALETTE_SIZE)


def _is_clustered_on_background(sample: np.ndarray, flagged_mask: np.ndarray, background: np.ndarray) -> bool:
    """Return whether most flagged pixels cluster on a constant background, where impulses would be uniform."""
    mode = _compute_mode(sample)
    background_mask = np.abs(background - mode) <= BACKGROUND_TOLERANCE
    contrast_mask = np.abs(sample - mode) > BACKGROUND_TOLERANCE  # lower contrast is undetectable on the background
    if (background_mask & contrast_mask)[flagged_mask].mean() < 0.5:
        return False
    if (sample[background_mask] == mode).mean() < 0.5:
        return False
    return _is_clustered(flagged_mask, background_mask)


def _is_clustered(flagged_mask: np.ndarray, region_mask: np.ndarray) -> bool:
    """Return whether significantly more pairs of flagged pixels in `region_mask` share a cell than expected."""
    # An impulse may be several pixels wide, so only its top-left pixel is counted.
    corner_mask = flagged_mask & region_mask
    corner_mask[1:] &= ~flagged_mask[:-1]
    corner_mask[:, 1:] &= ~flagged_mask[:, :-1]
    density = corner_mask.sum() / region_mask.sum()
    for cell_shape in CELL_SHAPES:
        pair_count = _count_pairs_in_cells(corner_mask, cell_shape)
        expected_count = _count_pairs_in_cells(region_mask, cell_shape) * density**2
        if pair_count > MAX_CLUSTERING_RATIO * expected_count + Z_SCORE_THRESHOLD * np.sqrt(expected_count + 1):
            return True
    return False


def _count_pairs_in_cells(mask: np.ndarray, cell_shape: tuple[int, int]) -> float:
    """Count the pairs of True pixels that lie in the same cell of a regular grid."""
    cell_height, cell_width = cell_shape
    row_counts = np.add.reduceat(mask, np.arange(0, mask.shape[0], cell_height), axis=0, dtype=np.int64)
    cell_counts = np.add.reduceat(row_counts, np.arange(0, mask.shape[1], cell_width), axis=1)
    return (cell_counts * (cell_counts - 1)).sum() / 2


def _has_blank_background(sample: np.ndarray) -> bool:
    return (sample == _compute_mode(sample)).mean() >= MIN_BLANK_FRACTION


def _compute_mode(sample: np.ndarray) -> float:
    values, counts = np.unique(sample, return_counts=True)
    return values[counts.argmax()]
