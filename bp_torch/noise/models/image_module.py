"""The public interface that the detector and the denoiser share."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from bp_torch.devices import disable_autocast
from bp_torch.errors import InputError
from bp_torch.io.export_spec import ExportSpec
from bp_torch.io.image_layout import MAX_BAND_COUNT, MAX_CHANNEL_COUNT
from bp_torch.noise.models.execution import map_chunks
from bp_torch.noise.transforms import to_float_images

# Distinct sizes above 1, also at the U-Nets' coarsest level, so that the exporter treats each as a free variable.
EXPORT_EXAMPLE_SHAPE = (2, 3, 21, 30)


class ImageModule(nn.Module):
    """A module from (N, C, H, W) images in [0, 1] to a tensor of the same shape. Subclasses implement `map_images`."""

    output_name: str  # of the exported graph
    transform = staticmethod(to_float_images)

    def forward(self, images: Tensor) -> Tensor:
        """Map (N, C, H, W) or (C, H, W) floats to a tensor of the same shape and dtype.

        Values are clamped to [0, 1], and NaN is read as 0. Autocast does not lower the precision.
        """
        _validate_images(images)
        if images.ndim == 3:
            return self.forward(images[None])[0]
        compute_dtype = torch.promote_types(next(self.parameters()).dtype, torch.float32)
        with nullcontext() if torch.compiler.is_exporting() else disable_autocast():
            inputs = images.to(compute_dtype).nan_to_num().clamp(0, 1).contiguous()
            return map_chunks(self.map_images, inputs).to(images.dtype)

    def map_images(self, images: Tensor) -> Tensor:
        """Compute the output for a valid batch."""
        raise NotImplementedError

    def get_export_spec(self) -> ExportSpec:
        """Describe a graph from float32 "images" to `output_name`, in which all four sizes are free."""
        example_images = torch.zeros(EXPORT_EXAMPLE_SHAPE, dtype=torch.float32, device=next(self.parameters()).device)
        dynamic_axes = {0: "batch", 1: "channels", 2: "height", 3: "width"}
        return ExportSpec(example_images, dynamic_axes, "images", self.output_name, metadata={})


def _validate_images(images: Tensor) -> None:
    hint = "convert each image with the model's transform"
    if not isinstance(images, Tensor):
        raise InputError(f"images has type {type(images).__name__}, expected a tensor; {hint}")
    if not images.is_floating_point():
        raise InputError(f"images has dtype {images.dtype}, expected floats in [0, 1]; {hint}")
    if images.ndim not in (3, 4) or any(size == 0 for size in images.shape[-3:]):
        raise InputError(f"images has shape {tuple(images.shape)}, expected (N, C, H, W) or (C, H, W) with C, H, W ≥ 1")
    if (
        not torch.compiler.is_compiling()
        and images.shape[-3] > MAX_BAND_COUNT
        and images.shape[-1] <= MAX_CHANNEL_COUNT
    ):
        raise InputError(
            f"images has shape {tuple(images.shape)} with its channels last, expected (N, C, H, W); {hint}"
        )
