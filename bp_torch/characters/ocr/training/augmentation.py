"""Data augmentation for normalized line images."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from bp_torch.characters.ocr.line_image import LINE_HEIGHT

MAX_X_SHIFT = 10  # pixels; within the margin of a line image

# The standard deviations of the random transform.
LOG_SCALE_STD = 0.08
LOG_ASPECT_STD = 0.1
SHEAR_STD = 0.12
Y_SHIFT_STD = 1.0  # pixels
ELASTIC_STD = 1.0  # pixels
LOG_GAMMA_STD = 0.3  # the gamma changes the stroke width
LOG_GAIN_STD = 0.15

KNOT_SPACING = 12  # pixels between the independent displacements of the elastic field


def augment_line_image(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply a random affine, elastic and intensity transform. The width changes with the horizontal scale."""
    y_scale = np.exp(rng.normal(0, LOG_SCALE_STD))
    x_scale = y_scale * np.exp(rng.normal(0, LOG_ASPECT_STD))
    y, x = np.indices((LINE_HEIGHT, round(image.shape[1] * x_scale)), np.float32)
    center_y = (LINE_HEIGHT - 1) / 2
    source_y = (y - center_y) / y_scale + center_y + rng.normal(0, Y_SHIFT_STD)
    source_x = x / x_scale + (y - center_y) * rng.normal(0, SHEAR_STD) + rng.uniform(-MAX_X_SHIFT, MAX_X_SHIFT)

    knot_coordinates = np.stack([y, x]) / KNOT_SPACING
    for source in (source_y, source_x):
        displacements = rng.normal(0, ELASTIC_STD, np.array(y.shape) // KNOT_SPACING + 2)
        source += ndimage.map_coordinates(displacements, knot_coordinates, order=1)

    warped = ndimage.map_coordinates(image, [source_y, source_x], order=1)
    gain, gamma = np.exp(rng.normal(0, [LOG_GAIN_STD, LOG_GAMMA_STD]))
    return (gain * warped**gamma).astype(np.float32)
