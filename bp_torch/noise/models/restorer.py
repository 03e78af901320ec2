"""The network that restores unknown pixels of a grayscale image. Images are (N, 1, H, W) in [0, 1]."""

from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.nn.convolution import Convolution, UNet, stack_channels
from bp_torch.nn.init import create_generator
from bp_torch.noise.models.execution import run_layers
from bp_torch.noise.models.filters import compute_local_mean, compute_local_rms, compute_neighbor_differences
from bp_torch.noise.models.interpolation import interpolate_unknown

MIN_CONTRAST = 2e-3  # half an intensity level; prevents division by zero in flat regions


class Restorer(nn.Module):
    """Estimate unknown pixels from the known ones: a Gaussian interpolation plus a learned correction.

    The inputs are differences divided by the local contrast, so the network is invariant to brightness and bit depth.
    Its nine outputs are the coefficients of the eight neighbor differences and of the local contrast.
    """

    receptive_radius = 32  # effective radius: more distant pixels change an output by a fraction of an intensity level

    def __init__(self, seed: int | None = 0) -> None:
        super().__init__()
        generator = create_generator(seed)
        self.net = nn.Sequential(
            Convolution(4, 16, 3, "linear", generator),
            UNet(widths=[16, 48, 64], blocks_down=[1, 1, 2], blocks_up=[1, 1, 0], generator=generator),
            Convolution(16, 9, 1, "linear", generator, init="zeros"),
        )

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that a model file stores."""
        return {}

    def forward(self, images: Tensor, unknown_mask: Tensor, fallback: Tensor | float) -> Tensor:
        """Replace the values under `unknown_mask`. `fallback` is the estimate where no known pixel is in range."""
        interpolated = interpolate_unknown(images, unknown_mask, fallback)
        known_mask = (~unknown_mask).to(images.dtype)

        fine_detail = interpolated - compute_local_mean(interpolated, sigma=0.8)
        coarse_detail = interpolated - compute_local_mean(interpolated, sigma=2.0)
        contrast = compute_local_rms(coarse_detail, sigma=2.8)
        scale = contrast + MIN_CONTRAST
        inputs = stack_channels(
            2 * fine_detail / scale,
            coarse_detail / scale,
            2 * known_mask - 1,
            known_mask * coarse_detail / scale,
        )
        coefficients = run_layers(self.net, inputs)  # (N, 9, H, W)

        basis = stack_channels(*compute_neighbor_differences(interpolated), contrast)
        correction = 0.3 * (coefficients * basis).sum(1, keepdim=True)
        return torch.where(unknown_mask, interpolated + correction, images)
