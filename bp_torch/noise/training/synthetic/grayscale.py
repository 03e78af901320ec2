"""Clean 8-bit grayscale training images: crops of photographs and synthetic images, with exposure augmentation."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from bp_torch.noise.training.synthetic.dead_leaves import generate_dead_leaves
from bp_torch.noise.training.synthetic.pages import generate_line_art, generate_text_page
from bp_torch.noise.training.synthetic.photos import IMAGE_SIDE, sample_photo_crop

CATEGORY_PROBABILITIES = {"photograph": 0.52, "dead leaves": 0.35, "text": 0.09, "line art": 0.04}


def generate_grayscale_images(image_count: int, photos: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Generate (image_count, IMAGE_SIDE, IMAGE_SIDE) uint8 images. About half are crops of `photos`."""
    rng = np.random.default_rng(seed)
    categories = rng.choice(list(CATEGORY_PROBABILITIES), image_count, p=list(CATEGORY_PROBABILITIES.values()))
    return np.stack([_generate_image(category, photos, rng) for category in categories])


def _generate_image(category: str, photos: Sequence[np.ndarray], rng: Generator) -> np.ndarray:
    if category == "photograph":
        return _augment_exposure(sample_photo_crop(photos, rng), rng)
    if category == "dead leaves":
        return _augment_exposure(generate_dead_leaves(IMAGE_SIDE, photos, rng), rng)
    if category == "text":
        return generate_text_page(IMAGE_SIDE, rng)
    return generate_line_art(IMAGE_SIDE, rng)


def _augment_exposure(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Apply a random gamma and intensity range, usually with Gaussian grain. Shadows and highlights may clip."""
    gamma = np.exp(rng.normal(0, 0.25))
    normalized = (image / 255) ** gamma
    if rng.random() < 0.15:  # invert
        normalized = 1 - normalized

    black, white = _sample_intensity_range(rng)
    low_grain_std = rng.uniform(0, 3)
    high_grain_std = rng.uniform(0, 10)
    grain_std = rng.choice([0, low_grain_std, high_grain_std], p=[0.35, 0.55, 0.1])
    exposed = black + (white - black) * normalized + rng.normal(0, grain_std, image.shape)

    quantization_step = 1
    if rng.random() < 0.06:  # posterize, as a palette does
        quantization_step = int(rng.integers(2, 17))
    if rng.random() < 0.06:
        _add_border(exposed, rng)
    quantized = (exposed / quantization_step).round() * quantization_step
    return quantized.clip(0, 255).astype(np.uint8)


def _sample_intensity_range(rng: Generator) -> tuple[float, float]:
    """Sample the intensities to which black and white are mapped."""
    full_range = (0, 255)
    low_contrast_range = (rng.uniform(0, 30), rng.uniform(200, 255))
    clipped_range = (rng.uniform(-70, 0), rng.uniform(255, 340))
    underexposed_range = (rng.uniform(0, 10), rng.uniform(15, 120))
    ranges = [full_range, low_contrast_range, clipped_range, underexposed_range]
    return ranges[rng.choice(len(ranges), p=[0.35, 0.4, 0.18, 0.07])]


def _add_border(image: np.ndarray, rng: Generator) -> None:
    """Draw a black or white border along the top and left edges in place, as on a scan."""
    intensity = rng.choice([0, 0, 255])
    row_count = rng.integers(1, 12)
    column_count = rng.integers(4)
    image[:row_count] = intensity
    image[:, :column_count] = intensity
