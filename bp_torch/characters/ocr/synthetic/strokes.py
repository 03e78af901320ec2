"""Synthetic handwriting: cubic splines through the randomly perturbed control points in `strokes.txt`."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.interpolate import CubicSpline

POINTS_PER_SPLINE_INTERVAL = 20  # samples between consecutive control points
MIN_POINTS_PER_SPLINE = 60  # applies to splines with few control points, such as a straight line

type Stroke = list[np.ndarray]  # the (n, 2) control points of each smooth piece between corners
type Template = list[Stroke]  # one way to write a character


class Glyph(NamedTuple):
    """A character as a weighted point cloud. x starts at 0, and y is 0 at the top of a digit and 1 at the baseline."""

    points: np.ndarray  # (n, 2)
    lengths: np.ndarray  # (n,): the stroke length that each point represents, for a centerline
    areas: np.ndarray  # (n,): the area that each point represents, for a shape with its own stroke width


@cache
def load_stroke_templates() -> dict[str, list[Template]]:
    """Return the templates of each character."""
    templates: dict[str, list[Template]] = {}
    for line in Path(__file__).with_name("strokes.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            character, strokes = line.split(maxsplit=1)
            templates.setdefault(character, []).append([_parse_stroke(stroke) for stroke in strokes.split("|")])
    return templates


def _parse_stroke(text: str) -> Stroke:
    pieces: Stroke = []
    for piece_text in text.split(";"):
        points = np.array([point.split(",") for point in piece_text.split()], float) / 10
        if pieces:  # a piece starts at the corner where the previous one ends
            points = np.vstack([pieces[-1][-1], points])
        pieces.append(points)
    return pieces


def generate_stroke_glyph(character: str, rng: Generator) -> Glyph:
    """Return a glyph from a random template of `character`, with jitter added to its control points."""
    templates = load_stroke_templates()[character]
    jitter_std = rng.uniform(0.01, 0.04) * (0.3 if character in ".:" else 1)
    curves: list[np.ndarray] = []
    for stroke in templates[rng.integers(len(templates))]:
        stroke_offset = rng.normal(0, 0.6 * jitter_std, 2)
        for piece_index, piece in enumerate(stroke):
            control_points = piece + stroke_offset + rng.normal(0, jitter_std, piece.shape)
            if piece_index > 0:
                control_points[0] = curves[-1][-1]
            curves.append(interpolate_spline(control_points))
    return convert_curves_to_glyph(curves)


def generate_scribble(rng: Generator) -> Glyph:
    """Return random strokes as a negative example. A few resemble digits, which slightly lowers digit confidences."""
    selector = rng.random()
    if selector < 0.15:  # a random walk with drift
        steps = rng.normal(0, 1, (rng.integers(12, 50), 2))
        drift = rng.normal(0, 0.5, 2)
        strokes = [np.cumsum(steps + drift, axis=0)]
    elif selector < 0.25:  # a zigzag
        y = rng.random(rng.integers(6, 20))
        strokes = [np.column_stack([np.linspace(0, 1, len(y)), y])]
    elif selector < 0.45:  # several short strokes
        strokes = [rng.random((rng.integers(2, 6), 2)) for _ in range(rng.integers(2, 5))]
    else:  # one long stroke through uniformly random points
        point_count_limit = rng.choice([10, 20])
        strokes = [rng.random((rng.integers(5, point_count_limit), 2))]
    curves = [interpolate_spline(stroke) for stroke in strokes]
    points = np.concatenate(curves)
    aspect_ratio = rng.uniform(0.6, 1.6)
    unit_size = np.ptp(points, axis=0) / [aspect_ratio, 1]
    return convert_curves_to_glyph([(curve - points.min(0)) / unit_size for curve in curves])


def convert_curves_to_glyph(curves: list[np.ndarray]) -> Glyph:
    """Represent each segment of the (n, 2) polylines by its midpoint and length."""
    midpoints = np.concatenate([(curve[1:] + curve[:-1]) / 2 for curve in curves])
    deltas = np.concatenate([curve[1:] - curve[:-1] for curve in curves])
    return Glyph(midpoints, np.hypot(*deltas.T), np.zeros(len(midpoints)))


def interpolate_spline(control_points: np.ndarray) -> np.ndarray:
    """Return dense samples of the natural cubic spline through `control_points`."""
    return _compute_spline_weights(len(control_points)) @ control_points


@cache
def _compute_spline_weights(point_count: int) -> np.ndarray:
    sample_count = max(POINTS_PER_SPLINE_INTERVAL * (point_count - 1), MIN_POINTS_PER_SPLINE)
    parameters = np.linspace(0, point_count - 1, sample_count)
    return CubicSpline(np.arange(point_count), np.eye(point_count), bc_type="natural")(parameters)
