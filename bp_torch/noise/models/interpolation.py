"""Interpolation of unknown values without a network. Images are (N, C, H, W) in [0, 1]."""

import torch
from torch import Tensor

from bp_torch.noise.models.filters import compute_gaussian_sum, compute_local_mean

KNOWN_WEIGHT = 2.0**20  # scales both weights, because onnxscript removes the addition of a constant as small as 1e-8
FALLBACK_WEIGHT = 1e-8 * KNOWN_WEIGHT  # negligible unless no known pixel is within the widest kernel
COLOR_ITERATION_COUNT = 3


def interpolate_unknown(images: Tensor, unknown_mask: Tensor, fallback: Tensor | float) -> Tensor:
    """Replace unknown values by a weighted mean of the known ones, or by `fallback` where none is in range."""
    weights = KNOWN_WEIGHT * (~unknown_mask).to(images.dtype)
    weights_and_values = torch.cat([weights, weights * images], dim=1)
    # Each wider Gaussian has 1% of the previous weight, so it matters only where narrower ones cover no known pixel.
    sums = compute_gaussian_sum(weights_and_values, sigma=0.65)
    sums += 1e-2 * compute_gaussian_sum(weights_and_values, sigma=1.3)
    sums += 1e-4 * compute_gaussian_sum(weights_and_values, sigma=3.2)
    weight_sum, value_sum = sums.chunk(2, dim=1)
    mean = (value_sum + FALLBACK_WEIGHT * fallback) / (weight_sum + FALLBACK_WEIGHT)
    return torch.where(unknown_mask, mean, images)


def interpolate_unknown_color(images: Tensor, unknown_mask: Tensor, fallback: Tensor | float) -> Tensor:
    """Replace unknown values by the pixel's luma plus the local chroma, estimating the two alternately."""
    interpolated = interpolate_unknown(images, unknown_mask, fallback)
    known_mask = (~unknown_mask).to(images.dtype)
    known_channel_count = known_mask.sum(1, keepdim=True)
    for _ in range(COLOR_ITERATION_COUNT):
        luma = interpolated.mean(1, keepdim=True)
        chroma = compute_local_mean(interpolated - luma, sigma=1.0)
        known_luma = (known_mask * (interpolated - chroma)).sum(1, keepdim=True) / known_channel_count.clamp(min=1)
        estimates = torch.where(known_channel_count > 0, known_luma, luma) + chroma
        interpolated = torch.where(unknown_mask, estimates, images)
    return interpolated
