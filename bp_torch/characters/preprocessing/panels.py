"""Detect a panel around a character: a drawn frame, or a solid rectangle such as a page on a dark desk."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from bp_torch.characters.preprocessing.components import ConnectedComponents
from bp_torch.characters.preprocessing.geometry import Box, find_boundary

MIN_PANEL_SIDE = 32  # pixels; a smaller panel cannot contain a character
MIN_RECTANGULARITY = 0.92  # 1 for a rectangle, and about π/4 for the loop of an "O"
ANGLE_STEP_DEGREES = 2  # resolution of the search for the minimum-area bounding rectangle
INTERIOR_MARGIN = 2  # pixels; excludes the panel's blurred edge


class Panel(NamedTuple):
    interior: Box
    is_frame: bool  # False for a solid panel


def find_panel(components: ConnectedComponents) -> Panel | None:
    """Return the main component as a panel if it is a frame or a solid rectangle that encloses other content."""
    box = components.get_bounding_box([components.main_index])
    panel_mask = components.get_mask(components.main_index)
    if min(panel_mask.shape) < MIN_PANEL_SIDE:
        return None

    foreground = box.crop(components.foreground)
    filled_mask = _fill_holes(panel_mask)
    hole_mask = filled_mask & ~panel_mask
    if _is_solid_panel(foreground & panel_mask, hole_mask, filled_mask):
        interior_mask, is_frame = filled_mask, False
    elif _is_frame(panel_mask, foreground & hole_mask, filled_mask):
        interior_mask, is_frame = hole_mask, True
    else:
        return None
    if not _is_rectangle(filled_mask):
        return None

    for inset in range(1, min(panel_mask.shape) // 3):
        if interior_mask[inset:-inset, inset:-inset].all():
            return Panel(box.expand(-(inset + INTERIOR_MARGIN)), is_frame)
    return None


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """Compute `ndimage.binary_fill_holes` in one pass, as the complement of the exterior background."""
    background_labels, _ = ndimage.label(~np.pad(mask, 1))
    exterior_label = background_labels[0, 0]
    return background_labels[1:-1, 1:-1] != exterior_label


def _is_solid_panel(panel_foreground: np.ndarray, hole_mask: np.ndarray, filled_mask: np.ndarray) -> bool:
    """Return whether the panel is mostly foreground, with small holes where its text is."""
    area = filled_mask.sum()
    has_text = 0.002 < hole_mask.sum() / area < 0.3
    is_solid = panel_foreground.sum() > 0.7 * area
    return bool(has_text and is_solid)


def _is_frame(panel_mask: np.ndarray, enclosed_foreground: np.ndarray, filled_mask: np.ndarray) -> bool:
    """Return whether the panel is hollow and its content covers 20% to 80% of its height."""
    height_fraction = enclosed_foreground.any(axis=1).mean()
    is_hollow = panel_mask.sum() < 0.35 * filled_mask.sum()
    return bool(0.2 < height_fraction < 0.8 and is_hollow)


def _is_rectangle(mask: np.ndarray) -> bool:
    """Return whether `mask` nearly fills its minimum-area bounding rectangle, at any orientation."""
    points = np.argwhere(find_boundary(mask))
    angles = np.radians(range(0, 180, ANGLE_STEP_DEGREES))
    projections = points @ np.array([np.cos(angles), np.sin(angles)])  # (points, angles)
    widths = np.ptp(projections, axis=0) + 1
    heights = np.roll(widths, 90 // ANGLE_STEP_DEGREES)  # the width in the perpendicular direction
    return bool(mask.sum() >= MIN_RECTANGULARITY * (widths * heights).min())
