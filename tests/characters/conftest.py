import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import bp_torch as bp
from bp_torch.runs.split import Split

BOX_STROKE = [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0), (0.1, 0)]
CHECK_MARK_STROKE = [(0.25, 0.5), (0.45, 0.75), (0.78, 0.25)]
SYMBOL_STROKES = {
    "☑": [BOX_STROKE, CHECK_MARK_STROKE],
    "☐": [BOX_STROKE],
    "✓": [[(0, 0.5), (0.38, 1), (1, 0)]],
    "川": [[(0.1, 0), (0, 1)], [(0.4, 0.15), (0.4, 0.8)], [(0.8, 0), (0.8, 1)]],
    "÷": [[(0, 0.5), (1, 0.5)], [(0.45, 0.1), (0.55, 0.1)], [(0.45, 0.9), (0.55, 0.9)]],
}


@pytest.fixture(scope="session")
def symbol_renderer():
    """A function that renders rows of the symbols in `SYMBOL_STROKES`. Any other character leaves a gap."""

    def render_symbols(*rows, size=60, stroke_width=4):
        column_count = max(len(row) for row in rows)
        image = Image.new("L", (round(size * (1.7 * column_count + 1)), size * (2 * len(rows) + 1)), 255)
        for row_index, row in enumerate(rows):
            for column_index, symbol in enumerate(row):
                left, top = 0.85 + 1.7 * column_index, 1 + 2 * row_index
                for stroke in SYMBOL_STROKES.get(symbol, ()):
                    points = [(size * (left + x), size * (top + y)) for x, y in stroke]
                    ImageDraw.Draw(image).line(points, 0, stroke_width, "curve")
        return image

    return render_symbols


@pytest.fixture(scope="session")
def symbols_run(tmp_path_factory, symbol_renderer):
    """A run trained on two images of each symbol in `SYMBOL_STROKES`."""
    directory = tmp_path_factory.mktemp("symbols")
    for symbol in SYMBOL_STROKES:
        (directory / symbol).mkdir()
        for stroke_width in (3, 5):
            image = symbol_renderer(symbol, size=20 * stroke_width, stroke_width=stroke_width)
            image.save(directory / symbol / f"{stroke_width}.png")
    return bp.train(directory, epochs=150)


@pytest.fixture(scope="session")
def mnist_stub(draw_character):
    """A split in MNIST's format with one image per class."""
    image = draw_character("7", (28, 28), (4, 4), 20, 3, "white", "black", "L")
    return Split(torch.from_numpy(np.stack([np.asarray(image).ravel()] * 10)), torch.arange(10))
