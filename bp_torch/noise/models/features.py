"""Input features of the detector. Images are (N, 1, H, W) in [0, 1]; each feature is one channel scaled to about ±2.

An *intensity* is a pixel value quantized to an integer from 0 to 255.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from bp_torch.noise.models.execution import is_tracing
from bp_torch.noise.models.filters import compute_gaussian_sum, iterate_neighbors, stack_window

INTENSITY_COUNT = 256
MAX_INTENSITY = INTENSITY_COUNT - 1
SMOOTHING_WIDTH = 9  # an intensity and the four on either side
PADDING_INTENSITY = 1000  # further from every intensity than any two intensities are from each other
CENTER_WEIGHT = 1e-3  # weight of a pixel in its own local mean; it dominates only where no neighbor is signal
MIN_VARIANCE = 1e-5  # about one intensity level squared; prevents division by zero in flat regions


class IntensityHistograms(NamedTuple):
    """Two histograms of a whole image, each of shape (N, INTENSITY_COUNT)."""

    pixel_counts: Tensor  # number of pixels with each intensity
    noise_counts: Tensor  # expected number of noise pixels with each intensity: the sum of their probabilities

    def is_single_pixel(self) -> Tensor:
        """Return whether the images are 1×1, with no neighbor to compare with. A tensor is also valid in a graph."""
        return self.pixel_counts[:1].sum() == 1


def quantize_intensities(images: Tensor) -> Tensor:
    """Convert values in [0, 1] to integer intensities."""
    return (images * MAX_INTENSITY).round().long()


def compute_weighted_histogram(images: Tensor, weights: Tensor) -> Tensor:
    """Sum `weights` over the pixels of each intensity. The result is (N, INTENSITY_COUNT)."""
    histogram = images.new_zeros(images.shape[0], INTENSITY_COUNT)
    return histogram.scatter_add(1, quantize_intensities(images).flatten(1), weights.flatten(1))


def compute_histogram(images: Tensor) -> Tensor:
    """Count the pixels of each intensity. The result is (N, INTENSITY_COUNT)."""
    return compute_weighted_histogram(images, torch.ones_like(images))


def _apply_lookup_table(table: Tensor, intensities: Tensor) -> Tensor:
    """Map each intensity through its image's row of `table`, which is (N, INTENSITY_COUNT)."""
    return table.gather(1, intensities.flatten(1)).view_as(intensities)


def _smooth_histogram(histogram: Tensor) -> Tensor:
    """Compute the moving average over the intensities."""
    smoothed = nn.functional.avg_pool1d(
        histogram.unsqueeze(1), SMOOTHING_WIDTH, stride=1, padding=SMOOTHING_WIDTH // 2, count_include_pad=False
    )
    return smoothed.squeeze(1)


def normalize_brightness(images: Tensor) -> Tensor:
    """Rescale [0, 1] to [−2, 2]."""
    return 4 * images - 2


def compute_saturation_mask(intensities: Tensor) -> Tensor:
    """Return True where a pixel is pure black or pure white."""
    return (intensities == 0) | (intensities == MAX_INTENSITY)


def compute_intensity_frequencies(intensities: Tensor, histogram: Tensor) -> list[Tensor]:
    """Compute the log frequency of each pixel's intensity, relative to all intensities and to the adjacent ones."""
    counts = histogram + 1  # add-one smoothing keeps the logarithm finite
    global_ratio = counts / counts.mean(1, keepdim=True)
    local_ratio = global_ratio / _smooth_histogram(global_ratio)
    return [
        _apply_lookup_table(global_ratio.log() / 2, intensities),
        _apply_lookup_table(local_ratio.log(), intensities),
    ]


def compute_neighbor_similarity(intensities: Tensor, radius: int, tolerances: tuple[int, ...]) -> list[Tensor]:
    """Compute, for each tolerance, the fraction of a pixel's neighbors whose intensity is within it."""
    count_neighbors = _count_neighbors_stacked if is_tracing() else _count_neighbors_in_place
    neighbor_count, similar_counts = count_neighbors(intensities, radius, tolerances)
    return [3 * similar_count.float() / neighbor_count.clamp(min=1) - 1.5 for similar_count in similar_counts]


def _count_neighbors_in_place(
    intensities: Tensor, radius: int, tolerances: tuple[int, ...]
) -> tuple[Tensor, list[Tensor]]:
    """Count each pixel's neighbors, and those within each tolerance of its intensity."""
    intensities = intensities.short()  # int16 is faster than int64
    neighbor_count = torch.zeros_like(intensities)
    similar_counts = [torch.zeros_like(intensities) for _ in tolerances]
    neighbors = iterate_neighbors(intensities, radius, PADDING_INTENSITY)
    inside_masks = iterate_neighbors(torch.ones_like(intensities), radius)
    for neighbor, inside_mask in zip(neighbors, inside_masks, strict=True):
        neighbor_count += inside_mask
        distance = (neighbor - intensities).abs_()
        for similar_count, tolerance in zip(similar_counts, tolerances, strict=True):
            # Equivalent to adding `distance <= tolerance`, and four times as fast.
            similar_count += (tolerance + 1 - distance).clamp_(0, 1)
    return neighbor_count, similar_counts


def _count_neighbors_stacked(
    intensities: Tensor, radius: int, tolerances: tuple[int, ...]
) -> tuple[Tensor, list[Tensor]]:
    """Compute the same counts in a few operations and without int16, which ONNX Runtime lacks. It is slower."""
    shifted = intensities.float() - PADDING_INTENSITY  # so that zero padding is the padding intensity
    distances = (stack_window(shifted, radius) - shifted).abs()
    # The margin of 0.5 absorbs the convolution's rounding error, and subtracting 1 excludes the center.
    counts = [(distances < limit + 0.5).float().sum(1, keepdim=True) - 1 for limit in (MAX_INTENSITY, *tolerances)]
    return counts[0], counts[1:]


def compute_noise_rates(intensities: Tensor, histograms: IntensityHistograms) -> list[Tensor]:
    """Compute the logit of the noise fraction at each pixel's intensity, at adjacent intensities, and in the image."""
    pixel_counts, noise_counts = histograms
    # Each rate has a pseudocount of one pixel: a rare intensity tends to the image's density, and that tends to 0.1.
    density = (noise_counts.sum(1, keepdim=True) + 0.1) / (pixel_counts.sum(1, keepdim=True) + 1)
    intensity_rate = (noise_counts + density) / (pixel_counts + 1)
    smoothed_noise_counts = _smooth_histogram(noise_counts) + density / SMOOTHING_WIDTH
    smoothed_pixel_counts = _smooth_histogram(pixel_counts) + 1 / SMOOTHING_WIDTH
    rates = [intensity_rate, smoothed_noise_counts / smoothed_pixel_counts, density.expand_as(pixel_counts)]
    return [_apply_lookup_table(rate.logit(eps=1e-4) / 4, intensities) for rate in rates]


def compute_local_mean_and_std(images: Tensor, weights: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    """Compute the mean and standard deviation of each pixel's neighbors, weighted by `weights` and a Gaussian."""
    moments = torch.cat([weights, weights * images, weights * images * images], dim=1)
    sums = compute_gaussian_sum(moments, sigma) - moments  # exclude the center pixel
    weight_sum, value_sum, square_sum = sums.split(1, dim=1)

    weight_sum = weight_sum.clamp(min=0) + CENTER_WEIGHT
    mean = (value_sum + CENTER_WEIGHT * images) / weight_sum
    mean_square = (square_sum + CENTER_WEIGHT * images * images) / weight_sum
    variance = (mean_square - mean**2).clamp(min=MIN_VARIANCE)
    return mean, variance.sqrt()


def compute_deviation_features(images: Tensor, mean: Tensor, std: Tensor) -> list[Tensor]:
    """Compute each pixel's distance from the local mean, the local standard deviation, and their ratio (z-score)."""
    difference = images - mean
    return [_compute_log_magnitude(difference), _compute_log_magnitude(std), torch.asinh(difference / std) / 2]


def _compute_log_magnitude(difference: Tensor) -> Tensor:
    """Compute |difference| on a logarithmic scale that still resolves one intensity level."""
    return torch.log1p(MAX_INTENSITY * difference.abs()) / 2 - 1
