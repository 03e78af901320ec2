"""Clean training images that are largely pure black or white, where intensity alone does not identify an impulse."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy.ndimage import gaussian_filter

from bp_torch.io.images import apply_jpeg_compression
from bp_torch.noise.training.synthetic.pages import generate_line_art, generate_text_page
from bp_torch.noise.training.synthetic.photos import IMAGE_SIDE, sample_photo_crop

MIN_INTENSITY_RANGE = 20  # the narrowest range that is stretched to [0, 255]
CATEGORY_PROBABILITIES = {
    "overexposed": 0.38,
    "binary mask": 0.2,
    "label map": 0.14,
    "barcode": 0.08,
    "binary page": 0.14,
    "JPEG page": 0.06,
}


def generate_saturated_images(image_count: int, photos: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Generate (image_count, IMAGE_SIDE, IMAGE_SIDE) uint8 images from (H, W) photographs."""
    rng = np.random.default_rng(seed)
    categories = rng.choice(list(CATEGORY_PROBABILITIES), image_count, p=list(CATEGORY_PROBABILITIES.values()))
    images = np.stack([_generate_image(category, photos, rng).astype(np.uint8) for category in categories])
    is_inverted = rng.random(image_count) < 0.35
    images[is_inverted] = 255 - images[is_inverted]
    return images


def generate_saturated_color_images(image_count: int, photos: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Generate (image_count, 3, IMAGE_SIDE, IMAGE_SIDE) uint8 images from (H, W, 3) photographs."""
    rng = np.random.default_rng(seed)
    images = []
    for grayscale in generate_saturated_images(image_count, [photo[..., 1] for photo in photos], seed):
        category = rng.choice(["overexposed", "grayscale", "duotone", "rectangles"], p=[0.4, 0.15, 0.15, 0.3])
        if category == "overexposed":
            images.append(_overexpose_photo(sample_photo_crop(photos, rng), rng).transpose(2, 0, 1))
        elif category == "rectangles":
            images.append(_generate_rectangles(rng))
        elif category == "grayscale":
            images.append(np.stack([grayscale, grayscale, grayscale]))
        else:
            shadow_color, highlight_color = rng.integers(2, size=(2, 3, 1, 1))
            images.append(255 * shadow_color + (highlight_color - shadow_color) * grayscale)
    return np.array(images, np.uint8)


def _generate_image(category: str, photos: Sequence[np.ndarray], rng: Generator) -> np.ndarray:
    if category == "overexposed":
        return _overexpose_photo(sample_photo_crop(photos, rng), rng)
    if category == "binary mask":
        return _segment_photo(sample_photo_crop(photos, rng), [0, 255], rng)
    if category == "label map":
        intensities = rng.permutation([0, 255, *rng.integers(256, size=rng.integers(1, 4))])
        return _segment_photo(sample_photo_crop(photos, rng), intensities.tolist(), rng)
    if category == "barcode":
        return _generate_barcode(rng)
    page = generate_text_page(IMAGE_SIDE, rng) if rng.random() < 0.6 else generate_line_art(IMAGE_SIDE, rng)
    if category == "binary page":
        return 255 * (page > (int(page.min()) + int(page.max())) / 2)
    return np.asarray(apply_jpeg_compression(Image.fromarray(page), int(rng.integers(50, 95))))


def _generate_rectangles(rng: Generator) -> np.ndarray:
    """Generate a (3, IMAGE_SIDE, IMAGE_SIDE) image of rectangles in pure colors, like a bar chart or a test card."""
    image = np.zeros((3, IMAGE_SIDE, IMAGE_SIDE), np.uint8)
    for _ in range(rng.integers(30, 150)):
        top, left = rng.integers(IMAGE_SIDE, size=2)
        height, width = rng.integers(6, 90, size=2)
        image[:, top : top + height, left : left + width] = 255 * rng.integers(2, size=(3, 1, 1))
    return image


def _overexpose_photo(photo: np.ndarray, rng: Generator) -> np.ndarray:
    """Clip 10% to 99% of the values to white, and sometimes clip the shadows to black."""
    intensities = photo + rng.normal(0, rng.uniform(0, 1.5), photo.shape)
    # Each quantile is the fraction of values that stays below white.
    moderate_quantile = rng.uniform(0.25, 0.9)
    extreme_quantile = rng.uniform(0.01, 0.25)
    white = np.quantile(intensities, rng.choice([moderate_quantile, extreme_quantile], p=[0.65, 0.35]))
    black = min(np.quantile(intensities, rng.uniform(0, 0.2)), white - MIN_INTENSITY_RANGE) if rng.random() < 0.3 else 0
    return (255 * (intensities - black) / max(white - black, MIN_INTENSITY_RANGE)).round().clip(0, 255)


def _segment_photo(photo: np.ndarray, intensities: list[int], rng: Generator) -> np.ndarray:
    """Threshold a blurred photograph into constant regions with these intensities, and sometimes blur their edges."""
    blurred = gaussian_filter(photo.astype(float), rng.uniform(1.5, 10))
    thresholds = np.quantile(blurred, np.sort(rng.uniform(0.1, 0.9, len(intensities) - 1)))
    segmented = np.array(intensities, float)[np.digitize(blurred, thresholds)]
    return gaussian_filter(segmented, 0.6).round() if rng.random() < 0.25 else segmented


def _generate_barcode(rng: Generator) -> np.ndarray:
    """Generate random squares or bars, like a QR code or a linear barcode."""
    cell_side = int(rng.integers(3, 13))
    cells = rng.random((IMAGE_SIDE // cell_side + 1,) * 2) < 0.5
    if rng.random() < 0.2:
        cells[:] = cells[0]
    return 255 * cells.repeat(cell_side, 0).repeat(cell_side, 1)[:IMAGE_SIDE, :IMAGE_SIDE]
