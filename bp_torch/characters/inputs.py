"""Input handling for `predict` and `read` (files, directories, Pillow images, arrays), and `--seen` output."""

from collections.abc import Collection, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from bp_torch.errors import ErrorHandler, map_with_error_handler, require
from bp_torch.io.atomic import open_atomic
from bp_torch.io.image_layout import are_channels_correlated, may_be_stack, resolve_layout, validate_color_channels
from bp_torch.io.images import find_image_files
from bp_torch.io.samples import is_typed_image

MIN_INTEGER_RANGE = 8  # a smaller maximum implies normalized intensities; the 8×8 digits range from 0 to 16


class ImageInput(NamedTuple):
    content: Path | Image.Image | np.ndarray
    relative_path: Path = Path("drawing")  # relative to the input directory; names the `--seen` image

    @property
    def filename(self) -> str:
        """The path of the input file, or "" for an image in memory."""
        return str(self.content) if isinstance(self.content, Path) else ""


def collect_inputs(
    data: Any, suffixes: Collection[str], on_error: ErrorHandler | None, sample_size: int | None = None
) -> list[ImageInput]:
    """Return the inputs in `data`, expanding each directory to its files with `suffixes` and each batch to arrays.

    `sample_size` is the side length of a model's input image, if `data` may be samples of that size.
    """

    def expand_argument(argument: Any) -> list[ImageInput]:
        if isinstance(argument, Image.Image):
            return [ImageInput(argument)]
        if not isinstance(argument, str | PathLike):
            return [ImageInput(array) for array in _split_batch(argument, sample_size)]
        path = Path(argument)
        if not path.is_dir():
            return [ImageInput(path, Path(path.name))]
        image_paths = find_image_files(path, suffixes)
        require(image_paths, f"directory {argument} contains no images")
        return [ImageInput(image_path, image_path.relative_to(path)) for image_path in image_paths]

    arguments = data if isinstance(data, list | tuple | Iterator) else [data]
    inputs = []
    for _, expanded in map_with_error_handler(arguments, expand_argument, on_error):
        inputs += expanded
    return inputs


def convert_to_image(data: Any) -> Image.Image:
    """Convert an array or a tensor that holds one image to an 8-bit image."""
    require(
        not isinstance(data, str | PathLike),
        f"image must be a Pillow image, a tensor or an array, got {type(data).__name__}",
    )
    arrays = _split_batch(data, is_single_image=True)
    require(
        len(arrays) == 1, f"image has shape {np.shape(data)}, which is a batch of {len(arrays)}; expected one image"
    )
    return to_pil_image(arrays[0])


def _split_batch(data: Any, sample_size: int | None = None, is_single_image: bool = False) -> list[np.ndarray]:
    """Return each image of an array or a tensor as (H, W) or (H, W, C), or each preprocessed sample as (pixels,)."""
    is_tensor = isinstance(data, Tensor)
    array = data.detach().cpu().float().numpy() if is_tensor else np.asarray(data)
    if sample_size and array.shape == (sample_size**2,):
        return [array]
    is_single_image = is_single_image or is_typed_image(data)
    if sample_size and not is_single_image and _is_batch_of_samples(array, sample_size):
        return list(array)
    layout = resolve_layout(array, is_tensor)
    if may_be_stack(array, layout):
        validate_color_channels(array, is_color=is_single_image or are_channels_correlated(array))
    if layout.has_channel_axis and not layout.channels_last:
        array = np.moveaxis(array, -3, -1)
    return list(array.reshape(-1, *array.shape[layout.count_batch_axes(array) :]))


def _is_batch_of_samples(array: np.ndarray, size: int) -> bool:
    """Return whether `array` is (N, size²) or (N, size, size), and is not a square image or a color image."""
    if array.shape[1:] == (size**2,):
        return len(array) != size**2
    if array.shape[1:] != (size, size):
        return False
    return len(array) not in (3, 4) or not are_channels_correlated(array)


def to_pil_image(array: np.ndarray) -> Image.Image:
    """Convert an array of shape (H, W) or (H, W, C) to an 8-bit image."""
    if array.shape[2:] == (1,):
        array = array[..., 0]
    require(
        array.ndim == 2 or array.shape[2] <= 4,
        f"image has shape {array.shape}; expected at most 4 channels, or a batch of shape (N, 1, H, W)",
    )
    if array.dtype == np.uint8 and array.max() > 1:
        return Image.fromarray(array)
    require(np.isfinite(array).all(), "image array contains NaN or infinity, expected finite intensities")
    intensities = array.astype(np.float32) - min(array.min(), 0)
    max_intensity = intensities.max()
    if max_intensity > 255 or 0 < max_intensity < MIN_INTEGER_RANGE:  # over 8 bits, in about [0, 1], or standardized
        intensities *= 255 / max_intensity
    return Image.fromarray(intensities.round().astype(np.uint8))


def save_seen_image(image: Image.Image, seen_directory: str | Path, relative_path: Path) -> None:
    """Save `image` as STEM.seen.png, adding a numeric suffix to the stem if that file exists."""
    directory = Path(seen_directory, relative_path.parent)
    path = directory / f"{relative_path.stem}.seen.png"
    copy_number = 1
    while path.exists():
        copy_number += 1
        path = directory / f"{relative_path.stem}-{copy_number}.seen.png"
    with open_atomic(path) as file:
        image.save(file, "PNG", compress_level=2)
