"""The preprocessing of a character model, as a transform for torchvision's `Compose` and for datasets."""

from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor

from bp_torch.characters.inputs import convert_to_image
from bp_torch.characters.preprocessing.pipeline import preprocess_image
from bp_torch.io.samples import transform_sample
from bp_torch.io.schemas import CharacterFormat


@dataclass(frozen=True)
class CharacterTransform:
    """Converts a Pillow image, a tensor or an array with one character to the (pixels,) features of a `Predictor`."""

    character_format: CharacterFormat

    def __call__(self, *inputs: Any) -> Any:
        """Transform the image in `inputs`, and return the rest unchanged, as a torchvision v2 transform does."""
        return transform_sample(self._transform_image, inputs if len(inputs) > 1 else inputs[0])

    def _transform_image(self, image: Any) -> Tensor:
        image = ImageOps.exif_transpose(image) if isinstance(image, Image.Image) else convert_to_image(image)
        return torch.tensor(preprocess_image(image, self.character_format).image, dtype=torch.float32).flatten()
