"""Layout analysis: group detections into text lines in reading order, and extract rectified line images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from bp_torch.characters.ocr.detection import Detection
from bp_torch.characters.ocr.line_image import DIGIT_HEIGHT, FRAME_WIDTH, LINE_HEIGHT, normalize_line_image
from bp_torch.characters.ocr.pyramid import ImagePyramid

MAX_SKEW_SLOPE = 0.7  # 35°
MAX_HEIGHT_RATIO = 2.2  # between adjacent characters of a line
MIN_ISOLATED_HEIGHT = 12  # pixels; a smaller isolated detection is as likely to be a speckle as a character

# These distances are relative to the character height.
MAX_VERTICAL_OFFSET = 0.6  # between adjacent characters of a line
MAX_HORIZONTAL_GAP = 3.5  # a wider gap splits a line into segments, which are recognized separately
SEGMENT_MARGIN = 1.7  # beyond the first and last centers; includes a minus sign or an undetected character


@dataclass
class LineSegment:
    """A run of closely spaced characters, ordered from left to right, in deskewed coordinates."""

    detections: list[Detection]
    rotation: np.ndarray  # (2, 2): maps deskewed row vectors to image coordinates

    @cached_property
    def height(self) -> float:
        """The estimated digit height. The mean is weighted by height to discount small zeros and letters."""
        heights = np.array([detection.height for detection in self.detections])
        scores = np.array([detection.score for detection in self.detections])
        return float(np.average(heights, weights=scores * heights))

    @property
    def score(self) -> float:
        return float(max(detection.score for detection in self.detections))

    @property
    def contrast(self) -> float:
        return max(detection.contrast for detection in self.detections)

    @property
    def saliency(self) -> float:
        """A ranking key that increases with the count, height, contrast and score of the characters."""
        return self.height * sum(detection.contrast * detection.score**4 for detection in self.detections)

    @property
    def is_light(self) -> bool:
        """Whether the text is lighter than its background, by a score-weighted majority."""
        return sum(detection.score * (1 if detection.is_light else -1) for detection in self.detections) > 0

    @property
    def centers(self) -> np.ndarray:
        """The (N, 2) x and y coordinates of the characters."""
        return np.array([(detection.x, detection.y) for detection in self.detections])

    def interpolate_centerline(self, x: np.ndarray) -> np.ndarray:
        """Return the y coordinates at `x` of a Gaussian-smoothed curve through the character centers."""
        center_x, center_y = self.centers.T
        kernel = np.exp(-(((center_x[:, None] - center_x) / (1.2 * self.height)) ** 2) / 2)
        return np.interp(x, center_x, kernel @ center_y / kernel.sum(1))

    def extract_image(self, pyramid: ImagePyramid, scale: float = 1.0) -> np.ndarray:
        """Return the rectified and normalized input of the recognizer, with digits `scale` × `DIGIT_HEIGHT` tall."""
        pixel_size = self.height / DIGIT_HEIGHT / scale
        intensities, valid_mask = pyramid.sample_points(*self._build_sampling_grid(pixel_size), spacing=pixel_size / 2)
        intensities = intensities.reshape(LINE_HEIGHT, 2, -1, 2).mean((1, 3))
        valid_mask = valid_mask.reshape(LINE_HEIGHT, 2, -1, 2).max((1, 3))
        return normalize_line_image(1 - intensities if self.is_light else intensities, valid_mask)

    def _build_sampling_grid(self, pixel_size: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the x and y image coordinates of a 2× supersampled line image, each of shape (rows, columns)."""
        left = self.detections[0].x - SEGMENT_MARGIN * self.height
        right = self.detections[-1].x + SEGMENT_MARGIN * self.height
        frame_count = round((right - left) / pixel_size / FRAME_WIDTH)
        x = left + pixel_size * (np.arange(2 * FRAME_WIDTH * frame_count) + 0.5) / 2
        y = self.interpolate_centerline(x) + pixel_size * (np.arange(-LINE_HEIGHT, LINE_HEIGHT)[:, None] + 0.5) / 2
        cos, sin = self.rotation[0]
        return cos * x - sin * y, sin * x + cos * y


def find_lines(detections: list[Detection]) -> list[list[LineSegment]]:
    """Return the text lines from top to bottom, each as its segments from left to right."""
    angle = _estimate_skew_angle(detections)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    deskewed = []
    for detection in detections:
        x, y = rotation @ (detection.x, detection.y)
        deskewed.append(detection._replace(x=x, y=y))

    segments = [LineSegment(chain, rotation) for chain in _link_detections(sorted(deskewed))]
    segments = _remove_noise_segments(_suppress_overlaps(segments))
    lines: list[list[LineSegment]] = []
    for segment in sorted(segments, key=lambda segment: segment.detections[0].x):
        offsets = [_compute_vertical_offset(line[-1].detections, segment.detections[0]) for line in lines]
        if lines and min(offsets) < MAX_VERTICAL_OFFSET:
            lines[int(np.argmin(offsets))].append(segment)
        else:
            lines.append([segment])
    return sorted(lines, key=_compute_mean_y)


def compute_line_outline(segments: list[LineSegment]) -> np.ndarray:
    """Return a (vertices, 2) polygon around a line in image coordinates, clockwise from its top left corner."""
    top_edges, bottom_edges = [], []
    for segment in segments:
        left = segment.detections[0].x - 0.8 * segment.height
        right = segment.detections[-1].x + 0.8 * segment.height
        x = np.linspace(left, right, len(segment.detections) + 2)
        y = segment.interpolate_centerline(x)
        top_edges.append(np.column_stack([x, y - 0.75 * segment.height]))
        bottom_edges.append(np.column_stack([x, y + 0.75 * segment.height]))
    polygon = np.concatenate([np.concatenate(top_edges), np.concatenate(bottom_edges)[::-1]])
    return polygon @ segments[0].rotation


def _compute_mean_y(line: list[LineSegment]) -> float:
    return float(np.mean([detection.y for segment in line for detection in segment.detections]))


def _estimate_skew_angle(detections: list[Detection]) -> float:
    """Estimate the page rotation in radians from the displacement of each character's right neighbor.

    The estimate is regularized toward 0, more strongly if there are few characters.
    """
    if len(detections) < 2:
        return 0.0
    points = np.array([(detection.x, detection.y, detection.height) for detection in detections])
    centers = points[:, :2]
    _, neighbor_indices = KDTree(centers).query(centers, k=min(9, len(points)))
    displacements = []
    for (x, y, height), neighbors in zip(points, points[neighbor_indices], strict=True):
        for neighbor_x, neighbor_y, neighbor_height in neighbors:  # sorted by distance
            dx, dy = neighbor_x - x, neighbor_y - y
            is_right_neighbor = 0.3 * height < dx < MAX_HORIZONTAL_GAP * height and abs(dy) < MAX_SKEW_SLOPE * dx
            if is_right_neighbor and 0.6 < neighbor_height / height < 1.7:
                displacements.append((dx / height, dy / height))
                break
    if not displacements:
        return 0.0
    x_displacements, y_displacements = np.array(displacements).T
    slopes = y_displacements / x_displacements
    is_inlier = np.abs(slopes - np.median(slopes)) <= 0.4
    return float(np.arctan2(y_displacements[is_inlier].sum(), x_displacements[is_inlier].sum() + 1))


def _link_detections(detections: list[Detection]) -> list[list[Detection]]:
    """Link detections, sorted by x, into chains. Each joins the active chain with the smallest vertical offset."""
    finished_chains: list[list[Detection]] = []
    active_chains: list[list[Detection]] = []
    for detection in detections:
        finished_chains += [chain for chain in active_chains if _exceeds_max_gap(chain, detection)]
        active_chains = [chain for chain in active_chains if not _exceeds_max_gap(chain, detection)]
        offsets = [_compute_vertical_offset(chain, detection) for chain in active_chains]
        if active_chains and min(offsets) < MAX_VERTICAL_OFFSET:
            active_chains[int(np.argmin(offsets))].append(detection)
        else:
            active_chains.append([detection])
    return finished_chains + active_chains


def _exceeds_max_gap(chain: list[Detection], detection: Detection) -> bool:
    return detection.x - chain[-1].x > MAX_HORIZONTAL_GAP * max(previous.height for previous in chain[-3:])


def _compute_vertical_offset(chain: list[Detection], detection: Detection) -> float:
    """Return the offset of `detection` from the end of `chain` in character heights, or inf if their heights differ."""
    tail = chain[-3:]
    mean_y = sum(previous.y for previous in tail) / len(tail)
    mean_height = sum(previous.height for previous in tail) / len(tail)
    if not 1 / MAX_HEIGHT_RATIO < detection.height / mean_height < MAX_HEIGHT_RATIO:
        return np.inf
    return abs(detection.y - mean_y) / max(mean_height, detection.height)


def _remove_noise_segments(segments: list[LineSegment]) -> list[LineSegment]:
    """Drop each segment that meets two of three criteria: low contrast, speckle size, and at most two characters."""
    if not segments:
        return []
    main_segment = max(segments, key=lambda segment: segment.saliency)
    retained = []
    for segment in segments:
        is_uncertain = segment.height < MIN_ISOLATED_HEIGHT or segment.score < 0.95
        has_low_contrast = bool(segment.contrast < 0.3 * main_segment.contrast)
        is_speckle = bool(segment.height < 0.4 * main_segment.height and is_uncertain)
        is_short = len(segment.detections) <= 2
        if [has_low_contrast, is_speckle, is_short].count(True) < 2:
            retained.append(segment)
    return retained


def _suppress_overlaps(segments: list[LineSegment]) -> list[LineSegment]:
    """Keep the more salient of any two overlapping segments.

    Overlaps arise when part of a large character is detected as a small one, or vice versa.
    """
    retained: list[LineSegment] = []
    min_corners, max_corners = np.empty((0, 2)), np.empty((0, 2))  # the bounding boxes of `retained`
    for segment in sorted(segments, key=lambda segment: segment.saliency, reverse=True):
        centers = segment.centers
        min_corner, max_corner = centers.min(0) - segment.height, centers.max(0) + segment.height
        intersecting_indices = np.flatnonzero((min_corners < max_corner).all(1) & (max_corners > min_corner).all(1))
        if not any(_is_overlapping(segment, retained[index]) for index in intersecting_indices):
            retained.append(segment)
            min_corners, max_corners = np.vstack([min_corners, min_corner]), np.vstack([max_corners, max_corner])
    return retained


def _is_overlapping(segment: LineSegment, other: LineSegment) -> bool:
    """Return whether most of the centers of `segment` lie on the centerline of `other`."""
    tolerance = 0.6 * max(segment.height, other.height)
    x, y = segment.centers.T
    is_in_x_range = (x > other.detections[0].x - tolerance) & (x < other.detections[-1].x + tolerance)
    if is_in_x_range.mean() <= 0.5:
        return False
    is_on_centerline = np.abs(y - other.interpolate_centerline(x)) < tolerance
    return is_on_centerline[is_in_x_range].mean() > 0.5
