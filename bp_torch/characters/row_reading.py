"""Read rows of non-touching characters by segmenting them and applying a single-character classifier."""

import math
from itertools import pairwise

import numpy as np
import torch
from PIL import Image

from bp_torch.characters.ocr.detection import Detection
from bp_torch.characters.ocr.lines import compute_line_outline, find_lines
from bp_torch.characters.ocr.reader import TextLine
from bp_torch.characters.preprocessing.background import compute_contrast
from bp_torch.characters.preprocessing.binarization import BlankImageError, binarize
from bp_torch.characters.preprocessing.components import ConnectedComponents
from bp_torch.characters.preprocessing.geometry import Box
from bp_torch.characters.preprocessing.normalization import normalize_character
from bp_torch.characters.preprocessing.segmentation import crop_character_mask
from bp_torch.io.images import to_opaque_8bit
from bp_torch.io.schemas import CharacterFormat
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_prediction_columns

MAX_IMAGE_SIDE = 1400  # pixels; a larger image is downsampled
MAX_SPECKLE_EXTENT = 6  # pixels

# These lengths are relative to the estimated character size.
MAX_DOT_EXTENT = 0.25  # an isolated component up to this size is a decimal point or noise
MAX_VERTICAL_GAP = 0.5  # between the strokes of one character
MAX_HORIZONTAL_GAP = 0.5
MAX_CHARACTER_EXTENT = 1.45

type ComponentGroup = list[int]  # the indices of the components that form one character


def read_character_rows(predictor: Predictor, image: Image.Image) -> list[TextLine]:
    """Return the text lines in `image`, in reading order."""
    character_format = predictor.metadata.get_schema(CharacterFormat)
    downsampling_factor = math.ceil(max(image.size) / MAX_IMAGE_SIDE)
    downsampled = to_opaque_8bit(image).reduce(downsampling_factor)
    contrast = compute_contrast(np.atleast_3d(np.asarray(downsampled)))
    try:
        components = ConnectedComponents(binarize(contrast), min_gap=1)
        components.validate_main_extent(MAX_SPECKLE_EXTENT)
    except BlankImageError:
        return []

    character_size, all_groups = _group_components(components, character_format)
    dot_boxes, character_boxes, character_groups = [], [], []
    detections: list[Detection] = []
    for group in all_groups:
        box = components.get_bounding_box(group)
        if box.extent <= MAX_DOT_EXTENT * character_size:
            dot_boxes.append(box)
            continue
        center_x, center_y = (box.left + box.right) / 2, (box.top + box.bottom) / 2
        detections.append(Detection(center_x, center_y, character_size, source_index=len(detections)))
        character_boxes.append(box)
        character_groups.append(group)

    lines = []
    for segments in find_lines(detections):
        indices = [detection.source_index for segment in segments for detection in segment.detections]
        images = [_extract_character(components, contrast, character_groups[i], character_format) for i in indices]
        predictions = compute_prediction_columns(predictor, torch.from_numpy(np.stack(images)).flatten(1))
        labels = [str(label) for label in predictions["prediction"]]
        text = _join_labels(labels, [character_boxes[i] for i in indices], dot_boxes, character_size)
        confidence = float(np.prod(predictions["confidence"]))
        lines.append(TextLine(text, confidence, downsampling_factor * compute_line_outline(segments)))
    return lines


def _group_components(
    components: ConnectedComponents, character_format: CharacterFormat
) -> tuple[float, list[ComponentGroup]]:
    """Return the estimated character size in pixels, and the components of each character."""
    candidates = np.flatnonzero(~components.is_clutter).tolist()
    indices = [index for index in candidates if not _is_form_box(components, index, character_format)]
    if not indices:
        return 1.0, []
    areas = components.areas[indices]
    character_size = float(np.quantile(components.extents[indices], 0.7, weights=areas, method="inverted_cdf"))

    min_area = 0.4 * components.stroke_widths[components.main_index] ** 2
    groups = [[index] for index in indices if components.areas[index] > min_area]
    groups = _merge_groups(components, groups, character_size, gap_limits=np.zeros(len(groups)))
    if character_format.has_disjoint_strokes:
        boxes = [components.get_bounding_box(group) for group in groups]
        first_indices = [group[0] for group in groups]
        gap_limit_by_index = dict(zip(first_indices, _compute_gap_limits(boxes, character_size), strict=True))
        for _ in range(2):  # three parallel strokes need two passes: two merge first, then the third
            gap_limits = np.array([gap_limit_by_index[group[0]] for group in groups])
            groups = _merge_groups(components, groups, character_size, gap_limits)
    return character_size, groups


def _is_form_box(components: ConnectedComponents, index: int, character_format: CharacterFormat) -> bool:
    """Return whether a component is a frame around one or more characters, and not part of a boxed symbol."""
    start, stop, extent = components.starts[index], components.stops[index], components.extents[index]
    is_enclosed = (components.starts > start).all(1) & (components.stops < stop).all(1)
    enclosed_extents = components.extents[is_enclosed & (components.heights > components.heights[index] / 15)]
    if len(enclosed_extents) == 0 or (character_format.has_boxed_symbols and extent < 3 * enclosed_extents.max()):
        return False
    encloses_multiple_characters = len(enclosed_extents) >= 3 and extent > 3 * enclosed_extents.max()
    return encloses_multiple_characters or components.is_rectilinear(index)


def _merge_groups(
    components: ConnectedComponents, groups: list[ComponentGroup], character_size: float, gap_limits: np.ndarray
) -> list[ComponentGroup]:
    """Merge each group, in order of decreasing extent, into the nearest adjacent character.

    A character is adjacent if it lies above or below the group, or beside it within the group's `gap_limits` entry.
    """
    boxes = [components.get_bounding_box(group) for group in groups]
    merged_groups: list[ComponentGroup] = []
    merged_boxes = np.empty((0, 4))  # left, top, right and bottom of each merged group
    for index in sorted(range(len(groups)), key=lambda index: -boxes[index].extent):
        group, box, gap_limit = groups[index], boxes[index], gap_limits[index]
        left, top, right, bottom = merged_boxes.T
        horizontal_gaps = np.maximum(left, box.left) - np.minimum(right, box.right)  # negative for an overlap
        vertical_gaps = np.maximum(top, box.top) - np.minimum(bottom, box.bottom)
        min_overlaps = 0.4 * np.minimum(right - left, box.right - box.left)
        is_stacked = (-horizontal_gaps > min_overlaps) & (vertical_gaps < MAX_VERTICAL_GAP * character_size)
        is_beside = (horizontal_gaps < gap_limit) & (vertical_gaps < 0) & (gap_limit > 0)

        union_boxes = np.hstack([np.minimum(merged_boxes[:, :2], box[:2]), np.maximum(merged_boxes[:, 2:], box[2:])])
        max_extents = np.maximum(MAX_CHARACTER_EXTENT * character_size, 1.1 * _compute_extents(merged_boxes))
        is_mergeable = (is_stacked | is_beside) & (_compute_extents(union_boxes) <= max_extents)
        if is_mergeable.any():
            nearest_index = np.where(is_mergeable, np.maximum(horizontal_gaps, vertical_gaps), np.inf).argmin()
            merged_groups[nearest_index] = merged_groups[nearest_index] + group
            merged_boxes[nearest_index] = union_boxes[nearest_index]
        else:
            merged_groups.append(group)
            merged_boxes = np.vstack([merged_boxes, box])
    return merged_groups


def _compute_extents(boxes: np.ndarray) -> np.ndarray:
    """Return the longer side of each row of left, top, right and bottom."""
    return (boxes[:, 2:] - boxes[:, :2]).max(1)


def _compute_gap_limits(boxes: list[Box], character_size: float) -> np.ndarray:
    """Return the largest horizontal gap across which each box may merge: less than the typical gap in its row."""
    left, top, right, bottom = np.array(boxes).reshape(-1, 4).T
    gap_limits = np.zeros(len(boxes))
    for index, box in enumerate(boxes):
        is_in_row = (top < box.bottom) & (bottom > box.top)
        gaps = np.sort(left[is_in_row])[1:] - np.sort(right[is_in_row])[:-1]
        if len(gaps):
            gap_limits[index] = min(MAX_HORIZONTAL_GAP * character_size, 0.65 * np.quantile(gaps, 0.85))
    return gap_limits


def _extract_character(
    components: ConnectedComponents, contrast: np.ndarray, group: ComponentGroup, character_format: CharacterFormat
) -> np.ndarray:
    """Return the image of one group, converted to `character_format`."""
    box = components.get_bounding_box(group).expand(2)
    mask = box.crop(components.foreground) & np.isin(box.crop(components.labels), np.add(group, 1))
    return normalize_character(crop_character_mask(mask, box.crop(contrast)), character_format)


def _join_labels(labels: list[str], boxes: list[Box], dot_boxes: list[Box], character_size: float) -> str:
    """Concatenate the labels of one line.

    A dot near the baseline between two characters becomes a decimal point. A space is inserted at each wide gap, or
    between all labels if any label has more than one character.
    """
    has_word_labels = any(len(label) > 1 for label in labels)
    gaps = [current.left - previous.right for previous, current in pairwise(boxes)]
    text = labels[0]
    for label, (previous, current), gap in zip(labels[1:], pairwise(boxes), gaps, strict=True):
        baseline = (previous.bottom + current.bottom) / 2
        dots_in_gap = [dot for dot in dot_boxes if previous.right - 0.1 * character_size < dot.left < current.left]
        if any(abs(dot.bottom - baseline) < 0.25 * character_size for dot in dots_in_gap):
            text += "."
        elif has_word_labels or gap > 1.5 * np.quantile(gaps, 0.5, method="lower") + 0.45 * character_size:
            text += " "
        text += label
    return text
