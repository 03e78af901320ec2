"""Synthetic pages of text and line art, whose dots and thin lines a detector must not classify as impulses."""

import string
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont

VISIBLE_CHARACTERS = string.digits + string.ascii_letters + string.punctuation
CHARACTERS = list(3 * string.ascii_lowercase + VISIBLE_CHARACTERS + 5 * "ij.,:;!    ")  # oversamples dots
BITMAP_FONT_SIZE = 11  # the only size of Pillow's bitmap font


def generate_text_page(size: int, rng: Generator) -> np.ndarray:
    """Generate a (size, size) uint8 page of text, either antialiased or 1-bit."""
    page, foreground = _create_blank_page(size, rng)
    font, font_size = _sample_font(rng)
    draw = ImageDraw.Draw(page)
    draw.fontmode = "1" if rng.random() < 0.4 else "L"
    line_spacing = int(font_size * rng.uniform(1.1, 2.5))
    for top in range(0, size, line_spacing):
        character_count = rng.integers(10, 70)
        line = "".join(rng.choice(CHARACTERS, character_count))
        indent = int(rng.integers(20))
        draw.text((indent, top), line, fill=foreground, font=font)
    return np.asarray(page)


def generate_line_art(size: int, rng: Generator) -> np.ndarray:
    """Generate a (size, size) uint8 page of lines, outlines and solid fills. It may be nearly blank."""
    page, foreground = _create_blank_page(size, rng)
    draw = ImageDraw.Draw(page)
    shape_count = int(rng.exponential(25))
    for _ in range(shape_count):
        _draw_shape(draw, foreground, size, rng)
    if rng.random() < 0.25:
        _draw_markers(draw, foreground, size, rng)
    if rng.random() < 0.3:
        page = page.filter(ImageFilter.GaussianBlur(0.6))
    return np.asarray(page)


def _create_blank_page(size: int, rng: Generator) -> tuple[Image.Image, int]:
    """Return a blank page and the foreground intensity. Most pages are black on white."""
    if rng.random() < 0.6:
        background = 255
        foreground = 0
    else:
        background = int(rng.integers(150, 256))
        foreground = int(rng.integers(100))
    if rng.random() < 0.2:
        background, foreground = foreground, background
    return Image.new("L", (size, size), background), foreground


def _sample_font(rng: Generator) -> tuple[ImageFont.ImageFont | ImageFont.FreeTypeFont, int]:
    """Return a random font of Pillow or Matplotlib, and its size."""
    import matplotlib

    font_size = int(8 + rng.exponential(7))
    selector = rng.random()
    if selector < 0.1:
        return ImageFont.load_default_imagefont(), BITMAP_FONT_SIZE
    if selector < 0.3:
        return ImageFont.load_default(font_size), font_size
    font_directory = Path(matplotlib.get_data_path(), "fonts", "ttf")
    # The pattern excludes the "Display" fonts, which have no letters.
    font_paths = sorted(str(path) for path in font_directory.glob("DejaVu*[!y].ttf"))
    return ImageFont.truetype(rng.choice(font_paths), font_size), font_size


def _draw_shape(draw: ImageDraw.ImageDraw, foreground: int, size: int, rng: Generator) -> None:
    """Draw a line, an ellipse or a rectangle. The last two may extend beyond the page."""
    left, right = sorted(rng.integers(-20, size + 20, size=2).tolist())
    top, bottom = sorted(rng.integers(-20, size + 20, size=2).tolist())
    width = int(rng.choice([1, 1, 2, 3]))
    selector = rng.random()
    fill = None
    if rng.random() < 0.25:
        uniform_intensity = int(rng.integers(256))
        fill = int(rng.choice([0, 255, uniform_intensity]))

    if selector < 0.5:
        endpoints = rng.integers(size, size=4).tolist()
        draw.line(endpoints, fill=foreground, width=width)
    elif selector < 0.75:
        draw.ellipse((left, top, right, bottom), fill=fill, outline=foreground, width=width)
    else:
        draw.rectangle((left, top, right, bottom), fill=fill, outline=foreground, width=width)


def _draw_markers(draw: ImageDraw.ImageDraw, foreground: int, size: int, rng: Generator) -> None:
    """Draw a Gaussian cluster of small markers, as in a scatter plot."""
    marker_side = int(rng.integers(1, 5))
    draw_marker = draw.ellipse if rng.random() < 0.6 else draw.rectangle
    for left, top in rng.normal(size / 2, size / 4, (rng.integers(20, 400), 2)).astype(int).tolist():
        draw_marker((left, top, left + marker_side, top + marker_side), fill=foreground)
