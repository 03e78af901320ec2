"""The network that restores unknown values of a color image. Images are (N, 3, H, W) in [0, 1].

Most detail is in the luma, and the chroma is smooth. The other channels of a pixel therefore predict an unknown value
better than its spatial neighbors do.
"""

from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.nn.convolution import Convolution, PointwiseConvolution, UNet, stack_channels
from bp_torch.nn.init import create_generator
from bp_torch.noise.models.execution import run_layers
from bp_torch.noise.models.filters import compute_local_mean, compute_local_rms, compute_neighbor_differences
from bp_torch.noise.models.interpolation import interpolate_unknown_color
from bp_torch.noise.models.restorer import MIN_CONTRAST


class ColorRestorer(nn.Module):
    """The counterpart of `Restorer` for luma (the mean of the channels) and chroma (each channel minus the luma).

    The network's outputs are the coefficients of the neighbor differences of luma and chroma, of their local
    contrasts, and of the fine luma detail.
    """

    receptive_radius = 32  # effective radius: more distant pixels change an output by a fraction of an intensity level

    def __init__(self, seed: int | None = 0) -> None:
        super().__init__()
        generator = create_generator(seed)
        self.net = nn.Sequential(
            Convolution(12, 32, 3, "linear", generator),
            UNet(widths=[32, 64, 80], blocks_down=[1, 1, 2], blocks_up=[1, 1, 0], generator=generator),
            PointwiseConvolution(32, 23, "linear", generator, init="zeros", channels_first=True),
        )

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that a model file stores."""
        return {}

    def forward(self, images: Tensor, unknown_mask: Tensor, fallback: Tensor | float) -> Tensor:
        """Replace the values under `unknown_mask`. `fallback` is the estimate where no known value is in range."""
        interpolated = interpolate_unknown_color(images, unknown_mask, fallback)
        luma = interpolated.mean(1, keepdim=True)
        chroma = interpolated - luma

        fine_luma = luma - compute_local_mean(luma, sigma=0.8)
        coarse_luma = luma - compute_local_mean(luma, sigma=2.0)
        chroma_detail = chroma - compute_local_mean(chroma, sigma=1.5)
        luma_contrast = compute_local_rms(coarse_luma, sigma=2.8)
        chroma_contrast = compute_local_rms(chroma_detail, sigma=2.8)
        luma_scale = luma_contrast + MIN_CONTRAST
        chroma_scale = chroma_contrast + MIN_CONTRAST / 2
        known_mask = (~unknown_mask).to(images.dtype)
        inputs = stack_channels(
            2 * fine_luma / luma_scale,
            coarse_luma / luma_scale,
            chroma_detail / chroma_scale,
            2 * known_mask - 1,
            known_mask * (coarse_luma + chroma_detail) / (luma_scale + chroma_scale),
            (chroma_scale / luma_scale).log() + 1,
        )
        outputs = run_layers(self.net, inputs).split([8, 8, 1, 3, 3], dim=1)
        luma_weights, chroma_weights, luma_contrast_gain, chroma_contrast_gain, detail_gain = outputs

        correction = (
            luma_contrast_gain * luma_contrast + chroma_contrast_gain * chroma_contrast + detail_gain * fine_luma
        )
        for weights, component in ((luma_weights, luma), (chroma_weights, chroma)):
            for weight, difference in zip(
                weights.split(1, dim=1), compute_neighbor_differences(component), strict=True
            ):
                correction = correction.addcmul(weight, difference)
        return torch.where(unknown_mask, interpolated + 0.3 * correction, images)
