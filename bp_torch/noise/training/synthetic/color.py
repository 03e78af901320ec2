"""Clean 8-bit color training images: augmented crops of photographs, composites and graphics."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy.ndimage import gaussian_filter

from bp_torch.io.images import apply_jpeg_compression
from bp_torch.noise.training.synthetic.pages import generate_line_art, generate_text_page
from bp_torch.noise.training.synthetic.photos import IMAGE_SIDE, sample_photo_crop

CATEGORY_PROBABILITIES = {"photograph": 0.75, "composite": 0.15, "graphics": 0.06, "independent channels": 0.04}


def generate_color_images(image_count: int, photos: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Generate (image_count, 3, IMAGE_SIDE, IMAGE_SIDE) uint8 images from (H, W, 3) photographs."""
    rng = np.random.default_rng(seed)
    images = np.empty((image_count, 3, IMAGE_SIDE, IMAGE_SIDE), np.uint8)
    categories = rng.choice(list(CATEGORY_PROBABILITIES), image_count, p=list(CATEGORY_PROBABILITIES.values()))
    for index, category in enumerate(categories):
        if category == "photograph":
            image = _augment_color(sample_photo_crop(photos, rng), rng)
        elif category == "composite":
            image = _generate_composite(photos, rng)
        elif category == "graphics":
            image = _generate_graphics(rng)
        else:  # uncorrelated channels, as in a micrograph with three stains
            image = np.dstack([sample_photo_crop(photos, rng)[..., channel] for channel in range(3)])
        images[index] = image.transpose(2, 0, 1)
    return images


def _augment_color(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Randomize the gamma, saturation, grain, gain, compression and channel order of an (H, W, 3) image."""
    intensities = 255 * (image / np.float32(255)) ** np.float32(np.exp(rng.normal(0, 0.2)))
    luma = intensities.mean(2, keepdims=True)
    saturation = rng.choice([1, rng.uniform(0.3, 1.4), 0], p=[0.45, 0.5, 0.05])
    chroma = saturation * (intensities - luma)
    if rng.random() < 0.35:  # most cameras and file formats subsample the chroma
        chroma = gaussian_filter(chroma, rng.uniform(0.5, 1.5), axes=(0, 1))
    grain = rng.choice([0, rng.uniform(0, 4)]) * rng.standard_normal(luma.shape, np.float32)
    if rng.random() < 0.1:  # independent grain in each channel
        grain = grain + rng.uniform(0, 4) * rng.standard_normal(intensities.shape, np.float32)
    gain = rng.choice([1, rng.uniform(1, 1.6), rng.uniform(0.3, 1)], p=[0.7, 0.2, 0.1])  # above 1, highlights clip
    image = (gain * (luma + chroma) + grain).round().clip(0, 255).astype(np.uint8)
    if rng.random() < 0.15:
        image = np.asarray(apply_jpeg_compression(Image.fromarray(image), int(rng.integers(70, 98))))
    return image[..., ::-1] if rng.random() < 0.2 else image  # OpenCV uses BGR order


def _generate_composite(photos: Sequence[np.ndarray], rng: Generator) -> np.ndarray:
    """Blend two photographs through a detailed alpha mask, so that the chroma varies per pixel, as behind twigs."""
    background, foreground, pattern = (sample_photo_crop(photos, rng).astype(np.float32) for _ in range(3))
    foreground = 0.6 * foreground + 0.4 * _sample_color(rng)
    luma = pattern.mean(2, keepdims=True)
    detail = luma - gaussian_filter(luma, rng.uniform(1, 4), axes=(0, 1))
    detail /= detail.std() + 4  # the offset of 4 intensity levels avoids amplifying a flat pattern
    mean_alpha = rng.uniform(0, 1)
    contrast = rng.uniform(0.2, 0.8)
    alpha = (mean_alpha + contrast * detail).clip(0, 1)
    return (background + alpha * (foreground - background)).round().astype(np.uint8)


def _generate_graphics(rng: Generator) -> np.ndarray:
    """Generate shapes and text in solid colors."""
    image = _sample_color(rng)
    for generate_layer in (generate_line_art, generate_line_art, generate_text_page):
        layer = generate_layer(IMAGE_SIDE, rng)[..., None] / 255
        alpha = np.abs(layer - np.median(layer))
        image = image + alpha * (_sample_color(rng) - image)
    return image.round().astype(np.uint8)


def _sample_color(rng: Generator) -> np.ndarray:
    """Sample an RGB color. Half of the samples are corners of the RGB cube."""
    return 255 * (rng.integers(2, size=3) if rng.random() < 0.5 else rng.random(3))
