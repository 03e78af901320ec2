"""The format of the text recognizer's input: the size and the intensities of a line image."""

import numpy as np
from PIL import Image
from scipy import ndimage

LINE_HEIGHT = 32  # pixels
DIGIT_HEIGHT = 19  # pixels; a line image is scaled so that its digits have this height
FRAME_WIDTH = 4  # the output stride in pixels: the network makes one prediction per frame
MARGIN_WIDTH = 96  # pixels; exceeds the radius of the recognizer's receptive field

BACKGROUND_WINDOW_SIZE = 15  # pixels; wider than any stroke
MIN_CONTRAST_RANGE = 0.01  # limits the amplification of noise in a blank line


def normalize_line_image(image: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Map a dark-on-light line image to 0 for background and about 1 for text. Pixels outside `valid_mask` become 0."""
    # A morphological closing over the valid pixels estimates the background.
    dilated = ndimage.maximum_filter(np.where(valid_mask, image, -np.inf), BACKGROUND_WINDOW_SIZE)
    background = ndimage.minimum_filter(np.where(valid_mask, dilated, np.inf), BACKGROUND_WINDOW_SIZE)
    contrast = np.where(valid_mask, background - image, 0)
    if not valid_mask.any():
        return contrast
    noise_level, text_level = np.quantile(contrast[valid_mask], [0.3, 0.99])
    normalized = (contrast - noise_level) / max(text_level - noise_level, MIN_CONTRAST_RANGE)
    return normalized.clip(0, 1.5).astype(np.float32)


def append_margin(image: np.ndarray) -> np.ndarray:
    """Pad a normalized line image on the right, so far that further padding does not change the text."""
    return resize_line_image(image, image.shape[1] + MARGIN_WIDTH)


def resize_line_image(image: np.ndarray, width: int) -> np.ndarray:
    """Return a normalized line image of exactly `width` columns: padded on the right, or compressed horizontally."""
    if image.shape[1] <= width:
        return np.pad(image, ((0, 0), (0, width - image.shape[1])))
    return np.array(Image.fromarray(image).resize((width, LINE_HEIGHT), Image.Resampling.BILINEAR))
