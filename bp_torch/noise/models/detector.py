"""The network that detects impulse noise. Its stages take images of shape (N, 1, H, W) in [0, 1]."""

from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.nn.convolution import Convolution, PointwiseConvolution, ResidualBlock, UNet
from bp_torch.nn.init import create_generator
from bp_torch.noise.models import features
from bp_torch.noise.models.execution import run_layers, split_channels
from bp_torch.noise.models.features import IntensityHistograms, quantize_intensities
from bp_torch.noise.models.image_module import ImageModule

NARROW_SIGMA = 0.7  # in pixels; covers little more than the eight nearest neighbors
WIDE_SIGMA = 1.6  # for dense noise, where all eight nearest neighbors may be noise


class Detector(ImageModule):
    """Classify each pixel as noise or signal in two stages, given neither the noise model nor the density.

    `compute_first_stage_logits` classifies each pixel from its neighbors. Its noise probabilities, summed for each
    intensity over the whole image, estimate which intensities the noise takes and how dense it is. `compute_logits`
    is the second stage, which corrects the first one using these histograms. Calling the module runs both on each
    channel, and returns the noise probabilities.

    `refinable` marks the pretrained detector and those fine-tuned from it, whose output suits the pretrained refiners.
    """

    output_name = "probabilities"

    # Inputs outside these radii affect a stage's output only through the histograms.
    first_stage_receptive_radius = 4
    receptive_radius = 20

    def __init__(self, seed: int | None = 0, refinable: bool = False) -> None:
        super().__init__()
        self.refinable = refinable
        generator = create_generator(seed)
        self.first_stage = nn.Sequential(
            PointwiseConvolution(8, 16, "relu", generator),
            ResidualBlock(16, generator),
            Convolution(16, 1, 1, "linear", generator),
        )
        self.second_stage = nn.Sequential(
            PointwiseConvolution(20, 32, "relu", generator),
            Convolution(32, 16, 1, "linear", generator),
            UNet(widths=[16, 32], blocks_down=[1, 2], blocks_up=[1, 0], generator=generator),
            Convolution(16, 16, 1, "relu", generator),
            Convolution(16, 1, 1, "linear", generator, init="zeros"),
        )

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that a model file stores."""
        return {"refinable": True} if self.refinable else {}

    def map_images(self, images: Tensor) -> Tensor:
        """Compute the noise probability of each value."""
        probabilities, histograms = self.detect_with_histograms(images)
        return torch.where(histograms.is_single_pixel(), 0, probabilities)

    def detect_with_histograms(self, images: Tensor) -> tuple[Tensor, IntensityHistograms]:
        """Run both stages on whole (N, C, H, W) images. Return the probabilities, and histograms with N × C rows."""
        channels = split_channels(images)
        histogram = features.compute_histogram(channels)
        inputs = build_first_stage_inputs(channels, histogram)
        first_stage_logits = self.compute_first_stage_logits(inputs)
        noise_counts = features.compute_weighted_histogram(channels, first_stage_logits.sigmoid())
        logits = self.compute_logits(channels, inputs, first_stage_logits, IntensityHistograms(histogram, noise_counts))
        probabilities = logits.sigmoid()
        histograms = IntensityHistograms(histogram, features.compute_weighted_histogram(channels, probabilities))
        return probabilities.reshape(images.shape), histograms

    def compute_first_stage_logits(self, first_stage_inputs: Tensor) -> Tensor:
        """Compute initial noise logits from the result of `build_first_stage_inputs`."""
        return run_layers(self.first_stage, first_stage_inputs)

    def compute_logits(
        self, images: Tensor, first_stage_inputs: Tensor, first_stage_logits: Tensor, histograms: IntensityHistograms
    ) -> Tensor:
        """Compute each pixel's noise logit: the first stage's logit plus a learned correction."""
        inputs = _build_second_stage_inputs(images, first_stage_inputs, first_stage_logits, histograms)
        correction = 4 * run_layers(self.second_stage, inputs)
        # The clamp lets the correction reverse a confident misclassification.
        return first_stage_logits.clamp(-6, 6) + correction


def build_first_stage_inputs(images: Tensor, histogram: Tensor) -> Tensor:
    """Build the (N, 8, H, W) input of the first stage. `histogram` covers the whole image, not a tile."""
    intensities = quantize_intensities(images)
    channels = [
        features.normalize_brightness(images),
        features.compute_saturation_mask(intensities).to(images.dtype),
        *features.compute_intensity_frequencies(intensities, histogram),
        *features.compute_neighbor_similarity(intensities, radius=1, tolerances=(6, 24)),
        *features.compute_neighbor_similarity(intensities, radius=2, tolerances=(0, 12)),
    ]
    return torch.cat(channels, dim=1)


def _build_second_stage_inputs(
    images: Tensor, first_stage_inputs: Tensor, first_stage_logits: Tensor, noise_histograms: IntensityHistograms
) -> Tensor:
    """Build the (N, 20, H, W) input of the second stage. Neighbors are weighted by their signal probability."""
    signal_probability = torch.sigmoid(-first_stage_logits)
    narrow_mean, narrow_std = features.compute_local_mean_and_std(images, signal_probability, NARROW_SIGMA)
    wide_mean, wide_std = features.compute_local_mean_and_std(images, signal_probability, WIDE_SIGMA)
    channels = [
        first_stage_inputs,
        (first_stage_logits / 4).clamp(-3, 3),  # onnxscript 0.7 writes an invalid graph if one tensor has two clamps
        2 * signal_probability - 1,
        *features.compute_noise_rates(quantize_intensities(images), noise_histograms),
        *features.compute_deviation_features(images, narrow_mean, narrow_std),
        *features.compute_deviation_features(images, wide_mean, wide_std),
        features.normalize_brightness(wide_mean),
    ]
    return torch.cat(channels, dim=1)
