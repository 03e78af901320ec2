"""A synthetic page: rasterizes text and printed guide lines, and simulates a camera or a scanner."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy.ndimage import gaussian_filter

from bp_torch.characters.ocr.synthetic.random_choice import sample_category
from bp_torch.characters.ocr.synthetic.text_lines import SyntheticLine

GUIDE_PROBABILITIES = {"none": 0.56, "ruled": 0.17, "grid": 0.17, "underline": 0.06, "frame": 0.04}
SECURITY_PATTERN_PROBABILITY = 0.12  # a guilloche background, as on a bank check


class SyntheticPage:
    """A canvas whose page coordinates are in digit heights.

    Args:
        shape: The height and width of the rendered image, in pixels.
        scale: Pixels per digit height.
        origin: The pixel x and y of the page coordinate (0, 0).
        angle: The rotation of the page, in radians.
        rng: The generator for all random choices.
    """

    def __init__(self, shape: tuple[int, int], scale: float, origin: np.ndarray, angle: float, rng: Generator) -> None:
        self.shape = shape
        self.scale = scale
        self.origin = origin
        self.rng = rng
        self.rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        self.stroke_width = max(0.024 * 10 ** rng.beta(1.6, 1.7), 0.4 / scale)
        self.text_layer = np.zeros(shape, np.float32)  # the ink area per pixel, before blurring to the stroke width
        self.guide_layer = np.zeros(shape, np.float32)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Convert (n, 2) page coordinates to pixel coordinates."""
        return self.scale * points @ self.rotation + self.origin

    def draw_line(self, line: SyntheticLine, offset: np.ndarray) -> None:
        """Draw `line` and its form boxes, translated by `offset`."""
        areas = line.glyph.lengths * self.stroke_width + line.glyph.areas
        if line.glyph.areas.any():  # these glyphs have their own stroke width, so they need little blurring
            self.stroke_width = min(self.stroke_width, 0.05)
        self.text_layer += self._splat_points(line.glyph.points + offset, areas)
        if len(line.box_edges):
            self._draw_boxes(line.box_edges + offset[0], offset[1])

    def draw_guides(self, line: SyntheticLine, offset: np.ndarray, line_spacing: float) -> None:
        """Randomly draw ruled lines, a grid, an underline or a frame, aligned with `line` at `offset`."""
        rng = self.rng
        style = sample_category(GUIDE_PROBABILITIES, rng)
        radius = np.hypot(*self.shape) / self.scale + 2  # covers the image at any rotation
        baseline = offset[1] + 1 + rng.choice([rng.uniform(-0.1, 0.3), rng.uniform(-1, 1)], p=[0.7, 0.3])
        segments = []
        if style in ("ruled", "grid"):
            pitch = line_spacing / rng.choice([1, 1, 2, 3]) if style == "grid" else line_spacing
            positions = pitch * np.arange(-int(radius / pitch), int(radius / pitch) + 1)
            segments += [(-radius, y, radius, y) for y in baseline + positions]
            if style == "grid":
                segments += [(x, -radius, x, radius) for x in positions + rng.uniform(0, pitch)]
        elif style != "none" and not len(line.box_edges):
            left = offset[0] - rng.uniform(0.15, 1.5)
            right = offset[0] + line.width + rng.uniform(0.15, 1.5)
            if style == "frame":
                self._draw_boxes(np.array([left, right]), offset[1])
            else:
                segments.append((left, offset[1] + rng.uniform(0.95, 1.3), right, offset[1] + rng.uniform(0.95, 1.3)))
        self._draw_segments(segments, width=rng.uniform(0.012, 0.06), opacity=min(rng.uniform(0.15, 1.2), 1))

    def draw_speckles(self) -> None:
        rng = self.rng
        density = rng.choice([0, 0.15, 1.5], p=[0.6, 0.25, 0.15])  # per squared digit height
        speckle_count = rng.poisson(density * self.text_layer.size / self.scale**2)
        rows, columns = rng.integers(self.shape, size=(speckle_count, 2)).T
        self.text_layer[rows, columns] += rng.uniform(0.1, 0.6, speckle_count) * (self.stroke_width * self.scale) ** 2

    def render_image(self) -> np.ndarray:
        """Return a dark-on-light image in about [0, 1], with random contrast, blur, noise and illumination."""
        rng = self.rng
        stroke_pixels = self.stroke_width * self.scale
        coverage = np.maximum(self._render_strokes(stroke_pixels), self.guide_layer.clip(0, 1))
        if rng.random() < 0.08 and stroke_pixels > 0.9:  # a downsampled 1-bit scan
            noisy_coverage = coverage + rng.uniform(0, 0.15) * rng.standard_normal(self.shape, np.float32)
            return 1 - gaussian_filter((noisy_coverage > 0.4).astype(np.float32), 0.45)
        if rng.random() < SECURITY_PATTERN_PROBABILITY:
            coverage = np.maximum(coverage, rng.uniform(0.1, 0.38) * self._generate_security_pattern())

        contrast = rng.choice([rng.uniform(0.5, 1), 10 ** rng.uniform(-1.2, -0.3)], p=[0.65, 0.35])
        image = 1 - contrast * coverage
        if rng.random() < 0.45:  # defocus, or a low-resolution source
            image = gaussian_filter(image, rng.uniform(0.3, 1.15) * np.clip(self.scale / 20, 0.7, 1))
        if rng.random() < 0.25:  # a digitally created image has no noise or shading
            return image
        white_noise = rng.standard_normal(self.shape, np.float32)
        noise = white_noise + rng.uniform(0, 1) * self._generate_smooth_noise(rng.uniform(2, 6))
        noise_std = contrast * min(rng.exponential(0.025), 0.09)
        return (image + noise_std * noise) * self._generate_illumination()

    def _render_strokes(self, stroke_pixels: float) -> np.ndarray:
        """Blur the text layer to strokes `stroke_pixels` wide, and return their coverage in [0, 1]."""
        rng = self.rng
        coverage = gaussian_filter(self.text_layer, max(0.3 * stroke_pixels, 0.35, self.scale / 55))
        if stroke_pixels > 1.6:  # sharpen the edges of wide strokes
            coverage = (coverage - 0.5) * stroke_pixels / 1.6 + 0.5
        coverage = (coverage / min(stroke_pixels, 1)).clip(0, 1)
        if rng.random() < 0.5:  # varying pen pressure
            pressure = 1 + rng.uniform(0, 0.3) * self._generate_smooth_noise(self.scale * rng.uniform(0.15, 0.6))
            coverage *= pressure.clip(0.25, 1)
        return coverage

    def _generate_smooth_noise(self, correlation_length: float) -> np.ndarray:
        """Return a smooth random field of about unit amplitude. `correlation_length` is in pixels."""
        height, width = self.shape
        coarse_shape = (int(height / correlation_length) + 2, int(width / correlation_length) + 2)
        coarse_noise = self.rng.standard_normal(coarse_shape, np.float32)
        return np.asarray(Image.fromarray(coarse_noise).resize((width, height), Image.Resampling.BICUBIC))

    def _generate_illumination(self) -> np.ndarray:
        """Return a non-uniform illumination field, which occasionally includes the edge of a shadow."""
        rng = self.rng
        brightness = rng.uniform(0.45, 1)
        variation = rng.uniform(0, 0.08) * self._generate_smooth_noise(self.scale * rng.uniform(2, 8))
        illumination = brightness * (1 + variation)
        if rng.random() < 0.15:
            shadow = np.tanh(self._generate_smooth_noise(self.scale * 8) * rng.uniform(1, 25))
            illumination = illumination * (1 - rng.uniform(0.05, 0.25) * (1 + shadow))
        return illumination

    def _generate_security_pattern(self) -> np.ndarray:
        """Return two superimposed layers of thin curved lines."""
        rng = self.rng
        layers = []
        for _ in range(2):
            correlation_length = self.scale * rng.uniform(1.5, 4)
            noise = self._generate_smooth_noise(correlation_length)
            phase = noise * correlation_length / self.scale * rng.uniform(6, 20)
            layers.append(np.cos(phase).clip(0, 1) ** 4)
        return np.maximum(*layers)

    def _draw_boxes(self, box_edges: np.ndarray, text_top: float) -> None:
        """Draw joined boxes, separate boxes, or a comb field (a baseline with short dividers)."""
        rng = self.rng
        top = text_top - rng.uniform(0.08, 0.7)
        bottom = text_top + 1 + rng.uniform(0.05, 0.65)
        style = rng.choice(["joined", "separate", "comb"], p=[0.65, 0.23, 0.12])
        if style == "comb":
            bottom = text_top + 1 + rng.uniform(0.05, 0.25)
            top = bottom - 0.45
        half_gap = rng.uniform(0.04, 0.13) if style == "separate" else 0
        lefts, rights = box_edges[:-1] + half_gap, box_edges[1:] - half_gap
        segments = []
        for left, right in zip(lefts, rights, strict=True):
            segments.append((left, bottom, right, bottom))
            if style != "comb":
                segments.append((left, top, right, top))
        segments += [(x, top, x, bottom) for x in np.union1d(lefts, rights)]
        width = rng.uniform(0.03, 0.11)
        opacity = float(rng.choice([1, rng.uniform(0.3, 1)]))
        self._draw_segments(segments, width, opacity)

    def _draw_segments(self, segments: Sequence[tuple[float, ...]], width: float, opacity: float) -> None:
        """Draw straight (x0, y0, x1, y1) segments on the guide layer."""
        if not segments:
            return
        points, areas = [], []
        for x0, y0, x1, y1 in segments:
            length = np.hypot(x1 - x0, y1 - y0)
            point_count = int(length * self.scale) + 2
            fractions = np.linspace(0, 1, point_count)[:, None]
            points.append([x0, y0] + fractions * [x1 - x0, y1 - y0])
            areas.append(np.full(point_count, length * width / point_count))
        coverage = self._splat_points(np.concatenate(points), np.concatenate(areas))
        self.guide_layer += opacity * gaussian_filter(coverage, max(0.3 * width * self.scale, 0.3)).clip(0, 1)

    def _splat_points(self, points: np.ndarray, areas: np.ndarray) -> np.ndarray:
        """Return an image in which each point's area is distributed bilinearly over its four nearest pixels."""
        height, width = self.shape
        padded_height, padded_width = height + 2, width + 2
        x, y = self.to_pixels(points).T + 0.5  # coordinates in an image padded by one pixel
        is_inside = (x >= 0) & (x < width + 1) & (y >= 0) & (y < height + 1)
        dx, column = np.modf(x[is_inside])
        dy, row = np.modf(y[is_inside])
        top_left = (row * padded_width + column).astype(int)
        indices = np.concatenate([top_left, top_left + 1, top_left + padded_width, top_left + padded_width + 1])
        weights = np.stack([(1 - dx) * (1 - dy), dx * (1 - dy), (1 - dx) * dy, dx * dy])
        pixel_areas = (weights * areas[is_inside] * self.scale**2).ravel()
        padded = np.bincount(indices, pixel_areas, minlength=padded_height * padded_width)
        return padded.reshape(padded_height, padded_width)[1:-1, 1:-1].astype(np.float32)
