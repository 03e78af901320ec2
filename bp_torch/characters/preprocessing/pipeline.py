"""The preprocessing pipeline: load an image, segment its character, and normalize it to a `CharacterFormat`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from bp_torch.characters.preprocessing.background import get_corner_pixels
from bp_torch.characters.preprocessing.binarization import BlankImageError
from bp_torch.characters.preprocessing.normalization import normalize_character
from bp_torch.characters.preprocessing.segmentation import segment_character
from bp_torch.characters.text_grids import read_text_grids
from bp_torch.errors import InputError, require
from bp_torch.io.images import IMAGE_SUFFIXES, read_image, to_opaque_8bit
from bp_torch.io.schemas import CharacterFormat

CHARACTER_FILE_SUFFIXES = IMAGE_SUFFIXES | {".txt"}
MIN_DECODED_SIDE = 1000  # pixels; decoding a larger photograph at a reduced size is faster
GRID_UPSAMPLING_FACTOR = 8  # bicubic upsampling connects the diagonal cells of a text grid into strokes


class PreprocessedCharacter(NamedTuple):
    image: np.ndarray  # (size, size) float32, from 0 to the format's maximum intensity
    is_frame_removed: bool = False
    multi_character_score: float = 0.0
    label: str | None = None  # set only for a labeled text grid


def load_characters(path: Path, character_format: CharacterFormat) -> Iterator[PreprocessedCharacter]:
    """Yield the preprocessed character of an image file, or of each grid in a text file."""
    is_text_file = path.suffix.lower() == ".txt"
    if is_text_file:
        require(path.is_file(), f"file {path} does not exist")
        labeled_images = [(label, _render_bitmap(bitmap, character_format)) for label, bitmap in read_text_grids(path)]
    else:
        labeled_images = [(None, read_image(path, MIN_DECODED_SIDE))]
    for label, image in labeled_images:
        try:
            character = preprocess_image(image, character_format)
        except BlankImageError as error:
            raise InputError(f"{path}: {error}") from None
        if is_text_file:  # a grid always contains exactly one character
            character = character._replace(label=label, multi_character_score=0.0)
        yield character


def preprocess_image(image: Image.Image, character_format: CharacterFormat) -> PreprocessedCharacter:
    """Convert `image` to `character_format`. An image that already matches the format keeps its geometry."""
    image = to_opaque_8bit(image)
    if image.size == (character_format.size, character_format.size):
        grayscale = np.asarray(image.convert("L"), np.float32)
        if np.ptp(grayscale) == 0:
            raise BlankImageError
        inverted = 255 - grayscale
        for candidate in (grayscale, inverted):
            if _matches_format(candidate, character_format):
                return PreprocessedCharacter(_rescale_intensities(candidate, character_format.peak))

    segmentation = segment_character(image, keep_frame=character_format.has_boxed_symbols)
    is_text_format = character_format.stroke_width is not None  # Fashion-MNIST objects may have any aspect ratio
    return PreprocessedCharacter(
        image=normalize_character(segmentation.mask, character_format),
        is_frame_removed=segmentation.is_frame_removed,
        multi_character_score=segmentation.multi_character_score if is_text_format else 0.0,
    )


def _render_bitmap(bitmap: np.ndarray, character_format: CharacterFormat) -> Image.Image:
    """Convert the bitmap of a text grid to an image, padded and upsampled unless it has the format's size."""
    grayscale = (255 * bitmap).astype(np.uint8)
    if bitmap.shape == (character_format.size, character_format.size):
        return Image.fromarray(grayscale)
    margin = max(bitmap.shape) // 2 + 1  # makes the background the majority, even for a dense grid
    padded = Image.fromarray(np.pad(grayscale, margin))
    size = (GRID_UPSAMPLING_FACTOR * padded.width, GRID_UPSAMPLING_FACTOR * padded.height)
    return padded.resize(size, Image.Resampling.BICUBIC)


def _matches_format(image: np.ndarray, character_format: CharacterFormat) -> bool:
    """Return whether `image` is light on black, with approximately the format's character size and centering."""
    # The top and bottom rows are excluded because a character may span the full height.
    border_pixels = np.concatenate([image[:, 0], image[:, -1], get_corner_pixels(image)])
    is_background_black = np.median(border_pixels) <= image.max() / 20
    is_foreground_bright = image.max() >= min(character_format.peak, 128) / 2
    if not (is_background_black and is_foreground_bright):
        return False

    rows, columns = np.nonzero(image > 0)
    extent = max(np.ptp(rows), np.ptp(columns)) + 1
    fits_box = 0.7 * character_format.box_height <= extent <= 1.1 * character_format.box_height

    center_of_mass = np.array(ndimage.center_of_mass(image)) + 0.5  # the center of pixel i is at i + 0.5
    offset = np.abs(center_of_mass - character_format.size / 2).max()
    tolerance = (
        0.06 if character_format.center_by_mass else 0.25
    )  # centering by bounding box can offset the center of mass
    is_centered = offset <= tolerance * character_format.size
    return bool(fits_box and is_centered)


def _rescale_intensities(image: np.ndarray, max_intensity: float) -> np.ndarray:
    """Map [0, 255] to [0, max_intensity] if any pixel exceeds `max_intensity`."""
    if image.max() <= max_intensity:
        return image
    return image * np.float32(max_intensity / 255)
