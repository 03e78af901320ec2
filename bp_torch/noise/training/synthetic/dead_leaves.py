"""The dead-leaves model: occluding shapes (leaves) of all sizes, which reproduce the statistics of natural images."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

MIN_LEAF_COUNT = 30
MAX_LEAF_COUNT = 160


def generate_dead_leaves(size: int, photos: Sequence[np.ndarray], rng: Generator) -> np.ndarray:
    """Generate a (size, size) uint8 image, with leaf textures from `photos`."""
    canvas_size = 2 * size  # supersampled, to antialias the edges
    canvas = _generate_texture(canvas_size, photos, rng)
    for side in _sample_leaf_sides(canvas_size, rng):
        leaf_mask = _generate_leaf_mask(side, rng)
        left, top = rng.integers(-side // 2, canvas_size - side // 2, size=2).tolist()
        canvas.paste(_generate_texture(side, photos, rng), (left, top), mask=leaf_mask)
    canvas = canvas.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.5)))
    return np.asarray(canvas.resize((size, size), Image.Resampling.LANCZOS))


def _sample_leaf_sides(canvas_size: int, rng: Generator) -> list[int]:
    """Sample sizes from a power law, in descending order so that large leaves do not occlude small ones."""
    min_side = rng.uniform(12, 40)
    sides = min_side / rng.random(MAX_LEAF_COUNT) ** 0.8
    sides = np.minimum(sides, canvas_size).astype(int)
    leaf_count = rng.integers(MIN_LEAF_COUNT, MAX_LEAF_COUNT)
    return sorted(sides.tolist(), reverse=True)[:leaf_count]


def _generate_leaf_mask(side: int, rng: Generator) -> Image.Image:
    """Generate the mask of one leaf: a rotated ellipse, rectangle, polygon or line."""
    leaf_mask = Image.new("L", (side, side))
    draw = ImageDraw.Draw(leaf_mask)
    selector = rng.random()
    if selector < 0.35:
        top = side * rng.uniform(0, 0.7)
        draw.ellipse((0, top, side - 1, side - 1), fill=255)
    elif selector < 0.6:
        top = side * rng.uniform(0.15, 0.8)
        draw.rectangle((side // 6, top, side * 0.85, side * 0.85), fill=255)
    elif selector < 0.85:
        vertex_count = rng.integers(3, 6)
        draw.polygon(rng.uniform(0, side, size=2 * vertex_count).tolist(), fill=255)
    else:
        endpoints = rng.uniform(0, side, size=4).tolist()
        draw.line(endpoints, fill=255, width=int(rng.integers(1, 8)))

    small_angle = rng.normal(0, 5)
    uniform_angle = rng.uniform(0, 360)
    return leaf_mask.rotate(float(rng.choice([0, small_angle, uniform_angle])))


def _generate_texture(side: int, photos: Sequence[np.ndarray], rng: Generator) -> Image.Image:
    """Generate a square with a linear gradient, optionally plus a grating or a patch of a photograph."""
    ramp = np.linspace(-1, 1, side)
    base_intensity = rng.uniform(10, 245)
    horizontal_gradient = rng.normal(0, 12) * ramp
    vertical_gradient = rng.normal(0, 12) * ramp[:, None]
    intensities = base_intensity + horizontal_gradient + vertical_gradient

    selector = rng.random()
    photo = photos[int(rng.integers(len(photos)))]
    if selector < 0.2 and side > 40:
        amplitude = rng.uniform(8, 60)
        intensities += amplitude * _generate_grating(side, rng)
    elif selector < 0.6 and side <= min(photo.shape):
        height, width = photo.shape
        top = rng.integers(height - side + 1)
        left = rng.integers(width - side + 1)
        patch = photo[top : top + side, left : left + side]
        contrast = rng.uniform(0.2, 1)
        intensities += contrast * (patch - patch.mean())
    return Image.fromarray(intensities.clip(0, 255).astype(np.uint8))


def _generate_grating(side: int, rng: Generator) -> np.ndarray:
    """Generate a slightly curved sinusoidal grating in [−1, 1], like the stripes of cloth or a fence."""
    angle = rng.uniform(0, np.pi)
    curvature = rng.normal(0, 0.15) / side
    period = np.exp(rng.uniform(np.log(6), np.log(30)))  # in pixels

    y, x = np.ogrid[:side, :side]
    rotated_x = x * np.cos(angle) + y * np.sin(angle)
    rotated_y = y * np.cos(angle) - x * np.sin(angle)
    return np.sin(2 * np.pi * (rotated_x + curvature * rotated_y**2) / period)
