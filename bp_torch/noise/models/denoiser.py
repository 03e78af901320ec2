"""The five denoising networks as one module. `inference/` runs the same steps in tiles, with tests on whole images."""

from typing import Any

import torch
from torch import Tensor

from bp_torch.io.export_spec import ExportSpec
from bp_torch.noise.models.color_restorer import ColorRestorer
from bp_torch.noise.models.decisions import blend_estimates, plan_refinement, refine_estimate
from bp_torch.noise.models.detector import Detector
from bp_torch.noise.models.execution import select_branch, split_channels
from bp_torch.noise.models.features import IntensityHistograms
from bp_torch.noise.models.filters import compute_masked_mean
from bp_torch.noise.models.image_module import ImageModule
from bp_torch.noise.models.initial_estimate import build_initial_estimate
from bp_torch.noise.models.refiner import Refiner
from bp_torch.noise.models.restorer import Restorer


class ImpulseDenoiser(ImageModule):
    """Remove impulse noise. Three channels are denoised jointly as colors, and any other number separately."""

    output_name = "denoised"
    export_channel_count: int | None = None  # if set, the exported graph omits the networks for other counts

    def __init__(
        self,
        detector: Detector,
        refiner: Refiner,
        color_refiner: Refiner,
        restorer: Restorer,
        color_restorer: ColorRestorer,
    ) -> None:
        super().__init__()
        self.detector = detector
        self.refiner = refiner
        self.color_refiner = color_refiner
        self.restorer = restorer
        self.color_restorer = color_restorer

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that a model file stores."""
        return dict(self.named_children())

    def get_export_spec(self) -> ExportSpec:
        """Describe a graph in which all sizes are free, except the channel count if `export_channel_count` is set."""
        spec = super().get_export_spec()
        if self.export_channel_count is None:
            return spec
        example_images = spec.example_input[:, :1].repeat(1, self.export_channel_count, 1, 1)
        dynamic_axes = {axis: name for axis, name in spec.dynamic_axes.items() if name != "channels"}
        return spec._replace(example_input=example_images, dynamic_axes=dynamic_axes)

    def map_images(self, images: Tensor) -> Tensor:
        """Detect, refine and restore."""
        probabilities, histograms = self.detector.detect_with_histograms(images)
        channel_count = images.shape[1]
        if torch.compiler.is_exporting() and isinstance(channel_count, torch.SymInt):
            repair = self._repair_any_channel_count
        else:
            repair = self._repair if channel_count == 3 else self._repair_channels
        repaired = repair(images, probabilities, histograms).view_as(images)  # names the sizes of an exported output
        return torch.where(histograms.is_single_pixel(), images, repaired)

    def _repair_any_channel_count(
        self, images: Tensor, probabilities: Tensor, histograms: IntensityHistograms
    ) -> Tensor:
        """Repair both in color and by channel, and select one result. `torch.cond` would take minutes to export."""
        batch_size, channel_count = images.shape[:2]
        channel_indices = torch.arange(channel_count, device=images.device)
        last_index = channel_indices.max()
        color_indices = torch.arange(3, device=images.device).minimum(last_index)
        color_histograms = IntensityHistograms(
            *(rows.view(batch_size, channel_count, -1)[:, color_indices].flatten(0, 1) for rows in histograms)
        )
        in_color = self._repair(images[:, color_indices], probabilities[:, color_indices], color_histograms)
        by_channel = self._repair_channels(images, probabilities, histograms)
        return torch.where(last_index == 2, in_color[:, channel_indices.clamp(max=2)], by_channel)

    def _repair_channels(self, images: Tensor, probabilities: Tensor, histograms: IntensityHistograms) -> Tensor:
        """Repair each channel as a grayscale image."""
        return self._repair(split_channels(images), split_channels(probabilities), histograms).reshape(images.shape)

    def _repair(self, images: Tensor, probabilities: Tensor, histograms: IntensityHistograms) -> Tensor:
        """Refine the detector's output on images with one or three channels, and restore the unknown values."""
        is_color = images.shape[1] == 3
        refiner = self.color_refiner if is_color else self.refiner
        restorer = self.color_restorer if is_color else self.restorer
        plan = plan_refinement(lambda value: _compute_fraction(probabilities > value))
        initial = build_initial_estimate(images, probabilities, missing_mask=None, histograms=histograms)
        refinement = refine_estimate(refiner, initial, plan)
        repaired = torch.where(refinement.noise_mask, refinement.repaired.clamp(0, 1), images)

        unknown_mask = refinement.unknown_probabilities > 0.5
        estimates = _run_restorer(restorer, repaired, unknown_mask)
        restored = blend_estimates(images, estimates, refinement.unknown_probabilities)
        return torch.where(unknown_mask, restored.clamp(0, 1), repaired)


def _run_restorer(restorer: Restorer | ColorRestorer, images: Tensor, unknown_mask: Tensor) -> Tensor:
    """Estimate the unknown values. An image is unchanged if it has no unknown value, or no known one."""
    unknown_fraction = _compute_fraction(unknown_mask)
    return select_branch(
        (unknown_fraction > 0) & (unknown_fraction < 1),
        lambda: restorer(images, unknown_mask, compute_masked_mean(images, ~unknown_mask)),
        lambda: images,
    )


def _compute_fraction(mask: Tensor) -> Tensor:
    """Compute the fraction of each image's values that are True. The result is (N, 1, 1, 1)."""
    return mask.float().mean((1, 2, 3), keepdim=True)
