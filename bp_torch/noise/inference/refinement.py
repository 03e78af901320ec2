"""Tiled inference of the refiners: from the detector's output on a (C, H, W) image to the final noise mask."""

import numpy as np
import torch
from torch import Tensor

from bp_torch.noise.inference.arrays import ImageBuffers, to_batch
from bp_torch.noise.inference.dead_lines import find_dead_lines
from bp_torch.noise.inference.detection import Detection
from bp_torch.noise.inference.networks import Networks
from bp_torch.noise.inference.tiling import Tile, split_into_tiles
from bp_torch.noise.inference.value_range import ValueRange
from bp_torch.noise.models.decisions import plan_refinement, refine_estimate
from bp_torch.noise.models.initial_estimate import PROBABILITY_SCALE, build_initial_estimate


@torch.inference_mode()
def refine_detection(
    buffers: ImageBuffers, detection: Detection, value_range: ValueRange, threshold: float, networks: Networks
) -> np.ndarray:
    """Write the final `buffers.noise_mask`, and the refiner's estimates of those values to `buffers.denoised`.

    Returns each value's probability of being unknown, as uint8 scaled by `PROBABILITY_SCALE`.
    """
    device = networks.device
    refiner = networks.get_network("color-refiner" if len(buffers.pixels) == 3 else "refiner")
    plan = plan_refinement(lambda value: torch.tensor(np.mean(detection.probabilities > value * PROBABILITY_SCALE)))
    if networks.replaces_only_detector and plan.is_sparse:
        # The refiner would flag the content that the detector was fine-tuned to keep, and gains little in sparse noise.
        plan = plan._replace(needs_refiner=torch.tensor(False))
    dead_line_mask = find_dead_lines(buffers.pixels, value_range)
    unknown_probabilities = np.empty_like(detection.probabilities)

    for tile in split_into_tiles(buffers.pixels.shape[1:], refiner.receptive_radius):
        pixels = buffers.pixels[:, *tile.padded_region]
        inputs = to_batch(value_range.normalize(pixels), device)
        missing_mask = to_batch(dead_line_mask[:, *tile.padded_region] | ~np.isfinite(pixels), device)
        scaled_probabilities = to_batch(detection.probabilities[:, *tile.padded_region], device)
        detector_probabilities = scaled_probabilities.float() / PROBABILITY_SCALE
        initial = build_initial_estimate(inputs, detector_probabilities, missing_mask, detection.histograms)
        refinement = refine_estimate(refiner, initial, plan, threshold, missing_mask)

        noise_mask, repaired, probabilities = (_crop_margin(batch, tile) for batch in refinement)
        buffers.noise_mask[:, *tile.region] = noise_mask
        repaired_pixels = value_range.denormalize(repaired, buffers.denoised.dtype)
        np.copyto(buffers.denoised[:, *tile.region], repaired_pixels, where=noise_mask)
        unknown_probabilities[:, *tile.region] = (PROBABILITY_SCALE * probabilities).round()
    return unknown_probabilities


def _crop_margin(batch: Tensor, tile: Tile) -> np.ndarray:
    """Convert a (1, C, H, W) tensor that includes the tile's margin to a (C, H, W) array without it."""
    return batch[0, :, *tile.without_margin].cpu().numpy()
