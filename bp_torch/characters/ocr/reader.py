"""The OCR pipeline for numbers: a text detector and a text recognizer in one module."""

import string
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from bp_torch.characters.ocr.decoding import ALPHABET, Transcription, decode_line
from bp_torch.characters.ocr.detection import detect_characters
from bp_torch.characters.ocr.detector import TextDetector
from bp_torch.characters.ocr.lines import LineSegment, compute_line_outline, find_lines
from bp_torch.characters.ocr.pretrained import load_pretrained_network
from bp_torch.characters.ocr.pyramid import ImagePyramid
from bp_torch.characters.ocr.recognizer import TextRecognizer
from bp_torch.characters.ocr.transform import AnyImage, build_pyramid
from bp_torch.devices import disable_autocast
from bp_torch.errors import InputError, require

AUGMENTATION_SCALES = (0.88, 1.13)  # test-time augmentation stabilizes both the text and the confidence
EARLY_EXIT_CONFIDENCE = 0.999  # a segment with this confidence at scale 1 skips test-time augmentation
TEMPERATURE = 0.65  # calibrated on lines of MNIST test digits; below 1 because synthetic lines are harder than real
FULL_CONFIDENCE_SCORE = 0.8  # a lower detection score reduces the confidence proportionally


class TextLine(NamedTuple):
    """One recognized line of text.

    Attributes:
        text: Digits, the symbols `. , - + : /`, spaces between groups, and `?` for any other symbol.
        confidence: The estimated probability that the entire line is correct.
        outline: The `(vertices, 2)` x and y pixel coordinates of a polygon around the line.
    """

    text: str
    confidence: float
    outline: np.ndarray

    @property
    def height(self) -> float:
        """The distance in pixels between the top and bottom edges of `outline`."""
        return float(np.linalg.norm(self.outline[-1] - self.outline[0]))


class Reader(nn.Module):
    """An OCR model for handwritten and printed numbers. `Reader.shipped()` returns the pretrained one.

    Args:
        detector: The text detector, which locates the characters.
        recognizer: The text recognizer, which transcribes each line.

    Attributes:
        detector: The text detector.
        recognizer: The text recognizer.
    """

    def __init__(self, detector: TextDetector, recognizer: TextRecognizer) -> None:
        super().__init__()
        self.detector = detector
        self.recognizer = recognizer

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments, which `save` stores in the model file."""
        return {"detector": self.detector, "recognizer": self.recognizer}

    @classmethod
    def shipped(cls) -> Self:
        """Load the pretrained weights that are included in the package.

        Returns:
            A new float32 reader on the CPU, in evaluation mode.
        """
        return cls(load_pretrained_network("detector"), load_pretrained_network("recognizer")).eval()

    def forward(self, image: AnyImage) -> list[TextLine] | list[list[TextLine]]:
        """Detect and transcribe the numbers in an image.

        Args:
            image: A Pillow image of any size and mode, whose EXIF orientation is applied; a tensor or an array of
                shape `(H, W)`, `(C, H, W)` or `(H, W, C)`; or a batch of shape `(N, C, H, W)`.

        Returns:
            The lines that contain at least one digit, in reading order. Each has a `text`, a `confidence`, and an
            `outline`: the `(vertices, 2)` x and y pixel coordinates of a polygon around it. A batch gives one such
            list for each image. After fine-tuning on new characters, one of those counts as a digit.

        Raises:
            InputError: If `image` has another type or shape.
        """
        require(
            isinstance(image, Image.Image | Tensor | np.ndarray),
            f"image is a {type(image).__name__}, expected a Pillow image, a tensor or an array; use bp.read for files",
        )
        if not isinstance(image, Image.Image) and image.ndim == 4:
            return [self._read_image(sample) for sample in image]
        return self._read_image(image)

    def _read_image(self, image: AnyImage) -> list[TextLine]:
        pyramid = build_pyramid(image)
        required_characters = set(self.recognizer.alphabet) - set(ALPHABET) | set(string.digits)
        lines = []
        for segments in find_lines(detect_characters(self.detector, pyramid)):
            texts, text_segments = [], []
            confidence = 1.0
            for segment in segments:
                transcription = self._transcribe_segment(segment, pyramid)
                if transcription.text:
                    texts.append(transcription.text)
                    text_segments.append(segment)
                    confidence *= transcription.confidence * min(segment.score / FULL_CONFIDENCE_SCORE, 1)
            text = " ".join(texts)
            if required_characters.intersection(text):
                lines.append(TextLine(text, confidence, compute_line_outline(text_segments)))
        return lines

    @torch.inference_mode()
    @disable_autocast()
    def _transcribe_segment(self, segment: LineSegment, pyramid: ImagePyramid) -> Transcription:
        device = next(self.recognizer.parameters()).device
        alphabet = self.recognizer.alphabet

        def compute_logits(scale: float) -> Tensor:
            line_image = torch.from_numpy(segment.extract_image(pyramid, scale)).to(device)
            return self.recognizer(line_image[None, None])[0].cpu() / TEMPERATURE

        logits = compute_logits(scale=1.0)
        transcription = decode_line([logits], alphabet)
        if transcription.confidence >= EARLY_EXIT_CONFIDENCE:
            return transcription
        return decode_line([logits, *(compute_logits(scale) for scale in AUGMENTATION_SCALES)], alphabet)


def get_recognizer(model: nn.Module) -> TextRecognizer:
    """Return the recognizer of a reader, or `model` itself if it is a recognizer."""
    recognizer = model.recognizer if isinstance(model, Reader) else model
    if not isinstance(recognizer, TextRecognizer):
        raise InputError(f"model is a {type(model).__name__}, expected a text recognizer, such as text-recognizer")
    return recognizer


def create_reader(recognizer: TextRecognizer) -> Reader:
    """Pair `recognizer` with the pretrained detector, on the recognizer's device."""
    device = next(recognizer.parameters()).device
    return Reader(load_pretrained_network("detector").to(device), recognizer)


@cache
def get_pretrained_reader() -> Reader:
    """Return the cached pretrained reader. It is shared, so callers must not modify it."""
    return Reader.shipped()
