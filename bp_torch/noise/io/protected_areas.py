"""The areas that `--protect` excludes from denoising. Their coordinates refer to the image after EXIF rotation."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tifffile import ORIENTATION

from bp_torch.errors import require
from bp_torch.io.images import read_image, to_opaque_8bit

RECTANGLE_PATTERN = re.compile(r"\s*\d+\s*(,\s*\d+\s*){3}")

# An EXIF orientation is named after the sides on which the first stored row and column are displayed.
TRANSPOSED_ORIENTATIONS = (ORIENTATION.LEFTTOP, ORIENTATION.RIGHTTOP, ORIENTATION.RIGHTBOT, ORIENTATION.LEFTBOT)
VERTICAL_FLIP_ORIENTATIONS = (ORIENTATION.BOTRIGHT, ORIENTATION.BOTLEFT, ORIENTATION.RIGHTBOT, ORIENTATION.LEFTBOT)
HORIZONTAL_FLIP_ORIENTATIONS = (ORIENTATION.TOPRIGHT, ORIENTATION.BOTRIGHT, ORIENTATION.RIGHTTOP, ORIENTATION.RIGHTBOT)


class Rectangle(NamedTuple):
    """A rectangle in pixels."""

    left: int
    top: int
    width: int
    height: int


ProtectedArea = Rectangle | np.ndarray  # the array is a boolean (H, W) mask


def load_protected_area(specification: str | Path) -> ProtectedArea:
    """Parse "left,top,width,height", or load a mask file whose white pixels are protected."""
    if RECTANGLE_PATTERN.fullmatch(str(specification)):
        return Rectangle(*(int(number) for number in str(specification).split(",")))
    path = Path(specification)
    require(path.is_file(), f"invalid --protect {specification}; expected LEFT,TOP,WIDTH,HEIGHT or a mask file")
    intensities = np.asarray(to_opaque_8bit(read_image(path)).convert("L"))
    return intensities > intensities.max() / 2


def apply_orientation(channel: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of a stored (H, W) array as it is displayed under an EXIF orientation."""
    if orientation in TRANSPOSED_ORIENTATIONS:
        channel = channel.T
    if orientation in VERTICAL_FLIP_ORIENTATIONS:
        channel = np.flipud(channel)
    if orientation in HORIZONTAL_FLIP_ORIENTATIONS:
        channel = np.fliplr(channel)
    return channel


def build_protected_mask(
    areas: list[ProtectedArea], shape: tuple[int, ...], orientation: int, image_path: Path
) -> np.ndarray:
    """Return a boolean mask of the stored `shape` that is True inside any of the areas."""
    stored_mask = np.zeros(shape, bool)
    displayed_mask = apply_orientation(stored_mask, orientation)  # a view: writing to it updates `stored_mask`
    image_size = _format_size(displayed_mask)
    for area in areas:
        if isinstance(area, Rectangle):
            region = displayed_mask[area.top : area.top + area.height, area.left : area.left + area.width]
            require(
                region.size > 0,
                f"--protect {','.join(map(str, area))} covers no pixel of {image_path}; "
                f"expected a rectangle within {image_size}",
            )
            region[:] = True
        else:
            require(
                area.shape == displayed_mask.shape,
                f"the --protect mask is {_format_size(area)}; expected {image_size}, the size of {image_path}",
            )
            displayed_mask |= area
    return stored_mask


def _format_size(mask: np.ndarray) -> str:
    height, width = mask.shape
    return f"{width}×{height}"
