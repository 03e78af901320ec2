"""The `transform` of the noise modules."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bp_torch.io.image_layout import resolve_layout
from bp_torch.io.samples import transform_sample
from bp_torch.noise.inference.arrays import get_color_channels, to_numpy
from bp_torch.noise.inference.value_range import MIN_INTEGER_PEAK, ValueRange


def to_float_images(*inputs: Any) -> Any:
    """Convert a Pillow image, a tensor or an array to a float32 tensor (C, H, W) in [0, 1], without alpha.

    The input may also be a sample, as for `transform_sample`.
    """
    return transform_sample(_to_float_image, inputs[0] if len(inputs) == 1 else inputs)


def _to_float_image(image: Any) -> Tensor:
    """Floats are taken to be in [0, 1] unless their range is an integer type's. Otherwise white is inferred."""
    if isinstance(image, Image.Image) and Image.getmodebase(image.mode) != "L":
        image = image.convert("RGBA")  # from a palette or another color space
    is_tensor = isinstance(image, Tensor)
    pixels = to_numpy(image)
    channels_last = resolve_layout(pixels, is_tensor).channels_last
    channels = get_color_channels(pixels, channels_last)

    has_unit_range = channels.dtype.kind == "f" and not (channels >= MIN_INTEGER_PEAK).any()
    if has_unit_range and is_tensor and not channels_last:
        return image.reshape(channels.shape).float().clamp(0, 1)  # keeps the autograd graph
    value_range = ValueRange(black=0, white=1) if has_unit_range else ValueRange.from_pixels(channels)
    normalized = torch.from_numpy(np.ascontiguousarray(value_range.normalize(channels)))
    return normalized.to(image.device) if is_tensor else normalized
