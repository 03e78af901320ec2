"""The rule by which `read`, `predict` and the noise functions interpret the shape of an array or a tensor.

An axis of at most 4 holds channels, and a longer one holds rows, columns or a batch. If that does not decide, a tensor
has its channels first, as in torch, and an array has them last, as in Pillow, where it may have up to 16. The shapes
(3, H, W) and (4, H, W) remain ambiguous, and are rejected unless the type or the channels show a color image.
"""

from typing import NamedTuple

import numpy as np

from bp_torch.errors import require

MAX_CHANNEL_COUNT = 4
MAX_BAND_COUNT = 16  # channels of a multispectral (H, W, C) array

MIN_CHANNEL_CORRELATION = 0.95  # between the channels of one color image of text; different images are less similar


class ImageLayout(NamedTuple):
    """The meaning of the axes: (H, W), with any number of batch axes in front and at most one channel axis."""

    has_channel_axis: bool
    channels_last: bool = False

    def count_batch_axes(self, array: np.ndarray) -> int:
        return array.ndim - 2 - self.has_channel_axis


def resolve_layout(array: np.ndarray, is_tensor: bool) -> ImageLayout:
    """Return the layout of `array`, which `is_tensor` says was a tensor.

    Raises:
        InputError: If `array` is empty or not numeric, or has fewer than two axes.
    """
    require(
        array.ndim >= 2 and array.size > 0,
        f"image has shape {array.shape}; expected a non-empty (H, W), (H, W, C) or (C, H, W), or a batch of those",
    )
    require(array.dtype.kind in "biuf", f"image has dtype {array.dtype}; expected a bool, integer or float dtype")
    if array.ndim == 2:
        return ImageLayout(has_channel_axis=False)

    first_size, middle_size, last_size = array.shape[-3:]
    may_be_first, may_be_last = first_size <= MAX_CHANNEL_COUNT, last_size <= MAX_CHANNEL_COUNT
    if may_be_last and not (may_be_first and is_tensor):
        return ImageLayout(has_channel_axis=True, channels_last=True)
    if not is_tensor and last_size <= MAX_BAND_COUNT and last_size != middle_size:
        return ImageLayout(has_channel_axis=True, channels_last=True)
    if array.ndim > 3:
        return ImageLayout(has_channel_axis=True)
    return ImageLayout(has_channel_axis=first_size in (3, 4))


def validate_color_channels(array: np.ndarray, is_color: bool) -> None:
    """Raise `InputError` for a (3, H, W) or (4, H, W) array that the caller could not identify as one color image."""
    require(
        is_color,
        f"image has the ambiguous shape {array.shape}: it may be one color image or {len(array)} gray ones; "
        f"pass shape {(1, *array.shape)} for one image, or {(len(array), 1, *array.shape[1:])} for a batch",
    )


def may_be_stack(array: np.ndarray, layout: ImageLayout) -> bool:
    """Return whether the channel axis of `layout` may instead be the batch axis of 3 or 4 gray images."""
    return array.ndim == 3 and layout.has_channel_axis and not layout.channels_last


def are_channels_correlated(array: np.ndarray) -> bool:
    """Return whether the first three of (C, H, W) channels show the same image. A constant plane matches any."""
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.corrcoef(array[:3].reshape(3, -1))
    return not (np.abs(correlations) < MIN_CHANNEL_CORRELATION).any()
