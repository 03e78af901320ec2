"""The input of a refiner: a noisy image, the detector's probabilities, and interpolated candidate impulses."""

from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch.noise.models import features
from bp_torch.noise.models.detector import Detector
from bp_torch.noise.models.execution import split_channels
from bp_torch.noise.models.features import IntensityHistograms
from bp_torch.noise.models.interpolation import interpolate_unknown, interpolate_unknown_color

PROBABILITY_SCALE = 255  # inference stores each probability p as the uint8 round(p * PROBABILITY_SCALE)
CANDIDATE_THRESHOLD = 0.35  # below 0.5, so that the refiner can also compare uncertain values with an interpolation
REFINER_PATCH_SIDE = 112  # of the training patches; the histograms of a larger image are scaled to this area
MID_GRAY = 0.5  # the interpolated value where no known value is in range


class InitialEstimate(NamedTuple):
    """A batch of images after detection. The first three tensors are (N, C, H, W)."""

    noisy: Tensor
    probabilities: Tensor  # the detector's noise probabilities
    interpolated: Tensor  # `noisy` with its candidate impulses interpolated
    histogram_features: Tensor  # (N, 4 × C, H, W)

    @property
    def logits(self) -> Tensor:
        """The probabilities as finite logits."""
        return self.probabilities.logit(eps=2e-3)  # half a quantization step of a uint8 probability


def build_initial_estimate(
    noisy: Tensor, probabilities: Tensor, missing_mask: Tensor | None, histograms: IntensityHistograms
) -> InitialEstimate:
    """Interpolate the candidate impulses. Missing values are also interpolated, and get noise probability 0."""
    interpolate = interpolate_unknown_color if noisy.shape[1] == 3 else interpolate_unknown
    unknown_mask = probabilities >= CANDIDATE_THRESHOLD
    if missing_mask is not None:
        unknown_mask |= missing_mask
    interpolated = interpolate(noisy, unknown_mask, MID_GRAY)
    if missing_mask is not None and missing_mask.any():
        noisy = torch.where(missing_mask, interpolated.clamp(0, 1), noisy)
        probabilities = torch.where(missing_mask, 0, probabilities)
    return InitialEstimate(noisy, probabilities, interpolated, _compute_histogram_features(noisy, histograms))


@torch.no_grad()
def build_training_estimate(noisy: Tensor, detector: Detector) -> InitialEstimate:
    """Run the detector on a training batch (N, C, H, W), which is small enough to need no tiling."""
    probabilities, histograms = detector.detect_with_histograms(noisy)
    # Quantize the probabilities as inference does.
    probabilities = (PROBABILITY_SCALE * probabilities).round() / PROBABILITY_SCALE
    return build_initial_estimate(noisy, probabilities, missing_mask=None, histograms=histograms)


def _compute_histogram_features(images: Tensor, histograms: IntensityHistograms) -> Tensor:
    """Compute the noise rates and the frequency of each value's intensity. `histograms` has N × C rows."""
    intensities = features.quantize_intensities(split_channels(images))
    scale = (REFINER_PATCH_SIDE**2 / histograms.pixel_counts.sum(1, keepdim=True)).clamp(max=1)
    scaled_histograms = IntensityHistograms(scale * histograms.pixel_counts, scale * histograms.noise_counts)
    _, local_frequency = features.compute_intensity_frequencies(intensities, scaled_histograms.pixel_counts)
    noise_rates = features.compute_noise_rates(intensities, scaled_histograms)
    return torch.cat([feature.view_as(images) for feature in (*noise_rates, local_frequency)], dim=1)
