"""Implementation of `read`: a table of the text lines in images."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont, ImageOps

from bp_torch.characters.inputs import ImageInput, collect_inputs, save_seen_image, to_pil_image
from bp_torch.characters.ocr.reader import Reader, TextLine
from bp_torch.characters.row_reading import read_character_rows
from bp_torch.errors import ErrorHandler, map_with_error_handler
from bp_torch.io.data_files import use_python_strings
from bp_torch.io.images import IMAGE_SUFFIXES, read_pages, to_opaque_8bit
from bp_torch.nn.predictor import Predictor

OUTPUT_COLUMNS = ["file", "line", "text", "confidence"]
MIN_DECODED_SIDE = 1400  # pixels along the shorter side; decoding a larger photograph at a reduced size is faster
ANNOTATED_SIDE_RANGE = (600, 2000)  # pixels along the longer side of a `--seen` image
HIGH_CONFIDENCE_THRESHOLD = 0.9
HIGH_CONFIDENCE_COLOR = "#067a2f"  # green
LOW_CONFIDENCE_COLOR = "#c81e1e"  # red


@use_python_strings()
def read_lines(
    model: Reader | Predictor, data: Any, seen_directory: str | Path | None, on_error: ErrorHandler | None
) -> pd.DataFrame:
    """Return a row for each text line. An image without text gets one row with empty text and confidence 0."""

    def read_input(image_input: ImageInput) -> list[TextLine]:
        lines: list[TextLine] = []
        for page in load_pages(image_input):
            page_lines = model(page) if isinstance(model, Reader) else read_character_rows(model, page)
            if seen_directory is not None:
                save_seen_image(_annotate_page(page, page_lines), seen_directory, image_input.relative_path)
            lines += page_lines
        return lines

    inputs = collect_inputs(data, IMAGE_SUFFIXES, on_error)
    rows, notes = [], []
    for image_input, lines in map_with_error_handler(inputs, read_input, on_error):
        for line_number, line in enumerate(lines, start=1):
            rows.append((image_input.filename, line_number, line.text, round(line.confidence, 4)))
        if not lines:
            rows.append((image_input.filename, 1, "", 0.0))
            notes.append(f"{image_input.filename or 'Input image'}: no text detected.")
    table = pd.DataFrame(rows, columns=OUTPUT_COLUMNS)
    table.attrs["notes"] = notes
    return table


def load_pages(image_input: ImageInput) -> Iterable[Image.Image]:
    """Return the pages of an input, with their EXIF orientation applied."""
    if isinstance(image_input.content, Path):
        return read_pages(image_input.content, MIN_DECODED_SIDE)
    if isinstance(image_input.content, Image.Image):
        return [ImageOps.exif_transpose(image_input.content)]
    return [to_pil_image(image_input.content)]


def _annotate_page(page: Image.Image, lines: list[TextLine]) -> Image.Image:
    """Return a copy of `page` with each line's outline, text and confidence drawn on it."""
    scale = float(np.clip(max(page.size), *ANNOTATED_SIDE_RANGE)) / max(page.size)
    size = (max(1, round(scale * page.width)), max(1, round(scale * page.height)))
    image = to_opaque_8bit(page).convert("RGB").resize(size)
    draw = ImageDraw.Draw(image)
    for line in lines:
        outline = scale * line.outline
        color = HIGH_CONFIDENCE_COLOR if line.confidence >= HIGH_CONFIDENCE_THRESHOLD else LOW_CONFIDENCE_COLOR
        draw.polygon(outline.ravel().tolist(), outline=color, width=2)

        font = _load_font(round(np.clip(0.3 * scale * line.height, 13, 36)))
        label = f"{line.text}  ({line.confidence:.2f})"
        label_left = np.clip(outline[0, 0], 2, max(image.width - font.getlength(label) - 2, 2))
        label_bottom = np.clip(outline[0, 1], font.size + 4, image.height)
        position = (label_left, label_bottom)
        draw.rectangle(draw.textbbox(position, label, font, anchor="ld", stroke_width=3), fill=color)
        draw.text(position, label, "white", font, anchor="ld")
    return image


def _load_font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib.font_manager import findfont

    return ImageFont.truetype(str(findfont("DejaVu Sans")), size)
