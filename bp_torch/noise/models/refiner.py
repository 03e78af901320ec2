"""The network that refines the detector's output. Images are (N, C, H, W) in [0, 1].

Once the candidate impulses are interpolated, the impulses that the detector missed are isolated and easier to detect,
and a candidate that is close to its interpolated value is probably a false positive.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bp_torch.nn.convolution import Convolution, PointwiseConvolution, UNet
from bp_torch.nn.init import create_generator
from bp_torch.noise.models import features
from bp_torch.noise.models.execution import run_layers
from bp_torch.noise.models.features import MAX_INTENSITY, quantize_intensities
from bp_torch.noise.models.filters import compute_local_mean, compute_local_rms
from bp_torch.noise.models.initial_estimate import CANDIDATE_THRESHOLD, InitialEstimate
from bp_torch.noise.models.restorer import MIN_CONTRAST

# (row, column) offsets. Those at distance 2 reach outside an impulse that is three pixels wide.
ADJACENT_OFFSETS = [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)]
NEIGHBOR_OFFSETS = ADJACENT_OFFSETS + [(2 * row, 2 * column) for row, column in ADJACENT_OFFSETS]


class RefinerOutput(NamedTuple):
    """The refined noise logits and signal estimates of a batch."""

    logits: Tensor  # (N, C, H, W) noise logits
    estimates: Tensor  # (N, C, H, W): the estimated clean value, given that the value is noise
    smear_logits: Tensor  # (N, 1, H, W): logits that the noise is a smeared impulse, which retains part of the signal

    @classmethod
    def from_initial_estimate(cls, initial: InitialEstimate) -> "RefinerOutput":
        """Convert the detector's output without running a refiner. No impulse is classified as smeared."""
        smear_logits = torch.full_like(initial.noisy[:, :1], -torch.inf)
        logits = initial.probabilities.logit(eps=1e-6)  # infinite logits would have NaN gradients
        return cls(logits, initial.interpolated, smear_logits)


class Refiner(nn.Module):
    """Correct both the noise probabilities and the estimates of a grayscale or three-channel image."""

    receptive_radius = 24  # effective radius: more distant pixels change an output by a fraction of an intensity level

    def __init__(self, channels: int = 1, seed: int | None = 0) -> None:
        super().__init__()
        generator = create_generator(seed)
        self.channels = channels
        input_channel_count = 15 if channels == 1 else 47  # see `_build_inputs`
        self.output_sizes = [channels, len(NEIGHBOR_OFFSETS), channels * channels, channels, 1]
        self.net = nn.Sequential(
            PointwiseConvolution(input_channel_count, 32, "relu", generator),
            Convolution(32, 24, 1, "linear", generator),
            UNet(widths=[24, 48, 64], blocks_down=[1, 1, 1], blocks_up=[1, 1, 0], generator=generator),
            Convolution(24, 32, 1, "relu", generator),
            PointwiseConvolution(32, sum(self.output_sizes), "linear", generator, init="zeros", channels_first=True),
        )

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that a model file stores."""
        return {"channels": self.channels}

    def forward(self, initial: InitialEstimate) -> RefinerOutput:
        """Compute the refined logits and estimates."""
        logits = initial.logits
        candidate_mask = (initial.probabilities >= CANDIDATE_THRESHOLD).to(logits.dtype)
        inputs, contrast = _build_inputs(initial, logits, candidate_mask)
        outputs = run_layers(self.net, inputs).split(self.output_sizes, dim=1)
        logit_corrections, kernel_weights, mixing_weights, contrast_gain, smear_logits = outputs

        # The factors 0.3, 0.5 and 4 scale the targets of the network's outputs to a magnitude of about 1.
        # A value that is not a candidate has not been interpolated, so its estimate starts from its neighbors' mean.
        residual = _apply_predicted_kernel(initial.interpolated, 0.3 * kernel_weights)
        estimates = initial.interpolated + (1 - candidate_mask) * residual + 0.3 * contrast_gain * contrast
        # Detail is correlated across channels, so each channel's residual corrects all channels.
        channel_weights = mixing_weights.chunk(self.channels, dim=1)
        for weights, channel_residual in zip(channel_weights, residual.split(1, dim=1), strict=True):
            estimates = estimates.addcmul(weights, channel_residual, value=0.5)
        return RefinerOutput(logits + 4 * logit_corrections, estimates, 4 * smear_logits)


def _build_inputs(initial: InitialEstimate, logits: Tensor, candidate_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the network's inputs, and the local contrast that normalizes the differences among them."""
    noisy, interpolated = initial.noisy, initial.interpolated
    fine_detail = interpolated - compute_local_mean(interpolated, sigma=0.8)
    coarse_detail = interpolated - compute_local_mean(interpolated, sigma=2.0)
    contrast = compute_local_rms(coarse_detail, sigma=2.0)
    scale = contrast + MIN_CONTRAST
    inputs = [
        logits / 4,
        2 * initial.probabilities - 1,
        2 * candidate_mask - 1,
        2 * fine_detail / scale,
        coarse_detail / scale,
        scale.log() / 1.5 + 2.5,
        _compute_signed_log((noisy - interpolated) / scale),
        _compute_signed_log(MAX_INTENSITY * (noisy - interpolated)) / 3,
        features.normalize_brightness(noisy),
        features.normalize_brightness(interpolated),
        features.compute_saturation_mask(quantize_intensities(noisy)).to(noisy.dtype),
        initial.histogram_features,
    ]
    if noisy.shape[1] == 3:
        chroma_detail = fine_detail - fine_detail.mean(1, keepdim=True)
        chroma_scale = compute_local_rms(chroma_detail, sigma=2.0) + MIN_CONTRAST / 2
        inputs += [_compute_signed_log(2 * chroma_detail / chroma_scale), chroma_scale.log() / 1.5 + 3.3]
    return torch.cat(inputs, dim=1), contrast


def _compute_signed_log(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


def _apply_predicted_kernel(images: Tensor, kernel_weights: Tensor) -> Tensor:
    """Compute Σ w·(neighbor − pixel). With zero `kernel_weights`, it is the 4-neighbor mean minus the pixel."""
    height, width = images.shape[-2:]
    padded = nn.functional.pad(images, (2, 2, 2, 2), mode="replicate")
    total = torch.zeros_like(images)
    for (row_offset, column_offset), weight in zip(NEIGHBOR_OFFSETS, kernel_weights.split(1, dim=1), strict=True):
        top, left = 2 + row_offset, 2 + column_offset
        neighbor = padded[..., top : top + height, left : left + width]
        if abs(row_offset) + abs(column_offset) == 1:
            weight = weight + 0.25
        total = total.addcmul(weight, neighbor - images)
    return total
