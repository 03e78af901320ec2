"""A user's labeled line images, preprocessed for the text recognizer."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from bp_torch.characters.ocr.training.labels import read_labels
from bp_torch.characters.ocr.transform import extract_line_image
from bp_torch.errors import InputError
from bp_torch.io.images import read_image


class LabeledLine(NamedTuple):
    image: np.ndarray | None  # (LINE_HEIGHT, width), or None if the file is unreadable
    text: str
    filename: str = ""


def load_lines(directory: Path) -> tuple[list[LabeledLine], list[str]]:
    """Return a line for each label in `directory`, and the errors of the skipped rows and the unreadable images."""
    labels, errors = read_labels(directory)
    lines = []
    for path, text in labels:
        try:
            image = extract_line_image(read_image(path))
        except (InputError, OSError) as error:
            image = None
            errors.append(str(error))
        lines.append(LabeledLine(image, text, str(path)))
    return lines, errors
