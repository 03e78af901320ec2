"""Training batches: random patches of clean images with newly sampled noise, as (N, C, H, W) uint8 arrays."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bp_torch.noise.corruption import corrupt
from bp_torch.noise.models.features import INTENSITY_COUNT, MAX_INTENSITY
from bp_torch.noise.models.initial_estimate import REFINER_PATCH_SIDE
from bp_torch.noise.training.degradation import SMEARING_DEGRADATIONS, apply_random_degradation

PATCHES_PER_IMAGE = 3  # they share one image's noise, and therefore its histograms
RESTORER_PATCH_SIDE = 64
MIN_SATURATED_FRACTION = 0.1  # an image is saturated if more than this fraction of its pixels is black or white
DENSE_NOISE_PROBABILITY = 0.45  # for a restorer's patch; oversampled, because its errors are largest there
STRIP_PROBABILITY = 0.04  # that a batch consists of patches 1 to 4 pixels thick

PatchShape = tuple[int, int]


class DetectorBatch(NamedTuple):
    """A batch with `PATCHES_PER_IMAGE` consecutive patches from each image."""

    clean: np.ndarray
    noisy: np.ndarray
    histograms: np.ndarray  # (N, INTENSITY_COUNT), of the whole noisy image that each patch comes from


class RestorerBatch(NamedTuple):
    """A batch with a mask of the values to restore."""

    clean: np.ndarray
    noisy: np.ndarray
    unknown_mask: np.ndarray


class RefinerBatch(NamedTuple):
    """A batch with a label for the type of each patch's degradation."""

    clean: np.ndarray
    noisy: np.ndarray
    is_smeared: np.ndarray  # (N,) bool: whether the patch's impulses are spread over their neighbors


def sample_detector_batch(
    images: np.ndarray, rng: Generator, image_count: int = 6, patch_side: int = 36
) -> DetectorBatch:
    """Corrupt `image_count` random grayscale images, and crop patches from each."""
    patch_shape = _sample_patch_shape(patch_side, rng)
    height, width = patch_shape
    clean_patches, noisy_patches, histograms = [], [], []
    for _ in range(image_count):
        clean = _sample_image(images, rng)
        if rng.random() < 0.25:  # train on the sparse histograms of small images too
            crop_shape = (height * int(rng.integers(1, 4)), width * int(rng.integers(1, 4)))
            clean = _sample_crop(clean, crop_shape, rng)
        noisy = _add_random_noise(clean, rng)
        histogram = np.bincount(noisy.ravel(), minlength=INTENSITY_COUNT)

        pair = np.stack([clean, noisy])
        for _ in range(PATCHES_PER_IMAGE):
            clean_patch, noisy_patch = _sample_crop(pair, patch_shape, rng)
            clean_patches.append(clean_patch)
            noisy_patches.append(noisy_patch)
            histograms.append(histogram)
    return DetectorBatch(_stack_patches(clean_patches), _stack_patches(noisy_patches), np.stack(histograms))


def sample_restorer_batch(images: np.ndarray, rng: Generator, patch_count: int) -> RestorerBatch:
    """Crop `patch_count` random patches, and replace a random subset of their values."""
    patch_shape = _sample_patch_shape(RESTORER_PATCH_SIDE, rng)
    clean_patches, noisy_patches, unknown_masks = [], [], []
    for _ in range(patch_count):
        clean = _sample_crop(_sample_image(images, rng), patch_shape, rng)
        density = rng.uniform(0.7, 0.95) if rng.random() < DENSE_NOISE_PROBABILITY else rng.uniform(0.01, 0.97)
        unknown_mask = _sample_noise_mask(clean.shape, density, rng)
        noisy = np.where(unknown_mask, rng.integers(INTENSITY_COUNT, size=clean.shape, dtype=np.uint8), clean)
        if rng.random() < 0.2:  # simulate a detector, which misses impulses that are close to the clean value
            detection_thresholds = rng.uniform(0, 20) * rng.random(clean.shape)
            unknown_mask = unknown_mask & (np.abs(noisy - clean.astype(float)) > detection_thresholds)
        clean_patches.append(clean)
        noisy_patches.append(noisy)
        unknown_masks.append(unknown_mask)
    return RestorerBatch(_stack_patches(clean_patches), _stack_patches(noisy_patches), _stack_patches(unknown_masks))


def sample_refiner_batch(images: np.ndarray, rng: Generator, patch_count: int) -> RefinerBatch:
    """Crop `patch_count` random patches, and apply a random degradation to each."""
    patch_shape = _sample_patch_shape(REFINER_PATCH_SIDE, rng)
    square_shape = (REFINER_PATCH_SIDE, REFINER_PATCH_SIDE)
    clean_patches, noisy_patches, is_smeared = [], [], []
    for _ in range(patch_count):
        square = _sample_crop(_sample_image(images, rng), square_shape, rng)
        degradation, pair = apply_random_degradation(square.reshape(-1, *square_shape), rng)
        clean, noisy = _sample_crop(np.stack(pair), patch_shape, rng)
        clean_patches.append(clean)
        noisy_patches.append(noisy)
        is_smeared.append(degradation in SMEARING_DEGRADATIONS)
    return RefinerBatch(_stack_patches(clean_patches), _stack_patches(noisy_patches), np.array(is_smeared))


def _sample_noise_mask(shape: tuple[int, ...], density: float, rng: Generator) -> np.ndarray:
    """Sample a noise mask. In color, it covers independent channels, whole pixels, or a mixture of both."""
    mode = rng.choice(["channels", "pixels", "mixed"], p=[0.66, 0.22, 0.12])
    if mode == "channels" or len(shape) == 2:
        return rng.random(shape) < density
    pixel_mask = np.broadcast_to(rng.random(shape[1:]) < density, shape)
    if mode == "pixels":  # a detector misses a channel whose clean value is close to the impulse's
        return pixel_mask & (rng.random(shape) >= rng.choice([0, rng.uniform(0, 0.15)], p=[0.7, 0.3]))
    pixel_subset_mask = pixel_mask & (rng.random(shape[1:]) < rng.random())
    return pixel_subset_mask | (rng.random(shape) < density * rng.random((3, 1, 1)))


def _add_random_noise(clean: np.ndarray, rng: Generator) -> np.ndarray:
    """Corrupt an image with a random noise model and density, or return it unchanged."""
    is_saturated = np.mean((clean == 0) | (clean == MAX_INTENSITY)) > MIN_SATURATED_FRACTION
    # Salt and pepper has a saturated image's own intensities. That is the hardest case, and the only one on a scan.
    if is_saturated and rng.random() < 0.6:
        density = 10 ** rng.uniform(-2.2, -0.15)
        bright = float(rng.choice([0.5, 0.5, 0, 1]))
        noisy, _ = corrupt(clean, density, bright=bright, seed=rng)
        return noisy

    noise_type = rng.choice(["none", "sparse", "random", "fixed"], p=[0.14, 0.12, 0.2, 0.54])
    if noise_type == "none":
        return clean
    if noise_type == "random":
        density = rng.uniform(0.005, 0.75)
        noisy, _ = corrupt(clean, density, "random", seed=rng)
        return noisy

    narrow_m = int(rng.integers(2, 16))
    wide_m = int(rng.integers(10, 65))
    m = int(rng.choice([1, narrow_m, wide_m], p=[0.3, 0.2, 0.5]))
    if noise_type == "sparse":  # hot and dead pixels
        density = 10 ** rng.uniform(-3.5, -1.3)
        bright = float(rng.choice([1, 1, 0.5, 0]))
    else:
        uniform_density = rng.uniform(0.02, 0.95)
        high_density = rng.uniform(0.8, 0.95)
        density = float(rng.choice([uniform_density, high_density], p=[0.85, 0.15]))
        uniform_bright = rng.random()
        unipolar_bright = float(rng.integers(2))
        bright = float(rng.choice([0.5, uniform_bright, unipolar_bright], p=[0.55, 0.4, 0.05]))
    noisy, _ = corrupt(clean, density, m=m, bright=bright, seed=rng)
    return noisy


def _sample_patch_shape(side: int, rng: Generator) -> PatchShape:
    """Return a square shape or occasionally a thin strip, so that the networks also handle very narrow images."""
    if rng.random() < STRIP_PROBABILITY:
        thickness = int(rng.integers(1, 5))
        height, width = rng.permutation([thickness, side])
        return height, width
    return side, side


def _sample_image(images: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a random image in a random one of its eight rotations and reflections."""
    image = images[rng.integers(len(images))]
    rotation_count = int(rng.integers(4))
    image = np.rot90(image, rotation_count, axes=(-2, -1))
    if rng.random() < 0.5:
        return image.swapaxes(-2, -1)
    return image


def _sample_crop(images: np.ndarray, shape: PatchShape, rng: Generator) -> np.ndarray:
    """Crop the same random region from every image in a (..., H, W) array."""
    height, width = shape
    top = rng.integers(images.shape[-2] - height + 1)
    left = rng.integers(images.shape[-1] - width + 1)
    return images[..., top : top + height, left : left + width]


def _stack_patches(patches: list[np.ndarray]) -> np.ndarray:
    """Stack N patches of shape (H, W) or (C, H, W) into (N, C, H, W)."""
    return np.stack(patches).reshape(len(patches), -1, *patches[0].shape[-2:])
