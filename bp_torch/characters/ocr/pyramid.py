"""A grayscale image pyramid, in which each level has half the resolution of the previous one."""

import math

import numpy as np
from PIL import Image
from scipy.ndimage import map_coordinates, uniform_filter

from bp_torch.characters.ocr.detector import MIN_CHARACTER_HEIGHT

MAX_PIXEL_COUNT = 2_000_000  # of the finest level; enough to detect 2 mm digits on a full A4 page
MAX_UPSAMPLED_PIXEL_COUNT = 1_000_000  # a small image is upsampled 2×, for the small text in screenshots
THUMBNAIL_SIDE = 400  # pixels; the color statistics are computed at this size


class ImagePyramid:
    """The levels of one image, finest first. All coordinates are in pixels of the input image."""

    def __init__(self, image: Image.Image) -> None:
        self.size = image.size
        pixel_count = image.width * image.height
        if 4 * pixel_count <= MAX_UPSAMPLED_PIXEL_COUNT:
            level = _to_grayscale(image).resize((2 * image.width, 2 * image.height), Image.Resampling.BICUBIC)
        else:
            level = _to_grayscale(_downsample_image(image, math.sqrt(pixel_count / MAX_PIXEL_COUNT)))
        self.levels = [np.asarray(level)]
        while min(level.size) >= 2 * MIN_CHARACTER_HEIGHT:
            level = _downsample_image(level, 2)
            self.levels.append(np.asarray(level))

    def get_scale(self, level: np.ndarray) -> np.ndarray:
        """Return the size of `level` relative to the input image, in x and y."""
        return np.array(level.shape[::-1]) / self.size

    def measure_contrast(self, x: float, y: float, radius: float) -> float:
        """Return the intensity range in the square centered on (x, y), or 0 if the square is outside the image."""
        finest_level = self.levels[0]
        corners = np.array([[x - radius, y - radius], [x + radius, y + radius]]) * self.get_scale(finest_level)
        (left, top), (right, bottom) = corners.round().astype(int).clip(min=0)
        patch = finest_level[top:bottom, left:right]
        return float(np.ptp(patch)) if patch.size else 0.0

    def sample_points(self, x: np.ndarray, y: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the intensities at (x, y) and the mask of the points inside the image.

        The intensities are interpolated from the coarsest level that resolves points `spacing` pixels apart.
        """
        usable_levels = [level for level in self.levels if spacing * self.get_scale(level).min() >= 0.7]
        level = usable_levels[-1] if usable_levels else self.levels[0]
        x_scale, y_scale = self.get_scale(level)
        intensities = map_coordinates(level, [y_scale * y - 0.5, x_scale * x - 0.5], order=1, mode="nearest")
        width, height = self.size
        return intensities, (x >= 0) & (x < width) & (y >= 0) & (y < height)


def _downsample_image(image: Image.Image, factor: float) -> Image.Image:
    if factor <= 1:
        return image
    size = (max(1, round(image.width / factor)), max(1, round(image.height / factor)))
    return image.resize(size, Image.Resampling.BOX)


def _to_grayscale(image: Image.Image) -> Image.Image:
    """Convert to floats in about [0, 1], projecting colors onto the first principal component of the fine detail.

    Unlike luminance, this preserves red text on a green background of equal brightness.
    """
    if image.mode == "L":
        return Image.fromarray(np.asarray(image, np.float32) / 255)
    thumbnail = np.asarray(_downsample_image(image, max(image.size) / THUMBNAIL_SIDE), np.float32)
    high_pass = (thumbnail - uniform_filter(thumbnail, (9, 9, 1))).reshape(-1, 3)
    _, eigenvectors = np.linalg.eigh(high_pass.T @ high_pass + 1)
    principal_axis = eigenvectors[:, -1]
    weights = principal_axis * np.sign(principal_axis.sum() + 1e-6)
    weights /= 255 * np.abs(weights).sum()
    return Image.fromarray(np.asarray(image) @ weights.astype(np.float32))
