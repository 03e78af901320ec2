"""Generate synthetic training samples, with targets, for the text recognizer and the text detector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image

from bp_torch.characters.ocr.detector import (
    ANCHOR_HEIGHT,
    CELL_SIZE,
    MAX_CHARACTER_HEIGHT,
    MIN_CHARACTER_HEIGHT,
    normalize_local_contrast,
)
from bp_torch.characters.ocr.line_image import DIGIT_HEIGHT, LINE_HEIGHT, normalize_line_image
from bp_torch.characters.ocr.synthetic.glyph_sources import GlyphSources
from bp_torch.characters.ocr.synthetic.page import SyntheticPage
from bp_torch.characters.ocr.synthetic.random_choice import sample_item
from bp_torch.characters.ocr.synthetic.text_lines import NO_BOX_EDGES, generate_line, generate_non_digit_line
from bp_torch.io.images import apply_jpeg_compression

DETECTOR_SAMPLE_SIZE = 128  # pixels per side
SKIMAGE_PHOTO_NAMES = ("astronaut", "brick", "camera", "chelsea", "coffee", "grass", "gravel", "rocket")


class RecognizerSample(NamedTuple):
    image: np.ndarray  # (LINE_HEIGHT, width)
    text: str


class DetectorSample(NamedTuple):
    image: np.ndarray  # (DETECTOR_SAMPLE_SIZE, DETECTOR_SAMPLE_SIZE)
    targets: np.ndarray  # (7, cell rows, cell columns); see `_build_detector_targets`


def load_background_images() -> list[Image.Image]:
    """Return grayscale scikit-image photographs to use as non-text backgrounds. They are CC0 or public domain."""
    import skimage.data

    return [Image.fromarray(getattr(skimage.data, name)()).convert("L") for name in SKIMAGE_PHOTO_NAMES]


def generate_recognizer_sample(
    sources: GlyphSources, photos: Sequence[Image.Image], width: int, rng: Generator, letters: str = ""
) -> RecognizerSample:
    """Return a line image as detection would extract it: with scale and position errors, and surrounding clutter."""
    shape = (LINE_HEIGHT, width)
    if rng.random() < 0.06:
        return RecognizerSample(normalize_line_image(*_generate_negative_image(photos, shape, rng)), "")

    scale = DIGIT_HEIGHT * np.exp(np.clip(rng.normal(0, 0.1), -0.25, 0.22))
    page_width = width / scale  # in digit heights
    if width < 3 * DIGIT_HEIGHT and rng.random() < 0.17:  # isolated digits have narrow images, so negatives must too
        line = generate_non_digit_line(sources, rng)
    else:
        line = generate_line(sources, page_width - rng.uniform(0.5, rng.choice([1.5, 1.5, 3.5])), rng, letters)
    left_margin = (page_width - line.width) * rng.uniform(0.25, 0.75)
    origin = np.array([width / 2, LINE_HEIGHT / 2 + rng.normal(0, 1.2)])
    angle = rng.normal(0, 0.12) * scale / width * 2
    page = SyntheticPage(shape, scale, origin, angle, rng)
    center_y = line.centers[:, 1].mean() if len(line.centers) else 0.5
    offset = np.array([left_margin - page_width / 2, -center_y])
    is_blank = rng.random() < 0.02
    if not is_blank:
        page.draw_line(line, offset)

    line_spacing = rng.uniform(1.25, 2.6)
    for direction in (-1, 1):  # closely spaced lines above and below extend into the image
        if line_spacing < 1.55 and rng.random() < 0.5:
            adjacent_line = generate_line(sources, page_width, rng)._replace(box_edges=NO_BOX_EDGES)
            page.draw_line(adjacent_line, np.array([-page_width / 2, offset[1] + direction * line_spacing]))
    page.draw_guides(line, offset, line_spacing)
    page.draw_speckles()
    image = page.render_image()

    valid_mask = np.ones(shape, bool)
    if rng.random() < (0.45 if len(line.text) == 1 else 0.2):
        valid_mask = _simulate_tight_crop(image, page.to_pixels(line.glyph.points + offset), scale, rng)
    return RecognizerSample(normalize_line_image(image, valid_mask), "" if is_blank else line.text)


def generate_detector_sample(sources: GlyphSources, photos: Sequence[Image.Image], rng: Generator) -> DetectorSample:
    """Return a normalized crop of a synthetic page, or of a photograph without text, with its per-cell targets."""
    shape = (DETECTOR_SAMPLE_SIZE, DETECTOR_SAMPLE_SIZE)
    if rng.random() < 0.28:
        image = _normalize_valid_region(*_generate_negative_image(photos, shape, rng))
        return DetectorSample(image, _build_detector_targets(np.empty((0, 3)), is_light=False))

    # Characters outside the detector's height range are negatives, which another pyramid level detects.
    height_ranges = [
        (MIN_CHARACTER_HEIGHT, MAX_CHARACTER_HEIGHT),
        (3, MIN_CHARACTER_HEIGHT),
        (MAX_CHARACTER_HEIGHT, 110),
    ]
    min_height, max_height = height_ranges[rng.choice(3, p=[0.6, 0.14, 0.26])]
    scale = np.exp(rng.uniform(np.log(min_height), np.log(max_height)))
    angle = rng.normal(0, rng.choice([0.03, 0.2]))
    page = SyntheticPage(shape, scale, DETECTOR_SAMPLE_SIZE * rng.uniform(0.35, 0.65, 2), angle, rng)
    line_count = int(rng.choice([1, rng.integers(2, 7)]))
    centers, text_points = _draw_text_block(page, sources, line_count, rng)
    page.draw_speckles()
    image = page.render_image()

    valid_mask = np.ones(shape, bool)
    selector = rng.random()
    if selector < (0.6 if line_count == 1 else 0.15):
        valid_mask = _simulate_tight_crop(image, text_points, scale, rng)
    elif selector > 0.8:  # composite the page onto a photograph
        jittered_points = text_points + rng.normal(0, 0.2 * scale, text_points.shape)
        page_mask = _simulate_tight_crop(image, jittered_points, scale, rng)
        background = _sample_photo_crop(photos, shape, rng) * rng.uniform(0, 0.8) + rng.uniform(0, 0.3)
        image = np.where(page_mask, image, background)
    is_light = rng.random() < 0.25
    if is_light:
        image = 1 - image
    if scale > 1.2 * MIN_CHARACTER_HEIGHT and rng.random() < 0.3:
        image = _add_jpeg_artifacts(image, rng)
    return DetectorSample(_normalize_valid_region(image, valid_mask), _build_detector_targets(centers, is_light))


def _draw_text_block(
    page: SyntheticPage, sources: GlyphSources, line_count: int, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `line_count` lines and their guides around the page origin.

    Returns:
        The (n, 3) x, y and height of each character, and the (m, 2) points of all glyphs, in pixels.
    """
    full_width = min(1.3 * DETECTOR_SAMPLE_SIZE / page.scale, 14)
    max_width = rng.choice([0, rng.uniform(1, 4), full_width], p=[0.25, 0.2, 0.55])
    line_spacing = rng.uniform(1.2, 2.8)
    centers, text_points = [], []
    for line_index in range(line_count):
        line = generate_line(sources, max_width * rng.uniform(0.6, 1), rng)
        if line_spacing < 2.2 and line_count > 1:  # the boxes of adjacent lines would overlap
            line = line._replace(box_edges=NO_BOX_EDGES)
        left = rng.normal(0, 0.3) - line.width / 2
        top = (line_index - (line_count - 1) / 2) * line_spacing - 0.5
        offset = np.array([left, top])
        page.draw_line(line, offset)
        centers.append(np.column_stack([page.to_pixels(line.centers[:, :2] + offset), page.scale * line.centers[:, 2]]))
        text_points.append(page.to_pixels(line.glyph.points + offset))
    page.draw_guides(line, offset, line_spacing)
    return np.concatenate(centers), np.concatenate(text_points)


def _simulate_tight_crop(image: np.ndarray, points: np.ndarray, scale: float, rng: Generator) -> np.ndarray:
    """Return the mask of a random crop around `points`, and randomly draw form box edges along it in `image`."""
    margins = scale * rng.uniform(0, rng.choice([0.08, 0.4, 1.2]), (2, 2))  # (left, top) and (right, bottom)
    left, top = np.floor(points.min(0) - margins[0]).astype(int).clip(min=0)
    right, bottom = np.ceil(points.max(0) + margins[1]).astype(int).clip(min=1)
    crop_mask = np.zeros(image.shape, bool)
    crop_mask[top:bottom, left:right] = True

    crop = image[top:bottom, left:right]  # a view, so that the edges are drawn in place
    if crop.size and rng.random() < 0.45:
        min_intensity = image.min()
        thickness = max(1, round(scale * rng.uniform(0.03, 0.12)))
        edges = (crop[:, :thickness], crop[:thickness], crop[:, -thickness:], crop[-thickness:])
        for edge, margin in zip(edges, margins.ravel(), strict=True):
            if margin > 0.15 * scale and margins[:, 1].sum() > 0.4 * scale and rng.random() < 0.4:
                start, stop = np.sort(rng.uniform(-0.6, 1.6, 2).clip(0, 1) * max(edge.shape)).astype(int)
                edge_segment = edge[start:stop] if edge.shape[0] > edge.shape[1] else edge[:, start:stop]
                opacity = min(10 ** rng.uniform(-1.4, 0.4), 1.1)
                edge_segment += opacity * (min_intensity - edge_segment)
    return crop_mask


def _normalize_valid_region(image: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Normalize the local contrast inside the rectangle `valid_mask`, and set all other pixels to 0."""
    normalized = np.zeros(image.shape, np.float32)
    if valid_mask.any():
        region = image[np.ix_(valid_mask.any(1), valid_mask.any(0))]
        normalized[valid_mask] = normalize_local_contrast(region.astype(np.float32)).ravel()
    return normalized


def _build_detector_targets(centers: np.ndarray, is_light: bool) -> np.ndarray:
    """Return (7, rows, columns): the five `DetectorOutput` targets, a loss mask for the first, and one for the rest.

    For a character slightly outside the height range, the classification loss is masked but the height is regressed.
    """
    cell_count = DETECTOR_SAMPLE_SIZE // CELL_SIZE
    y, x = CELL_SIZE * np.mgrid[:cell_count, :cell_count] + 0.5
    is_center, x_offsets, y_offsets, log_heights, regression_mask = np.zeros((5, cell_count, cell_count), np.float32)
    negative_mask = np.ones((cell_count, cell_count), bool)
    for center_x, center_y, height in centers:
        if not MIN_CHARACTER_HEIGHT / 1.4 < height < MAX_CHARACTER_HEIGHT * 1.4:
            continue
        distance = np.hypot(center_x - x, center_y - y) / max(0.2 * height, 0.75 * CELL_SIZE)
        negative_mask &= distance > 1.7
        border_distance = min(center_x, center_y, DETECTOR_SAMPLE_SIZE - center_x, DETECTOR_SAMPLE_SIZE - center_y)
        if border_distance > 0.3 * height:
            center_mask = distance <= 1
            is_center[center_mask] = MIN_CHARACTER_HEIGHT <= height <= MAX_CHARACTER_HEIGHT
            x_offsets[center_mask] = (center_x - x[center_mask]) / CELL_SIZE
            y_offsets[center_mask] = (center_y - y[center_mask]) / CELL_SIZE
            log_heights[center_mask] = np.log(height / ANCHOR_HEIGHT)
            regression_mask[center_mask] = True
    polarities = is_light * regression_mask
    classification_mask = np.maximum(negative_mask, is_center)
    return np.stack([is_center, x_offsets, y_offsets, log_heights, polarities, classification_mask, regression_mask])


def _add_jpeg_artifacts(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Compress at full or half resolution. Half resolution models the 2× upsampling of a small input image."""
    pil_image = Image.fromarray((255 * image).clip(0, 255).astype(np.uint8))
    downsampling_factor = int(rng.choice([1, 1, 2]))
    quality = int(rng.integers(50, 95))
    compressed = apply_jpeg_compression(pil_image.reduce(downsampling_factor), quality)
    return np.asarray(compressed.resize(pil_image.size), np.float32) / 255


def _generate_negative_image(
    photos: Sequence[Image.Image], shape: tuple[int, int], rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return an image without text and its valid mask. Half are hard negatives, with one digit-sized object."""
    image = _sample_photo_crop(photos, shape, rng)
    valid_mask = np.ones(shape, bool)
    y, x = np.indices(shape) - np.reshape(shape, (2, 1, 1)) / 2  # relative to the image center
    half_height = rng.uniform(6, 15)
    half_width = half_height * rng.uniform(0.5, 1.3)
    if rng.random() < 0.5:  # a dark ellipse with a sinusoidal boundary and a photographic texture, on a light image
        radius = np.hypot(x / half_width, y / half_height)
        radius += rng.uniform(0, 0.2) * np.sin(rng.integers(2, 9) * np.arctan2(y, x) + rng.uniform(0, 7))
        alpha = ((1 - radius) * half_height + 0.5).clip(0, 1)
        foreground = _sample_photo_crop(photos, shape, rng) * rng.uniform(0.3, 1)
        background = 1 - image * rng.random()
        image = alpha * foreground + (1 - alpha) * background
    if rng.random() < 0.55:  # the size of an entire photograph at the coarsest pyramid levels
        valid_mask = (np.abs(y) < half_height * rng.uniform(1, 2.5)) & (np.abs(x) < half_width * rng.uniform(1, 4))
    if rng.random() < 0.3:
        image = 1 - image
    return image, valid_mask


def _sample_photo_crop(photos: Sequence[Image.Image], shape: tuple[int, int], rng: Generator) -> np.ndarray:
    """Return a random crop of a randomly flipped or rotated photograph, resized to `shape`, in [0, 1]."""
    photo = sample_item(photos, rng)
    if rng.random() < 0.75:
        photo = photo.transpose(Image.Transpose(int(rng.integers(7))))
    height, width = shape
    pixel_size = min(photo.width / width, photo.height / height) * 0.99 * rng.uniform(0.3, 1) ** 2
    left, top = rng.random(2) * (np.array(photo.size) - pixel_size * np.array([width, height]))
    crop = photo.resize((width, height), box=(left, top, left + pixel_size * width, top + pixel_size * height))
    return np.asarray(crop, np.float32) / 255
