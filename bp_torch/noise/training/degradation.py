"""Degradations for training the refiners: the noise models, and impulses as sensors and image processing alter them.

Images are (C, H, W) uint8.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageFilter
from scipy.ndimage import convolve

from bp_torch.io.images import apply_jpeg_compression
from bp_torch.noise.corruption import corrupt
from bp_torch.noise.models.features import MAX_INTENSITY

# The probability of each degradation for a grayscale image, a color image, and a largely flat or saturated image.
DEGRADATION_PROBABILITIES = {
    "none": (0.18, 0.2, 0.25),
    "salt and pepper": (0.07, 0.14, 0.52),
    "fixed": (0.23, 0.05, 0.03),
    "random": (0.31, 0.39, 0.12),
    "hot pixels": (0.05, 0.04, 0.05),
    "clusters": (0.04, 0.04, 0.01),
    "upscaled": (0.08, 0.07, 0.01),
    "JPEG": (0.04, 0.03, 0.01),
    "demosaiced": (0, 0.04, 0),
}
SMEARING_DEGRADATIONS = ("upscaled", "JPEG", "demosaiced")  # these spread an impulse over its neighbors
MIN_FLAT_FRACTION = 0.2  # an image is flat if more than this fraction of its values have one intensity
WHOLE_PIXEL_PROBABILITY = 0.18  # that the impulses of a color image affect all channels of a pixel
RESAMPLING_FILTERS = (
    Image.Resampling.NEAREST,
    Image.Resampling.BILINEAR,
    Image.Resampling.BICUBIC,
    Image.Resampling.LANCZOS,
)
MAX_SIGNAL_DEVIATION = 3  # in intensity levels; a value that a smeared impulse changes by at most this is signal


class ImagePair(NamedTuple):
    """A training target and its degraded input."""

    clean: np.ndarray
    noisy: np.ndarray


def apply_random_degradation(clean: np.ndarray, rng: Generator) -> tuple[str, ImagePair]:
    """Return the name of a random degradation and its result. Upscaling and JPEG also change the clean image."""
    is_flat = np.bincount(clean.ravel()).max() > MIN_FLAT_FRACTION * clean.size
    column_index = 2 if is_flat else int(len(clean) == 3)
    probabilities = [row[column_index] for row in DEGRADATION_PROBABILITIES.values()]
    degradation = str(rng.choice(list(DEGRADATION_PROBABILITIES), p=probabilities))
    enhancement_probability = {"none": 0.85, "hot pixels": 0.4}.get(degradation, 0.15)
    if not is_flat and rng.random() < enhancement_probability:
        clean = _enhance_image(clean, rng)
    return degradation, _apply_degradation(clean, degradation, rng)


def _apply_degradation(clean: np.ndarray, degradation: str, rng: Generator) -> ImagePair:
    if degradation == "none":
        return ImagePair(clean, clean)
    if degradation == "hot pixels":
        return ImagePair(clean, _add_hot_pixels(clean, rng))
    if degradation == "clusters":
        return ImagePair(clean, _add_clusters(clean, rng))
    if degradation == "upscaled":
        return _ignore_small_deviations(_add_upscaled_impulses(clean, rng))
    if degradation == "JPEG":
        return _ignore_small_deviations(_add_compressed_impulses(clean, rng))
    if degradation == "demosaiced":
        return _ignore_small_deviations(_add_demosaiced_hot_pixels(clean, rng))
    if degradation == "random":
        return ImagePair(clean, _add_impulses(clean, rng.uniform(0.02, 0.7), rng, model="random"))
    m = 1 if degradation == "salt and pepper" else int(rng.integers(5, 60))
    density = float(rng.choice([rng.uniform(0.01, 0.2), rng.uniform(0.2, 0.8), rng.uniform(0.8, 0.93)]))
    bright = float(rng.choice([0.5, rng.random(), float(rng.integers(2))], p=[0.7, 0.25, 0.05]))
    return ImagePair(clean, _add_impulses(clean, density, rng, m=m, bright=bright))


def _enhance_image(clean: np.ndarray, rng: Generator) -> np.ndarray:
    """Sharpen, saturate and compress a clean image. Its finest detail then resembles smeared impulses."""
    image = _to_pillow(clean)
    if rng.random() < 0.4:  # decimate without antialiasing, and pad to the original size by reflection
        decimated = clean[:, ::2, ::2]
        image = _to_pillow(np.pad(decimated, ((0, 0), (0, image.height // 2), (0, image.width // 2)), mode="reflect"))
    image = image.filter(ImageFilter.UnsharpMask(rng.uniform(0.6, 1.5), int(rng.integers(220)), threshold=0))
    if rng.random() < 0.3:  # clip the extremes to black and white, the intensities of salt and pepper
        image = ImageEnhance.Contrast(image).enhance(rng.uniform(1, 1.8))
    image = ImageEnhance.Color(image).enhance(rng.uniform(1, 2))
    if rng.random() < 0.75:
        quality = int(rng.integers(55, 98))
        subsampling = str(rng.choice(["4:2:0", "4:4:4", "4:4:4"]))
        image = apply_jpeg_compression(image, quality, subsampling)
    return _from_pillow(image)


def _add_impulses(
    clean: np.ndarray, density: float, rng: Generator, model: str = "fixed", m: int = 1, bright: float = 0.5
) -> np.ndarray:
    """Corrupt each channel independently or, with `WHOLE_PIXEL_PROBABILITY`, all channels of the same pixels."""
    noisy, noise_mask = corrupt(clean, density, model, m=m, bright=bright, seed=rng)
    if rng.random() > WHOLE_PIXEL_PROBABILITY:
        return noisy
    if model == "random" and rng.random() < 0.6:  # impulses of random color instead of random gray
        return np.where(noise_mask[0], rng.integers(256, size=clean.shape, dtype=np.uint8), clean)
    return np.where(noise_mask[0], noisy[0], clean)


def _add_hot_pixels(clean: np.ndarray, rng: Generator) -> np.ndarray:
    """Add sparse hot pixels, which are either stuck near white or offset from the clean value."""
    shape = clean.shape if rng.random() < 0.6 else clean.shape[1:]
    hot_mask = rng.random(shape) < 10 ** rng.uniform(-3.2, -1.5)
    if rng.random() < 0.4:
        return np.where(hot_mask, rng.integers(180, 256, size=shape), clean).astype(np.uint8)
    offsets = rng.uniform(20, rng.uniform(60, 200), size=shape)
    return (clean + hot_mask * offsets).clip(0, MAX_INTENSITY).astype(np.uint8)


def _add_clusters(clean: np.ndarray, rng: Generator) -> np.ndarray:
    """Add dead or stuck clusters of up to 3×3 pixels."""
    noisy = clean.copy()
    intensities = [[0, MAX_INTENSITY], [0, MAX_INTENSITY], [MAX_INTENSITY], [0]][rng.integers(4)]
    side = rng.integers(2, 4)
    fill_probability = 0.7 if rng.random() < 0.4 else 1
    is_single_channel = rng.random() < 0.3
    cluster_count = round(10 ** rng.uniform(0.7, 2.1))
    for _ in range(cluster_count):
        top, left = rng.integers(clean.shape[1:])
        channel_index = rng.integers(len(clean)) if is_single_channel else slice(None)
        cluster = noisy[channel_index, top : top + side, left : left + side]
        cluster_mask = rng.random(cluster.shape[-2:]) < fill_probability
        cluster[..., cluster_mask] = rng.choice(intensities)
    return noisy


def _add_upscaled_impulses(clean: np.ndarray, rng: Generator) -> ImagePair:
    """Corrupt a crop, then upscale both the clean and the noisy crop to the original size."""
    height, width = clean.shape[1:]
    scale = rng.choice([2, rng.uniform(1.2, 3)])
    clean_crop = clean[:, : round(height / scale), : round(width / scale)]
    noisy_crop = _add_impulses(clean_crop, 10 ** rng.uniform(-2.2, -0.7), rng)
    resampling = RESAMPLING_FILTERS[rng.integers(len(RESAMPLING_FILTERS))]

    def upscale_crop(crop: np.ndarray) -> np.ndarray:
        return _from_pillow(_to_pillow(crop).resize((width, height), resampling))

    return ImagePair(upscale_crop(clean_crop), upscale_crop(noisy_crop))


def _add_compressed_impulses(clean: np.ndarray, rng: Generator) -> ImagePair:
    """Corrupt the image, then compress both the clean and the noisy version as JPEG."""
    quality = int(rng.integers(60, 96))
    density = float(rng.choice([10 ** rng.uniform(-2.5, -1), rng.uniform(0.03, 0.3)]))
    noisy = _add_impulses(clean, density, rng)

    def compress_image(image: np.ndarray) -> np.ndarray:
        return _from_pillow(apply_jpeg_compression(_to_pillow(image), quality))

    return ImagePair(compress_image(clean), compress_image(noisy))


def _add_demosaiced_hot_pixels(clean: np.ndarray, rng: Generator) -> ImagePair:
    """Add hot pixels to a Bayer mosaic, and demosaic them by bilinear interpolation."""
    bayer_mask = np.zeros(clean.shape, np.float32)
    bayer_mask[0, ::2, ::2] = bayer_mask[1, ::2, 1::2] = bayer_mask[1, 1::2, ::2] = bayer_mask[2, 1::2, 1::2] = 1
    red_blue_kernel = np.outer([1, 2, 1], [1, 2, 1]) / 4
    green_kernel = np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    kernels = (red_blue_kernel, green_kernel, red_blue_kernel)

    def demosaic_image(image: np.ndarray) -> np.ndarray:
        return np.stack([convolve(bayer_mask[i] * image[i], kernels[i], mode="mirror") for i in range(3)])

    offsets = demosaic_image(_add_hot_pixels(clean, rng).astype(np.float32) - clean)
    if rng.random() < 0.5:  # only half of the time, because cameras demosaic the signal better than this
        clean = demosaic_image(clean).round().astype(np.uint8)
    return ImagePair(clean, (clean + offsets).round().clip(0, MAX_INTENSITY).astype(np.uint8))


def _ignore_small_deviations(pair: ImagePair) -> ImagePair:
    """Copy the noisy values into the target wherever the two differ by at most `MAX_SIGNAL_DEVIATION`."""
    signal_mask = np.abs(pair.noisy.astype(int) - pair.clean) <= MAX_SIGNAL_DEVIATION
    return ImagePair(np.where(signal_mask, pair.noisy, pair.clean), pair.noisy)


def _to_pillow(image: np.ndarray) -> Image.Image:
    return Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))


def _from_pillow(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
