"""The text recognizer's public preprocessing: from an image of one line to its input tensor."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from bp_torch.characters.inputs import convert_to_image
from bp_torch.characters.ocr.detection import Detection, detect_characters
from bp_torch.characters.ocr.detector import TextDetector
from bp_torch.characters.ocr.line_image import DIGIT_HEIGHT, FRAME_WIDTH, LINE_HEIGHT, append_margin, resize_line_image
from bp_torch.characters.ocr.lines import LineSegment, find_lines
from bp_torch.characters.ocr.pretrained import load_pretrained_network
from bp_torch.characters.ocr.pyramid import ImagePyramid
from bp_torch.errors import require
from bp_torch.io.images import to_opaque_8bit
from bp_torch.io.samples import transform_sample

DEFAULT_WIDTH = 768  # pixels; about 40 digits
MAX_COMPRESSION = 1.5  # the recognizer drops characters of a line that is compressed by more than this factor

type AnyImage = Image.Image | Tensor | np.ndarray


@dataclass
class LineTransform:
    """Converts an image of one text line to a (1, LINE_HEIGHT, width) float32 tensor on the CPU.

    A shorter line is padded on the right, and a longer one is compressed. With `width=None`, each line keeps its width.
    """

    width: int | None = DEFAULT_WIDTH

    def __call__(self, *inputs: Any) -> Any:
        """Transform the image in `inputs`, and return the rest unchanged, as a torchvision v2 transform does."""
        return transform_sample(self._transform_image, inputs if len(inputs) > 1 else inputs[0])

    def _transform_image(self, image: AnyImage) -> Tensor:
        line_image = extract_line_image(image)
        if self.width is None:
            return torch.from_numpy(append_margin(line_image))[None]
        line_width, width = line_image.shape[1], self.width
        require(width >= FRAME_WIDTH, f"transform.width is {width}, expected None or at least {FRAME_WIDTH}")
        if line_width > MAX_COMPRESSION * width:
            message = f"a line of {line_width} pixels is compressed to {width}, which can drop characters"
            warnings.warn(f"{message}; set transform.width to {line_width} or more", stacklevel=3)
        return torch.from_numpy(resize_line_image(line_image, width))[None]


def build_pyramid(image: AnyImage) -> ImagePyramid:
    """Return the pyramid of a Pillow image, with its EXIF orientation applied, or of a tensor or an array."""
    if not isinstance(image, Image.Image):
        image = convert_to_image(image)
    return ImagePyramid(to_opaque_8bit(ImageOps.exif_transpose(image)))


def extract_line_image(image: AnyImage) -> np.ndarray:
    """Return the most salient line of `image` as `read` extracts it: cropped, deskewed, scaled and normalized."""
    pyramid = build_pyramid(image)
    lines = find_lines(detect_characters(_get_detector(), pyramid))
    if not lines:
        return _create_full_image_segment(pyramid).extract_image(pyramid)
    segments = max(lines, key=lambda line: sum(segment.saliency for segment in line))
    return np.hstack([segment.extract_image(pyramid) for segment in segments])


@cache
def _get_detector() -> TextDetector:
    return load_pretrained_network("detector")


def _create_full_image_segment(pyramid: ImagePyramid) -> LineSegment:
    """Return a segment that covers the whole image, for symbols that the detector does not find."""
    width, height = pyramid.size
    character_height = height * DIGIT_HEIGHT / LINE_HEIGHT
    intensities = pyramid.levels[0]
    is_light = bool(intensities.mean() > np.median(intensities))  # the median is the background
    ends = [Detection(x, height / 2, character_height, is_light=is_light) for x in (0, width)]
    return LineSegment(ends, rotation=np.eye(2))
