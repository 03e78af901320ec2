"""Multi-scale character detection: run the detector on an image pyramid, and merge its overlapping candidates."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch.nn.functional import pad

from bp_torch.characters.ocr.detector import (
    ANCHOR_HEIGHT,
    CELL_SIZE,
    MAX_CHARACTER_HEIGHT,
    MIN_CHARACTER_HEIGHT,
    TextDetector,
    normalize_local_contrast,
)
from bp_torch.characters.ocr.pyramid import ImagePyramid
from bp_torch.devices import disable_autocast

SCORE_THRESHOLD = 0.4
FALLBACK_THRESHOLD = 0.05  # if nothing reaches SCORE_THRESHOLD, the best candidate above this probability is used
MIN_CONTRAST = 0.04  # a lower contrast is paper texture or a JPEG artifact
HIGH_SCORE_THRESHOLD = 0.9
MAX_ENCLOSED_COUNT = 3  # a detection may enclose this many high-scoring detections of under a third of its height
PADDING = 16  # pixels of zeros around each level, matching the tight crops in the training data

X_COLUMN, Y_COLUMN, HEIGHT_COLUMN, SCORE_COLUMN, POLARITY_COLUMN = range(5)  # the layout of a candidate array


class Detection(NamedTuple):
    """One detected character, in the pixel coordinates of the input image."""

    x: float  # of its center
    y: float
    height: float
    score: float = 1.0  # the detector's probability, reduced near the limits of its height range
    is_light: bool = False  # whether it is lighter than its background
    contrast: float = 1.0  # the intensity range of its pixels
    source_index: int = 0  # lets the caller identify the detection after `find_lines` has reordered it


@torch.inference_mode()
@disable_autocast()
def detect_characters(detector: TextDetector, pyramid: ImagePyramid) -> list[Detection]:
    """Return one detection per character. Each cell near its center yields a candidate, at one or two levels."""
    candidates = np.concatenate([_compute_candidates(detector, pyramid, level) for level in pyramid.levels])
    detections = _suppress_non_maxima(candidates[candidates[:, SCORE_COLUMN] >= SCORE_THRESHOLD])
    detections = _filter_by_contrast(_remove_text_blocks(detections), pyramid)
    if detections:
        return detections
    return _filter_by_contrast(_suppress_non_maxima(candidates), pyramid)[:1]


def _compute_candidates(detector: TextDetector, pyramid: ImagePyramid, level: np.ndarray) -> np.ndarray:
    """Return the (N, 5) candidates of one pyramid level, in input image coordinates."""
    device = next(detector.parameters()).device
    image = torch.from_numpy(normalize_local_contrast(level)).to(device)
    batch = pad(image, (PADDING,) * 4)[None, None].contiguous(memory_format=torch.channels_last)
    logits, x_offsets, y_offsets, log_heights, polarity_logits = (output[0].cpu().numpy() for output in detector(batch))

    probabilities = 1 / (1 + np.exp(-logits.clip(-20, 20)))
    heights = ANCHOR_HEIGHT * np.exp(log_heights.clip(-2, 2))
    is_finest_level = level is pyramid.levels[0]
    is_in_range = ((heights >= MIN_CHARACTER_HEIGHT) | is_finest_level) & (heights <= 1.1 * MAX_CHARACTER_HEIGHT)
    rows, columns = np.nonzero((probabilities >= FALLBACK_THRESHOLD) & is_in_range)
    cells = (rows, columns)

    x_scale, y_scale = pyramid.get_scale(level)
    center_x = (CELL_SIZE * (columns + x_offsets[cells]) + 0.5 - PADDING) / x_scale
    center_y = (CELL_SIZE * (rows + y_offsets[cells]) + 0.5 - PADDING) / y_scale
    # Near the limits of the height range, the adjacent level is more accurate, so the score is reduced.
    is_near_limit = (heights[cells] < 1.15 * MIN_CHARACTER_HEIGHT) | (heights[cells] > 0.9 * MAX_CHARACTER_HEIGHT)
    scores = probabilities[cells] * np.where(is_near_limit, 0.8, 1)
    return np.column_stack([center_x, center_y, heights[cells] / y_scale, scores, polarity_logits[cells]])


def _filter_by_contrast(detections: list[Detection], pyramid: ImagePyramid) -> list[Detection]:
    """Set the `contrast` of each detection, and drop those below `MIN_CONTRAST`."""
    retained = []
    for detection in detections:
        contrast = pyramid.measure_contrast(detection.x, detection.y, radius=0.55 * detection.height)
        if contrast >= MIN_CONTRAST:
            retained.append(detection._replace(contrast=contrast))
    return retained


def _suppress_non_maxima(candidates: np.ndarray) -> list[Detection]:
    """Apply non-maximum suppression, replacing each maximum by the weighted mean of the candidates it suppresses."""
    centers = candidates[:, [X_COLUMN, Y_COLUMN]]
    heights, scores = candidates[:, HEIGHT_COLUMN], candidates[:, SCORE_COLUMN]
    tree = KDTree(centers)
    is_suppressed = np.zeros(len(candidates), bool)
    detections = []
    for index in np.argsort(-scores):
        if is_suppressed[index]:
            continue
        neighbors = np.array(tree.query_ball_point(centers[index], 0.28 * heights[index]))
        has_similar_height = np.abs(np.log(heights[neighbors] / heights[index])) < 0.35
        cluster = neighbors[~is_suppressed[neighbors] & has_similar_height]
        is_suppressed[cluster] = True
        mean = np.average(candidates[cluster], axis=0, weights=scores[cluster] ** 2)
        is_light = candidates[cluster, POLARITY_COLUMN].sum() > 0
        detections.append(Detection(mean[X_COLUMN], mean[Y_COLUMN], mean[HEIGHT_COLUMN], scores[index], is_light))
    return detections


def _remove_text_blocks(detections: list[Detection]) -> list[Detection]:
    """Drop detections that enclose many small characters: at a coarse level, a text block resembles one character."""
    high_scoring = [detection for detection in detections if detection.score >= HIGH_SCORE_THRESHOLD]
    tree = KDTree(np.array([(detection.x, detection.y) for detection in high_scoring]).reshape(-1, 2))
    heights = np.array([detection.height for detection in high_scoring])
    retained = []
    for detection in detections:
        enclosed_indices = tree.query_ball_point((detection.x, detection.y), detection.height / 2)
        if (heights[enclosed_indices] < detection.height / 3).sum() <= MAX_ENCLOSED_COUNT:
            retained.append(detection)
    return retained
