"""Threshold a contrast image into foreground and background, and remove ruled lines."""

import numpy as np
from scipy import ndimage

from bp_torch.characters.preprocessing.background import SMALL_IMAGE_PIXELS
from bp_torch.errors import InputError

EIGHT_CONNECTIVITY = np.ones((3, 3), bool)  # diagonal pixels are also neighbors

MIN_NOISE_FLOOR = 0.04  # a lower contrast is always background
MAX_NOISE_FLOOR = 0.2  # a higher noise floor would remove pencil strokes from textured paper
MIN_SIGNAL_TO_NOISE = 1.7  # below this ratio, the strongest component is only background noise
LOW_THRESHOLD = 0.15  # fraction of the maximum contrast; low enough to include faint ruled lines
HIGH_THRESHOLD = 0.42  # fraction of the stroke contrast; the edge of a blurred stroke is near half its contrast

MIN_RULED_IMAGE_SIDE = 64  # pixels; a smaller image is assumed to contain only the character
RULED_LINE_SLOPES = np.linspace(-0.1, 0.1, 41)  # allows a skew of about ±6°
MIN_HOUGH_VOTE_FRACTION = 0.8  # votes per pixel of image width
BORDER_WIDTH = 3  # pixels; foreground within this distance counts as touching the image border


class BlankImageError(InputError):
    """Raised when an image has no foreground other than noise."""

    def __init__(self, message: str = "the image is blank, expected an image of one character") -> None:
        super().__init__(message)


def binarize(contrast: np.ndarray) -> np.ndarray:
    """Return the (H, W) foreground mask of a contrast image, or raise `BlankImageError`."""
    noise_floor = _estimate_noise_floor(contrast)
    low_threshold_mask = contrast > max(noise_floor, LOW_THRESHOLD * contrast.max())
    horizontal_lines = _find_horizontal_lines(low_threshold_mask)
    vertical_lines = _find_horizontal_lines(low_threshold_mask.T).T
    non_line_mask = ~horizontal_lines & ~vertical_lines

    stroke_contrast = _estimate_stroke_contrast(contrast, low_threshold_mask & non_line_mask, noise_floor)
    if stroke_contrast <= MIN_SIGNAL_TO_NOISE * noise_floor:
        raise BlankImageError
    high_threshold_mask = contrast > max(noise_floor, HIGH_THRESHOLD * stroke_contrast)

    foreground = high_threshold_mask & non_line_mask
    if horizontal_lines.any():
        foreground |= high_threshold_mask & _find_stroke_crossings(foreground, horizontal_lines, axis=0)
    if vertical_lines.any():
        foreground |= high_threshold_mask & _find_stroke_crossings(foreground, vertical_lines, axis=1)
    return foreground


def _estimate_noise_floor(contrast: np.ndarray) -> float:
    """Estimate the highest contrast that background noise can reach."""
    is_noisy = np.mean(contrast > 0) > 0.3
    if not is_noisy or contrast.size <= SMALL_IMAGE_PIXELS:
        return MIN_NOISE_FLOOR
    noise_level = np.quantile(contrast[::2, ::2], 0.7)  # the median is 0, and strokes lie far above this quantile
    return max(MIN_NOISE_FLOOR, min(6 * noise_level, MAX_NOISE_FLOOR))


def _estimate_stroke_contrast(contrast: np.ndarray, foreground: np.ndarray, noise_floor: float) -> float:
    """Return the contrast of the component with the largest total contrast; a speckle may have a higher maximum."""
    labels, component_count = ndimage.label(foreground, EIGHT_CONNECTIVITY)
    if component_count == 0:
        raise BlankImageError
    total_contrasts = np.bincount(labels.ravel(), weights=contrast.ravel() - noise_floor)
    largest_label = 1 + total_contrasts[1:].argmax()  # label 0 is the background
    return np.quantile(contrast[labels == largest_label], 0.9)


def _find_stroke_crossings(foreground: np.ndarray, line_mask: np.ndarray, axis: int) -> np.ndarray:
    """Return the pixels where strokes cross ruled lines: the gaps that a morphological closing along `axis` fills."""
    line_thickness = 2 * ndimage.distance_transform_cdt(line_mask).max()
    dilated = ndimage.maximum_filter(foreground, size=3)
    return line_mask & ndimage.grey_closing(dilated, size=line_thickness + 3, axes=axis)


def _find_horizontal_lines(foreground: np.ndarray) -> np.ndarray:
    """Return the mask of thin, straight, nearly horizontal lines that span the image width."""
    touches_both_sides = foreground[:, :BORDER_WIDTH].any() and foreground[:, -BORDER_WIDTH:].any()
    if min(foreground.shape) < MIN_RULED_IMAGE_SIDE or not touches_both_sides:
        return np.zeros_like(foreground)

    thickness_limit = max(foreground.shape) // 30 + 2
    thin_mask = foreground & ~ndimage.grey_opening(foreground, size=thickness_limit, axes=0)  # a top-hat transform
    line_mask = _find_hough_lines(_dilate_vertically(thin_mask))
    if _is_tight_crop(foreground, line_mask):
        return np.zeros_like(foreground)
    return thin_mask & _dilate_vertically(line_mask)


def _dilate_vertically(mask: np.ndarray) -> np.ndarray:
    """Dilate by one pixel up and down, to cover the aliasing of a slightly skewed line."""
    return ndimage.maximum_filter(mask, size=3, axes=0)


def _find_hough_lines(mask: np.ndarray) -> np.ndarray:
    """Return the pixels on long lines by a Hough transform: at each slope, every pixel votes for its intercept."""
    width = mask.shape[1]
    y, x = np.nonzero(mask)
    line_mask = np.zeros_like(mask)
    for slope in RULED_LINE_SLOPES:
        intercepts = (y - slope * x + width).round().astype(int)  # the offset `width` keeps them positive
        has_enough_votes = np.bincount(intercepts) > MIN_HOUGH_VOTE_FRACTION * width
        is_on_line = has_enough_votes[intercepts]
        line_mask[y[is_on_line], x[is_on_line]] = True
    return line_mask


def _is_tight_crop(foreground: np.ndarray, line_mask: np.ndarray) -> bool:
    """Return whether the remaining foreground spans the image height, in which case the lines are strokes."""
    remainder = foreground & ~ndimage.maximum_filter(line_mask, size=5)
    row_mask = remainder.any(axis=1)
    touches_top_and_bottom = row_mask[:BORDER_WIDTH].any() and row_mask[-BORDER_WIDTH:].any()
    return bool(touches_top_and_bottom and row_mask.mean() > 0.85 and remainder.sum() > line_mask.sum() / 3)
