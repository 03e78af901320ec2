"""Segment the character in an image from ruled lines, frames and noise."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from bp_torch.characters.preprocessing.background import compute_contrast
from bp_torch.characters.preprocessing.binarization import binarize
from bp_torch.characters.preprocessing.components import ConnectedComponents
from bp_torch.characters.preprocessing.geometry import Box, compute_bounding_box
from bp_torch.characters.preprocessing.panels import find_panel

MAX_IMAGE_SIDE = 384  # pixels; a larger image is downsampled for speed
MIN_CHARACTER_EXTENT = 40  # pixels; thresholding a smaller character loses too much of its shape
MIN_UPSAMPLED_EXTENT = 64  # pixels; a smaller character is upsampled to at least this extent
EDGE_THRESHOLD = 0.45  # fraction of the maximum contrast; the edge of a blurred stroke is near half its contrast


class Segmentation(NamedTuple):
    mask: np.ndarray  # booleans, cropped to the character
    is_frame_removed: bool  # whether a frame around the character was excluded
    multi_character_score: float  # see `ConnectedComponents.compute_multi_character_score`


def segment_character(image: Image.Image, keep_frame: bool) -> Segmentation:
    """Segment the character in an opaque image. With `keep_frame`, a surrounding frame is part of the character."""
    downsampling_factor = math.ceil(max(image.size) / MAX_IMAGE_SIDE)
    downsampled = image.reduce(downsampling_factor)
    contrast = compute_contrast(np.atleast_3d(np.asarray(downsampled)))
    components = ConnectedComponents(binarize(contrast), min_gap=max(downsampled.size) // 150 + 1)
    components.validate_main_extent(min(6 + components.image_side / 100, components.image_side / 4))
    mask = components.compute_character_mask()
    box = compute_bounding_box(mask)

    def segment_region(region: Box) -> Segmentation:
        crop = image.crop(region.scale(downsampling_factor).clip(image.width, image.height))
        return segment_character(crop, keep_frame)

    # Recurse on a full-resolution crop if the character is inside a panel, or is small relative to the image.
    panel = find_panel(components)
    if panel and not (panel.is_frame and keep_frame):
        result = segment_region(panel.interior)
        return result._replace(is_frame_removed=result.is_frame_removed or panel.is_frame)
    score = components.compute_multi_character_score()
    if box.extent < MIN_CHARACTER_EXTENT and downsampling_factor > 1:
        result = segment_region(box.expand(box.extent))
        return result._replace(multi_character_score=max(result.multi_character_score, score))
    return Segmentation(crop_character_mask(mask, contrast), is_frame_removed=False, multi_character_score=score)


def crop_character_mask(mask: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Crop `mask` to its bounding box, upsampling it first if the character is small."""
    if compute_bounding_box(mask).extent < MIN_CHARACTER_EXTENT:
        mask = _upsample_mask(mask, contrast)
    return compute_bounding_box(mask).crop(mask)


def _upsample_mask(mask: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Upsample the contrast around `mask` and threshold it again, which locates the edges with subpixel accuracy."""
    box = compute_bounding_box(mask)
    dilated = ndimage.maximum_filter(mask, size=3)
    masked_contrast = np.where(dilated, contrast, 0)
    patch = np.pad(box.expand(1).crop(masked_contrast), 1)

    scale = math.ceil(MIN_UPSAMPLED_EXTENT / box.extent)
    upsampled = ndimage.zoom(patch, scale, order=1, grid_mode=True, mode="grid-constant")
    min_foreground_contrast = contrast[mask].min()
    return upsampled >= min(min_foreground_contrast, EDGE_THRESHOLD * patch.max())
