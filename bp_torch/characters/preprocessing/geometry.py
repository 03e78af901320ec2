"""Geometry of binary masks: bounding boxes and boundaries."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage


class Box(NamedTuple):
    """A rectangle of pixels in Pillow's coordinate order. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def extent(self) -> int:
        """The length of the longer side."""
        return max(self.right - self.left, self.bottom - self.top)

    def expand(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def scale(self, factor: int) -> "Box":
        return Box(self.left * factor, self.top * factor, self.right * factor, self.bottom * factor)

    def clip(self, width: int, height: int) -> "Box":
        """Return the intersection with an image of size `width` × `height`."""
        return Box(max(self.left, 0), max(self.top, 0), min(self.right, width), min(self.bottom, height))

    def crop(self, image: np.ndarray) -> np.ndarray:
        """Return a view of the pixels of `image` inside the box."""
        return image[max(self.top, 0) : self.bottom, max(self.left, 0) : self.right]


def compute_bounding_box(mask: np.ndarray) -> Box:
    """Return the smallest box that contains the foreground."""
    rows, columns = ndimage.find_objects(mask.view(np.uint8))[0]
    return Box(columns.start, rows.start, columns.stop, rows.stop)


def find_boundary(mask: np.ndarray) -> np.ndarray:
    """Return the mask of the foreground pixels adjacent to the background or the image border."""
    eroded = ndimage.minimum_filter(mask, size=3, mode="constant")
    return mask & ~eroded
