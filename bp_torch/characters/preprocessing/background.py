"""Background subtraction that is independent of the ink color, the paper color and the illumination."""

import numpy as np
from scipy import ndimage

SMALL_IMAGE_PIXELS = 64 * 64  # the statistics of a larger image are computed on a subsample
DOMINANT_COLOR_FRACTION = 0.75  # a color with more coverage is the background, even inside a frame of another color
MIN_UNIFORM_BACKGROUND_SCORE = 0.4  # no exact color in a photograph or scan approaches this score
MIN_VISIBLE_DISTANCE = 0.03  # between two colors, where black and white are 1 apart
MIN_ILLUMINATION = 0.25  # limits the amplification of noise in dark shadows


def compute_contrast(image: np.ndarray) -> np.ndarray:
    """Return the (H, W) contrast to the background, from 0 to about 1, of an (H, W, C) uint8 image."""
    channels = image.transpose(2, 0, 1).astype(np.float32) / 255
    background_color = _find_uniform_background(image)
    if background_color is not None:
        distance = np.abs(channels - background_color[:, None, None]).max(axis=0)
        if _is_sparse_or_high_contrast(distance):
            return distance
    return _compute_top_hat_contrast(channels)


def get_corner_pixels(image: np.ndarray) -> np.ndarray:
    return np.array([image[0, 0], image[0, -1], image[-1, 0], image[-1, -1]])


def _find_uniform_background(image: np.ndarray) -> np.ndarray | None:
    """Return the background color in [0, 1] if it is one exact color, as in a digitally created image."""
    channel_count = image.shape[2]
    channel_multipliers = 256 ** np.arange(channel_count, dtype=np.int32)
    packed_colors = image.astype(np.int32) @ channel_multipliers  # (H, W): one integer per color
    candidates, scores = _score_background_colors(packed_colors)
    if scores.max() <= MIN_UNIFORM_BACKGROUND_SCORE:
        return None
    best_color = candidates[scores.argmax()]
    pixel_index = (packed_colors == best_color).argmax()
    return image.reshape(-1, channel_count)[pixel_index] / np.float32(255)


def _score_background_colors(packed_colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidate background colors and their scores, which sum to 1.

    A score is the color's mean coverage of three regions: the entire image, its border and its corners. The image
    alone is insufficient, because a tightly cropped character can cover most of it.
    """
    pixels = packed_colors[::3, ::3].ravel() if packed_colors.size > SMALL_IMAGE_PIXELS else packed_colors.ravel()
    border = np.concatenate([packed_colors[0], packed_colors[-1], packed_colors[:, 0], packed_colors[:, -1]])
    regions = [pixels, border, get_corner_pixels(packed_colors)]
    candidates, candidate_indices = np.unique(np.concatenate(regions), return_inverse=True)

    coverage = np.bincount(candidate_indices[: len(pixels)], minlength=len(candidates)) / len(pixels)
    if coverage.max() > DOMINANT_COLOR_FRACTION:
        return candidates, coverage
    weights = [np.full(len(region), 1 / (len(regions) * len(region))) for region in regions]
    return candidates, np.bincount(candidate_indices, weights=np.concatenate(weights))


def _is_sparse_or_high_contrast(distance: np.ndarray) -> bool:
    """Distinguish ink, which is sparse or mostly of high contrast, from shading, which is neither."""
    visible_mask = distance > MIN_VISIBLE_DISTANCE
    if visible_mask.mean() < 0.3:
        return True
    high_contrast_mask = distance > distance.max() / 2
    return bool(high_contrast_mask.sum() > 0.5 * visible_mask.sum())


def _compute_top_hat_contrast(channels: np.ndarray) -> np.ndarray:
    """Project a (C, H, W) photograph or scan onto the ink's color direction, and apply a top-hat transform."""
    side = max(channels.shape[1:])
    direction = _estimate_ink_direction(channels, window_size=side // 6 + 2)
    channel_weights = direction / (np.abs(direction).sum() + 1e-12)
    projection = np.tensordot(channel_weights, channels, axes=1)  # (H, W), higher on ink
    projection = ndimage.gaussian_filter(projection, sigma=min(side / 400, 0.8))

    # An opening wider than any stroke estimates the background, including its shadows and edges. A narrower opening
    # follows shadows more closely, so it is preferred if subtracting it preserves the stroke edges.
    background = _apply_opening(projection, radius=side // 7 + 1)
    fine_background = _apply_opening(projection, radius=side // 50 + 2)
    if _compute_sharpness(projection - fine_background) > 0.9 * _compute_sharpness(projection - background):
        background = fine_background
    top_hat = projection - background

    is_ink_dark = direction.sum() < 0
    if is_ink_dark:  # the contrast of dark ink is proportional to the illumination
        top_hat = top_hat / np.maximum(np.abs(background), MIN_ILLUMINATION)
    return np.maximum(top_hat - np.median(top_hat), 0)


def _apply_opening(image: np.ndarray, radius: int) -> np.ndarray:
    """Apply a morphological opening with a square structuring element and edge padding."""
    padded = np.pad(image, radius, mode="edge")
    return ndimage.grey_opening(padded, size=2 * radius + 1)[radius:-radius, radius:-radius]


def _compute_sharpness(image: np.ndarray) -> float:
    """Sum the differences of adjacent pixels to the fourth power, which makes noise and shading negligible."""
    margin = min(image.shape) // 16 + 1  # excludes the edge of the page
    interior = image[margin:-margin, margin:-margin]
    return sum(float(np.square(np.square(np.diff(interior, axis=axis))).sum()) for axis in (0, 1))


def _estimate_ink_direction(channels: np.ndarray, window_size: int) -> np.ndarray:
    """Return the unnormalized (C,) direction in color space from the background to the ink.

    Strokes are thin, large deviations from the local mean, so each deviation is weighted by its squared norm.
    """
    high_pass = channels - ndimage.uniform_filter(channels, size=(1, window_size, window_size))
    energy = np.square(high_pass).sum(axis=0)
    return high_pass.reshape(len(channels), -1) @ energy.ravel()
