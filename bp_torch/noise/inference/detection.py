"""Tiled inference of the detector on a (C, H, W) image of any size and bit depth."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.noise.inference.arrays import ImageBuffers, to_batch
from bp_torch.noise.inference.tiling import Region, split_into_tiles
from bp_torch.noise.inference.value_range import ValueRange
from bp_torch.noise.models.detector import Detector, build_first_stage_inputs
from bp_torch.noise.models.features import IntensityHistograms, compute_histogram, compute_weighted_histogram
from bp_torch.noise.models.initial_estimate import PROBABILITY_SCALE


class Detection(NamedTuple):
    """The detector's output for one image."""

    probabilities: np.ndarray  # (C, H, W) uint8, scaled by `PROBABILITY_SCALE`
    histograms: IntensityHistograms  # of these probabilities, with one row for each channel


def run_detector(detector: Detector, buffers: ImageBuffers, value_range: ValueRange, threshold: float) -> Detection:
    """Run the detector on each channel separately, and write `buffers.noise_mask`."""
    probabilities = np.zeros(buffers.pixels.shape, np.uint8)
    pixel_counts, noise_counts = [], []
    for index, channel in enumerate(buffers.pixels):
        histograms = _detect_in_channel(
            detector, channel, value_range, threshold, buffers.noise_mask[index], probabilities[index]
        )
        pixel_counts.append(histograms.pixel_counts)
        noise_counts.append(histograms.noise_counts)
    return Detection(probabilities, IntensityHistograms(torch.cat(pixel_counts), torch.cat(noise_counts)))


@torch.inference_mode()
def _detect_in_channel(
    detector: Detector,
    channel: np.ndarray,
    value_range: ValueRange,
    threshold: float,
    noise_mask: np.ndarray,
    probabilities: np.ndarray,
) -> IntensityHistograms:
    """Write `noise_mask` and `probabilities`. Each stage needs a histogram of the whole channel, hence three passes."""
    device = next(detector.parameters()).device

    def load_region(region: Region) -> Tensor:
        return to_batch(value_range.normalize(channel[region]), device)

    # Accumulate in int64, because float32 represents integers exactly only up to 2²⁴.
    tiles = split_into_tiles(channel.shape, margin=0)
    tile_histograms = [compute_histogram(load_region(tile.region)).long() for tile in tiles]
    histogram = torch.stack(tile_histograms).sum(0).float()

    first_stage_logits = histogram.new_empty(1, 1, *channel.shape)
    first_stage_noise_counts = torch.zeros_like(histogram)
    for tile in split_into_tiles(channel.shape, detector.first_stage_receptive_radius):
        inputs = load_region(tile.padded_region)
        first_stage_inputs = build_first_stage_inputs(inputs, histogram)
        logits = detector.compute_first_stage_logits(first_stage_inputs)[..., *tile.without_margin]
        first_stage_logits[..., *tile.region] = logits
        first_stage_noise_counts += compute_weighted_histogram(inputs[..., *tile.without_margin], logits.sigmoid())
    first_stage_histograms = IntensityHistograms(histogram, first_stage_noise_counts)

    noise_counts = torch.zeros_like(histogram)
    for tile in split_into_tiles(channel.shape, detector.receptive_radius):
        inputs = load_region(tile.padded_region)
        first_stage_inputs = build_first_stage_inputs(inputs, histogram)
        tile_logits = first_stage_logits[..., *tile.padded_region]
        logits = detector.compute_logits(inputs, first_stage_inputs, tile_logits, first_stage_histograms)
        tile_probabilities = logits[..., *tile.without_margin].sigmoid()
        noise_counts += compute_weighted_histogram(inputs[..., *tile.without_margin], tile_probabilities)
        noise_mask[tile.region] = (tile_probabilities[0, 0] >= threshold).cpu().numpy()
        probabilities[tile.region] = (PROBABILITY_SCALE * tile_probabilities[0, 0]).round().byte().cpu().numpy()
    return IntensityHistograms(histogram, noise_counts)
