"""Normalize a character's stroke width, slant, size and position by rasterizing its skeleton."""

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.morphology import skeletonize

from bp_torch.io.schemas import CharacterFormat

RESOLUTION = 80  # pixels along the character's longer side during normalization
MAX_STROKE_RADIUS = 0.3 * RESOLUTION  # a thicker shape is filled, and its skeleton does not represent it
MIN_BLOB_RATIO = 1.7  # relative to the stroke radius; a crossing of two strokes reaches a ratio of about √2
MIN_BLOB_RADIUS = 0.06 * RESOLUTION  # the target stroke width already covers a smaller blob
MAX_SLANT = 1  # 45°; a larger slope indicates a stroke such as a dash, not a slanted character
MIN_ASPECT_RATIO = 0.3  # a narrower shape, such as a 1 or a dash, is never stretched


def normalize_character(mask: np.ndarray, character_format: CharacterFormat) -> np.ndarray:
    """Scale the skeleton of `mask` to the format's box, and rasterize it with the format's stroke width.

    Returns:
        A (size, size) float32 image with intensities from 0 to `character_format.peak`.
    """
    mask = _resample_mask(mask)
    edge_distance = ndimage.distance_transform_edt(mask)  # from each foreground pixel to the background
    if character_format.stroke_width is None or edge_distance.max() > MAX_STROKE_RADIUS:
        stroke_width = 0.0
        skeleton = mask
        blob_mask = np.zeros_like(mask)
    else:
        stroke_width = character_format.stroke_width * character_format.box_height
        skeleton = skeletonize(mask)
        blob_mask = _find_blobs(edge_distance, stroke_radius=np.quantile(edge_distance[skeleton], 0.4))

    skeleton_points = np.argwhere(skeleton)  # (points, 2): y and x
    centroid = skeleton_points.mean(axis=0)
    shear = character_format.deslant_fraction * _estimate_slant(skeleton_points - centroid)
    y, x = (np.argwhere(skeleton | blob_mask) - centroid).T
    points = np.column_stack([y, x - shear * y])

    scale = _compute_scale(points, character_format, stroke_width)
    if not character_format.center_by_mass:
        box_center = (points.min(axis=0) + points.max(axis=0)) / 2
        points -= box_center
    coverage = _rasterize_points(points * scale + character_format.size / 2, character_format, stroke_width)
    return (character_format.peak * coverage).astype(np.float32)


def _find_blobs(edge_distance: np.ndarray, stroke_radius: float) -> np.ndarray:
    """Return the interiors of filled loops, eroded by `stroke_radius`. A skeleton would reduce them to lines."""
    blob_radius = max(MIN_BLOB_RATIO * stroke_radius, MIN_BLOB_RADIUS)
    seed_mask = edge_distance > blob_radius
    if not seed_mask.any():
        return seed_mask
    return (ndimage.distance_transform_edt(~seed_mask) < blob_radius) & (edge_distance > stroke_radius)


def _resample_mask(mask: np.ndarray) -> np.ndarray:
    """Resize `mask` to `RESOLUTION` pixels along its longer side, and pad it by one background pixel."""
    height, width = mask.shape
    scale = RESOLUTION / max(height, width)
    size = (max(1, round(scale * width)), max(1, round(scale * height)))
    resized = Image.fromarray(mask.astype(np.float32)).resize(size, Image.Resampling.BOX)
    coverage = np.asarray(resized)  # the foreground fraction of each pixel

    has_subpixel_strokes = coverage.sum() < 0.5 * (coverage > 0).sum()
    threshold = 0 if has_subpixel_strokes else 0.3  # a positive threshold would fragment subpixel strokes
    return np.pad(coverage > threshold, 1)


def _estimate_slant(points: np.ndarray) -> float:
    """Estimate dx/dy from the second moments of centered (y, x) points."""
    y, x = points.T
    slant = (y * x).mean() / max(np.square(y).mean(), 1.0)
    return slant if abs(slant) < MAX_SLANT else 0.0


def _compute_scale(points: np.ndarray, character_format: CharacterFormat, stroke_width: float) -> np.ndarray:
    """Return the y and x scale factors that fit `points` into the format's box, allowing for `stroke_width`."""
    extent = np.maximum(np.ptp(points, axis=0), 1e-3)  # a straight line has zero extent along one axis
    target_extent = np.array([character_format.box_height, character_format.box_width]) - stroke_width
    anisotropic_scale = target_extent / extent
    isotropic_scale = np.full(2, anisotropic_scale.min())
    if extent.min() > MIN_ASPECT_RATIO * extent.max():
        weight = character_format.stretch_fraction
        return isotropic_scale ** (1 - weight) * anisotropic_scale**weight  # a weighted geometric mean

    height, width = extent
    if height > width:  # a 1 may be as wide as the box's longer side
        return np.full(2, min(target_extent[0] / height, target_extent.max() / width))
    return isotropic_scale


def _rasterize_points(points: np.ndarray, character_format: CharacterFormat, stroke_width: float) -> np.ndarray:
    """Draw a disk at each point on a supersampled canvas, and average-pool the canvas to the format's size."""
    size = character_format.size
    # The canvas is coarser than the point spacing, so adjacent points leave no gaps.
    supersampling = max(2, round(0.8 * RESOLUTION / character_format.box_height))
    canvas_side = size * supersampling
    rows, columns = (points * supersampling).astype(int).clip(0, canvas_side - 1).T
    background = np.ones((canvas_side, canvas_side), bool)
    background[rows, columns] = False

    distance = ndimage.distance_transform_edt(background)  # to the nearest point
    radius = max(stroke_width * supersampling / 2, 0.5)
    canvas = np.clip(radius + 0.5 - distance, 0, 1)  # anti-aliased over one pixel
    return canvas.reshape(size, supersampling, size, supersampling).mean(axis=(1, 3))
