"""The impulse noise models, which replace each value independently with probability `density`."""

import numpy as np
import torch
from torch import Tensor

from bp_torch.errors import require, validate_choice

NOISE_MODELS = ("fixed", "random")


def corrupt[ImageType: (np.ndarray, Tensor)](
    image: ImageType,
    density: float,
    model: str = "fixed",
    *,
    m: int = 1,
    bright: float = 0.5,
    seed: int | np.random.Generator = 0,
) -> tuple[ImageType, ImageType]:
    """Add impulse noise to a copy of an 8-bit image. Every channel is corrupted independently, including alpha.

    Args:
        image: A uint8 array or tensor of any shape.
        density: The probability that a value is replaced, from 0 to 1.
        model: `"fixed"` samples impulses from the `m` lowest and the `m` highest intensities. That is the thesis's
            model I if `bright` is 0.5 (salt and pepper if `m` is also 1), and otherwise its model II. `"random"`
            samples uniformly from all 256 intensities.
        m: The number of intensities at each end of the range, from 1 to 128.
        bright: The probability that a `"fixed"` impulse takes one of the `m` highest intensities.
        seed: A seed or a NumPy random generator.

    Returns:
        The noisy image, and a boolean map of the replaced values. Both have the type, shape and device of `image`.

    Raises:
        InputError: If `image` is not uint8, `model` is unknown, or a number is out of range.
    """
    if isinstance(image, Tensor):
        noisy, noise_mask = corrupt(image.cpu().numpy(), density, model, m=m, bright=bright, seed=seed)
        return torch.from_numpy(noisy).to(image.device), torch.from_numpy(noise_mask).to(image.device)

    image = np.asarray(image)
    validate_choice("model", model, NOISE_MODELS)
    require(image.dtype == np.uint8, f"image has dtype {image.dtype}; the noise models require uint8")
    require(0 <= density <= 1, f"density must be from 0 to 1, got {density}")
    require(0 <= bright <= 1, f"bright must be from 0 to 1, got {bright}")
    require(1 <= m <= 128, f"m must be from 1 to 128, got {m}")

    rng = np.random.default_rng(seed)
    noise_mask = rng.random(image.shape, dtype=np.float32) < density
    if model == "random":
        impulses = rng.integers(256, size=image.shape, dtype=np.uint8)
    else:
        impulses = _sample_fixed_impulses(image.shape, m, bright, rng)
    return np.where(noise_mask, impulses, image), noise_mask


def _sample_fixed_impulses(shape: tuple[int, ...], m: int, bright: float, rng: np.random.Generator) -> np.ndarray:
    """Sample uint8 values from the `m` highest intensities with probability `bright`, and otherwise the `m` lowest."""
    offsets = rng.integers(m, size=shape, dtype=np.uint8)
    bright_mask = rng.random(shape, dtype=np.float32) < bright
    return np.where(bright_mask, 255 - offsets, offsets)
