"""Conversion of inputs to (C, H, W) views."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.errors import InputError

CHANNEL_COUNTS_WITH_ALPHA = (2, 4)  # grayscale or RGB, followed by alpha


class ImageBuffers(NamedTuple):
    """The inputs and outputs for one image, each (C, H, W). They are views: writing to them fills the full result."""

    pixels: np.ndarray
    denoised: np.ndarray
    noise_mask: np.ndarray  # the values that may change
    user_mask: np.ndarray  # the `mask` option, which replaces detection
    protected_mask: np.ndarray  # the `protect` option

    def select_view(self, index: tuple[Any, ...]) -> "ImageBuffers":
        """Apply `index` to every buffer."""
        return ImageBuffers(*(array[index] for array in self))


def to_numpy(data: Any) -> np.ndarray:
    """Convert a tensor or an array-like to a NumPy array."""
    if not isinstance(data, Tensor):
        return np.asarray(data)
    if data.dtype == torch.bfloat16:  # NumPy has no bfloat16
        data = data.float()
    return data.detach().cpu().numpy()


def to_batch(image: np.ndarray, device: torch.device) -> Tensor:
    """Convert an (H, W) or (C, H, W) array to a (1, C, H, W) tensor on `device`."""
    return torch.from_numpy(np.ascontiguousarray(image)).view(1, -1, *image.shape[-2:]).to(device)


def get_color_channels(array: np.ndarray, channels_last: bool) -> np.ndarray:
    """Return a (..., C, H, W) view, without alpha, of an image or of an array with an image's shape."""
    if not channels_last:
        return array if array.ndim > 2 else array[None]
    channels = np.moveaxis(array, -1, -3)
    return channels[..., :-1, :, :] if array.shape[-1] in CHANNEL_COUNTS_WITH_ALPHA else channels


def list_image_indices(shape: tuple[int, ...]) -> list[tuple[Any, ...]]:
    """Return the index of each (C, H, W) image in (..., C, H, W). Unless C is 3, each channel is a separate image."""
    if shape[-3] == 3:
        return list(np.ndindex(shape[:-3]))
    return [(*index[:-1], slice(index[-1], index[-1] + 1)) for index in np.ndindex(shape[:-2])]


def broadcast_mask(parameter_name: str, mask: Any, shape: tuple[int, ...], channels_last: bool) -> np.ndarray:
    """Broadcast `mask` to a boolean array of the image's `shape`. `None` becomes all False."""
    if mask is None:
        return np.broadcast_to(False, shape)
    boolean_mask = to_numpy(mask).astype(bool, copy=False)
    try:
        if channels_last and boolean_mask.shape == shape[-boolean_mask.ndim - 1 : -1]:
            return np.broadcast_to(boolean_mask[..., None], shape)
        return np.broadcast_to(boolean_mask, shape)
    except ValueError:
        raise InputError(
            f"{parameter_name} has shape {boolean_mask.shape}; expected a shape that broadcasts to the image's {shape}"
        ) from None
