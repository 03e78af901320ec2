"""Implementation of `predict` for images that each contain one character."""

import string
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps

from bp_torch.characters.datasets.sequence import decode_glyphs, is_sequence_model, recall_sequence
from bp_torch.characters.inputs import ImageInput, collect_inputs, save_seen_image, to_pil_image
from bp_torch.characters.ocr.reader import get_pretrained_reader
from bp_torch.characters.preprocessing.pipeline import (
    CHARACTER_FILE_SUFFIXES,
    PreprocessedCharacter,
    load_characters,
    preprocess_image,
)
from bp_torch.characters.reading import load_pages
from bp_torch.errors import ErrorHandler, map_with_error_handler, require
from bp_torch.io.data_files import use_python_strings
from bp_torch.io.schemas import CharacterFormat
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.inference import compute_prediction_columns

MIN_AMBIGUOUS_SCORE = 0.4  # the multi-character score at aspect ratio 0.8: one wide digit, or two touching digits
MIN_MULTI_DIGIT_CONFIDENCE = 0.1  # an OCR result with a lower confidence does not reject the image


@use_python_strings()
def predict_characters(
    predictor: Predictor, data: Any, seen_directory: str | Path | None, on_error: ErrorHandler | None
) -> pd.DataFrame:
    """Return a row for each character, and save the preprocessed images in `seen_directory` if it is set."""
    character_format = predictor.metadata.get_schema(CharacterFormat)
    size = character_format.size
    is_digit_model = {str(name) for name in predictor.classes or ()} == set(string.digits)

    def preprocess_and_validate(image_input: ImageInput) -> list[PreprocessedCharacter]:
        characters = _preprocess_input(image_input, character_format)
        score = max(character.multi_character_score for character in characters)
        has_multiple_characters = score > character_format.max_multi_character_score
        if is_digit_model and MIN_AMBIGUOUS_SCORE <= score <= character_format.max_multi_character_score:
            has_multiple_characters = _has_multiple_digits(image_input)
        require(
            not has_multiple_characters,
            f"{image_input.filename or 'the image'} contains several characters, but `predict` expects one; "
            "use `bp-torch read` for numbers, or `read --model` for your own alphabet",
        )
        return characters

    inputs = collect_inputs(data, CHARACTER_FILE_SUFFIXES, on_error, sample_size=size)
    row_inputs, images = [], []  # one entry per character: a file of text grids can contain several
    for image_input, characters in map_with_error_handler(inputs, preprocess_and_validate, on_error):
        for character in characters:
            row_inputs.append(image_input)
            images.append(character.image)
    if not images:
        return pd.DataFrame()

    table = _build_prediction_table(predictor, torch.from_numpy(np.stack(images)).flatten(1))
    filenames = [image_input.filename for image_input in row_inputs]
    if any(filenames):
        table.insert(0, "file", filenames)
    if seen_directory is not None:
        for image_input, image in zip(row_inputs, images, strict=True):
            pixels = (255 * image / character_format.peak).round().astype(np.uint8)
            save_seen_image(Image.fromarray(pixels), seen_directory, image_input.relative_path)
    return table


def _build_prediction_table(predictor: Predictor, features: torch.Tensor) -> pd.DataFrame:
    if is_sequence_model(predictor):
        sequences = recall_sequence(predictor, features.to(predictor.input_mean))
        return pd.DataFrame({"prediction": [" ".join(decode_glyphs(sequence)) for sequence in sequences]})
    return pd.DataFrame(compute_prediction_columns(predictor, features))


def _preprocess_input(image_input: ImageInput, character_format: CharacterFormat) -> list[PreprocessedCharacter]:
    content, size = image_input.content, character_format.size
    if isinstance(content, Path):
        return list(load_characters(content, character_format))
    if isinstance(content, Image.Image):
        return [preprocess_image(ImageOps.exif_transpose(content), character_format)]
    if content.shape == (size**2,):  # a feature vector needs no preprocessing
        return [PreprocessedCharacter(content.reshape(size, size).astype(np.float32))]
    return [preprocess_image(to_pil_image(content), character_format)]


def _has_multiple_digits(image_input: ImageInput) -> bool:
    """Return whether the pretrained reader finds several digits in the tallest line.

    Smaller lines, such as a page number beside a large digit, are ignored.
    """
    first_page = next(iter(load_pages(image_input)))
    lines = get_pretrained_reader()(first_page)
    if not lines:
        return False
    tallest_line = max(lines, key=lambda line: line.height)
    digit_count = sum(character.isdigit() for character in tallest_line.text)
    return digit_count > 1 and tallest_line.confidence >= MIN_MULTI_DIGIT_CONFIDENCE
