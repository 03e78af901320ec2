"""Connected component analysis: separate a character's strokes from clutter such as frames, underlines and noise."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from bp_torch.characters.preprocessing.binarization import EIGHT_CONNECTIVITY, BlankImageError
from bp_torch.characters.preprocessing.geometry import Box, find_boundary

MIN_FRAMED_IMAGE_SIDE = 48  # pixels; up to this size, the character itself often touches the image border
BORDER_BAND_FRACTION = 0.09  # of the shorter side; contains a form box's edges if the image was cropped along them
GROUPING_ITERATIONS = 6  # each iteration adds the components near the group from the previous iteration

# Upper bounds for a single digit.
MAX_ASPECT_RATIO = 2.0  # width / height
MAX_DISJOINT_ASPECT_RATIO = 0.9  # width / height, if a horizontal gap separates its strokes
MAX_EXTENT_RATIO = 2.6  # its extent / the extent of its largest stroke


class ConnectedComponents:
    """The connected components of a binary mask. Each array of measurements has one row per component.

    Args:
        foreground: The (H, W) mask.
        min_gap: Gaps narrower than this many pixels do not separate components.
    """

    def __init__(self, foreground: np.ndarray, min_gap: int) -> None:
        self.foreground = foreground
        self.image_side = max(foreground.shape)
        dilated = ndimage.maximum_filter(foreground, size=min_gap)
        # The background has label 0, and component i has label i + 1.
        self.labels, self.count = ndimage.label(dilated, EIGHT_CONNECTIVITY)

        slices = ndimage.find_objects(self.labels)
        self.starts = np.array([(rows.start, columns.start) for rows, columns in slices])  # top and left
        self.stops = np.array([(rows.stop, columns.stop) for rows, columns in slices])  # bottom and right
        self.heights, self.widths = (self.stops - self.starts).T
        self.extents = np.maximum(self.heights, self.widths)

        self.areas = self._count_pixels(foreground)
        perimeters = self._count_pixels(find_boundary(foreground))
        self.stroke_widths = 2 * self.areas / np.maximum(perimeters, 1)  # a stroke's perimeter is twice its length
        self.is_elongated = self.extents > 3 * self.stroke_widths

        # The main component maximizes perimeter × extent, not area: a blob has a large area but a short perimeter.
        self.is_clutter = self._find_clutter()
        scores = np.where(self.is_clutter, 0, perimeters * self.extents)
        self.main_index = int(scores.argmax())

    def validate_main_extent(self, max_speckle_extent: float) -> None:
        """Raise `BlankImageError` unless the main component is larger than `max_speckle_extent` pixels."""
        if self.extents[self.main_index] <= max_speckle_extent:
            raise BlankImageError

    def get_bounding_box(self, indices: Sequence[int] | np.ndarray) -> Box:
        """Return the smallest box that contains the components `indices`."""
        top, left = self.starts[indices].min(axis=0).tolist()
        bottom, right = self.stops[indices].max(axis=0).tolist()
        return Box(left, top, right, bottom)

    def get_mask(self, index: int) -> np.ndarray:
        """Return the mask of one component, cropped to its bounding box."""
        return self.get_bounding_box([index]).crop(self.labels) == index + 1

    def is_rectilinear(self, index: int) -> bool:
        """Return whether a component consists of straight lines that span its width or height, as a frame does."""
        mask = self.get_mask(index)
        vertical_tolerance = max(mask.shape) // 12 + 2  # allows for skewed lines
        horizontal_tolerance = min(vertical_tolerance, mask.shape[0] // 12 + 2)
        is_full_row = ndimage.maximum_filter(mask, vertical_tolerance, axes=0).mean(axis=1) > 0.85
        is_full_column = ndimage.maximum_filter(mask, horizontal_tolerance, axes=1).mean(axis=0) > 0.85
        return (is_full_row[:, None] | is_full_column)[mask].mean() > 0.9

    def compute_multi_character_score(self) -> float:
        """Return a score that is below 1 for a single digit and above 1 for a typical multi-digit number."""
        height, width = self.heights[self.main_index], self.widths[self.main_index]
        stroke_width = self.stroke_widths[self.main_index]
        if height < 4 * stroke_width or height < width / 12:  # a dash or a blob
            return 0.0
        is_similar = (self.heights > 0.55 * height) & (self.stroke_widths < 2.5 * stroke_width)
        indices = np.union1d(np.flatnonzero(is_similar & self.is_elongated & ~self.is_clutter), [self.main_index])
        box = self.get_bounding_box(indices)

        touching_score = width / height / MAX_ASPECT_RATIO
        scatter_score = box.extent / self.extents[self.main_index] / MAX_EXTENT_RATIO if len(indices) >= 3 else 0
        lefts, rights = np.sort(self.starts[indices, 1]), np.sort(self.stops[indices, 1])
        has_gap = (lefts[1:] - rights[:-1] > 0.05 * height).any()
        aspect_ratio = (box.right - box.left) / (box.bottom - box.top)
        disjoint_score = aspect_ratio / MAX_DISJOINT_ASPECT_RATIO if has_gap else 0
        return float(max(touching_score, scatter_score, disjoint_score))

    def compute_character_mask(self) -> np.ndarray:
        """Return the (H, W) mask of the main component and the strokes and dots that belong to the same character."""
        is_selected = np.zeros(self.count, bool)
        is_selected[self.main_index] = True
        for _ in range(GROUPING_ITERATIONS):
            is_selected |= self._find_related_components(is_selected) & ~self.is_clutter
        return self.foreground & self._to_pixel_mask(is_selected)

    def _to_pixel_mask(self, is_selected: np.ndarray) -> np.ndarray:
        """Convert a per-component mask to an (H, W) mask."""
        return np.concatenate([[False], is_selected])[self.labels]

    def _count_pixels(self, mask: np.ndarray) -> np.ndarray:
        """Count the pixels of `mask` in each component."""
        return np.bincount(self.labels[mask], minlength=self.count + 1)[1:]

    def _find_clutter(self) -> np.ndarray:
        """Flag the components that are frames, bars, shadows or underlines."""
        is_clutter = np.zeros(self.count, bool)
        is_flat = self.heights < self.widths / 8
        is_text = self.is_elongated & ~is_flat & (self.heights > min(self.foreground.shape) / 8)
        if not is_text.any():
            return is_clutter
        if self.image_side > MIN_FRAMED_IMAGE_SIDE:
            is_clutter |= self._find_form_box_edges(is_text)
            is_clutter |= self._find_border_artifacts(is_text & ~is_clutter)
        is_underline = is_flat & (self.extents > 1.2 * self.extents[is_text].max())
        return is_clutter | is_underline

    def _find_form_box_edges(self, is_text: np.ndarray) -> np.ndarray:
        """Flag the components confined to the border band, except the strokes of a tightly cropped character."""
        height, width = self.foreground.shape
        band_width = round(BORDER_BAND_FRACTION * min(height, width)) + 1
        interior_mask = np.zeros_like(self.foreground)
        interior_mask[band_width:-band_width, band_width:-band_width] = True
        is_in_band = self._count_pixels(self.foreground & interior_mask) < 0.1 * self.areas
        interior_indices = np.flatnonzero(is_text & ~is_in_band)
        if len(interior_indices) == 0:
            return np.zeros(self.count, bool)

        box = self.get_bounding_box(interior_indices)
        is_tight_crop = box.bottom - box.top > 0.7 * height and box.right - box.left > 0.7 * width
        spans_image = (self.heights > 0.95 * height) | (self.widths > 0.95 * width)
        median_height = np.median(self.heights[interior_indices])
        has_text_height = (self.heights > 0.6 * median_height) & (self.heights < 1.4 * median_height)
        is_end_of_row = has_text_height & ((has_text_height & ~is_in_band).sum() >= 2)
        return is_in_band & (spans_image | (not is_tight_crop)) & ~is_end_of_row

    def _find_border_artifacts(self, is_text: np.ndarray) -> np.ndarray:
        """Flag the components that touch the image border and are distant, thick or long relative to interior text."""
        is_artifact = np.zeros(self.count, bool)
        touches_border = (self.starts == 0).any(axis=1) | (self.stops == self.foreground.shape).any(axis=1)
        max_text_extent = self.extents[is_text].max(initial=0)
        is_interior_text = is_text & ~touches_border & (self.extents > 0.3 * max_text_extent)
        if not (is_interior_text.any() and touches_border.any()):
            return is_artifact

        text_extent = self.extents[is_interior_text].max()
        text_stroke_width = self.stroke_widths[is_interior_text].max()
        distances = ndimage.distance_transform_edt(~self._to_pixel_mask(is_interior_text))
        for index in np.flatnonzero(touches_border).tolist():
            distance = self.get_bounding_box([index]).crop(distances)[self.get_mask(index)].min()
            is_distant = distance > 0.5 * text_extent
            is_thick = self.stroke_widths[index] > 2.5 * text_stroke_width
            is_long = self.extents[index] > max(0.6 * min(self.foreground.shape), 1.2 * text_extent)
            is_artifact[index] = is_distant or is_thick or (is_long and self.is_rectilinear(index))
        return is_artifact

    def _find_related_components(self, is_selected: np.ndarray) -> np.ndarray:
        """Flag the strokes and dots that belong to the same character as the selected components."""
        start = self.starts[is_selected].min(axis=0)
        stop = self.stops[is_selected].max(axis=0)
        group_extent = (stop - start).max()
        gaps = np.maximum(self.starts - stop, start - self.stops).clip(min=0)  # to the group's bounding box
        vertical_gaps, horizontal_gaps = gaps.T
        stroke_width = self.stroke_widths[self.main_index]

        is_long = self.extents > 0.25 * group_extent
        is_near = gaps.max(axis=1) < group_extent
        has_similar_width = self.stroke_widths < 2.5 * stroke_width
        is_stroke = is_long & is_near & has_similar_width

        # A dot, as in "i", is about one stroke width in diameter and lies directly above or below the group.
        is_larger_than_speckle = (self.areas > max(0.6 * stroke_width**2, 4)) & (self.extents > 0.06 * group_extent)
        is_aligned = (vertical_gaps < 0.45 * group_extent) & (horizontal_gaps < 0.08 * group_extent)
        is_dot = is_larger_than_speckle & is_aligned
        return is_stroke | is_dot
