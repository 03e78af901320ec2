"""Spatial filters for images of shape (N, C, H, W). Pixels outside the image contribute nothing."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from bp_torch.noise.models.execution import is_tracing

GAUSSIAN_CUTOFF = 2.5  # kernel radius in units of σ, where the Gaussian has fallen to 4% of its peak
MIN_MEAN_SQUARE = 1e-20  # the square root has an infinite derivative at 0


def iterate_neighbors(images: Tensor, radius: int, padding_value: float = 0.0) -> Iterator[Tensor]:
    """Yield `images` shifted by each offset of a square window, except the center."""
    height, width = images.shape[-2:]
    padded = pad(images, (radius, radius, radius, radius), value=padding_value)
    for row in range(2 * radius + 1):
        for column in range(2 * radius + 1):
            if (row, column) != (radius, radius):
                yield padded[..., row : row + height, column : column + width]


def stack_window(images: Tensor, radius: int) -> Tensor:
    """Map (N, 1, H, W) to one channel for each offset of a square window, including the center. Padding is 0."""
    side = 2 * radius + 1
    one_hot_kernels = torch.eye(side * side, dtype=images.dtype, device=images.device).view(-1, 1, side, side)
    return conv2d(images, one_hot_kernels, padding=radius)


def compute_gaussian_sum(images: Tensor, sigma: float) -> Tensor:
    """Convolve with an unnormalized Gaussian of peak 1, as two separable 1-D passes."""
    radius = math.ceil(GAUSSIAN_CUTOFF * sigma)
    if is_tracing():
        return _convolve_with_gaussian(images, sigma, radius)
    row_sums = _accumulate_gaussian_1d(images, sigma, radius, dim=-1)
    return _accumulate_gaussian_1d(row_sums, sigma, radius, dim=-2)


def _accumulate_gaussian_1d(images: Tensor, sigma: float, radius: int, dim: int) -> Tensor:
    length = images.shape[dim]
    total = images.clone()
    for offset in range(1, min(radius + 1, length)):
        weight = math.exp(-(offset**2) / (2 * sigma**2))
        overlap = length - offset
        # Accumulate the neighbor at -offset, then the neighbor at +offset.
        total.narrow(dim, offset, overlap).add_(images.narrow(dim, 0, overlap), alpha=weight)
        total.narrow(dim, 0, overlap).add_(images.narrow(dim, offset, overlap), alpha=weight)
    return total


def _convolve_with_gaussian(images: Tensor, sigma: float, radius: int) -> Tensor:
    """Compute both passes as convolutions. That is slower in eager mode, but a graph stays small and fits any size."""
    channel_count = int(images.shape[1])
    offsets = torch.arange(-radius, radius + 1, dtype=images.dtype, device=images.device)
    row_kernels = torch.exp(offsets * offsets / (-2 * sigma**2)).expand(channel_count, 1, 1, -1)
    row_sums = conv2d(images, row_kernels, padding=(0, radius), groups=channel_count)
    return conv2d(row_sums, row_kernels.transpose(2, 3), padding=(radius, 0), groups=channel_count)


def compute_local_mean(images: Tensor, sigma: float) -> Tensor:
    """Compute the Gaussian-weighted mean, normalized over the pixels inside the image."""
    if is_tracing():  # fewer operations
        return compute_gaussian_sum(images, sigma) / compute_gaussian_sum(torch.ones_like(images[:1, :1]), sigma)
    height, width = images.shape[-2:]
    vertical_weights = compute_gaussian_sum(images.new_ones(height, 1), sigma)
    horizontal_weights = compute_gaussian_sum(images.new_ones(1, width), sigma)
    return compute_gaussian_sum(images, sigma) / (vertical_weights * horizontal_weights)


def compute_local_rms(detail: Tensor, sigma: float) -> Tensor:
    """Compute the root mean square over the channels and a Gaussian window. The result is (N, 1, H, W)."""
    return compute_local_mean(detail.square().mean(1, keepdim=True), sigma).clamp(min=MIN_MEAN_SQUARE).sqrt()


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Compute each image's mean over `mask`, or 0 if its mask is empty. The result is (N, 1, 1, 1)."""
    weights = mask.to(values.dtype)
    total = (values * weights).sum((1, 2, 3), keepdim=True)
    value_count = weights.sum((1, 2, 3), keepdim=True)
    return total / value_count.clamp(min=1)


def compute_neighbor_differences(images: Tensor) -> list[Tensor]:
    """Compute neighbor − pixel for each of the eight neighbors, with 0 for a neighbor outside the image."""
    neighbors = iterate_neighbors(images, radius=1)
    inside_masks = iterate_neighbors(torch.ones_like(images[:1, :1]), radius=1)
    differences = []
    for neighbor, inside_mask in zip(neighbors, inside_masks, strict=True):
        differences.append((neighbor - images) * inside_mask)
    return differences
