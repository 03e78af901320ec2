"""The loss functions of the detector, the restorers and the refiners."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from bp_torch.devices import copy_to_device
from bp_torch.noise.models.color_restorer import ColorRestorer
from bp_torch.noise.models.detector import Detector, build_first_stage_inputs
from bp_torch.noise.models.features import (
    INTENSITY_COUNT,
    MAX_INTENSITY,
    IntensityHistograms,
    compute_histogram,
    compute_weighted_histogram,
)
from bp_torch.noise.models.filters import compute_masked_mean
from bp_torch.noise.models.initial_estimate import build_training_estimate
from bp_torch.noise.models.refiner import Refiner
from bp_torch.noise.training.batches import PATCHES_PER_IMAGE, DetectorBatch, RefinerBatch, RestorerBatch

# Added to the errors, because the gradients of the square root and the logarithm are unbounded at 0.
CROSS_ENTROPY_EPSILON = 2e-3
GRAYSCALE_MSE_EPSILON = 3e-4
COLOR_MSE_EPSILON = 1e-4  # smaller, because the color restorer's errors are smaller
REFINER_MSE_EPSILON = 1e-4  # this error is averaged over all values, not only the unknown ones

RECONSTRUCTION_WEIGHT = 0.15  # a 10% reduction of either of a refiner's main errors lowers the loss about equally
SMEAR_WEIGHT = 0.05
PATCH_DIMS = (1, 2, 3)  # the dimensions of one patch in (N, C, H, W)


def compute_detector_loss(detector: Detector, batch: DetectorBatch) -> Tensor:
    """Compute the square root of each image's cross-entropy, averaged over the images and both stages."""
    noisy, clean = _load_images(batch, detector)
    histograms = _to_device(batch.histograms, detector).float()
    first_stage_inputs = build_first_stage_inputs(noisy, histograms)
    first_stage_logits = detector.compute_first_stage_logits(first_stage_inputs)
    noise_probabilities = first_stage_logits.detach().sigmoid()
    noise_histograms = IntensityHistograms(
        pixel_counts=_sum_over_image(compute_histogram(noisy)),
        noise_counts=_sum_over_image(compute_weighted_histogram(noisy, noise_probabilities)),
    )
    # The first stage is trained by its own loss term only.
    second_stage_logits = detector.compute_logits(
        noisy, first_stage_inputs, first_stage_logits.detach(), noise_histograms
    )

    targets = (noisy != clean).to(noisy.dtype)
    first_stage_errors = binary_cross_entropy_with_logits(first_stage_logits, targets, reduction="none")
    second_stage_errors = binary_cross_entropy_with_logits(second_stage_logits, targets, reduction="none")
    image_count = len(noisy) // PATCHES_PER_IMAGE
    image_errors = torch.stack([first_stage_errors, second_stage_errors]).view(2, image_count, -1).mean(2)
    # The square root gives more weight to images with few errors, especially to clean images.
    return (image_errors + CROSS_ENTROPY_EPSILON).sqrt().mean()


def compute_restorer_loss(restorer: nn.Module, batch: RestorerBatch) -> Tensor:
    """Compute the mean logarithm of each patch's squared error, which weights the patches as a mean PSNR does."""
    noisy, clean = _load_images(batch, restorer)
    unknown_mask = _to_device(batch.unknown_mask, restorer)
    restored = restorer(noisy, unknown_mask, fallback=compute_masked_mean(noisy, ~unknown_mask))
    patch_errors = compute_masked_mean((restored - clean).square(), unknown_mask)
    epsilon = COLOR_MSE_EPSILON if isinstance(restorer, ColorRestorer) else GRAYSCALE_MSE_EPSILON
    return (patch_errors + epsilon).log().mean()


def compute_refiner_loss(refiner: Refiner, detector: Detector, batch: RefinerBatch) -> Tensor:
    """Sum a detection loss, a reconstruction loss on the expected image, and a small smear classification loss."""
    noisy, clean = _load_images(batch, refiner)
    logits, estimates, smear_logits = refiner(build_training_estimate(noisy, detector))
    noise_mask = noisy != clean
    cross_entropy = binary_cross_entropy_with_logits(logits, noise_mask.to(noisy.dtype), reduction="none")
    cross_entropy = cross_entropy.mean(PATCH_DIMS)
    expected_image = noisy + logits.sigmoid() * (estimates - noisy)
    squared_error = (expected_image - clean).square().mean(PATCH_DIMS)
    detection_loss = (cross_entropy + CROSS_ENTROPY_EPSILON).sqrt()
    reconstruction_loss = (squared_error + REFINER_MSE_EPSILON / refiner.channels).log()

    smear_targets = _to_device(batch.is_smeared, refiner).to(noisy.dtype).view(-1, 1, 1, 1).expand_as(smear_logits)
    smear_errors = binary_cross_entropy_with_logits(smear_logits, smear_targets, reduction="none")
    smear_loss = compute_masked_mean(smear_errors, noise_mask.any(1, keepdim=True))
    return (detection_loss + RECONSTRUCTION_WEIGHT * reconstruction_loss + SMEAR_WEIGHT * smear_loss).mean()


def _to_device(array: np.ndarray, net: nn.Module) -> Tensor:
    """Return `array` as a tensor on the device of `net`, where the training loop has usually moved it already."""
    return copy_to_device(array, next(net.parameters()).device)


def _load_images(batch: DetectorBatch | RestorerBatch | RefinerBatch, net: nn.Module) -> tuple[Tensor, Tensor]:
    """Return the noisy and the clean images in [0, 1], on the device of `net`."""
    return _to_device(batch.noisy, net) / MAX_INTENSITY, _to_device(batch.clean, net) / MAX_INTENSITY


def _sum_over_image(histograms: Tensor) -> Tensor:
    """Replace each patch's histogram by the sum over all patches of the same image."""
    image_histograms = histograms.view(-1, PATCHES_PER_IMAGE, INTENSITY_COUNT).sum(1)
    return image_histograms.repeat_interleave(PATCHES_PER_IMAGE, dim=0)
